cimport cython


@cython.final
cdef class PackedRows:
    cdef long long[::1] _cells
    cdef Py_ssize_t _width, _used

    cpdef add(
        self, long long time, long long kind, long long peer, long long job, long long attempt,
        long long other, long long value,
    )
    cpdef append(self, row)
    cpdef bytes take(self)
