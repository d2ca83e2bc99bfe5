cimport cython

from peergrid.peers.event_queue cimport EventQueue, Item
from peergrid.peers.outbox cimport Outbox


cdef class Runtime:
    cdef public object id, journal, transport, number, peer
    cdef public Outbox out
    cdef readonly EventQueue clock
    cdef readonly dict timers
    cdef object _backend, _ring
    cdef bint _must_sync

    cpdef deliver(self, now, sender, event, bint commit=*)
    cpdef commit(self, now)
    cpdef save(self)
    cpdef act(self)
    @cython.locals(earlier=Item)
    cdef set_timers(self)
