from peergrid.peers.event_queue cimport EventQueue
from peergrid.peers.simulation.counters cimport Counters


cdef class SimulatedTransport:
    cdef readonly Counters counters
    cdef readonly EventQueue events
    cdef readonly object broadcasts
    cdef readonly dict receivers, outgoing
    cdef object _seed, _topology, _network, _connectivity
    cdef dict _host_of
