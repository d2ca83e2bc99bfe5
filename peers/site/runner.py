"""The runner takes attempts through the local scheduler: home's own, and other homes'.

An award lets it queue an attempt; only a grant lets it run one. It keeps a result until home
has acknowledged it.
"""

from collections.abc import Callable

from peergrid.peers import records as r
from peergrid.peers.events import NodesChanged
from peergrid.peers.grid import Grid
from peergrid.peers.handoff import AttemptResult, Grant, Handover, Inquiry, Recall, Receipt, Refusal
from peergrid.peers.network import Transferred
from peergrid.peers.outbox import Extend, Signal, Start, Stop
from peergrid.peers.records import WITH_OUTPUT, Ending
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.decisions import Evict, Lapse, Pace
from peergrid.policies.scheduler.rules import DepthLimit
from peergrid.policies.scheduler.scheduler import Scheduler
from .leases import Leases, retry_after
from .placeholders import Placeholders
from .quota import Quota
from .state import ENDED, QUEUED, RUNNING, Held, SiteState
from .transfers import Transfers


class Runner:
    __slots__ = (
        *("grid", "held", "leases", "next_lapse", "out", "placeholders", "quota", "scheduler"),
        *("is_recovering", "next_overrun", "settle_own", "transfers", "_may_overrun", "_record"),
        *("_state", "_woke"),
    )

    settle_own: Callable[[int, AttemptResult], None]  # tells the home at this site

    def __init__(
        self, grid: Grid, state: SiteState, incarnation: int, scheduler: Scheduler
    ) -> None:
        self.grid, self.scheduler, self._state = grid, scheduler, state
        self.out, self.held, self._record = state.out, state.held, state.record
        self.leases = Leases(grid, self.out, incarnation)
        self.transfers = Transfers(grid, self.out)
        self.placeholders = Placeholders(grid, self.out, scheduler)
        terms = scheduler.machine.agreement
        self.quota = Quota(terms, state, self._stage) if terms and terms.disk else None
        self.next_lapse = NEVER  # no waiting attempt's deadline is earlier
        self.is_recovering = False  # nothing starts until the interrupted jobs are back in line
        self._may_overrun: dict[int, Entry] = {}  # by job: these may outlast their planned ends
        self.next_overrun = NEVER  # none of those ends is earlier
        self._woke = 0  # when the site last came back from an absence

    def admit_own(self, job: Job) -> None:
        """Queue an attempt that home has awarded to its own site. `job` may be a part."""
        held, scheduler = self.held[job.id], self.scheduler
        held.job = job
        if self.quota or job.id in self.placeholders.entries or (job.terms and job.is_part):
            self.admit_blocked(held)
            if job.is_part and held.stage is QUEUED:
                self._give_back(held, Ending.RETURNED)  # it cannot wait for its disk
            return
        held.entry = scheduler.admit(job, self.out.now)
        if scheduler.needs_pass and scheduler.passes_at_once and not self.is_recovering:
            self.start_jobs()

    def admit_blocked(self, held: Held) -> None:
        """Queue an attempt that may yet lack its grant, its disk or its input."""
        job = held.job
        held.entry = self.scheduler.admit(job, self.out.now, blocked=True)
        if job.home != self.out.peer:
            self.leases.add(held)
            if job.terms and job.is_part:  # it waits for the others for as long as it has nodes
                held.deadline = max(held.deadline, self.placeholders.held_until(job) or 0)
            self.next_lapse = min(self.next_lapse, held.deadline)
        held.has_input = False
        if self.quota:
            self.quota.request(held)
        else:
            self._stage(held)

    def start_jobs(self) -> None:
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

    def wait(self, newcomer: Entry) -> int:
        """A job's wait here, from the place that it or its placeholder has already, if any."""
        job = newcomer.job.id
        if (held := self.held.get(job)) and held.entry:
            placed = None if held.stage is ENDED else held.entry
        else:
            placed = self.placeholders.entries.get(job)
        if placed and placed.end is not None:
            return 0
        return self.scheduler.wait_of(placed or newcomer, self.out.now)

    def on_recall(self, home: int, recall: Recall) -> None:
        held = self.held.get(recall.job)
        if not held or held.attempt != recall.attempt or held.stage is ENDED:
            return
        if held.stage is QUEUED:
            self._give_back(held, Ending.RECALLED)
        elif recall.is_cancelled or held.job.is_part:
            self.stop(held, Ending.CANCELLED if recall.is_cancelled else Ending.EXPIRED)
        elif recall.even_if_running:
            assert held.entry
            self.scheduler.evict(held.entry, self.out.now, self.grid.settings.move_cost)

    def on_inquiry(self, home: int, inquiry: Inquiry) -> None:
        held = self.held.get(inquiry.job)
        if held and held.attempt == inquiry.attempt:
            self.leases.request_now(home)
        else:
            self.out.send(home, AttemptResult(inquiry.job, inquiry.attempt, Ending.LOST))

    def on_handover(self, home: int, handover: Handover) -> None:
        job, attempt, out = handover.job, handover.attempt, self.out
        if earlier := self.held.get(job.id):
            if earlier.attempt >= attempt:
                self.leases.request_now(home)
                return
            self._drop(earlier)
        has_nodes = self.placeholders.held_until(job) is not None
        if not has_nodes:
            self.placeholders.remove(job.id)
        entry = self.scheduler.offer(job, out.now) if has_nodes or not job.is_part else None
        wait = self.wait(entry) if entry else None
        if wait is None or (handover.max_wait is not None and wait > handover.max_wait):
            out.send(home, Refusal(job.id, attempt, fits=wait is not None))
            return
        self._record(r.Queued(job.id, attempt), job)
        self.held[job.id].could_start = out.now + wait
        self.admit_blocked(self.held[job.id])

    def on_grant(self, home: int, grant: Grant) -> None:
        for held in self.leases.voided(home, grant) if grant.void else ():
            self._drop(held)
        for held in self.leases.extended(home, grant):
            if held.stage is RUNNING:
                self.out.commands.append(
                    Extend(self.out.now, held.job, held.attempt, held.deadline)
                )
            elif held.entry and held.entry.is_blocked:
                self._unblock(held)

    def on_transferred(self, network: int, done: Transferred) -> None:
        if (took := self.transfers.finish(done)) is None:
            return
        if done.outward:
            self._record(r.Shipped(done.job, done.attempt, took))
            self._report(done.job)
        else:
            self._record(r.Staged(done.job, done.attempt, took))
            held = self.held[done.job]
            held.blocked_on_input = max(0, self.out.now - held.could_start)
            self._stage(held)

    def on_ended(self, backend: int, ended: r.Ended) -> None:
        held = self.held.get(ended.job)
        if held and held.attempt == ended.attempt and held.stage is RUNNING:
            assert held.entry
            self._state.apply(self.out.now, ended)  # which the backend has saved
            self._release(held.entry)
            self.wrap_up(held)

    def on_receipt(self, home: int, receipt: Receipt) -> None:
        held = self.held.get(receipt.job)
        if held and held.attempt == receipt.attempt and held.reports:
            self._drop(held)

    def resize(self, nodes: NodesChanged) -> None:
        """Nodes went down or came back. Jobs that no longer fit go back to their homes."""
        self.placeholders.make_room(nodes)
        for entry in self.scheduler.resize(nodes.slots, nodes.down, self.out.now):
            self._give_back(self.held[entry.job.id], Ending.RETURNED)
        self._carry_out_decisions()

    def stop(self, held: Held, ending: Ending = Ending.EXPIRED) -> None:
        self.out.commands.append(Stop(self.out.now, held.job, held.attempt, ending))

    def wrap_up(self, held: Held) -> None:
        """Tell home about an attempt that has left the scheduler."""
        job = held.job
        if job.home == self.out.peer:
            self._free_disk(held)
            self.settle_own(job.home, held.result())
        elif job.output and held.ending in WITH_OUTPUT and not held.is_shipped:
            self.transfers.begin(held, outward=True)
        else:
            self._report(job.id)
            if self.grid.is_live and held.ending in (Ending.LOST, Ending.PREEMPTED):
                self.placeholders.keep_place(job)

    def expire_waiting(self) -> None:
        """Give up waiting attempts whose grant has run out. The backend stops running ones."""
        lapsed, self.next_lapse = self.leases.lapsed()
        for held in lapsed:
            if held.since < self._woke and not held.job.is_part:
                self._ask_again(held)
            else:
                self._give_back(held, Ending.EXPIRED)

    def on_woke(self) -> None:
        self._woke = self.out.now

    def allow_overrun(self, entry: Entry) -> None:
        """A real job may have no time limit, and its machine's sleep does not count towards one."""
        assert entry.end is not None
        self._may_overrun[entry.job.id] = entry
        self.next_overrun = min(self.next_overrun, entry.end)

    def prolong_overruns(self) -> None:
        """This comes before any other use of the scheduler, which would free their CPUs."""
        now, self.next_overrun = self.out.now, NEVER
        for job, entry in list(self._may_overrun.items()):
            assert entry.end is not None
            if entry.end > now or self.scheduler.prolong(entry, now):
                self.next_overrun = min(self.next_overrun, entry.end)
            else:
                del self._may_overrun[job]

    def _release(self, entry: Entry) -> None:
        self._may_overrun.pop(entry.job.id, None)
        self.scheduler.release(entry, self.out.now)

    def _ask_again(self, held: Held) -> None:
        """Its grant ran out while the site was away. It keeps its place until home answers."""
        assert held.entry
        self.scheduler.withdraw(held.entry, self.out.now)
        held.entry = self.scheduler.admit(held.job, self.out.now, blocked=True)
        self.leases.remove(held)
        self.leases.add(held)
        self.next_lapse = min(self.next_lapse, held.deadline)

    def _stage(self, held: Held) -> None:
        """The attempt has its disk."""
        job = held.job
        if job.input and job.home != self.out.peer and not held.is_staged:
            self.transfers.begin(held, outward=False)
            return
        held.has_input = True
        if job.terms and job.is_part and job.home != self.out.peer:
            self.leases.request_now(job.home)
        self._unblock(held)

    def _free_disk(self, held: Held) -> None:
        if self.quota:
            self.quota.free(held)
            self.scheduler.revisit()

    def _unblock(self, held: Held) -> None:
        is_blocked = held.stage is QUEUED and held.entry and held.entry.is_blocked
        if is_blocked and held.granted and held.has_input and held.entry:
            if self.placeholders.give_nodes_to(held.entry):
                self._start(held.entry)
            elif held.job.terms and held.job.is_part:
                self._give_back(held, Ending.RETURNED)
            else:
                self.scheduler.unblock(held.entry, self.out.now)

    def _start(self, entry: Entry) -> None:
        job, held, allocation = entry.job, self.held[entry.job.id], entry.allocation
        self._record(r.Started(job.id, held.attempt, allocation.slots, held.blocked_on_input))
        if allocation.shares:
            for taken in r.taken_records(job.id, held.attempt, allocation.shares):
                self._record(taken)
        if job.home != self.out.peer:
            self.leases.single_out(held)
        if self.grid.is_live:
            self.allow_overrun(entry)
        start = Start(self.out.now, job, held.attempt, allocation, entry.duration, held.deadline)
        self.out.commands.append(start)

    def _carry_out_decisions(self) -> None:
        out = self.out
        for decision in self.scheduler.take_decisions():
            match decision:
                case Pace(job, allocation, rate):
                    attempt = self.held[job.id].attempt
                    self._record(r.Paced(job.id, attempt, allocation.slots, rate))
                    out.commands.append(Signal(out.now, job, attempt, allocation, rate))
                case Evict(job, kept):
                    held = self.held[job.id]
                    self._record(r.Evicted(job.id, held.attempt, kept))
                    self.stop(held, Ending.PREEMPTED)
                case Lapse(entry):
                    self._let_lapse(entry)
                case DepthLimit():
                    out.save(r.LimitReached(decision))
                case _:
                    out.wake(decision.at, self._revisit, None)
                    if decision.at and decision.is_awaited:
                        out.expect(decision.at)

    def _let_lapse(self, entry: Entry) -> None:
        held = self.held.get(entry.job.id)
        if held and held.entry is entry and held.stage is QUEUED:
            self._give_back(held, Ending.RETURNED)
        elif self.placeholders.entries.get(entry.job.id) is entry:
            self.placeholders.remove(entry.job.id)

    def _revisit(self, _: None) -> None:
        self.scheduler.revisit()

    def _give_back(self, held: Held, ending: Ending) -> None:
        self._withdraw(held)
        self._record(r.Released(held.job.id, held.attempt, ending))
        self.wrap_up(held)

    def _withdraw(self, held: Held) -> None:
        assert held.entry
        self.scheduler.withdraw(held.entry, self.out.now)
        self.transfers.abort(held.job.id)
        if held.job.is_part:
            self.placeholders.remove(held.job.id)

    def _report(self, job: int) -> None:
        held, out = self.held[job], self.out
        held.reports += 1
        self._free_disk(held)
        home = held.job.home
        out.send(home, held.result())
        out.wake(out.now + retry_after(self.grid, out.peer, home, held.reports), self._report, job)

    def _drop(self, held: Held) -> None:
        """Forget another home's attempt that is acknowledged, or no longer current."""
        job = held.job.id
        if held.stage is QUEUED:
            self._withdraw(held)
        elif held.stage is RUNNING:
            assert held.entry
            self.stop(held)
            self._release(held.entry)
        elif held.reports:
            self.out.wake(None, self._report, job)
        else:
            self.transfers.abort(job)
        self._free_disk(held)
        self._record(r.Dropped(job, held.attempt))
        self.leases.remove(held)
