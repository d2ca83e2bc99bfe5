cimport cython

@cython.final
@cython.no_gc
cdef class NodeRange:
    cdef readonly long long kind, first, end, rank, most, cpus, memory
    cdef readonly long long grain, memory_grain, pools, tally
    cdef readonly long long[::1] sizes, untouched

    cpdef void round_up(self, long long grain, long long memory_grain)
    cdef long long cpus_for(self, long long units) noexcept
    cdef long long memory_for(self, long long units) noexcept

@cython.final
cdef class Shape:
    cdef readonly long long count, gpus, pieces
    cdef readonly bint is_loose, spreads_load, is_plain
    cdef readonly list[NodeRange] ranges

cdef long long _rounded_up(long long amount, long long grain) noexcept
