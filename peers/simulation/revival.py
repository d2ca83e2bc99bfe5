"""Carrying on in a new process, from journals alone."""

from msgspec import structs

from peergrid.peers.event_queue import FAULT
from peergrid.peers.outbox import Start
from peergrid.peers.records import Ending, Kind
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.policies.timebase import NEVER


def revive(runtime: FaultyRuntime, since: int, now: int, was_planned: bool) -> None:
    """The old process ran every event before `since`. The peer counts as down until `now`."""
    records, counters = runtime.journal.records, runtime.counters
    runtime.incarnation = sum(record[1] == Kind.RESTARTED for record in records)
    outcomes = sum(record[1] == Kind.OUTCOME for record in records)
    counters.outcomes += outcomes
    counters.open -= outcomes
    accepted = {record[3] for record in records if record[1] == Kind.ACCEPTED}
    runtime.expect(next((job for job in runtime.future_jobs if job.id not in accepted), None))

    paces: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
    for time, kind, _, job, attempt, slots, rate in records:
        if kind == Kind.PACED:
            paces.setdefault((job, attempt), []).append((time, slots, rate))
    for started, start in _open_allocations(runtime):
        run = runtime.backend.start(started, start)
        for time, slots, rate in paces.get((run.job, run.attempt), ()):
            runtime.backend.pace(time, run, slots, rate)
        if not was_planned:  # the work died too, at a time that nobody knows
            runtime.backend.cut_short(run, now, Ending.LOST)
        counters.open += 1
        counters.expect_work_until(run.finish)

    runtime.schedule_faults(since)
    runtime.outages += 1
    runtime.died_unplanned = not was_planned
    runtime.events.add(now + 1, FAULT, runtime.id, runtime.number(), runtime.end_outage, None)


def _open_allocations(runtime: FaultyRuntime) -> list[tuple[int, Start]]:
    journal = runtime.journal
    starts: dict[int, tuple[int, Start]] = {}
    for time, kind, site, job_id, attempt, other, value in journal.records:
        if kind == Kind.STARTED:
            job = journal.jobs[job_id]
            limit = runtime.plan.grid.sites[site].machine.duration(job, job.estimate)
            starts[job_id] = time, Start(job, attempt, other, limit, NEVER)
        elif kind == Kind.DEADLINE and job_id in starts:
            started, start = starts[job_id]
            starts[job_id] = started, structs.replace(start, deadline=value)
        elif kind == Kind.ENDED:
            del starts[job_id]
    return list(starts.values())
