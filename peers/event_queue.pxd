cimport cython



@cython.final
@cython.freelist(64)
cdef class Item:
    cdef readonly long long time, phase, sender, sequence
    cdef readonly object action, argument


cdef bint _is_before(Item one, Item other) noexcept


cdef class EventQueue:
    cdef public long long until, active_until
    cdef list[Item] _near
    cdef list _page_numbers
    cdef long long _page, _horizon
    cdef dict _pages

    @cython.locals(item=Item, page=list)
    cpdef Item add(self, time, long long phase, long long sender, long long sequence, action, argument)
    cpdef cancel(self, Item item)
    cpdef expect(self, time)
    cpdef stop_at(self, time)
    @cython.locals(item=Item)
    cpdef run(self, long long budget)
    @cython.locals(item=Item)
    cdef bint _turn_page(self) except -1
