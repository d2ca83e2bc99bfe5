cimport cython

from .fairshare cimport Users


@cython.final
cdef class Use:
    cdef readonly Users users
    cdef readonly object accounts
    cdef dict _changed
    cdef long long _since
    cdef object _past

    cpdef void note(self, entry)
    cpdef void settle(self, long long now, entries)
