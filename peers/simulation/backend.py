"""The simulated backend, which stands in for running a site's jobs.

Only the backend knows how long a job really takes. Peers know only its estimate. Each running
attempt has one event in the queue, at the earlier of its finish and the deadline of its grant. That
event happens whatever has become of the peer, as a real job's end would.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from random import Random

from peergrid.peers.event_queue import FINISH, Action, EventQueue, Item
from peergrid.peers.faults import Fault
from peergrid.peers.outbox import Extend, Signal, Start, Stop
from peergrid.peers.plan import Plan
from peergrid.peers.records import CheckpointSaved, DeadlineSet, Ended, Ending
from peergrid.policies.model.chance import digest, fraction
from peergrid.policies.model.timebase import FULL_RATE, NEVER
from .checkpoints import Checkpoints
from .counters import Counters
from .journal import MemoryJournal


class SimulatedRun:
    """One running attempt. Its `finish`, `limit` and `deadline` are all points in time."""

    __slots__ = (
        "allocation",
        "attempt",
        "deadline",
        "ending",
        "finish",
        "item",
        "job",
        "limit",
        "rate",
        "remaining",
    )

    def __init__(self, start: Start, finish: int, deadline: int, ending: Ending) -> None:
        self.job, self.attempt, self.allocation = start.job.id, start.attempt, start.allocation
        self.limit, self.finish, self.deadline = start.time + start.limit, finish, deadline
        self.ending = ending  # how it ends, if it reaches `finish`
        self.item: Item | None = None
        self.rate = FULL_RATE
        # These are the times left until `finish` and `limit`, each multiplied by the rate. They are
        # needed to resume a suspended run, whose `finish` and `limit` are both NEVER.
        self.remaining = 0, 0


class SimulatedBackend:
    """The runs of one site."""

    __slots__ = (
        "_checkpoints",
        "_counters",
        "_events",
        "_journal",
        "_plan",
        "_seed",
        "_site",
        "deliver",
        "job_faults",
        "number",
        "runs",
    )

    # The runtime sets these two functions. `number` returns the site's next sequence number.
    # `deliver` tells the peer that a run has ended or has saved a checkpoint.
    number: Callable[[], int]
    deliver: Action

    def __init__(
        self, plan: Plan, site: int, events: EventQueue, counters: Counters, journal: MemoryJournal
    ) -> None:
        self.runs: dict[int, SimulatedRun] = {}  # by job, in order of start
        self.job_faults: list[Fault] = []  # the faults of the kind `jobs` that are in force
        self._site, self._plan, self._seed = site, plan, plan.grid.seed
        self._events, self._counters, self._journal = events, counters, journal
        self._checkpoints: Checkpoints | None = None
        sites = plan.grid.sites
        if site < len(sites) and sites[site].rules.checkpoint is not None:
            self._checkpoints = Checkpoints(plan, site, events, self._next_number, self._announce)

    def start(self, command: Start) -> None:
        now, job, limit = command.time, command.job, command.limit
        work = self._plan.runtimes[job.id]
        if job.terms:
            work = max(1, work - job.terms.done)
        work = self._plan.grid.sites[self._site].machine.duration(
            job, work, command.allocation.shares
        )
        work, ending = (limit, Ending.TIMEOUT) if work > limit else (work, Ending.COMPLETED)
        if job.terms and job.terms.fails and ending is Ending.COMPLETED:
            ending = Ending.ERRED
        run = self.runs[job.id] = SimulatedRun(command, now + work, self._deadline(command), ending)
        if self._checkpoints is not None:
            self._checkpoints.begin(command)
        for fault in self.job_faults:
            crash_at = now + round(work * fraction(self._seed, job.id, run.attempt))
            self._apply_job_fault(run, fault, now if fault.hang else crash_at)
        self._schedule(run, self.number())
        self._counters.open += 1
        self._events.expect(run.finish)
        self._note_deadline(command)

    def extend(self, command: Extend) -> None:
        if run := self.runs.get(command.job.id):
            run.deadline = self._deadline(command)
            assert run.item
            # The event keeps its sequence number, so runs that end together do so in order of
            # start.
            self._reschedule(run, run.item.sequence)
            self._note_deadline(command)

    def signal(self, command: Signal) -> None:
        """Changes the rate at which a run works.

        A time limit counts work done, so slowing a run delays both its finish and its limit.
        """
        now, rate, run = command.time, command.rate, self.runs.get(command.job.id)
        if not run or run.finish <= now:
            return
        if self._checkpoints is not None:
            self._checkpoints.pace(now, run.job, rate)
        if run.rate:
            run.remaining = (run.finish - now) * run.rate, (run.limit - now) * run.rate
        work, limit = run.remaining
        run.allocation, run.rate = command.allocation, rate
        run.finish = _served_by(now, limit if run.ending is Ending.HUNG else work, rate)
        run.limit = _served_by(now, limit, rate)
        self._reschedule(run, self.number())
        self._events.expect(run.finish)

    def stop(self, command: Stop) -> None:
        """Ends a run. It is too late to preempt or cancel one that finishes this instant."""
        run = self.runs.get(command.job.id)
        if run and (command.ending is Ending.EXPIRED or run.finish > command.time):
            self.cut_short(run, command.time, command.ending)

    def cut_short(self, run: SimulatedRun, time: int, ending: Ending) -> None:
        """Ends a run with this ending at this time, or at its own finish if that is sooner."""
        run.finish, run.ending = min(run.finish, time), ending
        self._reschedule(run, self.number())

    def shorten(self, run: SimulatedRun, deadline: int) -> None:
        """Brings a run's deadline forward to this time."""
        run.deadline = min(run.deadline, deadline)
        self._reschedule(run, self.number())

    def freeze_checkpoints(self, now: int, run: SimulatedRun) -> None:
        """From now on, a run takes no checkpoint that another attempt could go on from."""
        if self._checkpoints is not None:
            self._checkpoints.freeze(now, run.job)

    def lose(self, now: int, runs: Iterable[SimulatedRun]) -> None:
        """Ends these runs at once, because their nodes have gone down."""
        for run in list(runs):
            # The peer may have crashed on hearing of an earlier loss, and ended this run already.
            if run.item:
                self._events.cancel(run.item)
                self._end(now, run, Ending.LOST)

    def strike(self, now: int, fault: Fault) -> None:
        """Applies a new `jobs` fault to the runs that are under way."""
        for run in self.runs.values():
            self._apply_job_fault(run, fault, now)
            self._reschedule(run, self.number())
            self._events.expect(run.finish)  # A run that hangs ends later than was expected.

    def on_nodes(self, nodes: Set[int]) -> Sequence[SimulatedRun]:
        """The runs that use any of these named nodes."""
        runs = self.runs.values()
        return [run for run in runs if any(share[0] in nodes for share in run.allocation.shares)]

    def on_failed_slots(self, now: int, slots: int, failed: int) -> Sequence[SimulatedRun]:
        """The runs that are hit when `failed` of the `slots` that are up fail at random."""
        owners = [run for run in self.runs.values() for _ in range(run.allocation.slots)]
        places = Random(digest(self._seed, self._site, now)).sample(range(slots), failed)
        sharers = (run for place in sorted(places) for run in owners[place::slots])
        return list({run.job: run for run in sharers}.values())

    def _apply_job_fault(self, run: SimulatedRun, fault: Fault, at: int) -> None:
        """Makes a run hang or crash at a time, if the fault's draw picks it."""
        if fraction(self._seed, run.job, run.attempt, fault.start) >= fault.rate:
            return
        if fault.hang:
            run.finish, run.ending = run.limit, Ending.HUNG
            self.freeze_checkpoints(at, run)
        else:
            run.finish, run.ending = min(run.finish, at), Ending.CRASHED

    def _reschedule(self, run: SimulatedRun, number: int) -> None:
        assert run.item
        if run.item.time != min(run.finish, run.deadline):
            self._events.cancel(run.item)
            self._schedule(run, number)

    def _schedule(self, run: SimulatedRun, number: int) -> None:
        end = run.finish if run.finish <= run.deadline else run.deadline
        run.item = self._events.add(end, FINISH, self._site, number, self._reach_end, run)

    def _reach_end(self, now: int, site: int, run: SimulatedRun) -> None:
        self._end(now, run, run.ending if run.finish <= run.deadline else Ending.EXPIRED)

    def _end(self, now: int, run: SimulatedRun, ending: Ending) -> None:
        del self.runs[run.job]
        run.item, ended = None, Ended(run.job, run.attempt, ending)
        saved = None if self._checkpoints is None else self._checkpoints.end(now, run.job, ending)
        if saved is not None:
            self._journal.append((saved.row(now, self._site),))
        self._journal.append((ended.row(now, self._site),))
        self._counters.close_one(now)
        if saved is not None:
            self.deliver(now, self._site, saved)
        self.deliver(now, self._site, ended)

    def _announce(self, now: int, saved: CheckpointSaved) -> None:
        self._journal.append((saved.row(now, self._site),))
        self.deliver(now, self._site, saved)

    def _next_number(self) -> int:
        return self.number()

    def _deadline(self, command: Start | Extend) -> int:
        """Returns the time at which a run must stop, which is usually the end of its lease.

        A site with a batch system, such as Slurm, lets a started job run on after its lease ends.
        """
        if command.deadline == NEVER:
            return NEVER
        more = self._plan.grid.time_past_lease(self._site, command.job)
        return min(command.deadline + more, NEVER)

    def _note_deadline(self, command: Start | Extend) -> None:
        # This record is read only by a process that replaces this one. Such a process can read
        # only a journal that is on disk.
        if self._journal.disk and command.deadline != NEVER:
            record = DeadlineSet(command.job.id, command.attempt, command.deadline)
            self._journal.append((record.row(command.time, self._site),))


def _served_by(now: int, remaining: int, rate: int) -> int:
    """When the remaining work is done at this rate, rounded up to a microsecond."""
    return min(now - (-remaining // rate), NEVER - 1) if rate else NEVER
