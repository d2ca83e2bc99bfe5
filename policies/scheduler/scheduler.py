"""What a site can ask of its scheduler, which sees estimates only. Asking changes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.decisions import Evict, Lapse, Pace, Revisit
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.order import ORDERS, Order, aged_key, first_come
from peergrid.policies.scheduler.prediction import Predictor
from peergrid.policies.scheduler.rules import Rules

Paces = Sequence[tuple[int, int, int]]  # each (time, slots, rate) since a job's start


class Scheduler(ABC):
    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        self.machine = machine
        self.slots = machine.slots  # that are up
        self.needs_pass = False
        self.changes = 0  # goes up with every change of load
        self.decisions: list[Pace | Evict | Lapse | Revisit] = []  # decisions besides starts
        self._order = order or ORDERS.get(rules.order, first_come)
        self.passes_at_once = self._order is first_come and not rules.is_batch
        self._seed = seed
        self._predictor = Predictor() if rules.predict else None
        self._ageing = None if self.passes_at_once else rules.ageing
        self._arrivals = 0

    @property
    @abstractmethod
    def idle(self) -> int: ...

    @property
    def utilization(self) -> float:
        return 1 - self.idle / self.slots if self.slots else 1.0

    @property
    def pace(self) -> float:
        """A forecast of work done over the time that it takes."""
        return 1.0

    def fits(self, job: Job, now: int) -> bool:
        width = self.machine.width(job)
        return width is not None and width <= self.slots and not self.has_lapsed(job, now)

    def never_fits(self, job: Job, now: int) -> bool:
        """Not even with all nodes up."""
        return self.machine.width(job) is None or self.has_lapsed(job, now)

    def has_lapsed(self, job: Job, now: int) -> bool:
        """Whether the site's calendar has no time left in which the job could run."""
        return False

    def can_never_start(self, entry: Entry, now: int) -> bool:
        """Even alone on the machine, for want of a long enough gap in its calendar."""
        return False

    def laggards(self, now: int) -> list[tuple[Job, int, int]]:
        return []

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        """Let a laggard go, with all its work but `loss`."""
        return

    def entry_for(self, job: Job, now: int) -> Entry | None:
        """The job as it would stand here if it came next, or None if it can never run here."""
        machine = self.machine
        width = machine.width(job)
        if width is None:
            return None
        duration = job.estimate
        if job.speed != machine.speed:
            duration = machine.duration(job, duration)
        if self.passes_at_once:
            key: float = 0
        elif self._ageing is not None and now >= job.submit + self._ageing:
            key = aged_key(job)
        else:
            guess = self._predictor.guess(job, duration) if self._predictor else duration
            key = self._order(job, guess, self._seed)
        return Entry(job, width, duration, (key, self._arrivals))

    def offer(self, job: Job, now: int) -> Entry | None:
        """As `entry_for`, but only if the job fits as things stand."""
        entry = self.entry_for(job, now)
        if entry is None or entry.width > self.slots:
            return None
        return None if self.machine.admission and self.has_lapsed(job, now) else entry

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        """Queue a job that the machine can run."""
        entry = self.entry_for(job, now)
        assert entry is not None
        self.queue(entry, now, blocked)
        return entry

    def wait(self, job: Job, now: int) -> int | None:
        """One more job's approximate wait (AWT), or None if it does not fit."""
        entry = self.offer(job, now)
        return self.wait_of(entry, now) if entry else None

    @abstractmethod
    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int: ...

    @abstractmethod
    def free_after_queue(self, now: int, job: Job | None = None) -> Profile:
        """What is left once every job here has its turn: of the machine, or of this job's caps."""

    @abstractmethod
    def queue(self, entry: Entry, now: int, blocked: bool = False) -> None:
        """A blocked job lacks its grant or its input. Passes skip it; forecasts count it."""

    @abstractmethod
    def validate(self) -> dict[Entry, bool]: ...

    @abstractmethod
    def unblock(self, entry: Entry, now: int) -> None: ...

    @abstractmethod
    def withdraw(self, entry: Entry, now: int) -> None:
        """Take out a job that has not started."""

    @abstractmethod
    def start_jobs(self, now: int) -> list[Entry]:
        """One pass over the queue."""

    @abstractmethod
    def release(self, entry: Entry, now: int) -> None:
        """Free the slots of a job that has ended."""

    @abstractmethod
    def adopt(self, job: Job, paces: Paces, now: int) -> Entry:
        """Take on a job that an earlier incarnation of this scheduler started."""

    @abstractmethod
    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        """Start a blocked job on its placeholder's slots, which are held for at least as long."""

    @abstractmethod
    def resize(self, slots: int, now: int) -> list[Entry]:
        """Change the slots that are up. Returns the waiting jobs that have stopped fitting."""
