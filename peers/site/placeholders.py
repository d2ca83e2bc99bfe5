"""Late binding at a site: stand-ins that queue for jobs which this site may or may not get.

When one reaches its nodes, it holds them for a short, fixed time while the job is claimed. None
of this is saved: a placeholder is only an offer, and home renews it.
"""

from peergrid.peers.events import NodesChanged
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.scheduler import Scheduler

ANSWERS_PER_HOLD = 2  # a claim and its award; a grant request and its grant
TIMEOUTS_TO_PLACE = 3  # a result reaches home, and home has its bids


class Placeholders:
    def __init__(self, grid: Grid, out: Outbox, scheduler: Scheduler) -> None:
        self.grid, self.out, self.scheduler = grid, out, scheduler
        self.entries: dict[int, Entry] = {}  # by job; one that has an `end` holds nodes
        self.reached: list[Job] = []  # for the protocol to claim
        self._unasked: set[int] = set()  # the protocol knows nothing of these

    def reserve(self, job: Job, is_counted: bool, inward: int, expires: int, hold: int = 0) -> None:
        out, scheduler = self.out, self.scheduler
        entry, was_unasked = self.entries.get(job.id), job.id in self._unasked
        self._unasked.discard(job.id)
        if entry and entry.end is not None and (hold or was_unasked):  # home has not heard
            self.reached.append(job)
        if entry and entry.end is None and is_counted and self._is_too_deep(entry):
            self.reached.append(job)
        if not entry and scheduler.offer(job, out.now):
            answers = ANSWERS_PER_HOLD * self.grid.timeout(out.now, out.peer, job.home)
            entry = scheduler.placeholder(job, answers + 2 * inward + hold, is_counted, out.now)
            # Then the job itself must come: it alone fits a gap, or its turn is too far off.
            if scheduler.can_never_start(entry, out.now) or self._is_too_deep(entry):
                if is_counted and not job.is_part:
                    self.reached.append(job)
                return
            scheduler.queue(entry, out.now)
            self.entries[job.id] = entry
        if entry and entry.end is None:
            out.wake(expires, self.remove, job.id)

    def keep_place(self, job: Job) -> None:
        """Keeps later jobs off an interrupted job's nodes while its home places it again."""
        if job.id in self.entries:
            return
        told, wait = len(self.reached), self.grid.timeout(self.out.now, self.out.peer, job.home)
        self.reserve(
            job, True, 0, self.out.now + TIMEOUTS_TO_PLACE * wait, TIMEOUTS_TO_PLACE * wait
        )
        del self.reached[told:]
        if job.id in self.entries:
            self._unasked.add(job.id)

    def on_start(self, entry: Entry) -> None:
        if entry.job.id not in self._unasked:
            self.reached.append(entry.job)
        if entry.job.is_part:  # its hold can last for days
            self.out.expect(self.out.now + entry.lead)
        self.out.wake(self.out.now + entry.lead, self.remove, entry.job.id)

    def occupied_until(self, job: Job) -> int | None:
        """When the nodes that are held for just this job, or just this part, will be let go."""
        entry = self.entries.get(job.id)
        is_other = entry and entry.job != job and (job.is_part or entry.job.is_part)
        if entry is None or entry.end is None or is_other:
            return None
        return entry.end - entry.duration + entry.lead

    def give_nodes_to(self, entry: Entry) -> bool:
        """Start a blocked job on the nodes that are held for it, if they still are."""
        job, now = entry.job.id, self.out.now
        hold = self.entries.get(job) if self.occupied_until(entry.job) else None
        if hold is None or hold.end is None or hold.end < now + self._limit(entry, hold):
            self.remove(job)
            return False
        del self.entries[job]
        self._unasked.discard(job)
        self.out.wake(None, self.remove, job)
        self.scheduler.swap(hold, entry, now)
        return True

    def remove(self, job: int) -> None:
        self._unasked.discard(job)
        if entry := self.entries.pop(job, None):
            self.out.wake(None, self.remove, job)
            if entry.end is None:
                self.scheduler.withdraw(entry, self.out.now)
            else:
                self.scheduler.release(entry, self.out.now)

    def _is_too_deep(self, entry: Entry) -> bool:
        """Home puts each job that has a placeholder up for bids again and again."""
        return not entry.job.is_part and self.scheduler.is_past_bid_depth(entry, self.out.now)

    def _limit(self, entry: Entry, hold: Entry) -> int:
        return self.scheduler.machine.duration(entry.job, entry.job.estimate, hold.shares)

    def make_room(self, nodes: NodesChanged) -> None:
        """Before nodes go down: the backend does not know of holds, so it may take any."""
        for job, entry in list(self.entries.items()):
            is_up = self.scheduler.has_nodes_up(entry, nodes.slots, nodes.down)
            if entry.end is not None or not is_up:
                self.remove(job)
