cimport cython

from peergrid.peers.simulation.counters cimport Counters
from peergrid.peers.simulation.rows cimport PackedRows

cdef long long _ACCEPTED, _AWARDED, _STARTED, _ENDED, _OUTCOME, _CPUS, _GPUS, _MEMORY


cdef class IsolatedHost:
    cdef readonly Counters counters
    cdef object _plan, _work


@cython.locals(cpus="long long", gpus="long long", memory="long long")
cdef _add_taken(PackedRows rows, long long now, long long site, long long job, tuple shares)
