cimport cython


@cython.final
cdef class _Pipe:
    cdef object link, ceiling
    cdef dict bundles
    cdef double spare
    cdef long long demand


@cython.final
cdef class _Bundle:
    cdef object route, ceiling, next_end
    cdef list pipes, ends
    cdef double narrowest, served, rate
    cdef long long flows, read_at

    cdef advance(self, long long now)
    cdef time_of(self, double reading)


@cython.final
cdef class Flows:
    cdef dict _bundles, _pipes, _flows
    cdef long long _started
    cdef readonly object next_end

    @cython.locals(bundle=_Bundle, pipe=_Pipe)
    cpdef start(self, long long now, key, route, double size)
    @cython.locals(bundle=_Bundle)
    cpdef drop(self, long long now, key)
    @cython.locals(bundle=_Bundle)
    cpdef list finish(self, now)
    cdef double _first_end(self, _Bundle bundle) except? -1
    @cython.locals(bundle=_Bundle)
    cdef _share(self, long long now, list changed)
    @cython.locals(pipe=_Pipe)
    cdef bint _is_alone(self, _Bundle bundle) except -1
    cdef _set_rate(self, long long now, _Bundle bundle, double rate)
    @cython.locals(bundle=_Bundle, pipe=_Pipe, tightest=_Pipe)
    cdef _fill(self, long long now, list changed)
    @cython.locals(bundle=_Bundle, pipe=_Pipe)
    cdef dict _pipes_around(self, list changed)
    @cython.locals(pipe=_Pipe)
    cdef _retire(self, _Bundle bundle)


@cython.locals(pipe=_Pipe, tightest=_Pipe, least=double)
cdef _Pipe _tightest(dict pipes)
