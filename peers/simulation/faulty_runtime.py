"""The runtime of a simulated peer that faults can hit.

An operator's cancelling of jobs, and draining or removing of a site, count as faults too. Each
fault is two events: one at which it strikes, and one at which it heals. Faults may overlap, so they
are counted, and a peer is down, paused or draining until the last one has healed.

A peer that is down loses the messages that reach it, but the jobs submitted meanwhile wait for its
restart. A paused peer loses nothing, and handles its backlog when it wakes.
"""

from collections import Counter

from peergrid.peers import records as r
from peergrid.peers.event_queue import FAULT, Item
from peergrid.peers.events import Boot, NodesChanged, Submitted, Timer
from peergrid.peers.faults import NODE_FAULTS, Fault
from peergrid.peers.network import Outage
from peergrid.peers.outbox import Signal, Start
from peergrid.peers.plan import Plan
from peergrid.peers.ports import open_runs
from peergrid.peers.site.site import Site
from peergrid.policies.model.chance import fraction
from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Allocation
from peergrid.policies.model.timebase import NEVER
from .journal import MemoryJournal
from .node_loss import Relocation
from .runtime import SimulatedRuntime
from .skew import SkewedClock
from .transport import SimulatedTransport


class FaultyRuntime(SimulatedRuntime):
    """A runtime that applies the faults of the plan that hit its peer."""

    def __init__(
        self, plan: Plan, peer: int, journal: MemoryJournal, transport: SimulatedTransport
    ) -> None:
        super().__init__(plan, peer, journal, transport)
        self._peers_of_host = transport.receivers
        self.incarnation = 0
        self.outages = 0  # how many causes keep the peer down
        self.died_unplanned = False
        self._pauses = self._drains = self._nodes_down = 0
        self._down = Counter[int]()  # how many faults keep each named node down
        # These nodes start no jobs, but the jobs that are on them run on.
        self._drained = Counter[int]()
        self._absent = Counter[int]()  # the sites that are out of the grid
        # These kills will strike when the peer has saved records but has not yet sent its messages.
        self._armed: list[Fault] = []
        # These jobs were due to be submitted while the site was away.
        self._unsubmitted: list[Job] = []
        self._backlog: list[tuple[int, object]] = []  # the events that reached the peer in a pause
        self._faults = [fault for fault in plan.faults if peer in plan.peers_hit(fault)]
        if plan.failover:
            self._faults = [fault for fault in self._faults if fault not in plan.failover.absorbed]
        of_clock = [fault for fault in self._faults if fault.kind == "clock"]
        self._skew = SkewedClock(of_clock) if of_clock else None
        self._relocation: Relocation | None = None
        if plan.faults_of_nodes(peer):
            self._relocation = Relocation(self, journal, self._lose_node, self.end_outage)

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    def own_time(self, now: int) -> int:
        return self._skew.reading(now) if self._skew else now

    # Faults strike and heal.

    def begin(self) -> None:
        super().begin()
        self.schedule_faults(since=0)

    def schedule_faults(self, since: int) -> None:
        """Schedules the faults from a time on.

        Faults that began earlier are in force at once, and are not recorded again.
        """
        for fault in self._faults:
            if fault.end >= since and fault.kind not in ("clock", *NODE_FAULTS):
                self.schedule(fault, since)
        if self._relocation:
            self._relocation.schedule(since)
            if self._relocation.is_down:
                self.outages += 1

    def schedule(self, fault: Fault, since: int) -> None:
        if fault.start >= since:
            self.events.add(fault.start, FAULT, self.id, self.number(), self._strike, fault)
        else:
            self._count(fault, +1)
        if fault.end != NEVER:
            self.events.add(fault.end, FAULT, self.id, self.number(), self._heal, fault)

    def _strike(self, now: int, sender: int, fault: Fault) -> None:
        if fault.after_save:
            self._armed.append(fault)
            return
        slots_before = self._slots_up() if fault.kind == "nodes" else 0
        self._count(fault, +1)
        if fault.kind == "kill":
            self.kill(now, fault.keep_jobs)
        elif fault.kind == "pause":
            self.note(now, r.Paused())
        elif fault.kind == "jobs":
            self.backend.strike(now, fault)
        elif fault.kind == "cancel":
            owned = list(self.peer.state.owned) if isinstance(self.peer, Site) else []
            for job in owned:
                if fraction(self.plan.grid.seed, job, fault.start, "cancel") < fault.rate:
                    self.deliver(now, sender, r.CancelRequested(job))
        elif fault.kind == "nodes" and not fault.keep_jobs:
            if fault.named:
                hit = self.backend.on_nodes(set(fault.named))
            else:
                hit = self.backend.on_failed_slots(
                    now, slots_before, slots_before - self._slots_up()
                )
            self._tell_of_change(now, fault)
            self.backend.lose(now, hit)
        else:
            self._tell_of_change(now, fault)

    def _heal(self, now: int, sender: int, fault: Fault) -> None:
        if fault in self._armed:
            self._armed.remove(fault)
        elif fault.kind == "kill":
            self.end_outage(now, sender)
        else:
            self._count(fault, -1)
            if fault.kind == "pause" and not self._pauses:
                self._wake(now)
            elif fault.kind in ("nodes", "drain", "leave"):
                self._tell_of_change(now, fault)

    def _count(self, fault: Fault, change: int) -> None:
        """Counts a fault as in force if `change` is +1, and as over if it is -1."""
        if fault.kind == "kill":
            self.outages += change
        elif fault.kind == "pause":
            self._pauses += change
        elif fault.kind == "nodes" and fault.keep_jobs:
            self._drained.update(dict.fromkeys(fault.named, change))
        elif fault.kind == "nodes":
            self._nodes_down += change * fault.nodes
            self._down.update(dict.fromkeys(fault.named, change))
        elif fault.kind == "jobs":
            if change > 0:
                self.backend.job_faults.append(fault)
            else:
                self.backend.job_faults.remove(fault)
        elif fault.kind != "cancel":
            if self.id in fault.peers:
                self._drains += change
            if fault.kind == "leave":
                self._absent[fault.peers[0]] += change

    # Faults change how events reach the peer.

    def deliver(self, now: int, sender: int, event: object, commit: bool = True) -> None:
        """Gives the peer an event, if it is up and not paused. It always commits at once."""
        if type(event) is Submitted and (self.peer is None or self._absent[self.id]):
            self._unsubmitted += event.jobs
        elif self.peer and self._pauses:
            self._backlog.append((sender, event))
        elif self.peer:
            if skew := self._skew:
                own_time, event = skew.as_seen(now, event)
                super().deliver(own_time, sender, event, commit=False)
                skew.correct(self.out, now)
                self.commit(now)
            else:
                super().deliver(now, sender, event)
            if self.plan.validates and self.peer:
                self.peer.validate()

    def ring(self, now: int, sender: int, timer: Timer) -> None:
        if self._pauses:  # The timer stays set, so that the peer can still cancel it on waking.
            self._backlog.append((sender, self.timers[timer]))
        else:
            super().ring(now, sender, timer)

    def commit(self, now: int) -> None:
        out = self.out
        # No message depends on a `Paced` record, so a kill after saving only that would test
        # nothing.
        if self._armed and out.messages and any(row[1] != r.Paced.kind for row in out.rows):
            self.crash_between_save_and_send(now)
        else:
            super().commit(now)

    def act(self) -> None:
        if self._relocation:
            self.out.commands = self._relocation.within_reach(self.out.commands)
        super().act()

    def _wake(self, now: int) -> None:
        """Ends a pause. The peer learns which nodes are up before it can start a job."""
        self.note(now, r.Resumed())
        backlog, self._backlog = self._backlog, []
        nodes = self._offered() if isinstance(self.peer, Site) else None
        rest = [
            (sender, event) for sender, event in backlog if type(event) not in (NodesChanged, Boot)
        ]
        boots = [Boot(event.saved, nodes) for _, event in backlog if type(event) is Boot]
        if len(rest) < len(backlog):
            self.deliver(now, self.id, boots[0] if boots else nodes)
        self._catch_up(now, rest)

    def _catch_up(self, now: int, backlog: list[tuple[int, object]]) -> None:
        """Delivers the events that waited during a pause, except timers since cancelled."""
        for sender, event in backlog:
            if not isinstance(event, Item):
                self.deliver(now, sender, event)
            elif (timer := event.argument) is not None:
                self.ring(now, sender, timer)

    # The peer dies and restarts.

    def crash_between_save_and_send(self, now: int) -> None:
        """Kills the peer at the worst moment: it has saved a decision, and told nobody."""
        self.save()
        self.act()
        self._go_down(now, self._armed.pop(0).keep_jobs, is_mid_step=True)

    def _lose_node(self, now: int, keep_jobs: bool, halt: r.Halt | None) -> None:
        """Takes the peer down. Even if its jobs run on, nothing can reach their files.

        A peer that only halts has not been killed, so its real process is left alone.
        """
        if halt:
            self.outages += 1
            self.note(now, r.Halted(halt))
            self._end_incarnation(now, keep_jobs)
        else:
            self._go_down(now, keep_jobs)
        if keep_jobs:
            self._tell_network(now, is_down=True)

    def _go_down(self, now: int, keep_jobs: bool, is_mid_step: bool = False) -> None:
        self.outages += 1
        self.kill(now, keep_jobs, is_mid_step)

    def kill(self, now: int, keep_jobs: bool, is_mid_step: bool = False) -> None:
        """Ends this incarnation of the peer, and its jobs too unless they are to be kept."""
        if self.peer:
            self.counters.killed = True
            if len(self._peers_of_host) == 1:
                # The step ends here, so that the engine can really kill a process that has only
                # this peer.
                self.events.stop_at(now + 1)
        self._end_incarnation(now, keep_jobs, is_mid_step)

    def _end_incarnation(self, now: int, keep_jobs: bool, is_mid_step: bool = False) -> None:
        self.note(now, r.Killed(int(is_mid_step), keep_jobs))
        self.drop_peer()
        if not keep_jobs:
            self.backend.lose(now, self.backend.runs.values())
            self._tell_network(now, is_down=True)

    def drop_peer(self) -> None:
        super().drop_peer()
        for _, event in self._backlog:
            if type(event) is Submitted:
                self._unsubmitted += event.jobs
        self._backlog.clear()

    def end_outage(self, now: int, sender: int, _: None = None) -> None:
        """Ends one cause of the peer's being down, and restarts it if that was the last."""
        self.outages -= 1
        if not self.outages:
            self._tell_network(now, is_down=False)
        self._restart(now)

    def _restart(self, now: int) -> None:
        """Begins a new incarnation, unless the peer is still down.

        A site that has left still sees itself in the grid, so that it can finish the jobs that it
        has.
        """
        if self.outages:
            return
        grid = self.plan.grid.without(set(+self._absent) - {self.id})
        if (failover := self.plan.failover) and self._relocation and self._relocation.is_displaced:
            grid = grid.for_displaced(self.id, self._relocation.node, failover.down_at(now))
        has_fewer = self._nodes_down or +self._drained or self._is_draining
        nodes = self._offered() if has_fewer else None
        has_died, self.died_unplanned = self.died_unplanned, False
        self.incarnation += 1
        self.deliver(now, self.id, self.new_peer(now, grid, self.incarnation, nodes, has_died))
        if self.peer and not self._pauses:
            self.journal.compact(self.peer.needs)
        if waiting := self._unsubmitted:
            self._unsubmitted = []
            self.deliver(now, self.id, Submitted(waiting))

    def _tell_network(self, now: int, is_down: bool) -> None:
        grid = self.plan.grid
        if grid.network is not None and self.id < len(grid.sites):
            outage = Outage(self.incarnation if is_down else self.incarnation + 1, is_down)
            self.transport.send(now, self.id, self.number, (grid.network,), outage)

    # Nodes go down, and sites drain or leave.

    def _tell_of_change(self, now: int, fault: Fault) -> None:
        """Tells the peer that its nodes, or the grid's members, have changed.

        As in a live grid, a change of members rebuilds every peer, while its jobs run on.
        """
        if fault.kind == "leave":
            self._restart(now)
            return
        if fault.kind == "nodes" and not fault.keep_jobs:
            self.note(now, r.Resized(self._slots_up()))
            for node in fault.named:
                self.note(now, r.NodeDown(node) if self._down[node] else r.NodeUp(node))
        self.deliver(now, self.id, self._offered())

    def _offered(self) -> NodesChanged:
        """The nodes that the peer may use. To its peer, a draining site has all its nodes down.

        The slots of a drained node still count, since its jobs hold them until they end.
        """
        slots = 0 if self._is_draining else self._slots_up()
        return NodesChanged(slots, tuple(sorted(self._down + self._drained)))

    def _slots_up(self) -> int:
        machine = self.plan.grid.sites[self.id].machine
        return machine.slots_without(self._nodes_down, +self._down)

    @property
    def _is_draining(self) -> bool:
        return bool(self._drains or (self._relocation and self._relocation.is_displaced))


def revive(runtime: FaultyRuntime, since: int, now: int, was_planned: bool) -> None:
    """Restores a runtime from its journal alone, after a real death on the `realtime` engine.

    The old process ran every event before `since`. The peer counts as down until `now`.
    """
    saved, counters, backend = runtime.journal.read(), runtime.counters, runtime.backend
    kinds = [row[1] for row in saved.rows]
    runtime.incarnation = kinds.count(r.Restarted.kind)
    counters.outcomes += kinds.count(r.Concluded.kind)
    counters.open -= kinds.count(r.Concluded.kind)
    runtime.schedule_submission(
        next((job for job in runtime.future_jobs if job.id not in saved.jobs), None)
    )

    for (id_, attempt), run in open_runs(saved.rows).items():
        job = saved.jobs[id_]
        limit = runtime.plan.grid.sites[runtime.id].machine.duration(job, job.estimate, run.shares)
        allocation = Allocation(run.slots, run.shares)
        backend.start(Start(run.started, job, attempt, allocation, limit, run.deadline))
        for time, paced in run.paces:
            backend.signal(
                Signal(time, job, attempt, Allocation(paced.slots, run.shares), paced.rate)
            )
        if not was_planned:  # The work died too, at a time that nobody knows.
            backend.cut_short(backend.runs[id_], now, r.Ending.LOST)

    runtime.schedule_faults(since)
    runtime.outages += 1
    runtime.died_unplanned = not was_planned
    runtime.events.add(now + 1, FAULT, runtime.id, runtime.number(), runtime.end_outage, None)
