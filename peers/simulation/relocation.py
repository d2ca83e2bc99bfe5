"""What becomes of a simulated site when nodes are lost: its own, or those that keep its copies.

As in a live grid, it comes back from its copies. On another's node it only hands its jobs on, until
its own is back. It cannot see the attempts that it had running, and waits out a lease for them.
The history gets their true ends, so that the audit sees it if that wait was too short.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from peergrid.peers.event_queue import FAULT, Item
from peergrid.peers.events import Saved
from peergrid.peers.faults import NODE_PARTITION, Fault
from peergrid.peers.handoff import AttemptKey, full_wait
from peergrid.peers.journal.writer import Fenced, NoQuorum
from peergrid.peers.outbox import Command, Outbox
from peergrid.peers.ports import open_runs
from peergrid.peers.records import Ended, Ending
from peergrid.peers.runtime import Runtime
from peergrid.policies.model.timebase import NEVER
from .copies import CopiedJournal, SimulatedNodes
from .journal import MemoryJournal
from .runtime import SimulatedRuntime

Moment = tuple[list[Fault], list[Fault]]  # the faults that begin, and those that end


class Relocation:
    def __init__(
        self,
        runtime: SimulatedRuntime,
        history: MemoryJournal,
        faults: Sequence[Fault],
        go_down: Callable[[int, bool], None],
        come_back: Callable[[int, int], None],
    ) -> None:
        self._runtime, self._history, plan = runtime, history, runtime.plan
        self._go_down, self._come_back = go_down, come_back
        runtime.backend.deliver = self._on_ended
        self._lease, sites = plan.grid.settings.lease, len(plan.grid.sites)
        nodes = [(runtime.id + step) % sites for step in range(plan.nodes_per_journal)]
        self._nodes = SimulatedNodes(nodes, plan.grid.settings.replicas, history.read())
        self._moments = defaultdict[int, Moment](lambda: ([], []))
        for fault in faults:
            self._moments[fault.start][0].append(fault)
            self._moments[fault.end][1].append(fault)
        self._moments.pop(NEVER, None)
        self._node = runtime.id
        self._journal: CopiedJournal | None = None
        self._unseen: set[AttemptKey] = set()
        self._wait: Item | None = None
        self._holds_back = False  # it stays down until that wait is over
        self._cut_off: dict[int, tuple[Runtime, list[Ended]]] = {}  # by node, with what it missed
        self._take_over()

    @property
    def is_displaced(self) -> bool:
        return self._node != self._runtime.id

    @property
    def is_down(self) -> bool:
        return not self._journal

    def schedule(self, since: int) -> None:
        """A new process goes through the earlier moments again, to learn where its copies are."""
        runtime = self._runtime
        for time, moment in sorted(self._moments.items()):
            if time >= since:
                runtime.events.add(time, FAULT, runtime.id, runtime.number(), self._meet, moment)
                continue
            self._change_nodes(moment)
            if not self._can_stay(moment):
                self._use(None)
                self._take_over()

    def within_reach(self, commands: list[Command]) -> list[Command]:
        return [one for one in commands if (one.job.id, one.attempt) not in self._unseen]

    def _on_ended(self, now: int, sender: int, ended: Ended) -> None:
        """The true end of an unseen attempt reaches only the incarnation that started it."""
        if (ended.job, ended.attempt) not in self._unseen:
            _tell(self._runtime, now, ended)
        elif old := self._cut_off.get(self._runtime.id):
            old[1].append(ended)

    def _meet(self, now: int, sender: int, moment: Moment) -> None:
        runtime, backend = self._runtime, self._runtime.backend
        deaths = {fault.peers[0] for fault in moment[0] if fault.kind != NODE_PARTITION}
        self._change_nodes(moment)
        for node in [n for n in self._cut_off if n in deaths or not self._nodes.away[n]]:
            old, missed = self._cut_off.pop(node)
            if node not in deaths and self._journal:
                _wake(old, now, missed)
        if self._journal and not self._can_stay(moment):
            self._give_up(now, is_dead=self._node in deaths)
        is_back = not self._journal and self._take_over()
        if runtime.id in deaths or (is_back and not self.is_displaced):
            backend.lose(now, backend.runs.values())
        if is_back:
            self._wait_for_unseen(now)
            # A home that restarts voids its own parts of split jobs, and takes them for stopped.
            self._holds_back = bool(self._unseen) and runtime.plan.grid.settings.coallocate
            if not self._holds_back:
                self._come_back(now, sender)

    def _change_nodes(self, moment: Moment) -> None:
        for fault in moment[0]:
            self._nodes.strike(fault)
        self._nodes.away.subtract(fault.peers[0] for fault in moment[1])

    def _can_stay(self, moment: Moment) -> bool:
        is_hit = any(fault.peers[0] == self._node for fault in moment[0])
        is_home_again = self.is_displaced and not self._nodes.away[self._runtime.id]
        if self._journal and not is_hit:
            with suppress(NoQuorum):
                self._journal.writer.make_up()
                return not is_home_again
        return False

    def _give_up(self, now: int, is_dead: bool) -> None:
        """Without its copies' word, a site's jobs run for one more lease at most."""
        runtime, backend = self._runtime, self._runtime.backend
        if self._nodes.away[self._node] and not is_dead and runtime.peer:
            old = Runtime(runtime.id, runtime.events, runtime.journal, runtime.transport, backend)
            old.peer, old.out, old.number = runtime.peer, runtime.out, runtime.number
            self._cut_off[self._node] = old, []
            runtime.out = Outbox(runtime.id)
        self._use(None)
        if self._wait:
            runtime.events.cancel(self._wait)
        for run in backend.runs.values():
            self._unseen.add((run.job, run.attempt))
            backend.shorten(run, now + self._lease)
        if not self._holds_back:
            self._go_down(now, not is_dead or self.is_displaced)

    def _take_over(self) -> bool:
        if found := self._nodes.take_over():
            self._node, writer = found
            self._use(CopiedJournal(writer, self._nodes.own[self._node], self._history))
        return bool(found)

    def _use(self, journal: CopiedJournal | None) -> None:
        self._journal = journal
        self._runtime.use_journal(journal or self._history)

    def _wait_for_unseen(self, now: int) -> None:
        runtime = self._runtime
        self._unseen |= open_runs(runtime.journal.read().rows).keys()
        if self._unseen:
            at = now + full_wait(self._lease)
            runtime.events.expect(at)
            self._wait = runtime.events.add(
                at, FAULT, runtime.id, runtime.number(), self._assume_ends, None
            )

    def _assume_ends(self, now: int, sender: int, _: None) -> None:
        for key in sorted(self._unseen):
            self._unseen.remove(key)
            _tell(self._runtime, now, Ended(*key, Ending.LOST))
        if self._holds_back:
            self._holds_back = False
            self._come_back(now, sender)


def _tell(runtime: Runtime, now: int, ended: Ended) -> None:
    assert isinstance(runtime.journal, CopiedJournal)
    runtime.journal.save(Saved([ended.row(now, runtime.id)]))
    runtime.deliver(now, runtime.id, ended)


def _wake(old: Runtime, now: int, missed: list[Ended]) -> None:
    """It does not know of its successor, and tries to go on. Only the fence stops it."""
    with suppress(Fenced, NoQuorum):
        for ended in missed:
            _tell(old, now, ended)
    old.drop_peer()
