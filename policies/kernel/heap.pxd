cimport cython

@cython.final
@cython.no_gc
cdef class NodeHeap:
    cdef long long[::1] _keys, _nodes
    cdef long long size

    cdef void append(self, long long key, long long node) noexcept
    cdef void arrange(self) noexcept
    cdef long long least_key(self) noexcept
    cdef long long least_node(self) noexcept
    cdef void rekey(self, long long key) noexcept
    cdef void pop(self) noexcept
    cdef void _sink(self, long long place, long long key, long long node) noexcept
    cdef bint _goes_before(self, long long place, long long key, long long node) noexcept
