cimport cython

from peergrid.peers.event_queue cimport EventQueue
from peergrid.peers.runtime cimport Runtime
from peergrid.peers.simulation.counters cimport Counters


cdef class SimulatedTransport:
    cdef readonly Counters counters
    cdef readonly EventQueue events
    cdef readonly object broadcasts, trace
    cdef readonly dict receivers, traced_receivers, outgoing
    cdef object _seed, _topology, _network, _connectivity, _lookaheads
    cdef dict _host_of

    cpdef bint schedule(self, arrival, sender, number, receiver, message) except -1


cdef class Broadcasts:
    cdef readonly dict runtimes
    cdef EventQueue _events
    cdef object _counts, _trace
    cdef dict _receivers

    @cython.locals(runtime=Runtime, receivers=list)
    cpdef deliver(self, now, sender, tuple broadcast)
    @cython.locals(runtime=Runtime, answers=list, handlers=dict)
    cpdef _return(self, now, last, tuple returning)
