cimport cython

from .entry cimport Booking, Entry
from .plan cimport Plan
from .promises cimport Promises
from .ranking cimport Ranking
from .waiting cimport Waiting

cdef long long FAR, NEVER, NOWHERE

@cython.final
cdef class Forecast:
    cdef readonly bint has_gone_by_work
    cdef Plan _plan
    cdef Waiting _waiting
    cdef Ranking _ranking
    cdef Promises _promises
    cdef object _victims
    cdef long long _bid_depth, _lookahead, _per_user
    cdef bint _preempts, _overtakes, _all_are_ahead
    cdef long long[::1] _last_starts

    cpdef long long wait(self, Entry entry)
    cpdef bint is_past_depth(self, Entry entry)
    cpdef long long place_all(self)
    cdef bint _is_deep(self, long long ahead)
    cdef long long _wait_by_work(self, double work)
    cdef long long _place(self, list[Entry] queue, Entry until)
    @cython.locals(is_urgent=cython.bint)
    cdef long long _start_of(self, Entry entry, long long placed, long long not_before)
    cdef long long _first_seen(self, list[Entry] queue, long long place)
