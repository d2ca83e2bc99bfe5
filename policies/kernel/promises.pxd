cimport cython

from .entry cimport Booking, Entry
from .plan cimport Plan
from .waiting cimport Waiting

cdef long long FAR

@cython.final
cdef class Promises:
    cdef readonly bint are_made
    cdef Plan _plan
    cdef Waiting _waiting
    cdef bint _may_preempt

    @cython.locals(lowest=cython.double)
    cdef long long keep(self, list[Entry] queue, bint blocked_too)
    cdef void renew(self, list[Entry] queue, long long promised_places)
    cpdef bint has(self, Entry entry)
    cdef bint is_settled(self, Entry entry)
    cpdef void drop(self)
    cpdef void move_up(self, Entry leaving=*)
    @cython.locals(are_in=cython.bint)
    cdef void _enter(self, list[Entry] queue, long long count)
    cdef bint _is_plain(self, Entry entry)
