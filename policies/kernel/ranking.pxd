cimport cython

from .entry cimport Entry
from .plan cimport Plan
from .waiting cimport Waiting

cdef double HOUR, inf

@cython.final
cdef class Ranking:
    cdef readonly bint is_fixed, is_enforced, changes_with_time
    cdef double work_ahead
    cdef Plan _plan
    cdef Waiting _waiting
    cdef object _rules, _users, _accounts
    cdef bint _is_scored, _adds_shares, _takes_turns, _has_classes
    cdef double _static, _age, _size, _expansion, _fairshare, _max_age
    cdef double[::1] _keys, _by_user
    cdef long long[::1] _rows
    cdef object _array

    @cython.locals(owed=cython.double)
    cdef void rank(self)
    cdef long long ahead_of(self, long long row) noexcept
    cdef list[Entry] in_order(self, bint blocked_too)
    cdef list[Entry] up_to(self, long long row)
    @cython.locals(has_periods=cython.bint, whole=cython.double, extra=cython.double)
    cdef void _score(self, long long now, long long slots)
    @cython.locals(user=cython.longlong, is_in_order=cython.bint)
    cdef void _take_turns(self, long long now)
    cdef void _number_in_order(self)
