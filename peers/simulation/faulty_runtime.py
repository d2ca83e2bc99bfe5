"""A runtime whose peer can be killed or paused, and whose nodes and jobs can fail."""

from peergrid.peers.event_queue import FAULT, EventQueue
from peergrid.peers.events import Boot, Resized, Submitted, Timer
from peergrid.peers.faults import MESSAGE_FAULTS, Fault
from peergrid.peers.plan import Plan
from peergrid.peers.records import NOBODY, Ending, Kind
from peergrid.peers.runtime import Runtime
from peergrid.peers.simulation.counters import Counters
from peergrid.peers.simulation.journal import Journal
from peergrid.peers.simulation.transport import SimulatedTransport
from peergrid.policies.job import Job
from peergrid.policies.timebase import NEVER


class FaultyRuntime(Runtime):
    """Faults may overlap: the peer is down, or paused, until the last of them has ended."""

    journal: Journal

    def __init__(
        self,
        plan: Plan,
        peer: int,
        events: EventQueue,
        transport: SimulatedTransport,
        counters: Counters,
        journal: Journal,
    ) -> None:
        super().__init__(plan, peer, events, transport, counters)
        self.journal = journal
        self.incarnation = 0
        self.outages = 0
        self.died_unplanned = False
        self._pauses = 0
        self._nodes_down = 0
        self._armed: list[Fault] = []  # kills that wait for a moment between save and send
        self._unsubmitted: list[Job] = []
        self._backlog: list[tuple[int, object]] = []  # what reached a paused peer

    def begin(self) -> None:
        super().begin()
        self.schedule_faults(since=0)

    def schedule_faults(self, since: int) -> None:
        """Faults that began earlier are in force at once, and are not recorded again."""
        for fault in self.plan.faults:
            if fault.kind in MESSAGE_FAULTS or self.id not in fault.peers or fault.end < since:
                continue
            if fault.start >= since:
                self.events.add(fault.start, FAULT, self.id, self.number(), self._strike, fault)
            else:
                self._count(fault, +1)
            if fault.end != NEVER:
                self.events.add(fault.end, FAULT, self.id, self.number(), self._heal, fault)

    def deliver(self, now: int, sender: int, event: object) -> None:
        if self.peer is None:
            if type(event) is Submitted:
                self._unsubmitted += event.jobs
        elif self._pauses:
            self._backlog.append((sender, event))
        else:
            super().deliver(now, sender, event)

    def ring(self, now: int, sender: int, timer: Timer) -> None:
        if self._pauses:  # it stays set, so that the peer can still cancel it on waking
            self._backlog.append((sender, self.timers[timer]))
        else:
            super().ring(now, sender, timer)

    def commit(self, now: int) -> None:
        if self._armed and self.out.records and self.out.messages:
            self.crash_between_save_and_send(now)
        else:
            super().commit(now)

    def crash_between_save_and_send(self, now: int) -> None:
        self.save(now)
        if self.out.commands:
            self.execute(now)
        self.outages += 1
        self.kill(now, self._armed.pop(0).keep_jobs, mid_step=True)

    def kill(self, now: int, keep_jobs: bool, mid_step: bool = False) -> None:
        self.note((now, Kind.KILLED, self.id, NOBODY, 0, int(mid_step), int(keep_jobs)))
        if self.peer:
            self.peer = None
            self.counters.killed = True
            if len(self.transport.receivers) == 1:
                self.events.stop_at(now + 1)  # so that the engine can end this process
        for item in self.timers.values():
            self.events.cancel(item)
        self.timers.clear()
        self.out.clear()
        for _, event in self._backlog:
            if type(event) is Submitted:
                self._unsubmitted += event.jobs
        self._backlog.clear()
        if self.is_site and not keep_jobs:
            self.backend.stop(now, self.backend.runs.values(), Ending.LOST)

    def end_outage(self, now: int, sender: int, _: None = None) -> None:
        self.outages -= 1
        if self.outages:
            return
        self.incarnation += 1
        self._mark(now, Kind.RESTARTED, self.died_unplanned)
        self.died_unplanned = False
        journal = self.journal
        slots = self._slots_up() if self._nodes_down else None
        self.boot(now, self.incarnation, Boot(list(journal.records), dict(journal.jobs), slots))
        if self.peer and not self._pauses:
            journal.compact(self.peer.needs)
        if waiting := self._unsubmitted:
            self._unsubmitted = []
            self.deliver(now, sender, Submitted(waiting))

    def _strike(self, now: int, sender: int, fault: Fault) -> None:
        if fault.after_save:
            self._armed.append(fault)
            return
        slots_before = self._slots_up() if fault.kind == "nodes" else 0
        self._count(fault, +1)
        if fault.kind == "kill":
            self.kill(now, fault.keep_jobs)
        elif fault.kind == "pause":
            self._mark(now, Kind.PAUSED)
        elif fault.kind == "jobs":
            self.backend.strike(now, fault)
            for run in self.backend.runs.values():
                self.counters.expect_work_until(run.finish)  # a hang is longer
        else:
            failed = slots_before - self._slots_up()
            hit = self.backend.on_failed_slots(now, slots_before, failed)
            self._resize(now)
            self.backend.stop(now, hit, Ending.LOST)

    def _heal(self, now: int, sender: int, fault: Fault) -> None:
        if fault in self._armed:
            self._armed.remove(fault)
        elif fault.kind == "kill":
            self.end_outage(now, sender)
        else:
            self._count(fault, -1)
            if fault.kind == "nodes":
                self._resize(now)
            elif fault.kind == "pause" and not self._pauses:
                self._wake(now)

    def _count(self, fault: Fault, change: int) -> None:
        if fault.kind == "kill":
            self.outages += change
        elif fault.kind == "pause":
            self._pauses += change
        elif fault.kind == "nodes":
            self._nodes_down += change * fault.nodes
        elif change > 0:
            self.backend.hazards.append(fault)
        else:
            self.backend.hazards.remove(fault)

    def _slots_up(self) -> int:
        machine = self.plan.grid.sites[self.id].machine
        return max(
            0, machine.slots - self._nodes_down * machine.cpus_per_node // machine.cpus_per_slot
        )

    def _resize(self, now: int) -> None:
        self._mark(now, Kind.RESIZED, self._slots_up())
        self.deliver(now, self.id, Resized(self._slots_up()))

    def _wake(self, now: int) -> None:
        self._mark(now, Kind.RESUMED)
        backlog, self._backlog = self._backlog, []
        for sender, event in self._as_things_stand(backlog):
            if type(event) is not list:
                self.deliver(now, sender, event)
            elif (timer := event[5]) is not None:
                self.ring(now, sender, timer)

    def _as_things_stand(self, backlog: list[tuple[int, object]]) -> list[tuple[int, object]]:
        """A waking peer learns its machine's size before anything that could start a job."""
        slots = self._slots_up() if self.is_site else None
        rest = [(sender, event) for sender, event in backlog if type(event) not in (Resized, Boot)]
        for sender, event in backlog:
            if type(event) is Boot:
                return [(sender, Boot(event.records, event.jobs, slots)), *rest]
        if slots is not None and len(rest) < len(backlog):
            return [(self.id, Resized(slots)), *rest]
        return rest

    def _mark(self, now: int, kind: Kind, value: int = 0) -> None:
        self.note((now, kind, self.id, NOBODY, 0, NOBODY, int(value)))
