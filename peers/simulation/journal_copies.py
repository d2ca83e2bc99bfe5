"""Simulates the copies of one site's journal, and finds the node on which the site may run.

Each site has a node of its own, and keeps copies on the nodes of other sites. The real code of
`peers/journal/copies.py` decides whether a site may go on from the copies that are in reach.

Copying takes no simulated time, and the plan's faults alone say which nodes are away. So a site
needs no messages for any of this, and the result is the same however many processes the simulation
uses. For the same reason, set-up can work out beforehand where each site will run.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from itertools import count
from typing import Any, NamedTuple

from msgspec import structs

from peergrid.peers.events import Saved
from peergrid.peers.faults import BRIEF_OUTAGE, DISK, NODE_FAULTS, Fault
from peergrid.peers.journal.copies import CopyState, CopyStore, NoQuorum, Tie, Writer, sole_copy
from peergrid.peers.records import Row
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.use import Use
from .journal import MemoryJournal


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
            _extend(saved, change)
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


class Moment(NamedTuple):
    """The faults that begin at one time, and those that end then."""

    beginning: list[Fault]
    ending: list[Fault]


class SimulatedNodes:
    """The nodes that one site can use, with its own node first.

    The *witness*, which breaks a tie between two halves of the copies, never fails in a simulation.
    """

    def __init__(self, nodes: Sequence[int], replicas: int, saved: Saved) -> None:
        self.all, self._replicas = nodes, replicas
        # These count the faults that keep each node away, and the brief outages of its site.
        self._away, self._briefly_away = Counter[int](), Counter[int]()
        # Each node has room for the site's own journal, and for a keeper's copy of it.
        self.own = defaultdict[int, MemoryCopyStore](MemoryCopyStore)
        self.kept = defaultdict[int, MemoryCopyStore](MemoryCopyStore)
        self.ties: list[Tie] = []
        self._incarnations = count()
        self.own[nodes[0]].restore(sole_copy("first"), saved)

    def is_away(self, node: int, seen_from: int | None = None) -> bool:
        """A site on its own node takes no notice of brief outages, as if it had no failover."""
        if self._away.get(node):
            return True
        return seen_from != self.all[0] and bool(self._briefly_away.get(node))

    def change(self, moment: Moment) -> None:
        for faults, change in ((moment.beginning, +1), (moment.ending, -1)):
            for fault in faults:
                counts = self._briefly_away if fault.kind == BRIEF_OUTAGE else self._away
                counts[fault.peers[0]] += change
        for fault in moment.beginning:
            if fault.kind == DISK:
                self._lose_disk(fault.peers[0], fault.is_torn)

    def take_over(self, hosts: Sequence[int]) -> tuple[int, Writer] | None:
        """Starts a new writer on the first host that is up, and returns the node and the writer.

        If no writer can get a quorum there, one starts on a later node, and the first node is then
        tried again. Returns None if no writer can start anywhere.
        """
        up = [node for node in hosts if not self.is_away(node)]
        found = next(filter(None, map(self._take_over_on, up)), None)
        if found and found[0] != up[0]:
            return self._take_over_on(up[0]) or found
        return found

    def _lose_disk(self, node: int, is_torn: bool) -> None:
        for store in (self.own[node], self.kept[node]):
            # If the site has no copies, a journal that lost its last write counts as wholly lost.
            if is_torn and len(self.all) > 1:
                store.tear()
            else:
                store.discard()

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
        if self._nodes.is_away(self.here):
            return False
        self._nodes.ties.append(tie)
        return True

    def _reaches(self, node: int) -> bool:
        return not (self._nodes.is_away(node, self.here) or self._nodes.is_away(self.here))


class Whereabouts:
    """Where one site runs as faults come and go. It has a `writer` while it can run at all."""

    def __init__(
        self, nodes: Sequence[int], replicas: int, delay: int, faults: Iterable[Fault], saved: Saved
    ) -> None:
        """`nodes` begins with the site's own, and `delay` is the value of `grid.failover`."""
        self.nodes = SimulatedNodes(nodes, replicas, saved)
        self.node = self._home = nodes[0]  # the node on which the site runs, or last ran
        self.writer: Writer | None = None
        self._delay = delay
        self._due = 0  # While the site's node is away, nobody takes it over before this time.
        moments = defaultdict[int, Moment](lambda: Moment([], []))
        for fault in faults:
            # The site's own runtime applies its brief outages.
            if fault.kind == BRIEF_OUTAGE and fault.peers[0] == self._home:
                continue
            moments[fault.start].beginning.append(fault)
            moments[fault.end].ending.append(fault)
            if fault.kind not in (*NODE_FAULTS, BRIEF_OUTAGE):
                moments.setdefault(fault.start + delay, Moment([], []))
        moments.pop(NEVER, None)
        self.moments = sorted(moments.items())
        self.take_over(0)

    @property
    def is_displaced(self) -> bool:
        """Whether the site is on another site's node."""
        return self.node != self._home

    def awaits_takeover(self, now: int) -> bool:
        """Whether the site's node is away, but not yet for long enough."""
        return now < self._due and self.nodes.is_away(self.node)

    def change(self, now: int, moment: Moment) -> None:
        """Applies a moment's faults to the nodes."""
        if not self.nodes.is_away(self.node):
            self._due = now + self._delay
        # Ray reports the loss of a node itself, so nobody waits to see whether the node returns.
        if any(f.kind in NODE_FAULTS and f.peers[0] == self.node for f in moment.beginning):
            self._due = now
        self.nodes.change(moment)

    def can_stay(self, moment: Moment) -> bool:
        """Whether this incarnation still has its node and a quorum, and no reason to move."""
        is_hit = any(fault.peers[0] == self.node for fault in moment.beginning)
        is_home_again = self.is_displaced and not self.nodes.is_away(self._home)
        if self.writer and not is_hit:
            with suppress(NoQuorum):
                self.writer.replace_lost_copies()
                return not is_home_again
        return False

    def take_over(self, now: int) -> bool:
        """Starts the site on some node if it can, and returns whether it could."""
        hosts = [self._home] if self.awaits_takeover(now) else self.nodes.all
        if found := self.nodes.take_over(hosts):
            self.node, self.writer = found
        return bool(found)

    def follow(self, now: int, moment: Moment) -> None:
        """Moves the site as a moment demands. This is for a site that has no peer to restart."""
        self.change(now, moment)
        if not self.can_stay(moment):
            self.writer = None
            self.take_over(now)


class CopiedJournal:
    """One incarnation's journal. A row enters the history only once all copies have it.

    Between two moments no copy can fail, and no successor can start. So for speed, the writes of
    that time reach the copies together, just before the next moment.
    """

    needs_sync = True

    def __init__(self, writer: Writer, own: MemoryCopyStore, history: MemoryJournal) -> None:
        self.writer, self._own, self._history = writer, own, history
        # Once the incarnation has lost its node or its quorum, each write is tried at once.
        self.is_superseded = False
        # The latest write is kept apart from the earlier ones, since a disk may lose just that one.
        self._earlier = Saved()
        self._latest: Saved | None = None

    def append(self, rows: Sequence[Row], jobs: Sequence[Job] = (), use: Use | None = None) -> None:
        self.save(Saved(list(rows), {job.id: job for job in jobs}, use.past if use else None))
        self._history.append(rows, jobs, use)

    def keep_state(self, state: bytes) -> None:
        self.save(Saved(state=state))
        self._history.keep_state(state)

    def sync(self, before_acting: bool = False) -> None:
        if before_acting and self.is_superseded:
            self.save(None)

    def read(self) -> Saved:
        self.flush()
        return self._own.snapshot()

    def compact(self, is_needed: Callable[[int], bool]) -> None:
        self.flush()
        self._write({row[3] for row in self._own.saved.rows if is_needed(row[3])})

    def save(self, change: Saved | None) -> None:
        if self.is_superseded:
            self._write(change)
            return
        if self._latest:
            _extend(self._earlier, self._latest)
        self._latest = change

    def flush(self) -> None:
        if self._latest:
            self._write(self._earlier)
            self._write(self._latest)
            self._earlier, self._latest = Saved(), None

    def _write(self, change: Saved | set[int] | None) -> None:
        self.writer.write(change)
        self.writer.confirm()


def _extend(saved: Saved, more: Saved) -> None:
    saved.rows += more.rows
    saved.jobs |= more.jobs
    saved.use, saved.state = more.use or saved.use, more.state or saved.state


def _own_copy(saved: Saved) -> Saved:
    return Saved(list(saved.rows), dict(saved.jobs), saved.use, saved.state)
