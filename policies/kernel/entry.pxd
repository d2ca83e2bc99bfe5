cimport cython

from .shape cimport Shape

cdef long long FULL_RATE, NEVER, NOWHERE

@cython.final
@cython.no_gc
cdef class Booking:
    cdef readonly long long start, end, lane
    cdef readonly tuple shares
    cdef long long not_before
    cdef bint is_capped

    @staticmethod
    @cython.locals(booking=Booking)
    cdef Booking of(long long start, long long end, long long lane, tuple shares)

@cython.final
@cython.no_gc
cdef class LimitCheck:
    cdef long long version, duration
    cdef bint is_at_limit

@cython.final
@cython.no_gc
cdef class Entry:
    cdef readonly object job
    cdef public long long width, duration, lead, group, own_lane, most_slots
    cdef readonly double submit
    cdef public tuple key
    cdef public LimitCheck limit_check
    cdef public bint is_counted, is_blocked, is_pinned
    cdef public object end, fit, queue
    cdef public list[Shape] shapes
    cdef public tuple shares, accounts, claims, limits, counts_towards, node_limits
    cdef public double priority, urgency, tier, rank, node_share
    cdef public long long over_share, lane, slots, rate, since, served
    cdef public bint is_disturbed
    cdef readonly bint is_waiting
    cdef long long number, looked_at, last_start
    cdef double charge, work
    cdef Booking hold, booking, promise, forecast

    cpdef bint can_run_on(self, long long slots, tuple down)
    cpdef long long served_at(self, long long now)
    cpdef double pace_until(self, long long now)
    cpdef long long left_at(self, long long now)
    cpdef void pace(self, long long now, long long slots, long long rate)
    cpdef void start(self, long long now)

cdef Booking _UNBOOKED
cdef list _NO_SHAPES
