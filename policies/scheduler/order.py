"""The queue orders that fix a job's place when the job arrives.

Each order gives a job a key. The lowest key goes first, and ties go by arrival. Orders that change
with time are scored in `policies/kernel/ranking.py`.
"""

from collections.abc import Callable

from peergrid.policies.model.chance import digest
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER

# An order gets a job, its duration at this site, and the site's seed.
Order = Callable[[Job, int, int], float]


def first_come(job: Job, duration: int, seed: int) -> int:
    return 0


def shortest_first(job: Job, duration: int, seed: int) -> int:
    return duration


def shuffled(job: Job, duration: int, seed: int) -> int:
    # The key is a hash and not a random draw, so that a forecast sees the place that the job will
    # get.
    return digest(seed, job.id)


def aged_key(job: Job) -> int:
    """The key of a job that has waited for `ageing`. It is lower than any key of an order."""
    return job.submit - NEVER // 2


ORDERS: dict[str, Order] = {"fcfs": first_come, "sjf": shortest_first, "random": shuffled}


class Predictor:
    """Guesses a job's run time from the last two jobs of its user at this site.

    Guesses are used only to order the queue. Estimates still decide what fits, since otherwise wide
    jobs would starve.
    """

    def __init__(self) -> None:
        self._recent: dict[int, tuple[int, int]] = {}  # This holds each user's last two run times.

    def guess(self, job: Job, limit: int) -> int:
        recent = self._recent.get(job.user)
        return min(limit, sum(recent) // 2) if recent else limit

    def learn(self, job: Job, ran: int) -> None:
        if job.user:
            self._recent[job.user] = (self._recent.get(job.user, (ran, ran))[1], ran)
