"""The runner is the part of a site that queues and runs jobs, both its own and other sites'.

The site that owns a job is the job's *home*, and each try at running the job is an *attempt*. The
home sends the runner an *award*, which lets it queue an attempt. Only a later *grant* lets it run
the attempt. So another site's job enters the queue *blocked*: it has its place, and cannot start.
It is unblocked once it has its grant, its disk space and its input. A job that is split across
sites comes as one *part* for each site.

When an attempt ends, the runner sends the home its output, and then its result. It keeps the result
until the home has acknowledged it.
"""

from collections.abc import Callable

from peergrid.peers import records as r
from peergrid.peers.events import NodesChanged
from peergrid.peers.grid import Grid
from peergrid.peers.handoff import (
    AttemptResult,
    Checkpoint,
    Grant,
    Handover,
    Inquiry,
    Recall,
    Receipt,
    Refusal,
)
from peergrid.peers.network import Transferred
from peergrid.peers.outbox import Extend, Signal, Start, Stop
from peergrid.peers.records import WITH_OUTPUT, Ending
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.rules import DepthLimit
from peergrid.policies.scheduler.scheduler import Evict, Lapse, Pace, Scheduler
from .leases import Leases, retry_after
from .placeholders import Placeholders
from .staging import Quota, Transfers
from .state import ENDED, QUEUED, RUNNING, Attempt, SiteState


class Runner:
    """The runner's half of the hand-off. The methods whose names begin with `on_` handle events."""

    __slots__ = (
        "_may_overrun",
        "_record",
        "_state",
        "_woke",
        "attempts",
        "grid",
        "is_recovering",
        "leases",
        "next_lapse",
        "next_overrun",
        "out",
        "placeholders",
        "quota",
        "scheduler",
        "settle_own",
        "transfers",
    )

    settle_own: Callable[[int, AttemptResult], None]  # This gives a result to the site's own home.

    def __init__(
        self, grid: Grid, state: SiteState, incarnation: int, scheduler: Scheduler
    ) -> None:
        self.grid, self.scheduler, self._state = grid, scheduler, state
        self.out, self.attempts, self._record = state.out, state.attempts, state.record
        self.leases = Leases(grid, self.out, incarnation)
        self.transfers = Transfers(grid, self.out)
        agreement = scheduler.machine.agreement
        self.quota = Quota(agreement, state, self._stage) if agreement and agreement.disk else None
        self.placeholders = Placeholders(grid, self.out, scheduler, self.quota)
        self.next_lapse = NEVER  # No queued attempt has an earlier deadline.
        # During recovery, nothing starts until the interrupted jobs are back in the queue.
        self.is_recovering = False
        # These real jobs may run past their planned ends. `next_overrun` is no later than the first
        # of those ends.
        self._may_overrun: dict[int, Entry] = {}
        self.next_overrun = NEVER
        self._woke = 0  # This is when the site last came back from an absence.

    # An attempt is queued, and gets its disk, its input and its grant.

    def on_handover(self, home: int, handover: Handover) -> None:
        """Queues an awarded attempt, or refuses it.

        A repeated award means that home has not heard the answer, so the runner asks for a grant
        again. An award of a later attempt means that the earlier one is void.
        """
        job, number, out = handover.job, handover.attempt, self.out
        if earlier := self.attempts.get(job.id):
            if earlier.number >= number:
                self.leases.request_now(home)
                return
            self._drop(earlier)
        has_nodes = self.placeholders.occupied_until(job) is not None
        if not has_nodes:
            self.placeholders.remove(job.id)
        entry = self.scheduler.offer(job, out.now) if has_nodes or not job.is_part else None
        wait = self.wait(entry) if entry else None
        if wait is None or (handover.max_wait is not None and wait > handover.max_wait):
            out.send(home, Refusal(job.id, number, fits=wait is not None))
            return
        self._record(r.Queued(job.id, number), job)
        self.attempts[job.id].could_start = out.now + wait
        self.admit_blocked(self.attempts[job.id])

    def wait(self, newcomer: Entry) -> int:
        """Forecasts a job's wait here. A job or a placeholder that is queued keeps its place."""
        job = newcomer.job.id
        if (attempt := self.attempts.get(job)) and attempt.entry:
            placed = None if attempt.stage is ENDED else attempt.entry
        else:
            placed = self.placeholders.entries.get(job)
        if placed and placed.end is not None:
            return 0
        return self.scheduler.wait_of(placed or newcomer, self.out.now)

    def admit_own(self, job: Job) -> None:
        """Queues an attempt of one of this site's own jobs.

        `job` may be one part of a split job.
        """
        attempt, scheduler = self.attempts[job.id], self.scheduler
        attempt.job, self._state.queue = job, None
        if self.quota or job.id in self.placeholders.entries or (job.terms and job.is_part):
            self.admit_blocked(attempt)
            if job.is_part and attempt.stage is QUEUED:
                # A part of a split job is given back if it cannot start at once.
                self._give_back(attempt, Ending.RETURNED)
            return
        attempt.entry = scheduler.admit(job, self.out.now)
        if scheduler.needs_pass and scheduler.passes_at_once and not self.is_recovering:
            self.start_jobs()

    def admit_blocked(self, attempt: Attempt) -> None:
        """Queues an attempt that may still lack its grant, its disk or its input."""
        job = attempt.job
        attempt.entry = self.scheduler.admit(job, self.out.now, blocked=True)
        if job.home != self.out.peer:
            self.leases.add(attempt)
            # A part of a split job waits for the other parts for as long as its placeholder has
            # nodes.
            if job.terms and job.is_part:
                attempt.deadline = max(attempt.deadline, self.placeholders.occupied_until(job) or 0)
            self.next_lapse = min(self.next_lapse, attempt.deadline)
        attempt.has_input = False
        if self.quota:
            self.quota.request(attempt)
        else:
            self._stage(attempt)

    def _stage(self, attempt: Attempt) -> None:
        """Fetches the input of an attempt that has its disk space.

        If the input is here already, this tries to unblock the attempt.
        """
        job = attempt.job
        if job.input and job.home != self.out.peer and not attempt.is_staged:
            self.transfers.begin(attempt, outward=False)
            return
        attempt.has_input = True
        if job.terms and job.is_part and job.home != self.out.peer:
            self.leases.request_now(job.home)
        self._unblock(attempt)

    def on_transferred(self, network: int, done: Transferred) -> None:
        if (took := self.transfers.finish(done)) is None:
            return
        if done.outward:
            self._record(r.Shipped(done.job, done.attempt, took))
            self._report(done.job)
        else:
            self._record(r.Staged(done.job, done.attempt, took))
            attempt = self.attempts[done.job]
            attempt.blocked_on_input = max(0, self.out.now - attempt.could_start)
            self._stage(attempt)

    def on_grant(self, home: int, grant: Grant) -> None:
        """Drops the void attempts, and lets the current ones start or run for longer."""
        if grant.void:
            for attempt in self.leases.voided(home, grant):
                self._drop(attempt)
        for attempt in self.leases.extended(home, grant):
            if attempt.stage is RUNNING:
                self.out.commands.append(
                    Extend(self.out.now, attempt.job, attempt.number, attempt.deadline)
                )
            elif attempt.entry and attempt.entry.is_blocked:
                self._unblock(attempt)

    def _unblock(self, attempt: Attempt) -> None:
        """Lets a blocked attempt start, if it now has both its grant and its input."""
        is_blocked = attempt.stage is QUEUED and attempt.entry and attempt.entry.is_blocked
        if is_blocked and attempt.granted and attempt.has_input and attempt.entry:
            if self.placeholders.give_nodes_to(attempt.entry):
                self._start(attempt.entry)
            elif attempt.job.terms and attempt.job.is_part:
                self._give_back(attempt, Ending.RETURNED)
            else:
                self.scheduler.unblock(attempt.entry, self.out.now)

    # The scheduler starts the attempt, and may slow or preempt it.

    def start_jobs(self) -> None:
        """Runs a pass of the scheduler, and carries out what it decides."""
        if self.quota:
            self.quota.serve()
        for entry in self.scheduler.start_jobs(self.out.now):
            if entry.lead:
                self.placeholders.on_start(entry)
            else:
                self._start(entry)
        self.out.use = self.scheduler.use
        if self.scheduler.has_decisions:
            self._carry_out_decisions()

    def _start(self, entry: Entry) -> None:
        job, attempt, allocation = entry.job, self.attempts[entry.job.id], entry.allocation
        self._record(r.Started(job.id, attempt.number, allocation.slots, attempt.blocked_on_input))
        if allocation.shares:
            for taken in r.taken_records(job.id, attempt.number, allocation.shares):
                self._record(taken)
        if job.home != self.out.peer:
            self.leases.single_out(attempt)
        if self.grid.is_live:
            self.allow_overrun(entry)
        start = Start(
            self.out.now, job, attempt.number, allocation, entry.duration, attempt.deadline
        )
        self.out.commands.append(start)

    def _carry_out_decisions(self) -> None:
        """Acts on what the scheduler has decided, other than to start jobs."""
        out = self.out
        for decision in self.scheduler.take_decisions():
            match decision:
                case Pace(job, allocation, rate):
                    number = self.attempts[job.id].number
                    self._record(r.Paced(job.id, number, allocation.slots, rate))
                    out.commands.append(Signal(out.now, job, number, allocation, rate))
                case Evict(job, kept):
                    attempt = self.attempts[job.id]
                    self._record(r.Evicted(job.id, attempt.number, kept))
                    self.stop(attempt, Ending.PREEMPTED)
                case Lapse(entry):
                    self._let_lapse(entry)
                case DepthLimit():
                    out.save(r.LimitReached(decision))
                case _:
                    out.wake(decision.at, self._revisit, None)
                    if decision.at and decision.is_awaited:
                        out.expect(decision.at)

    def on_checkpoint_saved(self, backend: int, saved: r.CheckpointSaved) -> None:
        self._state.apply(self.out.now, saved)  # The backend has already saved the record.
        attempt = self.attempts.get(saved.job)
        if attempt and attempt.job.home != self.out.peer:
            self.out.send(attempt.job.home, Checkpoint(saved.job, saved.attempt, saved.kept))

    def _revisit(self, _: None) -> None:
        self.scheduler.revisit()

    # The attempt ends, and its home is told.

    def on_ended(self, backend: int, ended: r.Ended) -> None:
        """The backend has ended an attempt's work."""
        attempt = self.attempts.get(ended.job)
        if attempt and attempt.number == ended.attempt and attempt.stage is RUNNING:
            assert attempt.entry
            self._state.apply(self.out.now, ended)  # The backend has already saved it.
            self._release(attempt.entry)
            self.wrap_up(attempt)

    def _release(self, entry: Entry) -> None:
        self._may_overrun.pop(entry.job.id, None)
        self.scheduler.release(entry, self.out.now)

    def wrap_up(self, attempt: Attempt) -> None:
        """Tells home about an attempt that has left the scheduler, after sending any output."""
        job = attempt.job
        if job.home == self.out.peer:
            self._free_disk(attempt)
            self.settle_own(job.home, attempt.result())
        elif job.output and attempt.ending in WITH_OUTPUT and not attempt.is_shipped:
            self.transfers.begin(attempt, outward=True)
        else:
            self._report(job.id)
            if self.grid.is_live and attempt.ending in (Ending.LOST, Ending.PREEMPTED):
                self.placeholders.keep_place(job)

    def _report(self, job: int) -> None:
        """Sends an attempt's result home, and again later unless a receipt has come."""
        attempt, out = self.attempts[job], self.out
        attempt.reports += 1
        self._free_disk(attempt)
        home = attempt.job.home
        out.send(home, attempt.result())
        out.wake(
            out.now + retry_after(self.grid, out.peer, home, attempt.reports), self._report, job
        )

    def on_receipt(self, home: int, receipt: Receipt) -> None:
        attempt = self.attempts.get(receipt.job)
        if attempt and attempt.number == receipt.attempt and attempt.reports:
            self._drop(attempt)

    def on_inquiry(self, home: int, inquiry: Inquiry) -> None:
        attempt = self.attempts.get(inquiry.job)
        if attempt and attempt.number == inquiry.attempt:
            self.leases.request_now(home)
        else:
            self.out.send(home, AttemptResult(inquiry.job, inquiry.attempt, Ending.LOST))

    def _drop(self, attempt: Attempt) -> None:
        """Forgets another home's attempt, once it is acknowledged or no longer current."""
        job = attempt.job.id
        if attempt.stage is QUEUED:
            self._withdraw(attempt)
        elif attempt.stage is RUNNING:
            assert attempt.entry
            self.stop(attempt)
            self._release(attempt.entry)
        elif attempt.reports:
            self.out.wake(None, self._report, job)
        else:
            self.transfers.abort(job)
        self._free_disk(attempt)
        self._record(r.Dropped(job, attempt.number))
        self.leases.remove(attempt)

    def _free_disk(self, attempt: Attempt) -> None:
        if self.quota:
            self.quota.free(attempt)
            self.scheduler.revisit()

    # The attempt is given back, or is stopped early.

    def on_recall(self, home: int, recall: Recall) -> None:
        """Gives back a queued attempt. A running one stops only if the recall demands it."""
        attempt = self.attempts.get(recall.job)
        if not attempt or attempt.number != recall.attempt or attempt.stage is ENDED:
            return
        if attempt.stage is QUEUED:
            self._give_back(attempt, Ending.RECALLED)
        elif recall.is_cancelled or attempt.job.is_part:
            self.stop(attempt, Ending.CANCELLED if recall.is_cancelled else Ending.EXPIRED)
        elif recall.even_if_running:
            assert attempt.entry
            self.scheduler.evict(attempt.entry, self.out.now, self.grid.settings.move_cost)

    def resize(self, nodes: NodesChanged) -> None:
        """Applies a change in the nodes that are up. Jobs that no longer fit go back home."""
        self.placeholders.make_room(nodes)
        for entry in self.scheduler.resize(nodes.slots, nodes.down, self.out.now):
            self._give_back(self.attempts[entry.job.id], Ending.RETURNED)
        self._carry_out_decisions()

    def expire_waiting(self) -> None:
        """Gives up the queued attempts whose grant has run out. The backend stops running ones."""
        lapsed, self.next_lapse = self.leases.lapsed()
        for attempt in lapsed:
            if attempt.since < self._woke and not attempt.job.is_part:
                self._ask_again(attempt)
            else:
                self._give_back(attempt, Ending.EXPIRED)

    def _let_lapse(self, entry: Entry) -> None:
        """Removes an attempt or a placeholder that the scheduler has given up on."""
        attempt = self.attempts.get(entry.job.id)
        if attempt and attempt.entry is entry and attempt.stage is QUEUED:
            self._give_back(attempt, Ending.RETURNED)
        elif self.placeholders.entries.get(entry.job.id) is entry:
            self.placeholders.remove(entry.job.id)

    def _give_back(self, attempt: Attempt, ending: Ending) -> None:
        """Ends an attempt that has not started, and tells its home."""
        self._withdraw(attempt)
        self._record(r.Released(attempt.job.id, attempt.number, ending))
        self.wrap_up(attempt)

    def _withdraw(self, attempt: Attempt) -> None:
        assert attempt.entry
        self.scheduler.withdraw(attempt.entry, self.out.now)
        self.transfers.abort(attempt.job.id)
        if attempt.job.is_part:
            self.placeholders.remove(attempt.job.id)

    def stop(self, attempt: Attempt, ending: Ending = Ending.EXPIRED) -> None:
        self.out.commands.append(Stop(self.out.now, attempt.job, attempt.number, ending))

    # Real machines sleep, and real jobs outlast their plans.

    def on_woke(self) -> None:
        self._woke = self.out.now

    def _ask_again(self, attempt: Attempt) -> None:
        """Asks again for a grant that ran out while this site was away.

        The attempt stays blocked until its home answers.
        """
        assert attempt.entry
        self.scheduler.withdraw(attempt.entry, self.out.now)
        attempt.entry = self.scheduler.admit(attempt.job, self.out.now, blocked=True)
        self.leases.remove(attempt)
        self.leases.add(attempt)
        self.next_lapse = min(self.next_lapse, attempt.deadline)

    def allow_overrun(self, entry: Entry) -> None:
        """Lets a real job run past its planned end.

        The job may have no time limit. Even if it has one, the time for which its machine slept
        does not count towards that limit.
        """
        assert entry.end is not None
        self._may_overrun[entry.job.id] = entry
        self.next_overrun = min(self.next_overrun, entry.end)

    def prolong_overruns(self) -> None:
        """Moves the planned end of each job that has outlasted it.

        This must come before any other use of the scheduler, which would count those jobs' CPUs as
        idle.
        """
        now, self.next_overrun = self.out.now, NEVER
        for job, entry in list(self._may_overrun.items()):
            assert entry.end is not None
            if entry.end > now or self.scheduler.prolong(entry, now):
                self.next_overrun = min(self.next_overrun, entry.end)
            else:
                del self._may_overrun[job]
