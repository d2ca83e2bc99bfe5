"""Carries out `cancel`, `update` and `retry` at the jobs' homes.

Jobs are sent a page at a time, so that a home goes on working during a large change.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from time import monotonic, sleep

from peergrid.peers.live.requests import JobChange, RetryPlan, job_name
from peergrid.scenarios.errors import InputError, some
from .connection import Connection
from .selection import JobFilter, by_home, in_pages

# A job that waits at a site must be handed back to its home before it can be changed. `update`
# waits this long for that to happen.
PATIENCE_SECONDS = 10
LOOK_EVERY_SECONDS = 0.05


def cancel(sites: Connection, jobs: Sequence[int]) -> None:
    """Cancels jobs at their homes.

    The newest jobs are cancelled first. Otherwise a later job could start on the CPUs that an
    earlier job has just freed.
    """
    for home, own in by_home(jobs).items():
        for page in in_pages(own[::-1]):
            sites.tell(home, "cancel", page)


def update(
    sites: Connection, jobs: Sequence[int], change: JobChange
) -> tuple[list[int], list[str]]:
    """Changes waiting jobs. Returns the changed jobs, and why any others were not changed."""
    still_open = set(JobFilter(jobs).still_open(sites))
    running: set[int] = set()
    pending, give_up = sorted(still_open), None
    while pending and (give_up is None or monotonic() < give_up):
        begun = {key for condition in sites.conditions().values() for key in condition.begun}
        running.update(JobFilter(pending, ["running"]).ids(sites, begun)[0])
        homes, pending = by_home(set(pending) - running), []
        for home, own in homes.items():
            # As in `cancel`, the newest jobs are held first. Any other change goes oldest first, so
            # that released jobs keep their order.
            for page in in_pages(own[::-1] if change.is_held else own):
                pending += sites.tell(home, "update", page, change)
        give_up = give_up or monotonic() + PATIENCE_SECONDS
        sleep(LOOK_EVERY_SECONDS if pending else 0)
    ended = (set(jobs) - still_open) | _ended_unchanged(sites, still_open - running, change)
    refused = {
        "a job that has ended cannot be changed": ended,
        "a running job keeps the limit and the place that it started with": running,
        "the site at which it waits has not handed it back, so see peergrid status": set(pending),
    }
    changed = [job for job in jobs if not any(job in those for those in refused.values())]
    return changed, [f"{_names(sites, those)}: {why}" for why, those in refused.items() if those]


def retry(sites: Connection, jobs: Sequence[int], change: JobChange) -> tuple[list[int], list[str]]:
    """Queues jobs again. Returns the queued jobs, and why any others cannot be retried.

    Jobs that were cancelled because they depended on a named job are queued again too. The change
    applies only to the named jobs.
    """
    # This call raises an error if the grid is down. A plan could then still be read from the
    # journals, but it could not be carried out.
    sites.running_client()
    plans: dict[int, RetryPlan] = {
        home: sites.read(home, "to_retry", own) for home, own in by_home(jobs).items()
    }
    refusals = []
    for plan in plans.values():
        if plan.purged:
            refusals.append(f"{_names(sites, plan.purged)}: its command and inputs were purged")
        if parents := set(plan.failed_parents.values()):
            refusals.append(
                f"{_names(sites, plan.failed_parents)}: it follows a job that did not complete, "
                f"so retry {_names(sites, parents)}"
            )
    if refusals and not any(plan.jobs for plan in plans.values()):
        raise InputError("\n".join(refusals))
    changed = set(jobs if change.time else ())
    for home, plan in plans.items():
        for is_changed, those in groupby(plan.jobs, changed.__contains__):  # Parents come first.
            for page in in_pages(list(those)):
                sites.tell(home, "retry", page, change if is_changed else JobChange())
    return [job for plan in plans.values() for job in plan.jobs], refusals


def _ended_unchanged(sites: Connection, jobs: set[int], change: JobChange) -> set[int]:
    """Returns the jobs that ended without the change.

    A short job can start and end while its home is still asking to have the job back.
    """
    ended = sorted(jobs - set(JobFilter(sorted(jobs)).still_open(sites))) if jobs else []
    stored_jobs = (stored for page in in_pages(ended) for stored in sites.stored_jobs(page))
    return {stored.job.id for stored in stored_jobs if change.applied_to(stored.job) != stored.job}


def _names(sites: Connection, jobs: Iterable[int]) -> str:
    return some(job_name(sites.names, job) for job in sorted(jobs))
