"""A site's usage agreement, and the limits that it puts on a job.

A job *claims* some amount of each limit that it counts against. The scheduler plans the use of each
limit over time, just as it plans the use of the machine's slots. An *epoch* is a recurring span of
time for which each account has a budget of slot-time.
"""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.rules import Window
from .division import FLOOR, Division

ALL_HOMES = -1
CPU, DISK, BANDWIDTH, LENT, EPOCH = "cpu", "disk", "bandwidth", "lent", "epoch"


class Limit(Struct, frozen=True, cache_hash=True):
    """The most that some jobs may hold between them: slots, bytes, or slot-time in an epoch."""

    what: str
    # This is an account, or "" for all accounts. In a limit on the slots that are lent to other
    # sites, it is the borrowing home or ALL_HOMES.
    whose: str | int
    # The usual amount comes first, and then one for each period of the agreement.
    most: tuple[int, ...]


# Each claim is a limit on a job, with what the job takes of it.
Claims = tuple[tuple[Limit, int], ...]


class Agreement(Struct, frozen=True, array_like=True, cache_hash=True):
    """How one site shares out its CPUs, disk and bandwidth, and what it lends to other sites."""

    site: int
    sla: str = "none"
    cpu: Division | None = None
    disk: Division | None = None
    bandwidth: Division | None = None
    # During each of these periods, that period's shares replace the usual shares. Periods never
    # overlap.
    periods: tuple[Window, ...] = ()
    # If `sla` is `commitment`, each account has a budget for every epoch of this length.
    epoch: int = 0
    # Each pair is a home, and the most slots that its jobs may hold here.
    lent: tuple[tuple[int, int], ...] = ()
    # At time zero, the current epoch is already this old.
    epoch_age: int = 0

    def epoch_began(self, now: int) -> int:
        return now - (now + self.epoch_age) % self.epoch

    def period_at(self, now: int) -> int:
        """The number of the period that is in force, from 1, or 0 if none is."""
        return next((n for n, window in enumerate(self.periods, 1) if window.span_at(now)), 0)

    def next_edge(self, now: int) -> int:
        edges = [window.next_edge(now) for window in self.periods]
        return min([*edges, self.epoch_began(now) + self.epoch if self.epoch else NEVER])

    def claims(self, job: Job, width: int) -> Claims:
        limits = _limits(self, job.account, job.home)
        disk = self.disk_for(job)
        return tuple(
            (at, disk if at.what == DISK else width) for at in limits if at.what != DISK or disk
        )

    def disk_for(self, job: Job) -> int:
        """The disk that a job takes here. Its files count unless this site is its home."""
        return job.request.disk + (job.input + job.output) * (job.home != self.site)

    def obstacle(self, job: Job, width: int, duration: int) -> Limit | None:
        """Return a limit that the job would exceed even if it were alone, or None."""
        for limit, amount in self.claims(job, width):
            if amount * (min(duration, self.epoch) if limit.what == EPOCH else 1) > max(limit.most):
                return limit
        if self.bandwidth and job.home != self.site and (job.input or job.output):
            for account in self.bandwidth.charged(job.account):
                if any(allowance.cap == 0 for allowance in account.allowances):
                    return Limit(BANDWIDTH, account.name, (0,))
        return None

    def bandwidth_caps(self, account: str, now: int) -> Iterator[tuple[tuple[int, ...], float]]:
        """The caps on an account's transfers.

        Each cap is a pair. The first item is a key that is the same for all the transfers under
        that cap. The second is the fraction of a link that those transfers may use together.
        """
        assert self.bandwidth
        period = self.period_at(now)
        for charged in self.bandwidth.charged(account):
            if cap := charged.allowances[period].cap:
                yield (self.site, self.bandwidth.accounts.index(charged), period), cap


@lru_cache(maxsize=4096)
def _limits(agreement: Agreement, account: str, home: int) -> list[Limit]:
    always = len(agreement.periods) + 1
    limits = [
        Limit(LENT, whose, (slots,) * always)
        for whose, slots in agreement.lent
        if home != agreement.site and whose in (ALL_HOMES, home)
    ]
    if agreement.disk:
        limits.append(Limit(DISK, "", (agreement.disk.whole,) * always))
    for what, division in ((CPU, agreement.cpu), (DISK, agreement.disk)):
        for charged in division.charged(account) if division else ():
            assert division
            caps = [allowance.cap for allowance in charged.allowances]
            if any(cap is not None for cap in caps):
                most = tuple(division.amount(1 if cap is None else cap) for cap in caps)
                limits.append(Limit(what, charged.name, most))
            usual = charged.allowances[0]
            if what == CPU and agreement.epoch and usual.kind != FLOOR:
                budget = round(usual.promised * division.whole * agreement.epoch)
                limits.append(Limit(EPOCH, charged.name, (budget,) * always))
    return limits
