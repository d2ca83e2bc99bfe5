from peergrid.peers.simulation.counters cimport Counters


cdef class MemoryJournal:
    cdef readonly object disk
    cdef Counters _counters
    cdef object _peer, _saved
    cdef bint _is_kept

    cpdef append(self, rows, jobs=*, use=*)
