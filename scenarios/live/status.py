"""What `status --json` prints. docs/live.md defines each key."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

from peergrid.peers.live.requests import SiteCondition, Ticket, job_name
from peergrid.peers.records import State
from peergrid.policies.scheduler.need import need_of
from peergrid.policies.timebase import SECOND
from peergrid.scenarios.errors import InputError, RunError
from .connection import Connection


class SiteStatus(TypedDict):
    name: str
    state: str
    pid: int | None
    host: str | None
    copies: int | None
    cpus: int
    busy_cpus: int
    running: int
    queued: int
    problem: str | None


class JobStatus(TypedDict):
    id: str
    name: str
    state: str
    home: str
    site: str | None
    attempts: int
    exit_code: int | None
    reason: str | None
    command: list[str]
    cpus: int
    gpus: int
    after: list[str]
    submit: float
    start: float | None
    finish: float | None
    is_current: bool


class GridStatus(TypedDict):
    sites: list[SiteStatus]
    jobs: list[JobStatus]


def status_of(sites: Connection, jobs: Sequence[int] = ()) -> GridStatus:
    conditions = sites.conditions()
    begun = {key for condition in conditions.values() for key in condition.begun}
    answers, problems = sites.read_all("count_open" if jobs else "tickets")
    tickets = sites.tickets(jobs) if jobs else [t for (some,) in answers.values() for t in some]
    tickets.sort(key=lambda ticket: ticket.job.submit)
    return {
        "sites": [
            _site(sites, site, conditions.get(site), problems.get(site))
            for site in sorted({*sites.roster.present, *problems})
        ],
        "jobs": [job_status(sites, ticket, begun) for ticket in tickets],
    }


def running_only_once(sites: Connection) -> list[str]:
    """The running jobs that a stop would fail."""
    with suppress(RunError, InputError):
        jobs = [job for condition in sites.conditions().values() for job, _ in condition.begun]
        once = (t for t in sites.tickets(jobs) if t.job.terms and t.job.terms.max_replans == 0)
        return [job_name(sites.names, ticket.job.id) for ticket in once]
    return []


def job_status(
    sites: Connection, ticket: Ticket, begun: Collection[tuple[int, int]] = ()
) -> JobStatus:
    job, exit_status = ticket.job, ticket.exit_status
    state = ticket.state or (State.RUNNING if (job.id, ticket.attempt) in begun else State.QUEUED)
    silent = [
        sites.names[s]
        for s in dict.fromkeys([job.home, ticket.site])
        if s is not None and s in sites.silent
    ]
    stale = [f"as last saved: no answer from {' or '.join(silent)}"] * bool(
        silent and not ticket.state
    )
    remarks = [*_from_clusters(sites, ticket, state), *(exit_status.remarks if exit_status else ())]
    return {
        "id": job_name(sites.names, job.id),
        "name": job.terms.name if job.terms else "",
        "state": state.label,
        "home": sites.names[job.home],
        "site": None if ticket.site is None else sites.names[ticket.site],
        "attempts": ticket.attempts + (state is State.RUNNING),
        "exit_code": exit_status.exit_code if exit_status else None,
        "reason": "; ".join([*stale, *_why(ticket), *remarks]) or None,
        "command": [os.fsdecode(word) for word in ticket.command],
        "cpus": job.request.cpus,
        "gpus": job.request.gpus,
        "after": [job_name(sites.names, parent) for parent in ticket.parents],
        "submit": (sites.roster.epoch + job.submit) / SECOND,
        "start": exit_status.started / SECOND if exit_status else None,
        "finish": exit_status.ended / SECOND if exit_status else None,
        "is_current": not stale,
    }


def _from_clusters(sites: Connection, ticket: Ticket, state: State) -> Iterator[str]:
    """Only a site knows what its batch system said of a job that has no result from it."""
    for site, remarks in sites.remarks.items():
        if earlier := remarks.get(str(ticket.job.id)):
            yield f"{'' if state is State.FAILED else 'earlier, '}at {sites.names[site]}: {earlier}"
        if state in (State.QUEUED, State.REJECTED) and ticket.site in (None, site):
            need = need_of(ticket.job).name
            pilot = remarks.get(f"pilot {need}") if state is State.QUEUED else None
            if said := remarks.get(f"estimate {need}") or pilot:
                yield f"at {sites.names[site]}: {said}"


def _why(ticket: Ticket) -> list[str]:
    match ticket.state:
        case None if ticket.is_cancelled:
            return ["it is being cancelled"]
        case State.CANCELLED if ticket.parents and not (ticket.is_cancelled or ticket.exit_status):
            return ["a job that it was to follow did not complete, or it was cancelled first"]
        case State.ERRED if ticket.exit_status and ticket.exit_status.exit_code:
            return [f"exit code {ticket.exit_status.exit_code}"]
        case State.TIMEOUT:
            return ["stopped at its time limit"]
        case State.REJECTED:
            return ["it fits no site within reach"]
        case State.FAILED if ticket.job.terms and ticket.job.terms.max_replans == 0:
            return ["its attempt was lost, and it is not to be rerun"]
        case State.FAILED:
            return [f"lost {ticket.attempts} attempts"]
    return []


def _site(
    sites: Connection, site: int, condition: SiteCondition | None, problem: str | None
) -> SiteStatus:
    table, host = sites.roster.scenario["site"][site], sites.roster.members[site].host
    if condition:
        state = "halted" if condition.is_halted else condition.state.mode
        state = "drained" if state == "draining" and not condition.begun else state
        state = "displaced" if state == "up" and condition.is_displaced else state
        pid, host = condition.state.pid, condition.state.host
    else:
        state = "damaged" if site in sites.unsound else "unreachable" if sites.address else "down"
        is_readable = sites.address and host and not problem
        pid = sites.read(site, "state").pid if is_readable else None
    return {
        "name": table["name"],
        "state": state,
        "pid": pid,
        "host": host,
        "copies": condition.copies if condition else None,
        "cpus": sum(kind["count"] * kind["cpus"] for kind in table.get("node_types", ()))
        or table["nodes"] * table["cpus_per_node"],
        "busy_cpus": condition.busy_cpus if condition else 0,
        "running": len(condition.begun) if condition else 0,
        "queued": condition.held - len(condition.begun) if condition else 0,
        "problem": (condition and condition.problem) or sites.unsound.get(site, problem),
    }
