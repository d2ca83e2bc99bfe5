"""Builds what `status` shows of sites and jobs.

The dictionaries here are the command's JSON, so their keys are public. docs/real-jobs/live.md
defines them.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypedDict

from peergrid.peers.live.requests import SiteCondition, StoredJob, job_name
from peergrid.peers.records import State
from peergrid.policies.model import units
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.scheduler.need import need_of
from peergrid.scenarios.errors import InputError, RunError, some
from .connection import Connection
from .selection import ENDED, OPEN, JobFilter, in_pages


class SiteStatus(TypedDict):
    """The status of one site."""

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
    """The status of one job. Durations are in seconds, and timestamps in seconds since 1970."""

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
    priority: float
    time_limit: float | None
    elapsed: float | None
    cpu_time: float | None
    peak_memory: int | None
    waits_for: str | None


class GridStatus(TypedDict):
    """The status of the sites, and of the jobs that were asked for."""

    sites: list[SiteStatus]
    jobs: list[JobStatus]


class GridOverview(GridStatus):
    """A status with only a few of the jobs, so that its size does not grow with the queue."""

    counts: dict[str, int]  # This counts all the jobs that were asked for, by state.


@dataclass(frozen=True)
class Progress:
    """Facts about queued and running jobs that are not in the jobs' own `StoredJob`."""

    # Each pair is a job's id and the number of its attempt that has started.
    begun: frozenset[tuple[int, int]] = frozenset()
    # This is how long each running job has run.
    elapsed: Mapping[int, int] = field(default_factory=dict)
    open_parents: frozenset[int] = frozenset()


def status_of(sites: Connection, wanted: JobFilter) -> GridStatus:
    conditions = sites.conditions()
    jobs, problems = wanted.ids(sites, _begun(conditions))
    stored_jobs = [stored for page in in_pages(jobs) for stored in sites.stored_jobs(page)]
    return _status(sites, conditions, problems, stored_jobs)


def overview_of(sites: Connection, wanted: JobFilter, most: int) -> GridOverview:
    """Returns the sites' status, the number of jobs in each state, and at most `most` jobs.

    Running jobs are chosen first, then queued jobs, and then ended jobs. Within each group, the
    latest jobs are chosen first.
    """
    conditions = sites.conditions()
    begun, counts = _begun(conditions), Counter[str]()
    overviews, problems = wanted.overviews(sites, begun, most)
    for state, count in (pair for one in overviews for pair in one.counts.items()):
        counts[state.label] += count

    def interest(one: StoredJob) -> tuple[bool, bool, int, int]:
        return not one.state, (one.job.id, one.attempt) in begun, one.job.submit, one.job.id

    stored_jobs = sorted(
        (t for one in overviews for t in one.stored_jobs), key=interest, reverse=True
    )
    in_order = {state: counts[state] for state in ENDED + OPEN if counts[state]}
    return {**_status(sites, conditions, problems, stored_jobs[:most]), "counts": in_order}


def _begun(conditions: Mapping[int, SiteCondition]) -> frozenset[tuple[int, int]]:
    return frozenset(key for condition in conditions.values() for key in condition.begun)


def _status(
    sites: Connection,
    conditions: Mapping[int, SiteCondition],
    problems: dict[int, str],
    stored_jobs: list[StoredJob],
) -> GridStatus:
    """Puts the status together. `problems` says why any sites could not be read."""
    for site in sites.config.marks.keys() - conditions.keys() - problems.keys():
        try:
            sites.read(site, "state")
        except RunError as error:
            problems[site] = sites.problem_in(site, error)
    stored_jobs.sort(key=lambda stored: (stored.job.submit, stored.job.id))
    parents = {parent for stored in stored_jobs if not stored.state for parent in stored.parents}
    progress = Progress(
        _begun(conditions),
        {job: so_far for one in conditions.values() for job, so_far in one.elapsed.items()},
        frozenset(JobFilter(sorted(parents)).still_open(sites) if parents else ()),
    )
    return {
        "sites": [
            _site(sites, site, conditions.get(site), problems.get(site))
            for site in sorted({*sites.config.present, *problems})
        ],
        "jobs": [job_status(sites, stored, progress) for stored in stored_jobs],
    }


def running_only_once(sites: Connection) -> list[str]:
    """Returns the running jobs that would fail if stopped, since they must not be rerun."""
    with suppress(RunError, InputError):
        jobs = [job for condition in sites.conditions().values() for job, _ in condition.begun]
        once = (t for t in sites.stored_jobs(jobs) if t.job.terms and t.job.terms.max_replans == 0)
        return [job_name(sites.names, stored.job.id) for stored in once]
    return []


def job_status(sites: Connection, stored: StoredJob, progress: Progress | None = None) -> JobStatus:
    """Returns one job's status. Without `progress`, a job that is running shows as queued."""
    job, exit_status, progress = stored.job, stored.exit_status, progress or Progress()
    has_begun = (job.id, stored.attempt) in progress.begun
    state = stored.state or (State.RUNNING if has_begun else State.QUEUED)
    elapsed = progress.elapsed.get(job.id) if state is State.RUNNING else None
    if exit_status:
        elapsed = exit_status.ended - exit_status.started
    cpu_time = exit_status.cpu_time if exit_status else None
    silent = [
        sites.names[s]
        for s in dict.fromkeys([job.home, stored.site])
        if s is not None and s in sites.silent
    ]
    stale = []
    if silent and not stored.state:
        stale.append(f"as last saved: no answer from {' or '.join(silent)}")
    remarks = [*_from_clusters(sites, stored, state), *(exit_status.remarks if exit_status else ())]
    return {
        "id": job_name(sites.names, job.id),
        "name": job.terms.name if job.terms else "",
        "state": state.label,
        "home": sites.names[job.home],
        "site": None if stored.site is None else sites.names[stored.site],
        "attempts": stored.attempts + (state is State.RUNNING),
        "exit_code": exit_status.exit_code if exit_status else None,
        "reason": "; ".join([*stale, *_why(stored), *remarks]) or None,
        "command": [os.fsdecode(word) for word in stored.command],
        "cpus": job.request.cpus,
        "gpus": job.request.gpus,
        "after": [job_name(sites.names, parent) for parent in stored.parents],
        "submit": (sites.config.epoch + job.submit) / SECOND,
        "start": exit_status.started / SECOND if exit_status else None,
        "finish": exit_status.ended / SECOND if exit_status else None,
        "is_current": not stale,
        "priority": (job.terms or PLAIN).priority,
        "time_limit": job.asked_of(job.estimate) / SECOND if job.has_time_limit else None,
        "elapsed": None if elapsed is None else elapsed / SECOND,
        "cpu_time": None if cpu_time is None else cpu_time / SECOND,
        "peak_memory": exit_status.peak_memory if exit_status else None,
        "waits_for": _waits_for(sites, stored, progress) if state is State.QUEUED else None,
    }


def _waits_for(sites: Connection, stored: StoredJob, progress: Progress) -> str | None:
    """Says what a queued job is waiting for."""
    terms = stored.job.terms or PLAIN
    begins = (sites.config.epoch + terms.not_before) / SECOND
    if stored.is_cancelled:
        return None
    if terms.is_held:
        return "peergrid update --release"
    if parents := [parent for parent in terms.after if parent in progress.open_parents]:
        return some(job_name(sites.names, parent) for parent in parents)
    if terms.not_before and begins > time.time():
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(begins))
    if not sites.address:
        return "peergrid up"
    if stored.site is not None:
        return f"room at {sites.names[stored.site]}"
    if stored.attempts and terms.retry_delay:
        return f"a retry delay of {units.show_duration(terms.retry_delay / SECOND)}, and then room"
    if terms.array_limit:
        return f"room, with at most {terms.array_limit:,} of its array at once"
    return "room at a site"


def _from_clusters(sites: Connection, stored: StoredJob, state: State) -> Iterator[str]:
    """Yields what each Slurm site has noted about a job, which the job's home does not store.

    This includes notes about a *pilot* that could run the job. A pilot is a batch job that a site
    submits to get nodes for the grid's jobs.
    """
    for site, remarks in sites.remarks.items():
        if earlier := remarks.get(str(stored.job.id)):
            yield f"{'' if state is State.FAILED else 'earlier, '}at {sites.names[site]}: {earlier}"
        if state in (State.QUEUED, State.REJECTED) and stored.site in (None, site):
            need = need_of(stored.job).name
            pilot = remarks.get(f"pilot {need}") if state is State.QUEUED else None
            if said := remarks.get(f"estimate {need}") or pilot:
                yield f"at {sites.names[site]}: {said}"


def _why(stored: StoredJob) -> list[str]:
    """Returns the reason for a job's state, if it needs one."""
    match stored.state:
        case None if stored.is_cancelled:
            return ["it is being cancelled"]
        case State.CANCELLED if stored.parents and not (stored.is_cancelled or stored.exit_status):
            return ["a job that it was to follow did not complete, or it was cancelled first"]
        case State.ERRED if stored.exit_status and stored.exit_status.exit_code:
            return [f"exit code {stored.exit_status.exit_code}"]
        case State.TIMEOUT:
            return ["stopped at its time limit"]
        case State.REJECTED:
            return ["it fits no site within reach"]
        case State.FAILED if stored.job.terms and stored.job.terms.max_replans == 0:
            return ["its attempt was lost, and it is not to be rerun"]
        case State.FAILED:
            return [f"lost {stored.attempts} attempts"]
    return []


def _site(
    sites: Connection, site: int, condition: SiteCondition | None, problem: str | None
) -> SiteStatus:
    """Returns one site's status. `condition` is None if the site did not answer."""
    table, host = sites.config.scenario["site"][site], sites.config.members[site].host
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
        "queued": condition.assigned - len(condition.begun) if condition else 0,
        "problem": (condition and condition.problem) or sites.unsound.get(site, problem),
    }
