"""Disk quotas. An attempt takes all the disk that it will need at once, before any file moves.

So whoever has disk can finish, and nobody waits while holding a part of it. Attempts that want the
same quota get it in order of arrival.
"""

from collections import Counter
from collections.abc import Callable

from peergrid.peers.outbox import Outbox
from peergrid.peers.records import Kind
from peergrid.peers.site.held import Held
from peergrid.policies.shares.agreement import DISK, Agreement, Limit


class Quota:
    def __init__(self, agreement: Agreement, out: Outbox, proceed: Callable[[Held], None]) -> None:
        self._agreement, self._out, self._proceed = agreement, out, proceed
        self._used = Counter[Limit]()
        self._holders: dict[int, Held] = {}
        self._waiting: dict[int, Held] = {}

    def request(self, held: Held) -> None:
        """The attempt proceeds now, or once there is room."""
        if held.job.id in self._holders or not self._limits(held):
            self._proceed(held)
        else:
            self._waiting[held.job.id] = held
            self.serve()

    def restore(self, held: Held) -> None:
        self._holders[held.job.id] = held
        self._count(held, +1)

    def free(self, job: int) -> None:
        """Others get the room only at the next `serve`."""
        self._waiting.pop(job, None)
        if held := self._holders.pop(job, None):
            self._count(held, -1)
            self._out.save(Kind.DISK_FREED, job, held.attempt)

    def serve(self) -> None:
        period = self._agreement.period_at(self._out.now)
        full: set[Limit] = set()
        served = []
        for job, held in list(self._waiting.items()):
            need, limits = self._agreement.disk_for(held.job), self._limits(held)
            if full.isdisjoint(limits):
                full.update(at for at in limits if self._used[at] + need > at.most[period])
            if full.isdisjoint(limits):
                self.restore(self._waiting.pop(job))
                self._out.save(Kind.DISK_TAKEN, job, held.attempt, value=need)
                served.append(held)
        for held in served:
            self._proceed(held)

    def _limits(self, held: Held) -> list[Limit]:
        return [limit for limit, _ in self._agreement.claims(held.job, 0) if limit.what == DISK]

    def _count(self, held: Held, times: int) -> None:
        for limit in self._limits(held):
            self._used[limit] += times * self._agreement.disk_for(held.job)
