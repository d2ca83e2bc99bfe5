"""Simulated work. Only the backend knows how long a job really takes."""

from collections.abc import Callable, Iterable, Sequence, Set
from random import Random

from peergrid.peers.event_queue import FINISH, Action, EventQueue, Item
from peergrid.peers.faults import Fault
from peergrid.peers.outbox import Extend, Signal, Start, Stop
from peergrid.peers.plan import Plan
from peergrid.peers.records import DeadlineSet, Ended, Ending
from peergrid.policies.model.chance import digest, fraction
from peergrid.policies.model.timebase import FULL_RATE, NEVER
from .counters import Counters
from .journal import MemoryJournal


class SimulatedRun:
    __slots__ = (
        *("allocation", "attempt", "deadline", "ending", "finish", "item", "job", "limit"),
        *("owed", "rate"),
    )

    def __init__(self, start: Start, finish: int, deadline: int, ending: Ending) -> None:
        self.job, self.attempt, self.allocation = start.job.id, start.attempt, start.allocation
        self.limit, self.finish, self.deadline = start.time + start.limit, finish, deadline  # times
        self.ending = ending  # if it reaches `finish`
        self.item: Item | None = None
        self.rate = FULL_RATE
        self.owed = 0, 0  # while suspended: the time to its finish and to its limit, times the rate


class SimulatedBackend:
    __slots__ = (
        *("deliver", "hazards", "number", "runs", "_counters", "_events", "_journal", "_plan"),
        *("_seed", "_site"),
    )

    # Its runtime sets these: the site's sequence, and how to tell the peer.
    number: Callable[[], int]
    deliver: Action

    def __init__(
        self, plan: Plan, site: int, events: EventQueue, counters: Counters, journal: MemoryJournal
    ) -> None:
        self.runs: dict[int, SimulatedRun] = {}  # by job, in order of start
        self.hazards: list[Fault] = []  # the `jobs` faults in force
        self._site, self._plan, self._seed = site, plan, plan.grid.seed
        self._events, self._counters, self._journal = events, counters, journal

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
        for fault in self.hazards:
            self._expose(run, fault, now + round(work * fraction(self._seed, job.id, run.attempt)))
        self._schedule(run, self.number())
        self._counters.open += 1
        self._events.expect(run.finish)
        self._note_deadline(command)

    def extend(self, command: Extend) -> None:
        if run := self.runs.get(command.job.id):
            run.deadline = self._deadline(command)
            assert run.item
            self._reschedule(run, run.item.sequence)  # so finishes stay in order of start
            self._note_deadline(command)

    def signal(self, command: Signal) -> None:
        """Limits count service received, so both ends move with the rate."""
        now, rate, run = command.time, command.rate, self.runs.get(command.job.id)
        if not run or run.finish <= now:
            return
        if run.rate:
            run.owed = (run.finish - now) * run.rate, (run.limit - now) * run.rate
        work, limit = run.owed
        run.allocation, run.rate = command.allocation, rate
        run.finish = _served_by(now, limit if run.ending is Ending.HUNG else work, rate)
        run.limit = _served_by(now, limit, rate)
        self._reschedule(run, self.number())
        self._events.expect(run.finish)

    def stop(self, command: Stop) -> None:
        """It is too late to preempt or cancel a run that finishes in this very instant."""
        run = self.runs.get(command.job.id)
        if run and (command.ending is Ending.EXPIRED or run.finish > command.time):
            self.cut_short(run, command.time, command.ending)

    def cut_short(self, run: SimulatedRun, time: int, ending: Ending) -> None:
        """End a run with this ending at this time, or at its own finish if that is sooner."""
        run.finish, run.ending = min(run.finish, time), ending
        self._reschedule(run, self.number())

    def shorten(self, run: SimulatedRun, deadline: int) -> None:
        run.deadline = min(run.deadline, deadline)
        self._reschedule(run, self.number())

    def lose(self, now: int, runs: Iterable[SimulatedRun]) -> None:
        for run in list(runs):
            if run.item:  # or the peer crashed on hearing of an earlier one, and took this along
                self._events.cancel(run.item)
                self._end(now, run, Ending.LOST)

    def strike(self, now: int, fault: Fault) -> None:
        """A `jobs` fault begins."""
        for run in self.runs.values():
            self._expose(run, fault, now)
            self._reschedule(run, self.number())
            self._events.expect(run.finish)  # a hang is longer

    def on_nodes(self, nodes: Set[int]) -> Sequence[SimulatedRun]:
        runs = self.runs.values()
        return [run for run in runs if any(share[0] in nodes for share in run.allocation.shares)]

    def on_failed_slots(self, now: int, slots: int, failed: int) -> Sequence[SimulatedRun]:
        """The runs that are hit when `failed` of the `slots` that are up fail at random."""
        owners = [run for run in self.runs.values() for _ in range(run.allocation.slots)]
        places = Random(digest(self._seed, self._site, now)).sample(range(slots), failed)
        sharers = (run for place in sorted(places) for run in owners[place::slots])
        return list({run.job: run for run in sharers}.values())

    def _expose(self, run: SimulatedRun, fault: Fault, crash_at: int) -> None:
        if fraction(self._seed, run.job, run.attempt, fault.start) >= fault.rate:
            return
        if fault.hang:
            run.finish, run.ending = run.limit, Ending.HUNG
        else:
            run.finish, run.ending = min(run.finish, crash_at), Ending.CRASHED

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
        self._journal.append((ended.row(now, self._site),))
        self._counters.close_one(now)
        self.deliver(now, self._site, ended)

    def _deadline(self, command: Start | Extend) -> int:
        if command.deadline == NEVER:
            return NEVER
        more = self._plan.grid.time_past_lease(self._site, command.job)
        return min(command.deadline + more, NEVER)

    def _note_deadline(self, command: Start | Extend) -> None:
        if self._journal.disk and command.deadline != NEVER:  # only a new process would read it
            record = DeadlineSet(command.job.id, command.attempt, command.deadline)
            self._journal.append((record.row(command.time, self._site),))


def _served_by(now: int, owed: int, rate: int) -> int:
    return min(now - (-owed // rate), NEVER - 1) if rate else NEVER
