cimport cython

cdef long long FAR, NEVER

@cython.final
@cython.no_gc
cdef class Profile:
    cdef long long[::1] _times, _free
    cdef readonly long long steps
    cdef long long _scarce, _scarce_at

    cpdef long long free_now(self) noexcept
    cpdef long long free_at(self, long long time) noexcept
    cpdef bint fits_now(self, long long width, long long duration) noexcept
    cpdef long long earliest(
        self, long long width, long long duration, long long not_before, long long held_from=*
    ) noexcept
    cpdef void add(self, long long start, long long end, long long slots)
    cpdef void advance(self, long long now) noexcept
    cdef long long _step_at(self, long long time) noexcept
    cdef long long _split(self, long long time)
    cdef void _delete(self, long long first, long long count) noexcept
