"""A live site's backend: what holds for any way of running real commands.

It keeps the journal's account of each attempt, and saves its output with its ending. The commands
themselves are run by an `Executor`. `processes.py` is one, and another batch system is one more.
"""

from collections.abc import Iterable
from typing import Protocol

from msgspec import msgpack

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.outbox import Extend, Signal, Start, Stop
from peergrid.peers.ports import OpenRun, open_runs
from peergrid.peers.records import RESULTS, DeadlineSet, EndAssumed, Ended, Ending
from peergrid.policies.timebase import NEVER, SECOND
from .clock import WallClock
from .file_transfer import ExitStatus, Invocation, Output
from .layout import Layout
from .store import INVOCATION, Store

PAUSE_AFTER_NO_ROOM = 5 * SECOND  # before the job is planned again, perhaps here


class Executor(Protocol):
    """It must stop an attempt at its limit and at its deadline, a wall time, whatever else dies."""

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None: ...

    def steer(self, key: AttemptKey, **change: int) -> None:
        """Give it another `deadline` or `rate`, or stop it with an `ending`."""

    def endings(self, wait: bool = False) -> Iterable[tuple[AttemptKey, ExitStatus]]: ...

    def last_status(self, key: AttemptKey) -> ExitStatus | None:
        """Of an attempt that an earlier process started."""

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output: ...

    def clear(self, key: AttemptKey) -> None: ...


class LiveBackend:
    def __init__(
        self, layout: Layout, site: int, store: Store, clock: WallClock, executor: Executor
    ) -> None:
        """After a death, an attempt that ended in time keeps its result. The others are lost."""
        self.layout, self._site, self._store, self._clock = layout, site, store, clock
        self.open = open_runs(store.read().rows)
        self._unstarted: dict[AttemptKey, int] = {}  # with when to tell the peer
        self._spent: list[AttemptKey] = []  # their files go once their endings are saved
        self._executor = executor
        for key, run in list(self.open.items()):
            lost = ExitStatus(Ending.LOST, 0, min(clock.now(), run.deadline) + layout.epoch)
            if not (status := self._executor.last_status(key)):
                store.append([EndAssumed(*key).row(clock.now(), site)])
            self._close(key, status or lost)

    def start(self, command: Start) -> None:
        key = command.job.id, command.attempt
        self.open[key] = OpenRun(command.time, command.allocation.slots)
        self._note_deadline(key, command.deadline)
        try:
            if invocation := self._invocation(key[0]):
                self._executor.start(command, invocation, self.layout, self._site)
                return
        except OSError:
            pass  # no room for its inputs, which is no fault of the job's
        self._unstarted[key] = command.time + PAUSE_AFTER_NO_ROOM

    def extend(self, command: Extend) -> None:
        if (key := (command.job.id, command.attempt)) in self.open:
            self._note_deadline(key, command.deadline)
            self._executor.steer(key, deadline=command.deadline + self.layout.epoch)

    def signal(self, command: Signal) -> None:
        if (key := (command.job.id, command.attempt)) in self.open:
            self._executor.steer(key, rate=command.rate)

    def stop(self, command: Stop) -> None:
        if run := self.open.get(key := (command.job.id, command.attempt)):
            run.dropped = command.time if command.ending is Ending.EXPIRED else run.dropped
            self._executor.steer(key, ending=command.ending)

    def collect(self, wait: bool = False) -> list[Ended]:
        """Record the attempts that have ended, and return that for the peer."""
        endings = list(self._executor.endings(wait))
        for key in [key for key, time in self._unstarted.items() if time <= self._clock.now()]:
            del self._unstarted[key]
            endings.append((key, ExitStatus(Ending.RETURNED, 0, 0)))
        return [self._close(key, status) for key, status in endings]

    def tidy(self) -> None:
        while self._spent and not self._store.rows:
            self._executor.clear(self._spent.pop())

    def stop_all(self) -> None:
        """For `down`. The peer hears of it from its journal, and it does not count as a loss."""
        for key in self.open:
            self._executor.steer(key, ending=Ending.PREEMPTED)
        self._unstarted = dict.fromkeys(self._unstarted, 0)
        while self.open:
            self.collect(wait=not self._unstarted)

    def _close(self, key: AttemptKey, status: ExitStatus) -> Ended:
        run = self.open.pop(key)
        is_wanted = run.dropped == NEVER and status.ending in (*RESULTS, Ending.CANCELLED)
        if is_wanted and (invocation := self._invocation(key[0])):
            output = self._executor.output(key, invocation, status)
            self._store.payloads.append((*key, msgpack.encode(status), msgpack.encode(output)))
        end = max(run.started, min(status.ended - self.layout.epoch, run.dropped))
        self._clock.now(at_least=end)
        self._store.append([(ended := Ended(*key, status.ending)).row(end, self._site)])
        self._spent.append(key)
        return ended

    def _invocation(self, job: int) -> Invocation | None:
        payload = self._store.payload(job, INVOCATION)
        return payload and msgpack.decode(payload[3], type=Invocation)

    def _note_deadline(self, key: AttemptKey, deadline: int) -> None:
        if deadline != NEVER:
            self._store.append([DeadlineSet(*key, deadline).row(self._clock.now(), self._site)])
