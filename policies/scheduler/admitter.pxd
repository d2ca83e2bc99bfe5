cimport cython

from peergrid.policies.kernel.entry cimport Entry


@cython.final
cdef class Admitter:
    cdef public long long arrivals
    cdef readonly bint has_tiers, is_scored, passes_at_once
    cdef readonly object order, ageing
    cdef object _machine, _rules, _seed, _agreement, _predictor, _billing
    cdef tuple _limits
    cdef dict _limit_checks
    cdef bint _goes_by_submission, _may_lapse, _has_caps, _has_priorities

    cpdef Entry entry_for(self, job, now)
    cpdef Entry offer(self, job, now, long long slots, tuple down)
    cdef _key(self, job, duration, now)
