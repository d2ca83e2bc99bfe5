cimport cython

from peergrid.peers.simulation.counters cimport Counters
from .counters cimport PackedRows
from peergrid.policies.kernel.entry cimport Entry
from peergrid.policies.scheduler.local cimport LocalScheduler

cdef long long _ACCEPTED, _AWARDED, _STARTED, _ENDED, _OUTCOME, _CPUS, _GPUS, _MEMORY, POOLS


cdef class IsolatedHost:
    cdef readonly Counters counters
    cdef object _plan, _work


cdef LocalScheduler _local_scheduler(plan, site)


@cython.locals(share=tuple, node="long long", cpus="long long", gpus="long long", memory="long long")
cdef _add_taken(PackedRows rows, long long now, long long site, long long job, tuple shares)
