cdef class Outbox:
    cdef public object peer, now, awaited, use, state
    cdef public list rows, jobs, commands, messages, timers
