cimport cython

from peergrid.peers.event_queue cimport EventQueue, Item
from peergrid.peers.simulation.counters cimport Counters
from peergrid.peers.simulation.journal cimport MemoryJournal


@cython.final
cdef class SimulatedRun:
    cdef readonly object job, attempt, allocation, limit, finish, deadline, ending, rate, remaining
    cdef readonly Item item


@cython.final
cdef class SimulatedBackend:
    cdef public object number, deliver
    cdef readonly dict runs
    cdef readonly list job_faults
    cdef object _site, _plan, _seed, _checkpoints
    cdef EventQueue _events
    cdef Counters _counters
    cdef MemoryJournal _journal

    @cython.locals(run=SimulatedRun)
    cpdef start(self, command)
    @cython.locals(run=SimulatedRun)
    cpdef extend(self, command)
    @cython.locals(run=SimulatedRun)
    cpdef signal(self, command)
    cpdef cut_short(self, SimulatedRun run, time, ending)
    cpdef shorten(self, SimulatedRun run, deadline)
    cdef _apply_job_fault(self, SimulatedRun run, fault, at)
    cdef _reschedule(self, SimulatedRun run, number)
    cdef _schedule(self, SimulatedRun run, number)
    cpdef _reach_end(self, now, site, SimulatedRun run)
    cdef _end(self, now, SimulatedRun run, ending)
    cdef _deadline(self, command)
    cdef _note_deadline(self, command)
