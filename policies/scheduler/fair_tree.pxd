cimport cython

cdef long long ROOT_NODE


@cython.final
cdef class FairTree:
    cdef readonly long long size
    cdef double _as_parent
    cdef list _counts_by_node, _amounts_by_node
    cdef bint _is_laid_out, _is_counted
    cdef long long _asked
    cdef long long[::1] _parent, _is_user, _is_member, _users, _wanted, _has_members
    cdef long long[::1] _first, _end, _order
    cdef double[::1] _shares, _level, _total, _key

    cdef long long add(self, long long parent, double shares, bint is_user, bint is_member)
    cdef void set_member(self, long long node, bint is_member)
    cdef long long rank(self, double[::1] use, dict users, double[::1] ranks)
    @cython.locals(user=cython.longlong, node=cython.longlong)
    cdef void weigh(
        self, double[::1] use, dict users, bint is_depth_oblivious, double dampening,
        double[::1] standings
    )
    cdef void _grow(self)
    @cython.locals(
        user=cython.longlong, node=cython.longlong, above=cython.longlong, together=double
    )
    cdef list _prepare(self, double[::1] use, dict users)
    cdef void _dismiss(self, list visitors)
    cdef void _count(self)
    @cython.locals(place=cython.longlong)
    cdef void _lay_out(self)
    @cython.locals(
        last=cython.longlong, tied_users=cython.longlong, beneath=cython.longlong,
        accounts=cython.longlong, account=cython.longlong, is_wanted=bint
    )
    cdef void _rank_among(
        self, long long first, long long end, long long ahead, long long best, long long spare,
        double[::1] ranks
    )
    cdef long long _merge(self, long long first, long long end, long long spare)
    @cython.locals(shares=double, key=double)
    cdef void _set_keys(self, long long first, long long end, bint are_merged)
    cdef void _sort(self, long long first, long long end)
    @cython.locals(node=cython.longlong, hole=cython.longlong)
    cdef bint _sort_with_gap(
        self, long long first, long long end, long long gap, long long most_moves
    )
    cdef double _part(self, long long node)
    @cython.locals(own=double, local=double)
    cdef double _ratio(self, long long node, bint is_depth_oblivious)
    cdef double _use_of_children(self, long long parent)
