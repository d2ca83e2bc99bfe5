cimport cython

from peergrid.peers.event_queue cimport EventQueue
from peergrid.peers.runtime cimport Runtime


cdef class Broadcasts:
    cdef readonly dict unfailing
    cdef EventQueue _events
    cdef object _counts
    cdef dict _receivers

    @cython.locals(runtime=Runtime, receivers=list)
    cpdef deliver(self, now, sender, tuple broadcast)
    @cython.locals(runtime=Runtime, answers=list, handlers=dict)
    cpdef _return(self, now, last, tuple returning)
