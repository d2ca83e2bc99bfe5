"""Simulates the loss of a site's own node, or of the nodes that keep copies of its journal.

As in a live grid, the site restarts from a copy of its journal, and the real code of
`peers/journal/copies.py` decides whether it may. While the site runs on another site's node, it
only hands its jobs to other sites. The attempts that it was running on the lost node are *unseen*:
it cannot tell whether they still run, so it waits for a lease before it reports them lost. The
history records when they really ended, so the audit would notice if that wait were too short.

Copying takes no simulated time, and the plan's faults alone say which nodes are away. So a site
needs no messages for any of this, and the result is the same however many processes the simulation
uses.

The first half of the file simulates the copies. `Relocation`, in the second half, moves the site.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from itertools import count
from typing import Any, NamedTuple

from msgspec import structs

from peergrid.peers.event_queue import FAULT, Item
from peergrid.peers.events import Saved
from peergrid.peers.faults import DISK, NODE_PARTITION, Fault
from peergrid.peers.handoff import AttemptKey, full_wait
from peergrid.peers.journal.copies import (
    CopyState,
    CopyStore,
    Fenced,
    NoQuorum,
    Tie,
    Writer,
    sole_copy,
)
from peergrid.peers.outbox import Command, Outbox
from peergrid.peers.ports import open_runs
from peergrid.peers.records import Ended, Ending, Row
from peergrid.peers.runtime import Runtime
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.use import Use
from .journal import MemoryJournal
from .runtime import SimulatedRuntime


class MemoryCopyStore(CopyStore):
    """A copy of a journal, kept in memory.

    A change to it is either a `Saved` with more to store, or the set of the jobs whose records are
    to survive a compaction.
    """

    def __init__(self) -> None:
        self._state: CopyState | None = None
        # The state, the content and the number of rows before the last write are kept for `tear`.
        self._before: tuple[CopyState, Saved, int] | None = None
        self.saved = Saved()

    def copy_state(self) -> CopyState | None:
        return self._state

    def save(self, state: CopyState, change: Saved | set[int] | None) -> None:
        saved = self.saved
        if self._state and state.position != self._state.position:
            self._before = self._state, copy(saved), len(saved.rows)
        self._state = state
        if isinstance(change, Saved):
            saved.rows += change.rows
            saved.jobs |= change.jobs
            saved.use, saved.state = change.use or saved.use, change.state or saved.state
        elif change is not None:
            saved.rows = [row for row in saved.rows if row[3] in change]
            saved.jobs = {id_: job for id_, job in saved.jobs.items() if id_ in change}

    def snapshot(self) -> Saved:
        return _own_copy(self.saved)

    def restore(self, state: CopyState, snapshot: Saved) -> None:
        self._state, self.saved, self._before = state, _own_copy(snapshot), None

    def discard(self) -> None:
        self._state, self.saved, self._before = None, Saved(), None

    def tear(self) -> None:
        """Undoes the last write, like a faulty disk that loses a write after confirming it."""
        if self._before and self._state:
            state, self.saved, rows = self._before
            self._before = None
            self._state = structs.replace(state, promised=self._state.promised)
            self.saved.rows = self.saved.rows[:rows]


class SimulatedNodes:
    """The nodes that one site can use, with its own node first.

    The *witness*, which breaks a tie between two halves of the copies, never fails in a simulation.
    """

    def __init__(self, nodes: Sequence[int], replicas: int, saved: Saved) -> None:
        self.away = Counter[int]()  # how many faults keep each node away
        self.all, self._replicas = nodes, replicas
        # Each node has room for the site's own journal, and for a keeper's copy of it.
        self.own = {node: MemoryCopyStore() for node in nodes}
        self.kept = {node: MemoryCopyStore() for node in nodes}
        self.ties: list[Tie] = []
        self._incarnations = count()
        self.own[nodes[0]].restore(sole_copy("first"), saved)

    def strike(self, fault: Fault) -> None:
        node = fault.peers[0]
        self.away[node] += 1
        if fault.kind != DISK:
            return
        for store in (self.own[node], self.kept[node]):
            # If the site has no copies, a journal that lost its last write counts as wholly lost.
            if fault.is_torn and len(self.all) > 1:
                store.tear()
            else:
                store.discard()

    def take_over(self) -> tuple[int, Writer] | None:
        """Starts a new writer on the first node that is up, and returns the node and the writer.

        If no writer can get a quorum there, one starts on a later node, and the first node is then
        tried again. Returns None if no writer can start anywhere.
        """
        up = [node for node in self.all if not self.away[node]]
        found = next(filter(None, map(self._take_over_on, up)), None)
        if found and found[0] != up[0]:
            return self._take_over_on(up[0]) or found
        return found

    def _take_over_on(self, node: int) -> tuple[int, Writer] | None:
        name, keepers = str(next(self._incarnations)), SimulatedKeepers(self, node)
        writer = Writer(name, self.own[node], keepers, self._replicas)
        try:
            writer.confirm()
        except NoQuorum:
            return None
        return node, writer


class SimulatedKeepers:
    """The `Keepers` of a writer on one node. It reaches nobody while that node is away."""

    def __init__(self, nodes: SimulatedNodes, here: int) -> None:
        self._nodes, self.here = nodes, here

    def nodes(self) -> list[int]:
        return [node for node in self._nodes.all if self._reaches(node)]

    def ask(self, nodes: Iterable[int], method: str, *arguments: object) -> dict[int, Any]:
        stores = self._nodes.kept
        return {n: getattr(stores[n], method)(*arguments) for n in nodes if self._reaches(n)}

    def ties(self) -> tuple[int, Tie | None]:
        ties = self._nodes.ties
        return len(ties), ties[-1] if ties else None

    def break_tie(self, count: int, tie: Tie) -> bool:
        if self._nodes.away[self.here]:
            return False
        self._nodes.ties.append(tie)
        return True

    def _reaches(self, node: int) -> bool:
        return not (self._nodes.away[node] or self._nodes.away[self.here])


class CopiedJournal:
    """One incarnation's journal. A row enters the history only once all copies have it."""

    needs_sync = True

    def __init__(self, writer: Writer, own: MemoryCopyStore, history: MemoryJournal) -> None:
        self.writer, self._own, self._history = writer, own, history

    def append(self, rows: Sequence[Row], jobs: Sequence[Job] = (), use: Use | None = None) -> None:
        self.save(Saved(list(rows), {job.id: job for job in jobs}, use.past if use else None))
        self._history.append(rows, jobs, use)

    def keep_state(self, state: bytes) -> None:
        self.save(Saved(state=state))
        self._history.keep_state(state)

    def sync(self, before_acting: bool = False) -> None:
        if before_acting:
            self.save(None)

    def read(self) -> Saved:
        return self._own.snapshot()

    def compact(self, is_needed: Callable[[int], bool]) -> None:
        self.save({row[3] for row in self._own.saved.rows if is_needed(row[3])})

    def save(self, change: Saved | set[int] | None) -> None:
        self.writer.write(change)
        self.writer.confirm()


def _own_copy(saved: Saved) -> Saved:
    return Saved(list(saved.rows), dict(saved.jobs), saved.use, saved.state)


class Moment(NamedTuple):
    """The faults that begin at one time, and those that end then."""

    beginning: list[Fault]
    ending: list[Fault]


class Relocation:
    """Moves one site from node to node as faults come and go. Its runtime restarts the peer."""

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
        self._moments = defaultdict[int, Moment](lambda: Moment([], []))
        for fault in faults:
            self._moments[fault.start].beginning.append(fault)
            self._moments[fault.end].ending.append(fault)
        self._moments.pop(NEVER, None)
        self._node = runtime.id
        self._journal: CopiedJournal | None = None
        # An earlier incarnation of the site started these attempts.
        self._unseen: set[AttemptKey] = set()
        self._wait: Item | None = None
        # The site stays down until its wait for the unseen attempts is over.
        self._stays_down = False
        # If a node is cut off but not dead, the site's old incarnation lives on there. This holds
        # each such incarnation by its node, with the ends of attempts that it has not yet heard of.
        self._cut_off: dict[int, tuple[Runtime, list[Ended]]] = {}
        self._take_over()

    @property
    def is_displaced(self) -> bool:
        """Whether the site is on another site's node."""
        return self._node != self._runtime.id

    @property
    def is_down(self) -> bool:
        return not self._journal

    def schedule(self, since: int) -> None:
        """Schedules the faults that begin or end at `since` or later.

        Earlier faults are replayed at once, so that a restarted process learns where the site's
        copies are.
        """
        runtime = self._runtime
        for time, moment in sorted(self._moments.items()):
            if time >= since:
                runtime.events.add(
                    time, FAULT, runtime.id, runtime.number(), self._on_moment, moment
                )
                continue
            self._change_nodes(moment)
            if not self._can_stay(moment):
                self._use(None)
                self._take_over()

    def within_reach(self, commands: list[Command]) -> list[Command]:
        """Leaves out the commands for unseen attempts, which this incarnation cannot reach."""
        return [one for one in commands if (one.job.id, one.attempt) not in self._unseen]

    def _on_ended(self, now: int, sender: int, ended: Ended) -> None:
        """Reports an attempt's end, or its checkpoint.

        Only the incarnation that started an unseen attempt hears of it.
        """
        if (ended.job, ended.attempt) not in self._unseen:
            _tell(self._runtime, now, ended)
        elif self._runtime.id in self._cut_off:
            _, missed = self._cut_off[self._runtime.id]
            missed.append(ended)

    def _on_moment(self, now: int, sender: int, moment: Moment) -> None:
        runtime, backend = self._runtime, self._runtime.backend
        deaths = {fault.peers[0] for fault in moment.beginning if fault.kind != NODE_PARTITION}
        self._change_nodes(moment)
        for node in [n for n in self._cut_off if n in deaths or not self._nodes.away[n]]:
            old, missed = self._cut_off.pop(node)
            if node not in deaths and self._journal:
                _wake_old_incarnation(old, now, missed)
        if self._journal and not self._can_stay(moment):
            self._give_up(now, is_dead=self._node in deaths)
        is_back = not self._journal and self._take_over()
        if runtime.id in deaths or (is_back and not self.is_displaced):
            backend.lose(now, backend.runs.values())
        if is_back:
            self._wait_for_unseen(now)
            # A site that restarts gives up the parts of its own split jobs that it was running, and
            # assumes that they have stopped. So under co-allocation it must not restart until they
            # have.
            self._stays_down = bool(self._unseen) and runtime.plan.grid.settings.coallocate
            if not self._stays_down:
                self._come_back(now, sender)

    def _change_nodes(self, moment: Moment) -> None:
        for fault in moment.beginning:
            self._nodes.strike(fault)
        self._nodes.away.subtract(fault.peers[0] for fault in moment.ending)

    def _can_stay(self, moment: Moment) -> bool:
        """Whether this incarnation still has its node and a quorum, and no reason to move."""
        is_hit = any(fault.peers[0] == self._node for fault in moment.beginning)
        is_home_again = self.is_displaced and not self._nodes.away[self._runtime.id]
        if self._journal and not is_hit:
            with suppress(NoQuorum):
                self._journal.writer.replace_lost_copies()
                return not is_home_again
        return False

    def _give_up(self, now: int, is_dead: bool) -> None:
        """Ends the current incarnation. Its jobs run for one more lease at most."""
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
            backend.freeze_checkpoints(now, run)
        if not self._stays_down:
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
        """Reports the unseen attempts as lost, now that a full lease has passed."""
        for key in sorted(self._unseen):
            self._unseen.remove(key)
            _tell(self._runtime, now, Ended(*key, Ending.LOST))
        if self._stays_down:
            self._stays_down = False
            self._come_back(now, sender)


def _tell(runtime: Runtime, now: int, ended: Ended) -> None:
    assert isinstance(runtime.journal, CopiedJournal)
    runtime.journal.save(Saved([ended.row(now, runtime.id)]))
    runtime.deliver(now, runtime.id, ended)


def _wake_old_incarnation(old: Runtime, now: int, missed: list[Ended]) -> None:
    """Lets an incarnation that was cut off try to go on, now that its node is back.

    The journal's copies must refuse its writes, since nothing else stops it.
    """
    with suppress(Fenced, NoQuorum):
        for ended in missed:
            _tell(old, now, ended)
    old.drop_peer()
