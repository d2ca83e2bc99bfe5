"""Queue orders. Each gives a job a key; the lowest goes first, and ties go by arrival."""

from collections.abc import Callable

from peergrid.policies.model.chance import digest
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER

Order = Callable[[Job, int, int], float]  # (job, its duration here, the site's seed)


def first_come(job: Job, duration: int, seed: int) -> int:
    return 0


def shortest_first(job: Job, duration: int, seed: int) -> int:
    return duration


def shuffled(job: Job, duration: int, seed: int) -> int:
    # A digest and not a draw, so that a bid sees the place that the job will get.
    return digest(seed, job.id)


def aged_key(job: Job) -> int:
    """Below every order's keys."""
    return job.submit - NEVER // 2


ORDERS: dict[str, Order] = {"fcfs": first_come, "sjf": shortest_first, "random": shuffled}
