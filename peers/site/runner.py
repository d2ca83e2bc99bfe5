"""The runner takes attempts through the local scheduler: home's own, and other homes'.

An award lets it queue an attempt; only a grant lets it run one. It keeps a result until home
has acknowledged it.
"""

from collections import Counter
from collections.abc import Callable

from peergrid.peers.events import Ended
from peergrid.peers.grid import Grid
from peergrid.peers.handoff import AttemptResult, Grant, Handover, Recalling, Receipt, Refusal
from peergrid.peers.network import Transferred
from peergrid.peers.outbox import Await, Extend, Outbox, Start, Stop
from peergrid.peers.records import RESULTS, Ending, Kind
from peergrid.peers.site.held import WAITING, Held, Stage
from peergrid.peers.site.leases import Leases, retry_after
from peergrid.peers.site.placeholders import Placeholders
from peergrid.peers.site.quota import Quota
from peergrid.peers.site.transfers import Transfers
from peergrid.policies.job import Job
from peergrid.policies.protocols.status import Demand
from peergrid.policies.scheduler.free_slots import Entry
from peergrid.policies.scheduler.scheduler import Evict, Lapse, Pace, Scheduler
from peergrid.policies.timebase import NEVER

_WITH_OUTPUT = (*RESULTS, Ending.CANCELLED)


class Runner:
    def __init__(
        self,
        grid: Grid,
        out: Outbox,
        incarnation: int,
        scheduler: Scheduler,
        settle_own: Callable[[int, int, int, Ending, int], None],
    ) -> None:
        self.grid = grid
        self.out = out
        self.scheduler = scheduler
        self.held: dict[int, Held] = {}
        self.leases = Leases(grid, out, incarnation)
        self.transfers = Transfers(grid, out)
        self.placeholders = Placeholders(grid, out, scheduler)
        agreement = scheduler.machine.agreement
        self.quota = Quota(agreement, out, self._stage) if agreement and agreement.disk else None
        self.next_lapse = NEVER  # no waiting attempt's deadline is earlier
        self._settle_own = settle_own

    def admit_own(self, job: Job, attempt: int) -> None:
        scheduler = self.scheduler
        if self.quota or job.id in self.placeholders.entries or (job.terms and job.is_part):
            held = self.held[job.id] = Held(job, attempt, Stage.BLOCKED)
            self.admit_blocked(held)
            if job.is_part and held.stage is Stage.BLOCKED and held is self.held.get(job.id):
                self._give_back(held, Ending.RETURNED)  # it cannot wait for its disk
            return
        self.held[job.id] = Held(job, attempt, Stage.READY, scheduler.admit(job, self.out.now))
        if scheduler.needs_pass and scheduler.in_arrival_order:
            self.start_jobs()

    def admit_blocked(self, held: Held) -> None:
        """Queue an attempt that may yet lack its grant, its disk or its input."""
        job = held.job
        held.entry = self.scheduler.admit(job, self.out.now, blocked=True)
        self.held[job.id] = held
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
        if self.scheduler.orders:
            self._carry_out_orders()

    def wait(self, newcomer: Entry) -> int:
        """A job's AWT here, from the place that it or its placeholder has already, if any."""
        job = newcomer.job.id
        if held := self.held.get(job):
            placed = held.entry if held.stage in WAITING or held.stage is Stage.RUNNING else None
        else:
            placed = self.placeholders.entries.get(job)
        if placed and placed.end is not None:
            return 0
        return self.scheduler.wait_of(placed or newcomer, self.out.now, is_queued=bool(placed))

    def on_recall(self, home: int, recall: Recalling) -> None:
        held = self.held.get(recall.job)
        if not held or held.attempt != recall.attempt:
            return
        if held.stage in WAITING:
            self._give_back(held, Ending.RECALLED)
        elif held.stage is Stage.RUNNING and recall.is_cancelled:
            self.out.commands.append(Stop(recall.job, Ending.CANCELLED))
        elif held.stage is Stage.RUNNING and held.job.is_part:
            self.out.commands.append(Stop(recall.job))
        elif held.stage is Stage.RUNNING and recall.even_if_running:
            assert held.entry
            self.scheduler.evict(held.entry, self.out.now, self.grid.settings.move_cost)

    def demand(self) -> tuple[Demand, ...]:
        slots = Counter[tuple[str, int]]()
        for held in self.held.values():
            if held.entry and (held.stage in WAITING or held.stage is Stage.RUNNING):
                slots[held.job.account, held.job.home] += held.entry.width
        return tuple(Demand(*whose, taken) for whose, taken in slots.items())

    def memory_in_use(self) -> int:
        return sum(held.job.memory for held in self.held.values() if held.stage is Stage.RUNNING)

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
        out.jobs.append(job)
        out.save(Kind.QUEUED, job.id, attempt)
        self.admit_blocked(Held(job, attempt, Stage.BLOCKED, could_start=out.now + wait))

    def on_grant(self, home: int, grant: Grant) -> None:
        for held in self.leases.voided(home, grant):
            self._drop(held)
        for held in self.leases.extended(home, grant):
            if held.stage is Stage.RUNNING:
                self.out.commands.append(Extend(held.job.id, held.deadline))
            else:
                self._unblock(held)

    def on_transferred(self, network: int, done: Transferred) -> None:
        took = self.transfers.finish(done)
        if took is None:
            return
        held = self.held[done.job]
        if done.outward:
            self.out.save(Kind.SHIPPED, done.job, done.attempt, value=took)
            self._report(done.job)
        else:
            self.out.save(Kind.STAGED, done.job, done.attempt, value=took)
            held.is_staged = True
            held.blocked_on_input = max(0, self.out.now - held.could_start)
            self._stage(held)

    def on_ended(self, executor: int, ended: Ended) -> None:
        held = self.held.get(ended.job)
        if held and held.attempt == ended.attempt and held.stage is Stage.RUNNING:
            assert held.entry
            self.scheduler.release(held.entry, self.out.now)
            self.wrap_up(held, ended.ending)

    def on_receipt(self, home: int, receipt: Receipt) -> None:
        held = self.held.get(receipt.job)
        if held and held.attempt == receipt.attempt and held.stage is Stage.REPORTING:
            self._drop(held)

    def resize(self, slots: int) -> None:
        """Nodes went down or came back. Jobs that no longer fit go back to their homes."""
        self.placeholders.make_room(slots)
        for entry in self.scheduler.resize(slots, self.out.now):
            self._give_back(self.held[entry.job.id], Ending.RETURNED)
        self._carry_out_orders()

    def wrap_up(self, held: Held, ending: Ending, shipped: bool = False) -> None:
        """Tell home about an attempt that has left the scheduler."""
        job = held.job
        if job.home == self.out.peer:
            del self.held[job.id]
            self._free_disk(job.id)
            self._settle_own(job.home, job.id, held.attempt, ending, held.saved)
            return
        held.ending = ending
        if job.output and ending in _WITH_OUTPUT and not shipped:
            held.stage = Stage.SHIPPING
            self.transfers.begin(held, outward=True)
        else:
            self._report(job.id)

    def expire_waiting(self) -> None:
        """Give up waiting attempts whose grant has run out. The executor stops running ones."""
        now = self.out.now
        self.next_lapse = NEVER
        for attempts in self.leases.by_home.values():
            for held in attempts.values():
                if held.stage not in WAITING:
                    continue
                if held.deadline <= now:
                    self._give_back(held, Ending.EXPIRED)
                else:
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

    def _free_disk(self, job: int) -> None:
        if self.quota:
            self.quota.free(job)
            self.scheduler.needs_pass = True

    def _unblock(self, held: Held) -> None:
        if held.stage is Stage.BLOCKED and held.granted and held.has_input:
            assert held.entry
            if self.placeholders.give_nodes_to(held.entry):
                self._start(held.entry)
            elif held.job.terms and held.job.is_part:
                self._give_back(held, Ending.RETURNED)
            else:
                held.stage = Stage.READY
                self.scheduler.unblock(held.entry, self.out.now)

    def _start(self, entry: Entry) -> None:
        job, out = entry.job, self.out
        held = self.held[job.id]
        held.stage = Stage.RUNNING
        out.save(Kind.STARTED, job.id, held.attempt, entry.width, held.blocked_on_input)
        out.commands.append(Start(job, held.attempt, entry.width, entry.duration, held.deadline))

    def _carry_out_orders(self) -> None:
        out, scheduler = self.out, self.scheduler
        for order in scheduler.orders:
            if isinstance(order, Pace):
                out.commands.append(order)
            elif isinstance(order, Evict):
                held = self.held[order.job]
                held.saved = int(order.saved * scheduler.machine.speed / held.job.speed)
                out.save(Kind.EVICTED, order.job, held.attempt, value=held.saved)
                out.commands.append(Stop(order.job, Ending.PREEMPTED))
            elif isinstance(order, Lapse):
                self._let_lapse(order.entry)
            else:
                out.wake(order.at, self._revisit, None)
                if order.at and order.is_awaited:
                    out.commands.append(Await(order.at))
        scheduler.orders.clear()

    def _let_lapse(self, entry: Entry) -> None:
        held = self.held.get(entry.job.id)
        if held and held.entry is entry and held.stage in WAITING:
            self._give_back(held, Ending.RETURNED)
        elif self.placeholders.entries.get(entry.job.id) is entry:
            self.placeholders.remove(entry.job.id)

    def _revisit(self, _: None) -> None:
        self.scheduler.needs_pass = True
        self.scheduler.changes += 1

    def _give_back(self, held: Held, ending: Ending) -> None:
        self._withdraw(held)
        self.out.save(Kind.RELEASED, held.job.id, held.attempt, value=ending)
        self.wrap_up(held, ending)

    def _withdraw(self, held: Held) -> None:
        assert held.entry
        self.scheduler.withdraw(held.entry, self.out.now)
        self.transfers.abort(held.job.id)
        if held.job.is_part:
            self.placeholders.remove(held.job.id)

    def _report(self, job: int) -> None:
        held, out = self.held[job], self.out
        assert held.ending
        held.stage = Stage.REPORTING
        held.reports += 1
        self._free_disk(job)
        home = held.job.home
        out.send(home, AttemptResult(job, held.attempt, held.ending, held.saved))
        out.wake(out.now + retry_after(self.grid, out.peer, home, held.reports), self._report, job)

    def _drop(self, held: Held) -> None:
        """Forget another home's attempt that is acknowledged, or no longer current."""
        job, out = held.job.id, self.out
        if held.stage in WAITING:
            self._withdraw(held)
        elif held.stage is Stage.RUNNING:
            assert held.entry
            out.commands.append(Stop(job))
            self.scheduler.release(held.entry, out.now)
        elif held.stage is Stage.SHIPPING:
            self.transfers.abort(job)
        else:
            out.wake(None, self._report, job)
        self._free_disk(job)
        out.save(Kind.DROPPED, job, held.attempt)
        del self.held[job]
        self.leases.remove(held)
