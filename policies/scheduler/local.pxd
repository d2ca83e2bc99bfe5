cimport cython

from peergrid.policies.kernel.backfill cimport Backfill
from peergrid.policies.kernel.entry cimport Entry
from peergrid.policies.kernel.forecast cimport Forecast
from peergrid.policies.kernel.plan cimport Plan
from peergrid.policies.kernel.promises cimport Promises
from peergrid.policies.kernel.waiting cimport Waiting
from .admitter cimport Admitter
from .use cimport Use


cdef class LocalScheduler:
    cdef readonly object machine, bid_depth
    cdef readonly long long slots, changes
    cdef readonly tuple down
    cdef readonly bint needs_pass, passes_at_once
    cdef readonly Use use
    cdef Admitter _admitter
    cdef Plan _plan
    cdef Waiting _waiting
    cdef Promises _promises
    cdef Backfill _backfill
    cdef Forecast _forecast
    cdef dict _entries
    cdef set _overdue
    cdef list _decisions
    cdef object _rules, _pace_forecast, _next_edge, _next_backfill
    cdef long long _longest
    cdef bint _has_steps, _has_told_depth

    cpdef Entry offer(self, job, now)
    cpdef long long wait_of(self, Entry entry, long long now) except? -1
    cpdef queue(self, Entry entry, long long now)
    cpdef unblock(self, Entry entry, long long now)
    cpdef release(self, Entry entry, long long now)
    cpdef list start_jobs(self, long long now)
    cdef _catch_up(self, long long now, Entry newcomer=*)
    cdef _bring_plan_to(self, long long now)
    @cython.locals(entry=Entry)
    cdef _expire(self, long long now)
    cdef _add_waiting(self, Entry entry, long long now)
    cdef _arrive(self, Entry entry, long long now)
    cdef _move_up(self, long long now, Entry leaving=*)
    cdef _start(self, Entry entry, long long now)
    @cython.locals(entry=Entry)
    cdef list _set_going(self, list placed, long long now)
    cdef _remove(self, Entry entry, long long now)
    cdef _edge_after(self, now)
