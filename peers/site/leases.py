"""The runner's side of leases: asking each home for grants, early enough and often enough.

In a deep queue, each grant extends thousands of waiting attempts. So those that were extended
together share one deadline, for as long as each grant names them all.

Home's side of leases: how long it waits for the runner of each attempt to ask again.

A runner lists all that it holds in every request, and in a deep queue that is thousands. So the
attempts that one request renews share one timer, and only those that are new get a closer look.

Time for which home itself was away is not its runners' silence: they get a full wait afterwards.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, filterfalse

from peergrid.peers.events import EachOf
from peergrid.peers.grid import Grid
from peergrid.peers.handoff import (
    RETRIES_PER_LEASE,
    AttemptKey,
    AttemptKeys,
    Grant,
    GrantRequest,
    full_wait,
)
from peergrid.peers.outbox import Outbox
from peergrid.policies.model.timebase import NEVER
from .state import QUEUED, RUNNING, Attempt


class _Borrowed:
    """The attempts that are queued for one home. Those that wait are in order of arrival."""

    __slots__ = ("all", "deadline", "listed", "sharing", "single", "unanswered")

    def __init__(self) -> None:
        self.all: dict[AttemptKey, Attempt] = {}
        self.single: dict[AttemptKey, Attempt] = {}  # each has its own deadline
        self.sharing: dict[AttemptKey, Attempt] = {}  # granted and not running
        self.deadline = 0  # theirs, in place of their own
        self.listed: AttemptKeys | None = None  # in the last request, if none has come since
        self.unanswered = 0

    def part_ways(self) -> None:
        for attempt in self.sharing.values():
            attempt.deadline = self.deadline
        self.single, self.sharing = self.all.copy(), {}


class Leases:
    __slots__ = ("_by_home", "_turns", "grid", "incarnation", "out")

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        self.grid = grid
        self.out = out
        self.incarnation = incarnation
        self._by_home: dict[int, _Borrowed] = {}
        self._turns = count()

    def add(self, attempt: Attempt) -> None:
        """Hold an attempt without a grant, for a lease at most, and ask for one."""
        now, home, key = self.out.now, attempt.job.home, (attempt.job.id, attempt.number)
        attempt.since, attempt.granted = now, False
        attempt.deadline = now + self.grid.settings.lease
        if (borrowed := self._by_home.get(home)) is None:
            borrowed = self._by_home[home] = _Borrowed()
        borrowed.all[key] = borrowed.single[key] = attempt
        borrowed.listed, attempt.turn = None, next(self._turns)
        self.request_now(home)

    def remove(self, attempt: Attempt) -> None:
        home, key = attempt.job.home, (attempt.job.id, attempt.number)
        borrowed = self._by_home[home]
        del borrowed.all[key]
        del (borrowed.single if key in borrowed.single else borrowed.sharing)[key]
        if not borrowed.all:
            del self._by_home[home]
            self.out.wake(None, self._request, home)

    def single_out(self, attempt: Attempt) -> None:
        """Bring an attempt's own deadline up to date, and keep it so."""
        borrowed, key = self._by_home[attempt.job.home], (attempt.job.id, attempt.number)
        if borrowed.sharing.pop(key, None):
            attempt.deadline, borrowed.single[key] = borrowed.deadline, attempt

    def request_now(self, home: int) -> None:
        # A timer, so that all the awards of one instant share a request.
        self.out.wake(self.out.now, self._request, home)

    def extended(self, home: int, grant: Grant) -> Iterator[Attempt]:
        """Apply a grant, and yield the attempts whose own deadline it moved."""
        if (borrowed := self._by_home.get(home)) is None:
            return
        lease = self.grid.settings.lease
        until = grant.sent + lease
        for attempt in self._named(borrowed, grant, self._extend_sharing(borrowed, grant, until)):
            if not attempt.granted or attempt.deadline < until:
                attempt.granted, attempt.deadline = True, until
                yield attempt
                is_alike = attempt.deadline == borrowed.deadline and not attempt.job.is_part
                if is_alike and attempt.stage is not RUNNING:
                    key = attempt.job.id, attempt.number
                    borrowed.sharing[key] = borrowed.single.pop(key)
        soonest = borrowed.deadline if borrowed.sharing else NEVER
        for attempt in borrowed.single.values():
            if not attempt.granted:
                return
            if attempt.deadline < soonest:
                soonest = attempt.deadline
        borrowed.unanswered = 0
        self.out.wake(max(soonest - lease // 2, self.out.now), self._request, home)

    def voided(self, home: int, grant: Grant) -> list[Attempt]:
        borrowed = self._by_home.get(home)
        return self._named(borrowed, grant, grant.void) if borrowed else []

    def lapsed(self) -> tuple[list[Attempt], int]:
        """The waiting attempts whose grant has run out, and a time before which no other's does."""
        now, lapsed, soonest = self.out.now, [], NEVER
        for borrowed in self._by_home.values():
            if borrowed.sharing and borrowed.deadline <= now:
                borrowed.part_ways()
            elif borrowed.sharing:
                soonest = min(soonest, borrowed.deadline)
            for attempt in borrowed.single.values():
                if attempt.stage is QUEUED and attempt.deadline <= now:
                    lapsed.append(attempt)
                elif attempt.stage is QUEUED:
                    soonest = min(soonest, attempt.deadline)
        return lapsed, soonest

    def validate(self) -> dict[AttemptKey, int]:
        """Checks that the indexes agree, and returns each attempt's deadline."""
        deadlines: dict[AttemptKey, int] = {}
        for one in self._by_home.values():
            assert sorted([*one.single, *one.sharing]) == sorted(one.all), "leases"
            assert all(h.granted and h.stage is not RUNNING for h in one.sharing.values()), "grants"
            deadlines |= {key: attempt.deadline for key, attempt in one.single.items()}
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
                return sorted(borrowed.single, key=lambda key: borrowed.single[key].turn)
            if sharing and not sharing.keys() <= set(named):
                borrowed.part_ways()
            borrowed.deadline = until
        return filterfalse(borrowed.sharing.__contains__, named)

    def _named(
        self, borrowed: _Borrowed, grant: Grant, named: Iterable[AttemptKey]
    ) -> list[Attempt]:
        """The named attempts that the grant's request was really about."""
        if grant.incarnation != self.incarnation:
            return []
        return [
            attempt
            for attempt in map(borrowed.all.get, named)
            if attempt and attempt.since <= grant.sent
        ]

    def _request(self, home: int) -> None:
        out, borrowed = self.out, self._by_home[home]
        unready: tuple[int, ...] = ()
        if self.grid.settings.coallocate:
            unready = tuple(
                job for (job, _), attempt in borrowed.single.items() if not attempt.has_input
            )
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


class Renewals:
    __slots__ = ("_by_runner", "_give_up", "_out", "_runs_until", "_wait", "not_before", "woke")

    def __init__(self, out: Outbox, wait: int, on_silence: Callable[[AttemptKey], None]) -> None:
        self._out, self._wait, self._give_up = out, wait, on_silence
        self.not_before: dict[AttemptKey, int] = {}  # these were granted under a longer lease
        self.woke: int | None = None  # when home last came back from an absence
        self._runs_until: dict[AttemptKey, int] = {}  # these may outlast a lease that has ended
        # Each with when it is due, the latest last. Only a delayed request leaves more than one.
        self._by_runner: dict[int, list[tuple[int, EachOf]]] = {}

    def news_in(self, runner: int, listed: AttemptKeys) -> Sequence[AttemptKey]:
        """All but the attempts that are known to be current and granted."""
        renewed = self._by_runner.get(runner)
        if not renewed or renewed[-1][0] <= self._out.now:
            return listed
        known = renewed[-1][1].pending
        if listed[: len(known)] == tuple(known):  # as is usual, and far quicker to check
            return listed[len(known) :]
        return list(filterfalse(known.__contains__, listed))

    def renew(self, runner: int, current: AttemptKeys, news: Sequence[AttemptKey]) -> None:
        """`news` are those of the current attempts that `news_in` gave."""
        out, renewed = self._out, self._by_runner.setdefault(runner, [])
        for key in news:
            self.stop_waiting(runner, key)
        if len(renewed) == 1 and len(renewed[0][1].pending) + len(news) == len(current):
            timers = renewed.pop()[1]
            timers.pending |= dict.fromkeys(news)
        else:
            for key in current if renewed else ():
                self.stop_waiting(runner, key)
            timers = EachOf(dict.fromkeys(current))
        renewed.append((out.now + self._wait, timers))
        out.wake(out.now + self._wait, self._on_silence, timers)

    def wait_for(self, key: AttemptKey) -> None:
        """For a part, or after a restart."""
        self._out.wake(self._out.now + self._wait, self._on_silence, key)

    def waits_on(self, key: AttemptKey, time_past_lease: int) -> bool:
        """Whether a silent attempt may still be running. If so, it is looked at again later."""
        now = self._out.now
        until = self._runs_until.setdefault(key, now + full_wait(time_past_lease))
        if until > now:
            self._out.wake(min(until, now + self._wait), self._on_silence, key)
            self._out.expect(until)
        return until > now

    def stop_waiting(self, runner: int, key: AttemptKey) -> None:
        self._runs_until.pop(key, None)
        self._out.wake(None, self._on_silence, key)
        renewed = self._by_runner.get(runner, [])
        for place, (_, timers) in enumerate(renewed):
            timers.pending.pop(key, None)
            if not timers.pending:
                self._out.wake(None, self._on_silence, timers)
                del renewed[place]
                return

    def _on_silence(self, key: AttemptKey) -> None:
        after_absence = 0 if self.woke is None else self.woke + self._wait
        if (later := max(self.not_before.get(key, 0), after_absence)) > self._out.now:
            self._out.wake(later, self._on_silence, key)
        else:
            self._give_up(key)
