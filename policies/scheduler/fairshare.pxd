cimport cython

from peergrid.policies.kernel.entry cimport Entry
from .fair_tree cimport FairTree

cdef double _GRAIN, _NO_SHARES


@cython.final
cdef class Users:
    cdef object _rules, _accounting, _billing
    cdef bint _counts_slots, _is_equal, _is_up_down, _ranks
    cdef double _second, _half_life
    cdef long long _since, _latest, _count
    cdef list _columns, _holders
    cdef dict _numbers, _members, _users, _seen, _unassigned, _accounts, _parts
    cdef FairTree _tree
    cdef double[::1] _standings, _use, _current, _held, _jobs, _shares

    cpdef long long number(self, Entry entry)
    @cython.locals(
        entry=Entry, user=cython.longlong, holders=dict, held=double, rate=double, is_present=bint
    )
    cpdef void settle(self, long long now, dict changed, present)
    @cython.locals(user=cython.longlong, total=double, lost=double, size=double, more=double)
    cpdef tuple standings(self, dict waiting, long long now)
    @cython.locals(user=cython.longlong, to_come=double, holders=dict, entry=Entry)
    cpdef dict next_turns(self, dict waiting, long long now)
    @cython.locals(use=double, seconds=double, left=double)
    cpdef double charge(self, Entry entry, long long user, long long now)
    cdef void _advance(self, long long now)
    @cython.locals(user=cython.longlong, seconds=double, left=double)
    cdef void _look_at(self, long long now)
    cdef double _rate(self, Entry entry, long long slots)
    cdef void _grow(self)
    cdef long long _append(self)
    @cython.locals(user=cython.longlong, earlier=cython.longlong)
    cdef long long _enter(self, Entry entry)
    @cython.locals(user=cython.longlong, account=object)
    cdef long long _add_user(self, member)
    cdef long long _number_of(self, member)
    @cython.locals(user=cython.longlong)
    cdef void _add_use(self, member, double use, bint is_assigned)
    @cython.locals(user=cython.longlong)
    cpdef tuple saved(self)
    @cython.locals(user=cython.longlong)
    cpdef void restore(self, long long since, alone, in_accounts)
    @cython.locals(account=cython.longlong, use=double)
    cdef void _add_past_use(self, long long cpus_per_slot)
