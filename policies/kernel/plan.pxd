cimport cython

from .entry cimport Booking, Entry
from .node_profile cimport NodeProfile
from .profile cimport Profile

cdef long long FAR, NEVER, FULL_RATE, NOWHERE, LONGEST, WEEK, EFFORT

@cython.final
cdef class Plan:
    cdef readonly long long now, valid_until, horizon, first_end
    cdef readonly long long slots, available, room, taken, layers, stretch
    cdef readonly list[Profile] lanes
    cdef readonly list[NodeProfile] nodes
    cdef readonly dict[Entry, object] running
    cdef readonly dict limits
    cdef dict[Entry, object] reserved
    cdef list[Entry] foreseen
    cdef bint has_gaps
    cdef long long[::1] _used
    cdef long long _first_foreseen, _effort, _turns
    cdef long long _version, rebookings
    cdef list _ends, _node_cpus
    cdef object _machine, _layout, _node_limits
    cdef bint _whole_nodes, _has_calendar

    cdef bint is_plain(self) noexcept
    cpdef bint advance(self, long long now)
    @cython.locals(entry=Entry)
    cpdef list expire(self, long long now)
    cpdef void place(self, Entry entry, long long lane)
    cpdef void start(self, Entry entry, long long now)
    cpdef void watch(self, Entry entry)
    cpdef void vacate(self, Entry entry, long long now)
    cpdef void hold(self, Entry entry, long long times)
    @cython.locals(least=cython.double, entry=Entry)
    cdef double least_urgency(self)
    cpdef long long layer(self, long long lane) noexcept
    cpdef long long lane_now(self, Entry entry, bint reserved_only=*)
    cpdef long long earliest(self, Entry entry, long long not_before)
    cdef bint foresees(self, Entry entry, bint reserved_only)
    cdef bint is_at_limit(self, Entry entry)
    cdef set caps_reached(self, Entry entry)
    cdef long long duration(self, Entry entry)
    cdef void reserve(self, Entry entry, long long not_before, long long before)
    cdef void enter(self, Entry entry, Booking booking)
    cdef bint can_enter(self, Entry entry, Booking booking)
    cpdef long long cancel(self, Entry entry)
    @cython.locals(entry=Entry)
    cpdef void clear(self)
    @cython.locals(is_capped=cython.bint)
    cdef Booking foresee(self, long long place, Entry entry, long long not_before)
    cdef Booking foreseen_at(self, long long place, Entry entry, long long not_before)
    cdef void forget_from(self, long long place)
    cdef void spend(self)
    cdef void _hold_from_now(self, Entry entry)
    cdef void _count_room(self) noexcept
    cdef Booking _find(self, Entry entry, long long not_before, long long before)
    @cython.locals(is_later=cython.bint, spares_idle=cython.bint)
    cdef Booking _booking(self, Entry entry, long long not_before, long long before)
    cdef bint _can_start(self, Entry entry, long long lane, long long start, tuple shares)
    cdef bint _has_reached_limit(self, Entry entry)
    cdef object _within_node_limits(self, Entry entry, long long lane)
    cdef long long _earliest_in(
        self, Entry entry, long long lane, long long start, long long before
    )
    cdef long long _within_limits(self, Entry entry, long long duration, long long start)
    cdef void _take(self, Entry entry, Booking booking, long long times)
    cdef object _left_of(self, limit)
