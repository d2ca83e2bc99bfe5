"""Carrying on in a new process, from journals alone."""

from msgspec import structs

from peergrid.peers.host.agenda import FAULT
from peergrid.peers.host.fallible import FallibleStation
from peergrid.peers.outbox import Start
from peergrid.peers.records import Ending, Kind
from peergrid.policies.timebase import NEVER


def revive(station: FallibleStation, since: int, now: int, was_planned: bool) -> None:
    """The old process ran every event before `since`. The peer counts as down until `now`."""
    records, ledger = station.journal.records, station.ledger
    station.life = sum(record[1] == Kind.RESTARTED for record in records)
    outcomes = sum(record[1] == Kind.OUTCOME for record in records)
    ledger.outcomes += outcomes
    ledger.open -= outcomes
    accepted = {record[3] for record in records if record[1] == Kind.ACCEPTED}
    station.expect(next((job for job in station.future_jobs if job.id not in accepted), None))

    paces: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
    for time, kind, _, job, attempt, slots, rate in records:
        if kind == Kind.PACED:
            paces.setdefault((job, attempt), []).append((time, slots, rate))
    for started, start in _open_allocations(station):
        run = station.executor.start(started, start)
        for time, slots, rate in paces.get((run.job, run.attempt), ()):
            station.executor.pace(time, run, slots, rate)
        if not was_planned:  # the work died too, at a time that nobody knows
            station.executor.cut_short(run, now, Ending.LOST)
        ledger.open += 1
        ledger.expect_work_until(run.finish)

    station.schedule_faults(since)
    station.outages += 1
    station.died_unplanned = not was_planned
    station.agenda.add(now + 1, FAULT, station.id, station.number(), station.end_outage, None)


def _open_allocations(station: FallibleStation) -> list[tuple[int, Start]]:
    journal = station.journal
    starts: dict[int, tuple[int, Start]] = {}
    for time, kind, site, job_id, attempt, other, value in journal.records:
        if kind == Kind.STARTED:
            job = journal.jobs[job_id]
            limit = station.plan.grid.sites[site].machine.duration(job, job.estimate)
            starts[job_id] = time, Start(job, attempt, other, limit, NEVER)
        elif kind == Kind.DEADLINE and job_id in starts:
            started, start = starts[job_id]
            starts[job_id] = started, structs.replace(start, deadline=value)
        elif kind == Kind.ENDED:
            del starts[job_id]
    return list(starts.values())
