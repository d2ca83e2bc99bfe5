"""The runner's side of leases: asking each home for grants, early enough and often enough."""

from collections.abc import Iterator

from peergrid.peers.grid import Grid
from peergrid.peers.handoff import RETRIES_PER_LEASE, Attempts, Grant, GrantRequest
from peergrid.peers.outbox import Outbox
from peergrid.policies.timebase import NEVER
from .state import Held


class Leases:
    __slots__ = ("_unanswered", "by_home", "grid", "incarnation", "out")

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        self.grid = grid
        self.out = out
        self.incarnation = incarnation
        self.by_home: dict[int, dict[int, Held]] = {}
        self._unanswered: dict[int, int] = {}

    def add(self, held: Held) -> None:
        """Hold an attempt without a grant, for a lease at most, and ask for one."""
        now = self.out.now
        held.since, held.granted = now, False
        held.deadline = now + self.grid.settings.lease
        self.by_home.setdefault(held.job.home, {})[held.job.id] = held
        self.request_now(held.job.home)

    def remove(self, held: Held) -> None:
        home = held.job.home
        del self.by_home[home][held.job.id]
        if not self.by_home[home]:
            del self.by_home[home]
            self._unanswered.pop(home, None)
            self.out.wake(None, self._request, home)

    def request_now(self, home: int) -> None:
        # A timer, so that all the awards of one instant share a request.
        self.out.wake(self.out.now, self._request, home)

    def extended(self, home: int, grant: Grant) -> Iterator[Held]:
        """Apply a grant, and yield the attempts whose deadline it moved."""
        lease = self.grid.settings.lease
        until = grant.sent + lease
        for held in self._named(home, grant, grant.current):
            if not held.granted or held.deadline < until:
                held.granted, held.deadline = True, until
                yield held
        soonest = NEVER
        for held in self.by_home.get(home, {}).values():
            if not held.granted:
                return
            if held.deadline < soonest:
                soonest = held.deadline
        if soonest < NEVER:
            self._unanswered.pop(home, None)
            self.out.wake(max(soonest - lease // 2, self.out.now), self._request, home)

    def voided(self, home: int, grant: Grant) -> list[Held]:
        return self._named(home, grant, grant.void)

    def _named(self, home: int, grant: Grant, named: Attempts) -> list[Held]:
        """The named attempts that the grant's request was really about."""
        if not named or grant.incarnation != self.incarnation:
            return []
        attempts = self.by_home.get(home, {})
        return [
            held
            for job, attempt in named
            if (held := attempts.get(job)) and held.attempt == attempt and held.since <= grant.sent
        ]

    def _request(self, home: int) -> None:
        out = self.out
        attempts = tuple([(job, held.attempt) for job, held in self.by_home[home].items()])
        unready: tuple[int, ...] = ()
        if self.grid.settings.coallocate:
            unready = tuple(job for job, held in self.by_home[home].items() if not held.has_input)
        out.send(home, GrantRequest(self.incarnation, out.now, attempts, unready))
        tries = self._unanswered[home] = self._unanswered.get(home, 0) + 1
        out.wake(out.now + retry_after(self.grid, out.peer, home, tries), self._request, home)


def retry_after(grid: Grid, sender: int, receiver: int, tries: int) -> int:
    """Doubles with each try, up to a small part of the lease."""
    first = grid.settings.timeout(grid.topology.delay(sender, receiver))
    if tries == 1:
        return first
    return max(first, min(first << min(tries - 1, 30), grid.settings.lease // RETRIES_PER_LEASE))
