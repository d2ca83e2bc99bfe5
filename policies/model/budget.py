"""How a home spends its part of a priced site's budget, and on which of its jobs.

Money is in millionths, and times are in microseconds. A job's *worth* is the wait at home that it
would avoid, divided by its cost. A home sets aside the cost of a job's whole estimate when it sends
the job, and gets back what the job did not use, so the budget cannot be exceeded.
"""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from math import ceil, log2

from .job import Job
from .machine import Machine
from .meter import StepSeries
from .timebase import FAR

# This share of a period's money may be spent at its start. The rest is freed at an even pace.
HEAD_START = 0.25
# While money is short, none goes to a job that would wait less than this share of the usual wait.
SHORT_WAIT = 0.25


@dataclass(frozen=True)
class Allowance:
    """The most that one home's jobs may cost at one site, in each period."""

    site: int
    amount: int
    # These times are the bounds of the periods. The first period also covers all earlier times, and
    # the last period all later times.
    edges: tuple[int, ...]


class Purse:
    """What a home has spent of one allowance. Nothing here is saved in the home's journal."""

    def __init__(self, allowance: Allowance, machine: Machine, prices: StepSeries | None) -> None:
        self._allowance, self._machine, self._prices = allowance, machine, prices
        self._top_price = max(0.0, float(prices.values.max())) if prices else machine.price
        self._period = self._spent = 0
        self._set_aside: dict[int, int] = {}
        # This adds up the cost of the jobs that have asked for money. The key is their worth,
        # rounded on a logarithmic scale.
        self._asked = Counter[int]()
        self._askers: set[int] = set()
        self._total_wait = self._waits = 0  # These give the mean wait of those jobs.
        self._estimated = self._used = 1  # These add up the CPU time of the home's ended jobs.
        self._since = allowance.edges[0]

    def restart(self, now: int) -> None:
        """Count all the money freed so far as spent, since a restart forgets what was spent."""
        self._spent, self._since = self._freed(now), now

    def allows(self, job: Job, wait: int, now: int) -> bool:
        """Whether to pay for a job that would otherwise wait for the time `wait` at home.

        The wait is `FAR` if the job cannot run at home. Some money is kept back for jobs of greater
        worth. It is enough for the rest of the period, if such jobs keep coming at the same rate.
        """
        cost, freed = self._most_cost(job), self._freed(now)
        if not cost:
            return True
        worth = round(2 * log2(max(wait, 1) / cost))
        if job.id not in self._askers and cost <= self._allowance.amount:
            self._askers.add(job.id)
            self._asked[worth] += cost
            if wait < FAR:
                self._total_wait, self._waits = self._total_wait + wait, self._waits + 1
        begins, ends = self._allowance.edges[self._period : self._period + 2]
        seen: float = max(now - self._since, HEAD_START * (ends - begins), 1)
        # Most jobs end long before their estimates, and cost that much less.
        seen *= self._estimated / self._used
        is_short = self._asked.total() * (ends - begins) > self._allowance.amount * seen
        if is_short and wait * self._waits < SHORT_WAIT * self._total_wait:
            return False
        better = sum(asked for other, asked in self._asked.items() if other > worth)
        kept_back = better * max(0, ends - now) / seen
        return self._spent + cost <= min(freed, self._allowance.amount - kept_back)

    def pay(self, job: Job) -> None:
        """Set aside the most that a job can cost. Call this only just after `allows` agreed."""
        self._set_aside[job.id] = cost = self._most_cost(job)
        self._spent += cost

    def settle(self, job: Job, ran: tuple[int, int] | None) -> None:
        """Refund the money that a job did not use.

        `ran` is the start and end of its run at the priced site, or None if there is nothing to
        charge.
        """
        held = self._set_aside.pop(job.id, 0)
        if ran is None:
            self._spent -= held
        elif not (job.terms and job.terms.max_cpus):  # A job that can grow may have had more CPUs.
            price = self._top_price
            if self._prices and self._prices.values.min() >= 0:
                price = self._prices.mean(*ran)
            self._spent -= max(0, held - ceil(price * job.request.cpus * (ran[1] - ran[0])))

    def keep(self, job: Job) -> None:
        """Count all that was set aside for a job as spent."""
        self._set_aside.pop(job.id, None)

    def learn(self, job: Job, ran: tuple[int, int] | None) -> None:
        """Note the end of any of the home's jobs, wherever it ran."""
        self._askers.discard(job.id)
        if ran:
            self._estimated += job.request.cpus * job.estimate
            self._used += job.request.cpus * (ran[1] - ran[0])

    def _most_cost(self, job: Job) -> int:
        return ceil(self._top_price * job.request.cpus * self._machine.duration(job, job.estimate))

    def _freed(self, now: int) -> int:
        """Begin a new period if one is due, and return how much of its money is free by now."""
        edges, amount = self._allowance.edges, self._allowance.amount
        period = bisect_right(edges, now, 1, len(edges) - 1) - 1
        if period > self._period:
            self._period, self._spent, self._set_aside = period, 0, {}
        begins, ends = edges[self._period : self._period + 2]
        passed = max(0, now - begins) / (ends - begins) if ends > begins else 1
        return min(amount, int(amount * (HEAD_START + (1 - HEAD_START) * passed)))
