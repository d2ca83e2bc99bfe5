"""Placeholders are entries that queue at a site for jobs which the site may or may not get.

They allow *late binding*. A protocol queues placeholders for one job at several sites, and the job
goes to the site where its placeholder starts first. That placeholder occupies its nodes for a
short, fixed time, while the protocol *claims* the job by asking the job's home for it. The job then
takes the placeholder's nodes.

A job that is split across sites has a placeholder for each of its *parts*.

Placeholders are not saved in the journal. Each expires unless the job's home renews it.
"""

from peergrid.peers.events import NodesChanged
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.scheduler import Scheduler
from .staging import Quota

# A placeholder keeps its nodes for two round trips to the job's home. In the first, the site claims
# the job and is sent it. In the second, it asks for permission to run it and gets that.
ANSWERS_PER_CLAIM = 2
# It takes about this many message timeouts to place an interrupted job again, since its home must
# hear of the interruption and then collect bids.
TIMEOUTS_TO_PLACE = 3


class Placeholders:
    """One site's placeholders. Protocols see it as a `PlaceholdersView`."""

    def __init__(self, grid: Grid, out: Outbox, scheduler: Scheduler, quota: Quota | None) -> None:
        self.grid, self.out, self.scheduler, self._quota = grid, out, scheduler, quota
        # These are the placeholders, by job id. One that has an `end` has started, and occupies
        # nodes.
        self.entries: dict[int, Entry] = {}
        self.reached: list[Job] = []  # The protocol is to claim these jobs.
        # The placeholders of these jobs were made by `keep_place`, and not by the protocol.
        self._unasked: set[int] = set()

    def reserve(self, job: Job, is_counted: bool, inward: int, expires: int, hold: int = 0) -> None:
        """Queues a placeholder for a job, or renews the one that the job has.

        The placeholder is removed at `expires` if it is still waiting. `is_counted` says whether
        the site's later bids count it as load. `inward` is how long the job's input would take to
        arrive. `hold` is any further time for which the placeholder keeps its nodes.
        """
        out, scheduler = self.out, self.scheduler
        entry, was_unasked = self.entries.get(job.id), job.id in self._unasked
        self._unasked.discard(job.id)
        # The placeholder has its nodes already, but the job's home has not been told.
        if entry and entry.end is not None and (hold or was_unasked):
            self.reached.append(job)
        if entry and entry.end is None and is_counted and self._is_too_deep(entry):
            self.reached.append(job)
        # A part gets no placeholder while it needs disk space that queued jobs hold. It would
        # occupy the nodes that those jobs need in order to run and free that space. The part's home
        # asks again later.
        if not entry and job.is_part and self._quota and self._quota.is_kept_by_queued(job):
            return
        if not entry and scheduler.offer(job, out.now):
            answers = ANSWERS_PER_CLAIM * self.grid.timeout(out.now, out.peer, job.home)
            entry = scheduler.placeholder(job, answers + 2 * inward + hold, is_counted, out.now)
            # A placeholder is longer than its job, so it may fit no gap in the site's calendar
            # although the job does. It may also be too deep in the queue. In both cases it is of no
            # use, and the job is claimed at once.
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
        """The scheduler has given a placeholder its nodes, which it keeps for `entry.lead`."""
        if entry.job.id not in self._unasked:
            self.reached.append(entry.job)
        # One part of a split job may wait for days for the others. That must not be taken for a
        # stalled run.
        if entry.job.is_part:
            self.out.expect(self.out.now + entry.lead)
        self.out.wake(self.out.now + entry.lead, self.remove, entry.job.id)

    def occupied_until(self, job: Job) -> int | None:
        """Returns when the job's placeholder will free its nodes, or None if it occupies none.

        For a split job, the placeholder must be for this very part.
        """
        entry = self.entries.get(job.id)
        is_other = entry and entry.job != job and (job.is_part or entry.job.is_part)
        if entry is None or entry.end is None or is_other:
            return None
        return entry.end - entry.duration + entry.lead

    def give_nodes_to(self, entry: Entry) -> bool:
        """Starts a queued job on its placeholder's nodes, and returns whether that was possible."""
        job, now = entry.job.id, self.out.now
        placeholder = self.entries.get(job) if self.occupied_until(entry.job) else None
        if (
            placeholder is None
            or placeholder.end is None
            or placeholder.end < now + self._limit(entry, placeholder)
            or not self.scheduler.may_swap(placeholder, now)
        ):
            self.remove(job)
            return False
        del self.entries[job]
        self._unasked.discard(job)
        self.out.wake(None, self.remove, job)
        self.scheduler.swap(placeholder, entry, now)
        return True

    def remove(self, job: int) -> None:
        self._unasked.discard(job)
        if entry := self.entries.pop(job, None):
            self.out.wake(None, self.remove, job)
            if entry.end is None:
                self.scheduler.withdraw(entry, self.out.now)
            else:
                self.scheduler.release(entry, self.out.now)

    def make_room(self, nodes: NodesChanged) -> None:
        """Removes placeholders before nodes go down.

        The backend does not know which nodes placeholders occupy, so any of those may be the ones
        that fail.
        """
        for job, entry in list(self.entries.items()):
            is_up = self.scheduler.has_nodes_up(entry, nodes.slots, nodes.down)
            if entry.end is not None or not is_up:
                self.remove(job)

    def _is_too_deep(self, entry: Entry) -> bool:
        """Whether more jobs are ahead of a placeholder than the site's bids take into account.

        Such a placeholder is not queued, because a home keeps asking for bids for every job that
        has a placeholder, which would be too costly in a deep queue.
        """
        return not entry.job.is_part and self.scheduler.is_past_bid_depth(entry, self.out.now)

    def _limit(self, entry: Entry, placeholder: Entry) -> int:
        return self.scheduler.machine.duration(entry.job, entry.job.estimate, placeholder.shares)
