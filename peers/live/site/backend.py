"""A live site's backend: what holds for any way of running real commands.

It keeps the journal's account of each attempt, and saves its output with its ending. The commands
themselves are run by an `Executor`: that of `process/processes.py`, or of `slurm/executor.py`.

Where a site can come back on another node, two more rules keep a job from running twice at once.
No attempt starts, and no process of this machine runs, later than a lease after the site's copies
last answered it. And a successor waits that long for the attempts that it cannot see. It can see
those on a batch system's cluster, and takes them over.
"""

from collections.abc import Iterable
from typing import Protocol

from msgspec import structs

from peergrid.peers.handoff import AttemptKey, full_wait
from peergrid.peers.live.requests import ExitStatus, Invocation, Layout, Output
from peergrid.peers.outbox import Extend, Signal, Start, Stop
from peergrid.peers.ports import OpenRun, open_runs
from peergrid.peers.records import WITH_OUTPUT, DeadlineSet, EndAssumed, Ended, Ending, Evicted
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER, SECOND
from .clock import LiveClock
from .store import Store, invocation_for

GRACE_AT_DOWN = 5 * SECOND
PAUSE_AFTER_NO_ROOM = 5 * SECOND  # before the job is planned again, perhaps here
MARGIN = 16  # a job that has no new grant is stopped this fraction of a lease (1/16) early


class Executor(Protocol):
    """It must stop an attempt at its limit, whatever else dies. No attempt starts after its
    deadline, a steady time, and only one that another process could adopt runs on after it.
    """

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None: ...

    def steer(self, key: AttemptKey, **change: int) -> None:
        """Give it another `deadline` or `rate`, or stop it with an `ending` and `most_grace`."""

    def endings(self, wait: bool = False) -> Iterable[tuple[AttemptKey, ExitStatus]]: ...

    def adopt(self, key: AttemptKey) -> bool:
        """Whether an attempt that an earlier process started may run on, and end as usual."""

    def last_status(self, key: AttemptKey) -> ExitStatus | None:
        """Of one that was not adopted."""

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output: ...

    def clear(self, key: AttemptKey) -> None: ...


def time_limit(job: Job, booked: int) -> int:
    """Without its grace. A faster site plans for less, but a real command may gain nothing."""
    return job.asked_of(max(booked, job.estimate)) if job.has_time_limit else NEVER


class LiveBackend:
    def __init__(
        self, layout: Layout, site: int, store: Store, clock: LiveClock, executor: Executor
    ) -> None:
        """After a death, an attempt that ended in time keeps its result. The others are lost,
        unless the executor can adopt them.
        """
        self.layout, self._site, self._store, self._clock = layout, site, store, clock
        self.open = open_runs(rows := store.read().rows)
        self._unstarted: dict[AttemptKey, int] = {}  # with when to tell the peer
        self._invocations: dict[AttemptKey, Invocation] = {}  # what is needed of them at the end
        self._spent: list[AttemptKey] = []  # their files go once their endings are saved
        self._evicted: dict[AttemptKey, int] = {}  # with when their CPUs went to others
        for row in rows:
            if row[1] == Evicted.kind and row[3:5] in self.open:
                self._evicted.setdefault(row[3:5], row[0])
        self._executor, self._copies_deadline = executor, NEVER
        elsewhere, self._unseen = set(store.state().unseen), set[AttemptKey]()
        self._longest_lease = lease = max(store.state().lease, layout.grid.settings.lease)
        self._unseen_until = clock.now() + full_wait(lease)
        self._on_longer_lease = set(self.open if lease > layout.grid.settings.lease else ())
        # Until its next grant, only the executor knows by a steady clock when such a one must end.
        self._awaiting_grant: set[AttemptKey] = set()
        for key in sorted(self.open):
            if not executor.adopt(key):
                if key in elsewhere:
                    self._unseen.add(key)
                else:
                    self._close(key, executor.last_status(key))
            elif self.open[key].deadline != NEVER:
                self._awaiting_grant.add(key)
            elif not layout.can_move:  # or the next answer of its copies will tell
                executor.steer(key, deadline=NEVER)

    @property
    def running(self) -> set[AttemptKey]:
        """On this machine."""
        return self.open.keys() - self._unseen

    def copies_answered(self, asked: int) -> None:
        self._copies_deadline = asked + self.layout.grid.settings.lease
        for key in self.running - self._awaiting_grant:
            self._executor.steer(key, deadline=self._steady_deadline(key))

    def start(self, command: Start) -> None:
        key = command.job.id, command.attempt
        self.open[key] = OpenRun(command.time, command.allocation.slots)
        self._set_deadline(key, command.deadline)
        try:
            if invocation := self._invocation(key[0]):
                self._invocations[key] = structs.replace(invocation, inputs=[], environment={})
                start = structs.replace(command, deadline=self._steady_deadline(key))
                self._executor.start(start, invocation, self.layout, self._site)
                return
        except OSError:
            pass  # no room for its inputs, which is no fault of the job's
        self._unstarted[key] = command.time + PAUSE_AFTER_NO_ROOM

    def extend(self, command: Extend) -> None:
        if (key := (command.job.id, command.attempt)) in self.open and key not in self._unseen:
            self._set_deadline(key, command.deadline)
            self._awaiting_grant.discard(key)
            self._executor.steer(key, deadline=self._steady_deadline(key))

    def signal(self, command: Signal) -> None:
        if (key := (command.job.id, command.attempt)) in self.open:
            self._executor.steer(key, rate=command.rate)

    def stop(self, command: Stop) -> None:
        if run := self.open.get(key := (command.job.id, command.attempt)):
            run.dropped = command.time if command.ending is Ending.EXPIRED else run.dropped
            if command.ending is Ending.PREEMPTED:
                self._evicted.setdefault(key, command.time)
            # An attempt that is void may be running elsewhere already.
            most_grace = 0 if command.ending is Ending.EXPIRED else NEVER
            self._executor.steer(key, ending=command.ending, most_grace=most_grace)

    def collect(self, wait: bool = False) -> list[Ended]:
        """Record the attempts that have ended, and return that for the peer."""
        endings: list[tuple[AttemptKey, ExitStatus | None]] = []
        for key, status in self._executor.endings(wait):
            if status.is_assumed and key in self._on_longer_lease:
                self._unseen.add(key)  # the executor has waited only for today's lease
                self._unseen_until = self._clock.now() + full_wait(self._longest_lease)
            else:
                endings.append((key, status))
        for key in [key for key, time in self._unstarted.items() if time <= self._clock.now()]:
            del self._unstarted[key]
            endings.append((key, ExitStatus(Ending.RETURNED, 0, 0)))
        if self._unseen and self._unseen_until <= self._clock.now():
            endings += [(key, None) for key in sorted(self._unseen)]
            self._unseen.clear()
        return [self._close(key, status) for key, status in endings]

    def tidy(self) -> None:
        while self._spent and not self._store.rows:
            self._executor.clear(self._spent.pop())

    def stop_all(self) -> None:
        """For `down`. The peer hears of it from its journal, and it does not count as a loss."""
        for key in self.running:
            self._executor.steer(key, ending=Ending.PREEMPTED, most_grace=GRACE_AT_DOWN)
        self._unstarted = dict.fromkeys(self._unstarted, 0)
        while self.running:
            self.collect(wait=not self._unstarted)

    def _close(self, key: AttemptKey, status: ExitStatus | None) -> Ended:
        """With no status, nobody saw it end."""
        run, now = self.open.pop(key), self._clock.now()
        self._awaiting_grant.discard(key)
        if not status or status.is_assumed:
            self._store.append([EndAssumed(*key).row(now, self._site)])
        if status and status.ending not in WITH_OUTPUT and status.remarks:
            self._store.state().remark(str(key[0]), "; ".join(status.remarks))
        elif status and status.ending in WITH_OUTPUT and run.dropped == NEVER:
            self._keep_output(key, status)
        end = self._clock.at_wall(status.ended) if status else min(now, run.deadline)
        ended = Ended(*key, status.ending if status else Ending.LOST)
        end = min(end, run.dropped, self._evicted.pop(key, NEVER))
        self._store.append([ended.row(max(run.started, end), self._site)])
        self._invocations.pop(key, None)
        self._spent.append(key)
        return ended

    def _keep_output(self, key: AttemptKey, status: ExitStatus) -> None:
        if invocation := self._invocations.get(key) or self._invocation(key[0]):
            output = self._executor.output(key, invocation, status)
            try:
                self._store.payloads.add_later(*key, output, status)
            except OSError as error:
                status.remarks.append(f"its logs and outputs were not kept: {error.strerror}")
                status.ending = Ending.ERRED if status.ending is Ending.COMPLETED else status.ending
                self._store.payloads.add_later(*key, Output(), status)

    def _invocation(self, job: int) -> Invocation | None:
        return invocation_for(self._store, job, self.layout.grid.names)

    def _set_deadline(self, key: AttemptKey, deadline: int) -> None:
        self.open[key].deadline, clock = deadline, self._clock
        if deadline != NEVER:
            self._store.append(
                [DeadlineSet(*key, clock.stamp(deadline)).row(clock.now(), self._site)]
            )

    def _steady_deadline(self, key: AttemptKey) -> int:
        return self._clock.as_steady(min(self.open[key].deadline, self._copies_deadline))
