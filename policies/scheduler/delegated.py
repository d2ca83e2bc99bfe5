"""The scheduler of a site that is someone else's cluster, whose batch system decides what starts.

The site keeps *pilots* in that system's queue: batch jobs that hold nodes, and run what they are
given. Each pilot is for a *need*, which is the resources and options that a job asks for. A job or
a placeholder starts here when a pilot for its need has started. So if a job goes elsewhere, its
pilot keeps its place in the queue for any other job with the same need.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nsmallest

from msgspec import Struct

from peergrid.policies.kernel.entry import Entry, by_key
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.timebase import DAY, SECOND
from .admitter import Admitter
from .layout import busy_until
from .need import Need, need_of
from .rules import Rules
from .scheduler import Decision, Lapse, Paces
from .use import PastUse, Use

LEAST_WAIT = 5 * SECOND  # No start is certain, so no bid promises a shorter wait than this.
UNKNOWN_WAIT = 7 * DAY  # A wait this long makes the site a job's last choice.


class BatchStatus(Struct, frozen=True):
    """What the batch system last said. The site receives it as an event."""

    # This counts the pilots that have their nodes, but no job to run yet.
    ready: dict[Need, int] = {}
    # These are the batch system's estimates of waits. None means that it refuses the need.
    waits: dict[Need, int | None] = {}


class DelegatedScheduler:
    """Starts jobs as their pilots start. `Scheduler` says what each method is for."""

    def __init__(self, machine: Machine, rules: Rules) -> None:
        self.machine, self.slots, self.bid_depth = machine, machine.slots, rules.bid_depth
        self.down: tuple[int, ...] = ()
        self.needs_pass, self.changes = False, 0
        self.pace, self.favours_shorter = 1.0, False
        self.use = Use(rules, machine)
        self._admitter = Admitter(machine, rules, goes_by_submission=True)
        self.passes_at_once = self._admitter.passes_at_once
        self._entries: dict[Entry, None] = {}
        self._decisions: list[Decision] = []
        self._used = 0
        self.batch_status = BatchStatus()
        # Estimates of waits were wanted for these needs. The site's peer empties the set as it asks
        # for them.
        self.asked: set[Need] = set()
        # This holds the waiting entries of each need.
        self._by_need = defaultdict[Need, dict[Entry, None]](dict)
        self._holds = Counter[Need]()  # This counts the placeholders that have started.
        # A placeholder and the attempt that follows it are two entries, and want one pilot.
        self._jobs = defaultdict[Need, Counter[int]](Counter)
        self._work = 0  # This is the slot-time of the waiting entries that forecasts count.

    def hear(self, batch_status: BatchStatus) -> None:
        self.batch_status = batch_status
        self.revisit()

    def demand(self) -> dict[Need, int]:
        """Return how many pilots the site could use for each need, with the oldest need first."""
        return {need: len(jobs) for need, jobs in self._jobs.items()}

    def validate(self) -> set[Entry]:
        waiting = {entry for entries in self._by_need.values() for entry in entries}
        assert waiting == {entry for entry in self._entries if entry.end is None}, "needs"
        wanting = {e.job.id for e in self._entries if e.end is None or e.lead}
        assert wanting == {job for jobs in self._jobs.values() for job in jobs}, "demand"
        return waiting

    # Questions.

    @property
    def idle(self) -> int:
        return max(0, self.slots - self._used)

    @property
    def utilization(self) -> float:
        return 1 - self.idle / self.slots if self.slots else 1.0

    @property
    def has_decisions(self) -> bool:
        return bool(self._decisions)

    def offer(self, job: Job, now: int) -> Entry | None:
        entry = None if self._is_refused(need_of(job)) else self._admitter.entry_for(job, now)
        return entry if entry and entry.width <= self.slots else None

    def placeholder(self, job: Job, lead: int, is_counted: bool, now: int) -> Entry:
        return self._admitter.placeholder(job, lead, is_counted, now)

    def has_nodes_up(self, entry: Entry, slots: int, down: tuple[int, ...]) -> bool:
        """Check only the number of slots, since the batch system chooses the nodes."""
        return entry.width <= slots

    def starts_within(self, job: Job, now: int, limit: int) -> bool:
        entry = self.offer(job, now)
        return entry is not None and self.wait_of(entry, now) <= limit

    def laggards(self, now: int) -> list[tuple[Entry, int]]:
        return []

    def fits(self, job: Job, now: int) -> bool:
        return self.offer(job, now) is not None

    def never_fits(self, job: Job, now: int) -> bool:
        return self.machine.width(job) is None or self._is_refused(need_of(job))

    def can_never_start(self, entry: Entry, now: int) -> bool:
        return False

    def wait_of(self, entry: Entry, now: int) -> int:
        """Return the batch system's estimate, or the time to run the waiting jobs if longer.

        The estimate alone may be too short. It leaves out the jobs that have come since it was
        made, and those that have no pilot yet.
        """
        self.asked.add(need := need_of(entry.job))
        waits = self.batch_status.waits
        # Estimates arrive one need at a time. Until this need has one, the longest of the others is
        # used.
        if (estimate := waits.get(need)) is None:
            estimate = max((w for w in waits.values() if w is not None), default=UNKNOWN_WAIT)
        is_crowded = self._waiting_count * entry.width >= self.idle
        own = self._work // max(self.slots, 1) if is_crowded else 0
        return max(LEAST_WAIT, own, estimate)

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        return entry not in self._entries and self._waiting_count > self.bid_depth

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        """Treat the machine as full for the longest wait, since a batch system shows no plan."""
        until = now + max([LEAST_WAIT, *filter(None, self.batch_status.waits.values())])
        until += self._work // max(self.slots, 1)
        return busy_until(now, until, self.machine, self.slots, ())

    # Changes.

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        entry = self._admitter.entry_for(job, now)
        assert entry is not None
        entry.is_blocked = blocked
        self.queue(entry, now)
        return entry

    def queue(self, entry: Entry, now: int) -> None:
        self._entries[entry] = self._by_need[need := need_of(entry.job)][entry] = None
        self._jobs[need][entry.job.id] += 1
        self._work += entry.is_counted * entry.width * entry.duration
        self.revisit()

    def unblock(self, entry: Entry, now: int) -> None:
        entry.is_blocked = False
        self.revisit()

    def withdraw(self, entry: Entry, now: int) -> None:
        self._stop_waiting(entry)
        self._stop_wanting(entry)
        del self._entries[entry]

    def release(self, entry: Entry, now: int) -> None:
        del self._entries[entry]
        self._used -= entry.width
        if entry.lead:
            self._holds -= Counter([need_of(entry.job)])
            self._stop_wanting(entry)
        self.revisit()

    def restore(self, past: PastUse, ran: Iterable[tuple[Job, int, int]]) -> None:
        """Do nothing, since the batch system keeps track of use."""

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        entry = self.admit(job, now)
        self._begin(entry, paces[0][0])
        return entry

    def prolong(self, entry: Entry, now: int) -> bool:
        """Do nothing, since this scheduler keeps no plan, and waits to be told of a job's end."""
        return False

    def may_swap(self, placeholder: Entry, now: int) -> bool:
        return True

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        entry.is_blocked = False
        self.release(placeholder, now)
        self._begin(entry, now)

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        """Do nothing, since only slowed jobs are evicted, and this scheduler slows none."""

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        self.slots, before = slots, self.slots
        self.revisit()
        return [e for e in self._entries if e.end is None and slots < e.width <= before]

    def revisit(self) -> None:
        self.needs_pass = True
        self.changes += 1

    def take_decisions(self) -> list[Decision]:
        decisions, self._decisions = self._decisions, []
        return decisions

    def start_jobs(self, now: int) -> list[Entry]:
        started: list[Entry] = []
        for need, entries in self._by_need.items():
            if self._is_refused(need):
                self._decisions += map(Lapse, entries)
            elif (room := self.batch_status.ready.get(need, 0) - self._holds[need]) > 0:
                able = (e for e in entries if not e.is_blocked and e.width <= self.slots)
                started += nsmallest(room, able, key=by_key)
        for entry in started:
            self._begin(entry, now)
        self.needs_pass = False
        return started

    @property
    def _waiting_count(self) -> int:
        return sum(map(len, self._by_need.values()))

    def _is_refused(self, need: Need) -> bool:
        return self.batch_status.waits.get(need, 0) is None

    def _begin(self, entry: Entry, now: int) -> None:
        self._stop_waiting(entry)
        entry.end, entry.lane, need = now + entry.duration, 0, need_of(entry.job)
        self._used += entry.width
        if entry.lead:
            self._holds[need] += 1
        else:
            self._stop_wanting(entry)
            ready = Counter(self.batch_status.ready) - Counter([need])
            self.batch_status = BatchStatus(dict(ready), self.batch_status.waits)

    def _stop_waiting(self, entry: Entry) -> None:
        del self._by_need[need := need_of(entry.job)][entry]
        if not self._by_need[need]:
            del self._by_need[need]
        self._work -= entry.is_counted * entry.width * entry.duration
        self.changes += 1

    def _stop_wanting(self, entry: Entry) -> None:
        jobs, job = self._jobs[need := need_of(entry.job)], entry.job.id
        jobs[job] -= 1
        if not jobs[job]:
            del jobs[job]
        if not jobs:
            del self._jobs[need]
