from peergrid.peers.simulation.rows cimport PackedRows


cdef class Counters:
    cdef readonly PackedRows history
    cdef readonly object messages, served
    cdef public long long rows_per_report, open, outcomes, malformed
    cdef public object last_close
    cdef public bint killed
    cdef object _on_none_open

    cpdef close_one(self, now)
