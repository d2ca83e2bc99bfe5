cimport cython


@cython.final
cdef class _LinkLoad:
    cdef object link, ceiling
    cdef dict groups
    cdef double spare
    cdef long long demand


@cython.final
cdef class _RouteFlows:
    cdef object route, ceiling, next_end
    cdef list loads, ends
    cdef double narrowest, served, rate
    cdef long long flows, read_at

    cdef advance(self, long long now)
    cdef time_of(self, double reading)


@cython.final
cdef class Flows:
    cdef dict _groups, _loads, _flows
    cdef long long _started
    cdef readonly object next_end

    @cython.locals(group=_RouteFlows, load=_LinkLoad)
    cpdef start(self, long long now, key, route, double size)
    @cython.locals(group=_RouteFlows)
    cpdef drop(self, long long now, key)
    @cython.locals(group=_RouteFlows)
    cpdef list finish(self, now)
    cdef double _first_end(self, _RouteFlows group) except? -1
    @cython.locals(group=_RouteFlows)
    cdef _share(self, long long now, list changed)
    @cython.locals(load=_LinkLoad)
    cdef bint _is_alone(self, _RouteFlows group) except -1
    cdef _set_rate(self, long long now, _RouteFlows group, double rate)
    @cython.locals(group=_RouteFlows, load=_LinkLoad, tightest=_LinkLoad)
    cdef _fill(self, long long now, list changed)
    @cython.locals(group=_RouteFlows, load=_LinkLoad)
    cdef dict _loads_around(self, list changed)
    @cython.locals(load=_LinkLoad)
    cdef _retire(self, _RouteFlows group)


@cython.locals(load=_LinkLoad, tightest=_LinkLoad, least=double)
cdef _LinkLoad _tightest(dict loads)
