"""A live site's backend: the rules that hold for any way of running real commands.

The backend keeps the journal's account of each attempt, and saves its output together with its
ending. An `Executor` runs the commands themselves. There is one in `process/processes.py`, and one
in `slurm/executor.py`.

Where a site can come back on another node, two more rules keep a job from running twice at once:

- No attempt starts, and no process on this machine runs, later than one lease after the journal's
  copies last answered the site.
- A site that has moved waits at least that long before it gives up the attempts on its old node,
  which it cannot see. It can still see attempts on a Slurm cluster, so it takes those over.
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
# A job whose inputs do not fit waits this long before it is planned again, perhaps here.
PAUSE_AFTER_NO_ROOM = 5 * SECOND
MARGIN = 16  # A job that gets no new grant is stopped `lease // MARGIN` before its grant ends.


class Executor(Protocol):
    """A way of running real commands.

    An executor must stop an attempt at its time limit, even if the site dies. An attempt's deadline
    is on the clock of `steady_time`. No attempt may start after its deadline. An attempt may run on
    after it only if a restarted site could `adopt` it, as on a Slurm cluster.
    """

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None:
        """Begins an attempt without waiting for it. Raises OSError if it cannot for now."""

    def steer(self, key: AttemptKey, **change: int) -> None:
        """Gives an attempt another `deadline` or `rate`, or stops it with an `ending`.

        A stop comes with `most_grace`, the longest that the attempt may take to end.
        """

    def endings(self, wait: bool = False) -> Iterable[tuple[AttemptKey, ExitStatus]]:
        """Yields the attempts that have ended since the last call. With `wait`, it may block."""

    def adopt(self, key: AttemptKey) -> bool:
        """Takes over an attempt that an earlier process started. Returns whether it could."""

    def last_status(self, key: AttemptKey) -> ExitStatus | None:
        """Returns how an attempt that was not adopted ended, if that is known."""

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        """Returns the logs and output files of an attempt that has ended."""

    def clear(self, key: AttemptKey) -> None:
        """Deletes an attempt's files, once its ending is saved."""


def time_limit(job: Job, booked: int) -> int:
    """Returns how long a command may run, without its grace.

    The scheduler of a site with a higher `speed` books less time than the user asked for. A real
    command may run no faster there, so it gets at least the time that the user asked for.
    """
    return job.asked_of(max(booked, job.estimate)) if job.has_time_limit else NEVER


class LiveBackend:
    """Carries out a peer's commands to start, extend and stop attempts, and records their ends."""

    def __init__(
        self, layout: Layout, site: int, store: Store, clock: LiveClock, executor: Executor
    ) -> None:
        """Deals with the attempts that the journal shows as still running.

        Those that the executor can adopt go on. Of the others, one that ended before the restart
        keeps its result, and the rest are lost.
        """
        self.layout, self._site, self._store, self._clock = layout, site, store, clock
        rows = store.read().rows
        self.open = open_runs(rows)
        # These attempts could not start. Each has the time at which to tell the peer.
        self._unstarted: dict[AttemptKey, int] = {}
        # These are kept because packing the outputs needs them.
        self._invocations: dict[AttemptKey, Invocation] = {}
        # These attempts' files are deleted once their endings are saved.
        self._spent: list[AttemptKey] = []
        # These attempts were preempted. Each has the time at which its CPUs went to other jobs.
        self._evicted: dict[AttemptKey, int] = {}
        for row in rows:
            if row[1] == Evicted.kind and row[3:5] in self.open:
                self._evicted.setdefault(row[3:5], row[0])
        self._executor, self._copies_deadline = executor, NEVER
        elsewhere, self._unseen = set(store.state().unseen), set[AttemptKey]()
        self._longest_lease = lease = max(store.state().lease, layout.grid.settings.lease)
        self._unseen_until = clock.now() + full_wait(lease)
        self._on_longer_lease = set(self.open if lease > layout.grid.settings.lease else ())
        # These adopted attempts keep their old deadlines until their next grants. Only the executor
        # knows those deadlines on the steady clock, since the journal's times follow the wall clock
        # across a restart.
        self._awaiting_grant: set[AttemptKey] = set()
        for key in sorted(self.open):
            if not executor.adopt(key):
                if key in elsewhere:
                    self._unseen.add(key)
                else:
                    self._close(key, executor.last_status(key))
            elif self.open[key].deadline != NEVER:
                self._awaiting_grant.add(key)
            elif not layout.can_move:
                # A site that can move sets the deadline later, when its journal's copies answer.
                executor.steer(key, deadline=NEVER)

    @property
    def running(self) -> set[AttemptKey]:
        """The open attempts that the executor can see."""
        return self.open.keys() - self._unseen

    def copies_answered(self, asked: int) -> None:
        """Lets the running attempts go on until one lease after the copies were asked."""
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
            pass  # There is no room for its inputs, which is not the job's fault.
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
        """Records the attempts that have ended, and returns those records for the peer."""
        endings: list[tuple[AttemptKey, ExitStatus | None]] = []
        for key, status in self._executor.endings(wait):
            if status.is_assumed and key in self._on_longer_lease:
                # The executor has waited only for the present lease, which is shorter.
                self._unseen.add(key)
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
        """Stops every attempt for `down`, and waits for them to end.

        They count as preempted and not as lost. The peer learns of their ends from its journal, at
        the next `up`.
        """
        for key in self.running:
            self._executor.steer(key, ending=Ending.PREEMPTED, most_grace=GRACE_AT_DOWN)
        self._unstarted = dict.fromkeys(self._unstarted, 0)
        while self.running:
            self.collect(wait=not self._unstarted)

    def _close(self, key: AttemptKey, status: ExitStatus | None) -> Ended:
        """Records an attempt's end. With no status, nobody saw it end."""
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
