cimport cython

@cython.final
@cython.no_gc
cdef class NodeRange:
    cdef readonly long long kind, first, end, rank, most, grain, pools, piece

@cython.final
cdef class Shape:
    cdef readonly long long cpus, gpus, memory, pieces, count
    cdef readonly bint is_loose
    cdef readonly list[NodeRange] ranges
