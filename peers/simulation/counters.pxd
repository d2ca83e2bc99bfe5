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



cdef class Counters:
    cdef readonly PackedRows history
    cdef readonly object messages, own_bytes, served
    cdef public long long rows_per_report, open, outcomes, malformed
    cdef public object last_close
    cdef public bint killed
    cdef object _on_none_open

    cpdef close_one(self, now)
