"""A faster host for sites that can neither talk nor fail, as under the `local` policy.

Such a site needs no hand-off, journal or timer, and no other site's time matters to it. So its
scheduler is driven directly, one site after another, which is about twice as fast. The rows are
those that a whole peer would write, in the same order, and a test checks that.
"""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from peergrid.peers import records as r
from peergrid.peers.plan import Plan
from peergrid.peers.records import NOBODY, Ending, State
from peergrid.policies.kernel import POOLS
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.local import LocalScheduler
from .counters import Counters, PackedRows, StepReport

# A step is short, so that progress shows and its rows fit the processor's cache.
ROWS_PER_STEP = 50_000

_ACCEPTED, _AWARDED, _STARTED = r.Accepted.kind, r.Awarded.kind, r.Started.kind
_ENDED, _OUTCOME, _REJECTED = r.Ended.kind, r.Concluded.kind, State.REJECTED.value
_CPUS, _GPUS, _MEMORY = (record.kind for record in r.TAKEN)
_POOL = r.PoolTaken.kind
_IN_TIME = (Ending.COMPLETED.value, State.COMPLETED.value)
_TOO_LONG = (Ending.TIMEOUT.value, State.TIMEOUT.value)


class IsolatedHost:
    """Stands in for `Host` when `Plan.is_isolated` is true."""

    def __init__(self, plan: Plan, index: int) -> None:
        self.counters = Counters()
        self._plan = plan
        sites = [site for site in plan.groups[index] if site in plan.submissions]
        self.counters.open = sum(len(plan.submissions[site]) for site in sites)
        self._work = (pause for site in sites for pause in self._run(site))

    def step(self, until: int, batches: Sequence[bytes]) -> StepReport:
        """Runs some more jobs. It ignores `until`, since no message can ever arrive."""
        counters = self.counters
        for outcomes, now in self._work:
            counters.outcomes += outcomes
            counters.open -= outcomes
            counters.last_close = max(counters.last_close, now)
            if len(counters.history) >= ROWS_PER_STEP:
                break
        history = counters.history.take()
        return counters.report(self._plan.origin if counters.open else NEVER, 0, [], history)

    def _run(self, site: int) -> Iterator[tuple[int, int]]:
        """Runs one site's whole workload.

        It yields now and then, with the number of new outcomes and the time of the last.
        """
        plan = self._plan
        rows = self.counters.history
        scheduler = _local_scheduler(plan, site)
        runtimes = plan.runtimes
        machine, passes_at_once = scheduler.machine, scheduler.passes_at_once
        jobs = plan.submissions[site].jobs(site, machine.speed)
        # This is a heap of (finish, order of start, entry, (ending, state)).
        finishes: list[tuple[int, int, Entry, tuple[int, int]]] = []
        job, now, starts, outcomes = next(jobs, None), 0, 0, 0
        while job or finishes:
            if job and (not finishes or job.submit <= finishes[0][0]):
                now, id_ = job.submit, job.id
                rows.add(now, _ACCEPTED, site, id_, 0, NOBODY, 0)
                if entry := scheduler.offer(job, now):
                    scheduler.queue(entry, now)
                    rows.add(now, _AWARDED, site, id_, 1, site, 0)
                else:
                    rows.add(now, _OUTCOME, site, id_, 0, NOBODY, _REJECTED)
                    outcomes += 1
                job = next(jobs, None)
                if job and job.submit == now and not passes_at_once:
                    continue
            else:
                now, _, entry, (ending, state) = heappop(finishes)
                scheduler.release(entry, now)
                id_ = entry.job.id
                rows.add(now, _ENDED, site, id_, 1, NOBODY, ending)
                rows.add(now, _OUTCOME, site, id_, 1, site, state)
                outcomes += 1
                if len(rows) >= ROWS_PER_STEP:
                    yield outcomes, now
                    outcomes = 0
            if scheduler.needs_pass:
                for entry in scheduler.start_jobs(now):
                    id_, starts = entry.job.id, starts + 1
                    rows.add(now, _STARTED, site, id_, 1, entry.width, 0)
                    work = runtimes[id_]
                    if machine.cluster:
                        work = machine.duration(entry.job, work, entry.shares)
                        _add_taken(rows, now, site, id_, entry.shares)
                    if work <= entry.duration:
                        heappush(finishes, (now + work, starts, entry, _IN_TIME))
                    else:
                        heappush(finishes, (now + entry.duration, starts, entry, _TOO_LONG))
        yield outcomes, now


def _local_scheduler(plan: Plan, site: int) -> LocalScheduler:
    scheduler = plan.grid.scheduler_for(site)
    assert isinstance(scheduler, LocalScheduler)
    return scheduler


def _add_taken(rows: PackedRows, now: int, site: int, job: int, shares: NodeShares) -> None:
    """Adds the rows of `records.taken_records`, without making a record for each."""
    for share in shares:
        node, cpus, gpus, memory = share[0], share[1], share[2], share[3]
        rows.add(now, _CPUS, site, job, 1, node, cpus)
        if gpus:
            rows.add(now, _GPUS, site, job, 1, node, gpus)
        if memory:
            rows.add(now, _MEMORY, site, job, 1, node, memory)
        for pool in range(len(share) - POOLS):
            if parts := share[POOLS + pool]:
                rows.add(now, _POOL, site, job, 1, node + pool * r.POOL_STEP, parts)
