cimport cython

from .heap cimport NodeHeap
from .node_steps cimport NodeSteps
from .shape cimport NodeRange, Shape

cdef long long FAR, NEVER, CPUS, GPUS, MEMORY, POOLS, RANK_STEP, TOO_SMALL, IDLE

@cython.final
cdef class NodeProfile:
    cdef NodeSteps _steps
    cdef NodeHeap _heap
    cdef long long[::1] _units, _range_of, _open
    cdef long long _open_count, _open_from, _open_before, _open_for
    cdef Shape _open_to
    cdef dict _bounds

    cpdef void advance(self, long long now)
    cpdef void add(self, long long start, long long end, tuple shares, long long times)
    cpdef bint fits(self, list[Shape] shapes, long long start, long long duration)
    @cython.locals(share=tuple, amount=cython.longlong)
    cpdef bint has_room(self, tuple shares, long long start, long long duration)
    cpdef long long earliest(
        self, list[Shape] shapes, long long duration, long long not_before, long long before=*
    )
    cpdef long long earliest_on(self, tuple shares, long long duration, long long not_before)
    cpdef tuple choose(
        self, list[Shape] shapes, long long start, long long duration, bint spares_idle
    )
    cdef bint _has_units(self, Shape shape, long long start, long long duration)
    @cython.locals(shortest=cython.longlong, start=cython.longlong)
    cdef long long _bound(self, Shape shape, long long duration)
    @cython.locals(is_from_the_start=cython.bint)
    cdef long long _search(self, Shape shape, long long duration, long long time, long long before)
    cdef long long _units_on(
        self, Shape shape, NodeRange nodes, long long node, long long start, long long end
    ) noexcept
    cdef long long _next_change(
        self, Shape shape, NodeRange nodes, long long node, long long time, long long duration
    ) noexcept
    cdef bint _takes(
        self, long long step, long long cpus, long long gpus, long long memory
    ) noexcept
    cdef long long _next_step(self, long long time, nodes)
    @cython.locals(is_searched=cython.bint)
    cdef void _list_open(self, Shape shape, long long start, long long duration)
    cdef tuple _choose(self, Shape shape, long long start, long long end, bint spares_idle)
    cdef tuple _share(self, Shape shape, long long node, long long start, long long end)
    @cython.locals(pool=cython.longlong)
    cdef list _pieces(self, NodeRange nodes, long long count)
