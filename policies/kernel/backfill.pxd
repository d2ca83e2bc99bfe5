cimport cython

from .entry cimport Entry
from .plan cimport Plan
from .promises cimport Promises
from .ranking cimport Ranking
from .waiting cimport Waiting

cdef long long FAR, NEVER, NOWHERE, MAX_TILES, DEEP

@cython.final
cdef class Backfill:
    cdef readonly bint is_awaited
    cdef Plan _plan
    cdef Waiting _waiting
    cdef Ranking _ranking
    cdef Promises _promises
    cdef object _preempt
    cdef long long _groups, _full_depth, _window, _lookahead, _per_user, _passes
    cdef bint _never_overtakes, _is_greedy, _tiles, _preempts, _is_thorough, _keeps_all_promises
    cdef long long[::1] _blocked, _first_over, _last_hope
    cdef list[Entry] _queue
    cdef set _queued_at
    cdef long long _promised_places, _depth, _before, _closed
    cdef bint _overtakes, _is_lazy, _has_edge, _may_preempt, _keeps_settled
    cdef bint _has_begun, _has_looked, _sees_all
    cdef double _least_urgency

    @cython.locals(entry=Entry)
    cpdef list run(self, bint backfills, bint has_edge)
    cpdef void finish(self, bint promises)
    cdef bint _may_any_start(self)
    @cython.locals(queue=list, sees_all=cython.bint, may_skip=cython.bint)
    cdef void _begin(self, bint backfills)
    cdef long long _next_to_try(self, long long place)
    @cython.locals(is_closed=cython.bint, is_shut_out=cython.bint)
    cdef bint _try(self, Entry entry, long long place)
    @cython.locals(reserves=cython.bint, is_at_depth=cython.bint)
    cdef void _pass_over(
        self, Entry entry, long long place, long long not_before, bint is_shut_out
    )
    cdef bint _is_hopeful(self, Entry entry)
    @cython.locals(entry=Entry)
    cdef bint _is_hopeless(self)
    cdef bint _has_hope(self, long long place)
    cdef bint _makes_way(self, long long place)
    cdef void _look_ahead(self, long long first)
    cdef bint _is_seen(self, Entry entry) noexcept
    @cython.locals(row=cython.longlong)
    cdef void _tile(self, long long first, long long group)
