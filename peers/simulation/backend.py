"""Simulated work. Only the backend knows how long a job really takes."""

from collections.abc import Callable, Iterable, Sequence
from random import Random

from msgspec import Struct

from peergrid.peers.event_queue import FINISH, EventQueue, Item
from peergrid.peers.faults import Fault
from peergrid.peers.outbox import Start
from peergrid.peers.plan import Plan
from peergrid.peers.records import Ending
from peergrid.policies.chance import digest, fraction
from peergrid.policies.timebase import FULL_RATE, NEVER


class SimulatedRun(Struct, gc=False):
    job: int
    attempt: int
    width: int
    limit: int  # this and the next two are times
    finish: int
    deadline: int
    ending: Ending  # if it reaches `finish`
    item: Item | None = None
    rate: int = FULL_RATE
    owed: tuple[int, int] = (0, 0)  # while suspended: time to its finish and its limit, times rate


class SimulatedBackend:
    def __init__(
        self,
        plan: Plan,
        site: int,
        events: EventQueue,
        number: Callable[[], int],
        on_end: Callable[[int, SimulatedRun, Ending], None],
    ) -> None:
        self.runs: dict[int, SimulatedRun] = {}  # by job, in order of start
        self.hazards: list[Fault] = []  # the `jobs` faults in force
        self._site = site
        self._seed = plan.grid.seed
        self._machine = plan.grid.sites[site].machine
        self._run_times = plan.runtimes
        self._events = events
        self._number = number
        self._on_end = on_end

    def start(self, now: int, start: Start) -> SimulatedRun:
        job = start.job
        work = self._run_times[job.id]
        if job.terms:
            work = max(1, work - job.terms.done)
        work, ending = self._machine.duration(job, work), Ending.COMPLETED
        if work > start.limit:
            work, ending = start.limit, Ending.TIMEOUT
        run = self.runs[job.id] = SimulatedRun(
            job.id,
            start.attempt,
            start.width,
            now + start.limit,
            now + work,
            start.deadline,
            ending,
        )
        for fault in self.hazards:
            self._expose(run, fault, now + round(work * fraction(self._seed, job.id, run.attempt)))
        self._schedule(run, self._number())
        return run

    def extend(self, job: int, deadline: int) -> None:
        if run := self.runs.get(job):
            run.deadline = deadline
            assert run.item
            self._reschedule(run, run.item[3])  # its old number: finishes go in order of start

    def pace(self, now: int, run: SimulatedRun, width: int, rate: int) -> None:
        """Limits count service received, so both ends move with the rate."""
        if run.rate:
            run.owed = (run.finish - now) * run.rate, (run.limit - now) * run.rate
        work, limit = run.owed
        run.width, run.rate = width, rate
        run.finish, run.limit = (
            min(now - (-owed // rate), NEVER - 1) if rate else NEVER
            for owed in (limit if run.ending is Ending.HUNG else work, limit)
        )
        self._reschedule(run, self._number())

    def cut_short(self, run: SimulatedRun, time: int, ending: Ending) -> None:
        """End a run with this ending at this time, or at its own finish if that is sooner."""
        run.finish, run.ending = min(run.finish, time), ending
        self._reschedule(run, self._number())

    def stop(self, now: int, runs: Iterable[SimulatedRun], ending: Ending) -> None:
        for run in list(runs):
            if run.item:  # or the peer crashed on hearing of an earlier one, and took this along
                self._events.cancel(run.item)
                del self.runs[run.job]
                run.item = None
                self._on_end(now, run, ending)

    def strike(self, now: int, fault: Fault) -> None:
        """A `jobs` fault begins."""
        for run in self.runs.values():
            self._expose(run, fault, now)
            self._reschedule(run, self._number())

    def on_failed_slots(self, now: int, slots: int, failed: int) -> Sequence[SimulatedRun]:
        """The runs that are hit when `failed` of the `slots` that are up fail at random."""
        owners = [run for run in self.runs.values() for _ in range(run.width)]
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
        if run.item[0] != min(run.finish, run.deadline):
            self._events.cancel(run.item)
            self._schedule(run, number)

    def _schedule(self, run: SimulatedRun, number: int) -> None:
        end = run.finish if run.finish <= run.deadline else run.deadline
        run.item = self._events.add(end, FINISH, self._site, number, self._reach_end, run)

    def _reach_end(self, now: int, site: int, run: SimulatedRun) -> None:
        del self.runs[run.job]
        run.item = None
        self._on_end(now, run, run.ending if run.finish <= run.deadline else Ending.EXPIRED)
