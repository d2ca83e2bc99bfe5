cimport cython

from .entry cimport Booking, Entry
from .plan cimport Plan
from .waiting cimport Waiting

cdef long long FAR, NEVER
cdef double inf

@cython.final
cdef class Promises:
    cdef readonly bint are_made
    cdef Plan _plan
    cdef Waiting _waiting
    cdef bint _may_preempt, _is_partial
    cdef long long _rebookings, _first_start
    cdef list _starts

    @cython.locals(lowest=cython.double)
    cdef long long keep(self, list[Entry] queue, bint blocked_too)
    @cython.locals(are_all_kept=cython.bint, promise=Booking)
    cdef void renew(self, list[Entry] queue, long long promised_places)
    @cython.locals(entry=Entry)
    cdef list[Entry] unsettled(self)
    cpdef bint has(self, Entry entry)
    cdef bint is_settled(self, Entry entry)
    cpdef void drop(self)
    cpdef void move_up(self, Entry leaving=*)
    @cython.locals(are_in=cython.bint)
    cdef void _enter(self, list[Entry] queue, long long count)
    @cython.locals(entry=Entry)
    cdef bint _are_in_plan(self)
    cdef list _heap_of_starts(self)
    cdef bint _is_plain(self, Entry entry)
