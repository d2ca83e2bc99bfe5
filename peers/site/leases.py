"""The runner's side of leases: asking each home for grants, early enough and often enough.

In a deep queue, each grant extends thousands of waiting attempts. So those that were extended
together share one deadline, for as long as each grant names them all.
"""

from collections.abc import Iterable, Iterator
from itertools import count, filterfalse

from peergrid.peers.grid import Grid
from peergrid.peers.handoff import RETRIES_PER_LEASE, AttemptKey, AttemptKeys, Grant, GrantRequest
from peergrid.peers.outbox import Outbox
from peergrid.policies.model.timebase import NEVER
from .state import QUEUED, RUNNING, Held


class _Borrowed:
    """The attempts that are held for one home. Those that wait are in order of arrival."""

    __slots__ = ("all", "deadline", "listed", "sharing", "single", "unanswered")

    def __init__(self) -> None:
        self.all: dict[AttemptKey, Held] = {}
        self.single: dict[AttemptKey, Held] = {}  # each has its own deadline
        self.sharing: dict[AttemptKey, Held] = {}  # granted and not running
        self.deadline = 0  # theirs, in place of their own
        self.listed: AttemptKeys | None = None  # in the last request, if none has come since
        self.unanswered = 0

    def part_ways(self) -> None:
        for held in self.sharing.values():
            held.deadline = self.deadline
        self.single, self.sharing = self.all.copy(), {}


class Leases:
    __slots__ = ("_by_home", "_turns", "grid", "incarnation", "out")

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        self.grid = grid
        self.out = out
        self.incarnation = incarnation
        self._by_home: dict[int, _Borrowed] = {}
        self._turns = count()

    def add(self, held: Held) -> None:
        """Hold an attempt without a grant, for a lease at most, and ask for one."""
        now, home, attempt = self.out.now, held.job.home, (held.job.id, held.attempt)
        held.since, held.granted = now, False
        held.deadline = now + self.grid.settings.lease
        if (borrowed := self._by_home.get(home)) is None:
            borrowed = self._by_home[home] = _Borrowed()
        borrowed.all[attempt] = borrowed.single[attempt] = held
        borrowed.listed, held.turn = None, next(self._turns)
        self.request_now(home)

    def remove(self, held: Held) -> None:
        home, attempt = held.job.home, (held.job.id, held.attempt)
        borrowed = self._by_home[home]
        del borrowed.all[attempt]
        del (borrowed.single if attempt in borrowed.single else borrowed.sharing)[attempt]
        if not borrowed.all:
            del self._by_home[home]
            self.out.wake(None, self._request, home)

    def single_out(self, held: Held) -> None:
        """Bring an attempt's own deadline up to date, and keep it so."""
        borrowed, attempt = self._by_home[held.job.home], (held.job.id, held.attempt)
        if borrowed.sharing.pop(attempt, None):
            held.deadline, borrowed.single[attempt] = borrowed.deadline, held

    def request_now(self, home: int) -> None:
        # A timer, so that all the awards of one instant share a request.
        self.out.wake(self.out.now, self._request, home)

    def extended(self, home: int, grant: Grant) -> Iterator[Held]:
        """Apply a grant, and yield the attempts whose own deadline it moved."""
        if (borrowed := self._by_home.get(home)) is None:
            return
        lease = self.grid.settings.lease
        until = grant.sent + lease
        for held in self._named(borrowed, grant, self._extend_sharing(borrowed, grant, until)):
            if not held.granted or held.deadline < until:
                held.granted, held.deadline = True, until
                yield held
                is_alike = held.deadline == borrowed.deadline and not held.job.is_part
                if is_alike and held.stage is not RUNNING:
                    attempt = held.job.id, held.attempt
                    borrowed.sharing[attempt] = borrowed.single.pop(attempt)
        soonest = borrowed.deadline if borrowed.sharing else NEVER
        for held in borrowed.single.values():
            if not held.granted:
                return
            if held.deadline < soonest:
                soonest = held.deadline
        borrowed.unanswered = 0
        self.out.wake(max(soonest - lease // 2, self.out.now), self._request, home)

    def voided(self, home: int, grant: Grant) -> list[Held]:
        borrowed = self._by_home.get(home)
        return self._named(borrowed, grant, grant.void) if borrowed else []

    def lapsed(self) -> tuple[list[Held], int]:
        """The waiting attempts whose grant has run out, and a time before which no other's does."""
        now, lapsed, soonest = self.out.now, [], NEVER
        for borrowed in self._by_home.values():
            if borrowed.sharing and borrowed.deadline <= now:
                borrowed.part_ways()
            elif borrowed.sharing:
                soonest = min(soonest, borrowed.deadline)
            for held in borrowed.single.values():
                if held.stage is QUEUED and held.deadline <= now:
                    lapsed.append(held)
                elif held.stage is QUEUED:
                    soonest = min(soonest, held.deadline)
        return lapsed, soonest

    def validate(self) -> dict[AttemptKey, int]:
        """Checks that the indexes agree, and returns each attempt's deadline."""
        deadlines: dict[AttemptKey, int] = {}
        for one in self._by_home.values():
            assert sorted([*one.single, *one.sharing]) == sorted(one.all), "leases"
            assert all(h.granted and h.stage is not RUNNING for h in one.sharing.values()), "grants"
            deadlines |= {attempt: held.deadline for attempt, held in one.single.items()}
            deadlines |= dict.fromkeys(one.sharing, one.deadline)
        return deadlines

    def _extend_sharing(
        self, borrowed: _Borrowed, grant: Grant, until: int
    ) -> Iterable[AttemptKey]:
        """Returns the other attempts that the grant names."""
        named, sharing = grant.current, borrowed.sharing
        if grant.incarnation == self.incarnation and until > borrowed.deadline:
            if sharing and named == borrowed.listed:  # as is usual, and far quicker to check
                borrowed.deadline = until
                return sorted(borrowed.single, key=lambda attempt: borrowed.single[attempt].turn)
            if sharing and not sharing.keys() <= set(named):
                borrowed.part_ways()
            borrowed.deadline = until
        return filterfalse(borrowed.sharing.__contains__, named)

    def _named(self, borrowed: _Borrowed, grant: Grant, named: Iterable[AttemptKey]) -> list[Held]:
        """The named attempts that the grant's request was really about."""
        if grant.incarnation != self.incarnation:
            return []
        return [held for held in map(borrowed.all.get, named) if held and held.since <= grant.sent]

    def _request(self, home: int) -> None:
        out, borrowed = self.out, self._by_home[home]
        unready: tuple[int, ...] = ()
        if self.grid.settings.coallocate:
            unready = tuple(job for (job, _), held in borrowed.single.items() if not held.has_input)
        borrowed.listed = tuple(borrowed.all)
        out.send(home, GrantRequest(self.incarnation, out.now, borrowed.listed, unready))
        borrowed.unanswered += 1
        again = retry_after(self.grid, out.peer, home, borrowed.unanswered)
        out.wake(out.now + again, self._request, home)


def retry_after(grid: Grid, sender: int, receiver: int, tries: int) -> int:
    """Doubles with each try, up to a small part of the lease."""
    first = grid.settings.timeout(grid.topology.delay(sender, receiver))
    if tries == 1:
        return first
    return max(first, min(first << min(tries - 1, 30), grid.settings.lease // RETRIES_PER_LEASE))
