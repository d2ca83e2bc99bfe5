cimport cython

from .entry cimport Entry

cdef long long NOWHERE

@cython.final
cdef class Waiting:
    cdef readonly list[Entry] entries
    cdef readonly long long aged, unblocked, counted
    cdef readonly dict by_user
    cdef dict[Entry, object] unpromised
    cdef double work, least_urgency, most_urgency
    cdef object _ageing, _users
    cdef bint has_limits, _takes_turns
    cdef dict _by_width
    cdef long long _additions_left
    cdef list _coming_of_age

    cpdef void add(self, Entry entry, long long now)
    cpdef bint discard(self, Entry entry)
    cpdef void set_blocked(self, Entry entry, bint is_blocked)
    cpdef bint comes_last(self, Entry entry)
    @cython.locals(entry=Entry)
    cpdef void age(self, long long now)
    cdef long long row(self, Entry entry)
    @cython.locals(row=cython.longlong)
    cdef long long insert(self, Entry entry, long long now)
    cdef void remove(self, Entry entry, long long row)
    @cython.locals(entry=Entry, heap=list, width=cython.longlong, is_unchanged=cython.bint)
    cdef list[Entry] shortest(self, long long most_width, long long now)
    cdef void _index(self, Entry entry, long long now)
    cdef void _lose_promise(self, Entry entry)
    cdef bint _is_aged(self, Entry entry)
