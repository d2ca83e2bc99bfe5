"""The runner takes attempts through the local scheduler: home's own, and other homes'.

An award lets it queue an attempt; only a grant lets it run one. It keeps a result until home
has acknowledged it.
"""

from collections.abc import Callable

from peers.events import Ended
from peers.grid import Grid
from peers.handoff import Grant, Handover, Recalling, Receipt, Refusal, Result
from peers.outbox import Await, Extend, Outbox, Start, Stop
from peers.records import Ending, Kind
from peers.services.network import Transferred
from peers.site.held import WAITING, Held, Stage
from peers.site.leases import Leases, retry_after
from peers.site.placeholders import Placeholders
from peers.site.staging import Staging
from policies.job import Job
from policies.local.floor import Entry
from policies.local.scheduler import Evict, LocalScheduler, Pace
from policies.timebase import NEVER

_WITH_OUTPUT = (Ending.COMPLETED, Ending.TIMEOUT)


class Runner:
    def __init__(
        self,
        grid: Grid,
        out: Outbox,
        life: int,
        scheduler: LocalScheduler,
        settle_own: Callable[[int, int, int, Ending, int], None],
    ) -> None:
        self.grid = grid
        self.out = out
        self.scheduler = scheduler
        self.held: dict[int, Held] = {}
        self.leases = Leases(grid, out, life)
        self.staging = Staging(grid, out)
        self.placeholders = Placeholders(grid, out, scheduler)
        self.next_lapse = NEVER  # no waiting attempt's deadline is earlier
        self._settle_own = settle_own

    def admit_own(self, job: Job, attempt: int) -> None:
        scheduler = self.scheduler
        if job.id in self.placeholders.entries:
            entry = scheduler.admit(job, self.out.now, blocked=True)
            self.held[job.id] = Held(job, attempt, Stage.BLOCKED, entry)
            self._unblock(self.held[job.id])
            return
        self.held[job.id] = Held(job, attempt, Stage.READY, scheduler.admit(job, self.out.now))
        if scheduler.needs_pass and scheduler.in_arrival_order:
            self.start_jobs()

    def admit_guest(self, held: Held) -> None:
        held.entry = self.scheduler.admit(held.job, self.out.now, blocked=True)
        self.held[held.job.id] = held
        self.leases.add(held)
        self.next_lapse = min(self.next_lapse, held.deadline)
        if not held.has_input:
            self.staging.begin(held, outward=False)

    def start_jobs(self) -> None:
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
        if held and held.attempt == recall.attempt and held.stage in WAITING:
            self._give_back(held, Ending.RECALLED)

    def memory_in_use(self) -> int:
        return sum(held.job.memory for held in self.held.values() if held.stage is Stage.RUNNING)

    def on_handover(self, home: int, handover: Handover) -> None:
        job, attempt, out = handover.job, handover.attempt, self.out
        if earlier := self.held.get(job.id):
            if earlier.attempt >= attempt:
                self.leases.request_now(home)
                return
            self._drop(earlier)
        if not self.placeholders.holds_nodes(job.id):
            self.placeholders.remove(job.id)
        entry = self.scheduler.entry_for(job, out.now)
        wait = self.wait(entry) if entry and entry.width <= self.scheduler.slots else None
        if wait is None or (handover.max_wait is not None and wait > handover.max_wait):
            out.send(home, Refusal(job.id, attempt, fits=wait is not None))
            return
        out.jobs.append(job)
        out.save(Kind.QUEUED, job.id, attempt)
        self.admit_guest(
            Held(job, attempt, Stage.BLOCKED, has_input=not job.input, could_start=out.now + wait)
        )

    def on_grant(self, home: int, grant: Grant) -> None:
        for held in self.leases.voided(home, grant):
            self._drop(held)
        for held in self.leases.extended(home, grant):
            if held.stage is Stage.RUNNING:
                self.out.commands.append(Extend(held.job.id, held.deadline))
            else:
                self._unblock(held)

    def on_transferred(self, network: int, done: Transferred) -> None:
        took = self.staging.finish(done)
        if took is None:
            return
        held = self.held[done.job]
        if done.outward:
            self.out.save(Kind.SHIPPED, done.job, done.attempt, value=took)
            self._report(done.job)
        else:
            self.out.save(Kind.STAGED, done.job, done.attempt, value=took)
            held.has_input = True
            held.blocked_on_input = max(0, self.out.now - held.could_start)
            self._unblock(held)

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
            self._settle_own(job.home, job.id, held.attempt, ending, held.saved)
            return
        held.ending = ending
        if job.output and ending in _WITH_OUTPUT and not shipped:
            held.stage = Stage.SHIPPING
            self.staging.begin(held, outward=True)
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

    def _unblock(self, held: Held) -> None:
        if held.stage is Stage.BLOCKED and held.granted and held.has_input:
            assert held.entry
            if self.placeholders.give_nodes_to(held.entry):
                self._start(held.entry)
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
            else:
                out.wake(order.at, self._revisit, None)
                if order.at and order.is_awaited:
                    out.commands.append(Await(order.at))
        scheduler.orders.clear()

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
        self.staging.abort(held.job.id)

    def _report(self, job: int) -> None:
        held, out = self.held[job], self.out
        assert held.ending
        held.stage = Stage.REPORTING
        held.reports += 1
        home = held.job.home
        out.send(home, Result(job, held.attempt, held.ending, held.saved))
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
            self.staging.abort(job)
        else:
            out.wake(None, self._report, job)
        out.save(Kind.DROPPED, job, held.attempt)
        del self.held[job]
        self.leases.remove(held)
