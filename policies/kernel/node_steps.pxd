cimport cython

from .shape cimport NodeRange, Shape

cdef long long NEVER, CPUS, GPUS, MEMORY

@cython.final
@cython.no_gc
cdef class NodeSteps:
    cdef long long[::1] cells, least
    cdef long long[::1] _first, _end, _limit, _amounts
    cdef readonly long long nodes, stride, now
    cdef long long opens, _used

    cdef long long step_at(self, long long node, long long time) noexcept
    cdef long long next_open(
        self,
        Shape shape,
        NodeRange nodes,
        long long node,
        long long start,
        long long duration,
        long long before,
    ) noexcept
    cdef bint look(self, long long node, long long start, long long end, long long cpus) noexcept
    @cython.locals(share=tuple, node=cython.longlong, amount=cython.longlong)
    cdef void add(self, long long start, long long end, tuple shares, long long times)
    cdef void _add_on(self, long long node, long long start, long long end)
    cdef void _make_room(self, long long node)
    cdef long long _split(self, long long node, long long time) noexcept
    cdef void _join(self, long long node, long long step) noexcept
    cdef void _move(self, long long source, long long target, long long count) noexcept
