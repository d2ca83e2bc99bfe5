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
    # Ranking reads these of every waiting job, so they lie together.
    cdef readonly double submit
    cdef public double priority, node_share
    cdef public long long width, duration
    cdef long long number
    cdef double charge, work
    cdef public bint is_counted, is_blocked

    cdef public bint is_pinned, is_disturbed
    cdef readonly bint is_waiting
    cdef public long long group, over_share, lead, own_lane, most_slots
    cdef long long looked_at, last_start
    cdef Booking hold, booking, promise, forecast
    cdef public tuple claims, limits, counts_towards, node_limits, shares, accounts, key
    cdef public LimitCheck limit_check
    cdef public double urgency, tier, rank
    cdef public long long lane, slots, rate, since, served
    cdef readonly object job
    cdef public object end, fit, queue
    cdef public list[Shape] shapes

    cpdef bint can_run_on(self, long long slots, tuple down)
    cpdef long long served_at(self, long long now)
    cpdef double pace_until(self, long long now)
    cpdef long long left_at(self, long long now)
    cpdef void pace(self, long long now, long long slots, long long rate)
    cpdef void start(self, long long now)

cdef Booking _UNBOOKED
cdef list _NO_SHAPES
