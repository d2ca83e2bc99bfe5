"""The timers of leases, both at the site that runs a job and at the job's home.

The *home* is the site that owns a job, and the *runner* is the site that it lends the job to. The
runner may run the job only while it has a *grant* from the home. A grant lasts for one *lease*, so
the runner keeps asking for new grants. If it stops asking, the home gives that attempt up.
`peers/handoff.py` explains why this keeps two attempts from running at once.

Nothing here is saved. After a restart, a runner asks for all its grants again, and a home begins
each of its waits again from the start.

A request lists every attempt that the runner has from one home, and in a deep queue that is
thousands. Both sides therefore treat the attempts that are renewed together as a group. At the
runner a group shares one deadline, and at the home it shares one timer.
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


class _FromHome:
    """The attempts that a runner has from one home.

    Each is either in `sharing`, where one deadline serves for all, or in `single`, with its own
    deadline.
    """

    __slots__ = ("all", "deadline", "listed", "sharing", "single", "unanswered")

    def __init__(self) -> None:
        self.all: dict[AttemptKey, Attempt] = {}  # This has every attempt, in order of arrival.
        self.single: dict[AttemptKey, Attempt] = {}
        self.sharing: dict[AttemptKey, Attempt] = {}  # These are granted and not running.
        # This is the deadline of every attempt in `sharing`, whatever its own `deadline` field
        # says.
        self.deadline = 0
        # These are the attempts that the last request listed. It is None if an attempt has been
        # added since then.
        self.listed: AttemptKeys | None = None
        # This counts the requests since the last grant that covered every attempt.
        self.unanswered = 0

    def stop_sharing(self) -> None:
        """Gives each attempt its own copy of the shared deadline."""
        for attempt in self.sharing.values():
            attempt.deadline = self.deadline
        self.single, self.sharing = self.all.copy(), {}


class Leases:
    """The runner's side: it asks each home for grants, early enough and often enough."""

    __slots__ = ("_by_home", "_turns", "grid", "incarnation", "out")

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        self.grid = grid
        self.out = out
        self.incarnation = incarnation
        self._by_home: dict[int, _FromHome] = {}
        self._turns = count()

    def add(self, attempt: Attempt) -> None:
        """Asks for an attempt's first grant. If none comes within a lease, the attempt lapses."""
        now, home, key = self.out.now, attempt.job.home, (attempt.job.id, attempt.number)
        attempt.since, attempt.granted = now, False
        attempt.deadline = now + self.grid.settings.lease
        if (from_home := self._by_home.get(home)) is None:
            from_home = self._by_home[home] = _FromHome()
        from_home.all[key] = from_home.single[key] = attempt
        from_home.listed, attempt.turn = None, next(self._turns)
        self.request_now(home)

    def remove(self, attempt: Attempt) -> None:
        home, key = attempt.job.home, (attempt.job.id, attempt.number)
        from_home = self._by_home[home]
        del from_home.all[key]
        if key in from_home.single:
            del from_home.single[key]
        else:
            del from_home.sharing[key]
        if not from_home.all:
            del self._by_home[home]
            self.out.wake(None, self._request, home)

    def single_out(self, attempt: Attempt) -> None:
        """Gives an attempt a deadline of its own, as it needs once it runs."""
        from_home, key = self._by_home[attempt.job.home], (attempt.job.id, attempt.number)
        if from_home.sharing.pop(key, None):
            attempt.deadline, from_home.single[key] = from_home.deadline, attempt

    def request_now(self, home: int) -> None:
        # This goes through a timer, so that all the attempts that arrive in one instant share a
        # request.
        self.out.wake(self.out.now, self._request, home)

    def extended(self, home: int, grant: Grant) -> Iterator[Attempt]:
        """Applies a grant, and yields the attempts whose own deadline it has moved.

        Once every attempt is granted, the next request is set for half a lease before the first
        deadline. Until then, the timer that repeats the request stays as it is.
        """
        if (from_home := self._by_home.get(home)) is None:
            return
        lease = self.grid.settings.lease
        until = grant.sent + lease
        others = self._extend_shared_deadline(from_home, grant, until)
        for attempt in self._named(from_home, grant, others):
            if not attempt.granted or attempt.deadline < until:
                attempt.granted, attempt.deadline = True, until
                yield attempt
                is_alike = attempt.deadline == from_home.deadline and not attempt.job.is_part
                if is_alike and attempt.stage is not RUNNING:
                    key = attempt.job.id, attempt.number
                    from_home.sharing[key] = from_home.single.pop(key)
        soonest = from_home.deadline if from_home.sharing else NEVER
        for attempt in from_home.single.values():
            if not attempt.granted:
                return
            if attempt.deadline < soonest:
                soonest = attempt.deadline
        from_home.unanswered = 0
        self.out.wake(max(soonest - lease // 2, self.out.now), self._request, home)

    def voided(self, home: int, grant: Grant) -> list[Attempt]:
        """The attempts that a grant says are no longer current."""
        from_home = self._by_home.get(home)
        return self._named(from_home, grant, grant.void) if from_home else []

    def lapsed(self) -> tuple[list[Attempt], int]:
        """Returns the queued attempts whose deadline has passed, and the next such deadline."""
        now, lapsed, soonest = self.out.now, [], NEVER
        for from_home in self._by_home.values():
            if from_home.sharing and from_home.deadline <= now:
                from_home.stop_sharing()
            elif from_home.sharing:
                soonest = min(soonest, from_home.deadline)
            for attempt in from_home.single.values():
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

    def _extend_shared_deadline(
        self, from_home: _FromHome, grant: Grant, until: int
    ) -> Iterable[AttemptKey]:
        """Moves the shared deadline, and returns the attempts that must be extended one by one.

        If the grant leaves out any attempt that shares the deadline, the group is broken up first.
        """
        named, sharing = grant.current, from_home.sharing
        if grant.incarnation == self.incarnation and until > from_home.deadline:
            # Usually the grant names just what was asked for, which is far quicker to check.
            if sharing and named == from_home.listed:
                from_home.deadline = until
                return sorted(from_home.single, key=lambda key: from_home.single[key].turn)
            if sharing and not sharing.keys() <= set(named):
                from_home.stop_sharing()
            from_home.deadline = until
        return filterfalse(from_home.sharing.__contains__, named)

    def _named(
        self, from_home: _FromHome, grant: Grant, named: Iterable[AttemptKey]
    ) -> list[Attempt]:
        """Returns those of the named attempts to which the grant applies.

        A grant applies to no attempt if it answers a request from before this site's last restart.
        Nor does it apply to an attempt that arrived after the request was sent.
        """
        if grant.incarnation != self.incarnation:
            return []
        return [
            attempt
            for attempt in map(from_home.all.get, named)
            if attempt and attempt.since <= grant.sent
        ]

    def _request(self, home: int) -> None:
        out, from_home = self.out, self._by_home[home]
        unready: tuple[int, ...] = ()
        if self.grid.settings.coallocate:
            unready = tuple(
                job for (job, _), attempt in from_home.single.items() if not attempt.has_input
            )
        from_home.listed = tuple(from_home.all)
        out.send(home, GrantRequest(self.incarnation, out.now, from_home.listed, unready))
        from_home.unanswered += 1
        again = retry_after(self.grid, out.peer, home, from_home.unanswered)
        out.wake(out.now + again, self._request, home)


class Renewals:
    """The home's side: it calls `on_silence` for each attempt that is not renewed in time.

    If the home itself has been away, as when its machine slept, it may have missed requests. It
    then begins each wait again from the time when it came back.
    """

    __slots__ = ("_by_runner", "_give_up", "_out", "_runs_until", "_wait", "not_before", "woke")

    def __init__(self, out: Outbox, wait: int, on_silence: Callable[[AttemptKey], None]) -> None:
        self._out, self._wait, self._give_up = out, wait, on_silence
        # Attempts that were granted while leases were longer are not given up before these times.
        self.not_before: dict[AttemptKey, int] = {}
        self.woke: int | None = None  # This is when the home last came back from an absence.
        # A job on a Slurm cluster runs on after its lease has ended. If its site has fallen silent,
        # the attempt may be running until the time that is given here.
        self._runs_until: dict[AttemptKey, int] = {}
        # This lists each runner's groups of attempts, with the time at which the wait for each
        # group ends. The newest group comes last. A runner has more than one group only if a
        # request was delayed.
        self._by_runner: dict[int, list[tuple[int, EachOf]]] = {}

    def new_among(self, runner: int, listed: AttemptKeys) -> Sequence[AttemptKey]:
        """Returns the listed attempts, without those already known to be current and granted."""
        renewed = self._by_runner.get(runner)
        if not renewed or renewed[-1][0] <= self._out.now:
            return listed
        known = renewed[-1][1].pending
        # Usually the known attempts come first and in order, which is far quicker to check.
        if listed[: len(known)] == tuple(known):
            return listed[len(known) :]
        return list(filterfalse(known.__contains__, listed))

    def renew(self, runner: int, current: AttemptKeys, new: Sequence[AttemptKey]) -> None:
        """Restarts the wait for the `current` attempts. Those in `new` are not yet in a group."""
        out, renewed = self._out, self._by_runner.setdefault(runner, [])
        for key in new:
            self.stop_waiting(runner, key)
        if len(renewed) == 1 and len(renewed[0][1].pending) + len(new) == len(current):
            timers = renewed.pop()[1]
            timers.pending |= dict.fromkeys(new)
        else:
            if renewed:
                for key in current:
                    self.stop_waiting(runner, key)
            timers = EachOf(dict.fromkeys(current))
        renewed.append((out.now + self._wait, timers))
        out.wake(out.now + self._wait, self._on_silence, timers)

    def wait_for(self, key: AttemptKey) -> None:
        """Waits for one attempt on a timer of its own.

        This is used after a restart, and for each part of a job that is split across sites.
        """
        self._out.wake(self._out.now + self._wait, self._on_silence, key)

    def waits_on(self, key: AttemptKey, time_past_lease: int) -> bool:
        """Whether a silent attempt may still be running. If so, home looks at it again later."""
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


def retry_after(grid: Grid, sender: int, receiver: int, tries: int) -> int:
    """How long to wait for an answer. It doubles with each try, up to a small part of a lease."""
    first = grid.settings.timeout(grid.topology.delay(sender, receiver))
    if tries == 1:
        return first
    return max(first, min(first << min(tries - 1, 30), grid.settings.lease // RETRIES_PER_LEASE))
