"""Guesses a job's run time from its user's recent jobs here.

Guesses only order the queue. What fits is still decided by estimates, or wide jobs would starve.
"""

from peergrid.policies.model.job import Job


class Predictor:
    def __init__(self) -> None:
        self._recent: dict[int, tuple[int, int]] = {}  # by user, the last two run times

    def guess(self, job: Job, limit: int) -> int:
        recent = self._recent.get(job.user)
        return min(limit, sum(recent) // 2) if recent else limit

    def learn(self, job: Job, ran: int) -> None:
        if job.user:
            self._recent[job.user] = (self._recent.get(job.user, (ran, ran))[1], ran)
