"""Disk quotas. An attempt takes all the disk that it will need at once, before any file moves.

So whoever has disk can finish, and nobody waits while holding a part of it. Attempts that want the
same quota get it in order of arrival.
"""

from collections import Counter
from collections.abc import Callable

from peergrid.peers.records import DiskFreed, DiskTaken
from peergrid.policies.model.shares.agreement import DISK, Agreement, Limit
from .state import Held, SiteState


class Quota:
    def __init__(
        self, agreement: Agreement, state: SiteState, proceed: Callable[[Held], None]
    ) -> None:
        self._agreement, self._state, self._proceed = agreement, state, proceed
        self._used = Counter[Limit]()
        self._waiting: dict[int, Held] = {}

    def request(self, held: Held) -> None:
        """The attempt proceeds now, or once there is room."""
        if held.has_disk or not self._limits(held):
            self._proceed(held)
        else:
            self._waiting[held.job.id] = held
            self.serve()

    def recount(self) -> bool:
        """Count the disk that attempts hold, and say whether the count was right already."""
        before, self._used = self._used, Counter()
        for held in self._state.held.values():
            self._count(held, held.has_disk)
        return before == self._used

    def free(self, held: Held) -> None:
        """Others get the room only at the next `serve`."""
        self._waiting.pop(held.job.id, None)
        if held.has_disk:
            self._count(held, -1)
            self._state.record(DiskFreed(held.job.id, held.attempt))

    def serve(self) -> None:
        period = self._agreement.period_at(self._state.out.now)
        full: set[Limit] = set()
        served = []
        for job, held in list(self._waiting.items()):
            need, limits = self._agreement.disk_for(held.job), self._limits(held)
            if full.isdisjoint(limits):
                full.update(at for at in limits if self._used[at] + need > at.most[period])
            if full.isdisjoint(limits):
                self._count(self._waiting.pop(job), +1)
                self._state.record(DiskTaken(job, held.attempt, need))
                served.append(held)
        for held in served:
            self._proceed(held)

    def _limits(self, held: Held) -> list[Limit]:
        return [limit for limit, _ in self._agreement.claims(held.job, 0) if limit.what == DISK]

    def _count(self, held: Held, times: int) -> None:
        for limit in self._limits(held):
            self._used[limit] += times * self._agreement.disk_for(held.job)
