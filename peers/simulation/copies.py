"""A simulated site's journal with its copies, on nodes that faults take away.

Copying takes no time, and which nodes are away follows from the plan alone. So all of it stays
within the site's own host, and the result is the same on any number of them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import count
from typing import Any

from msgspec import structs

from peergrid.peers.events import Saved
from peergrid.peers.faults import DISK, Fault
from peergrid.peers.journal.holder import Holder, Standing
from peergrid.peers.journal.writer import NoQuorum, Tie, Writer, alone
from peergrid.peers.records import Row
from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.use import Use
from .journal import MemoryJournal


class MemoryHolder(Holder):
    """A change is more to save, or else the set of jobs to keep."""

    def __init__(self) -> None:
        self._standing: Standing | None = None
        self._before: tuple[Standing, Saved, int] | None = None
        self.saved = Saved()

    def standing(self) -> Standing | None:
        return self._standing

    def save(self, standing: Standing, change: Saved | set[int] | None) -> None:
        saved = self.saved
        if self._standing and standing.position != self._standing.position:
            self._before = self._standing, copy(saved), len(saved.rows)
        self._standing = standing
        if isinstance(change, Saved):
            saved.rows += change.rows
            saved.jobs |= change.jobs
            saved.use, saved.state = change.use or saved.use, change.state or saved.state
        elif change is not None:
            saved.rows = [row for row in saved.rows if row[3] in change]
            saved.jobs = {id_: job for id_, job in saved.jobs.items() if id_ in change}

    def snapshot(self) -> Saved:
        return _own_copy(self.saved)

    def restore(self, standing: Standing, snapshot: Saved) -> None:
        self._standing, self.saved, self._before = standing, _own_copy(snapshot), None

    def discard(self) -> None:
        self._standing, self.saved, self._before = None, Saved(), None

    def tear(self) -> None:
        """The last write is undone, though the disk had confirmed it."""
        if self._before and self._standing:
            (standing, self.saved, rows), self._before = self._before, None
            self._standing = structs.replace(standing, promised=self._standing.promised)
            self.saved.rows = self.saved.rows[:rows]


class SimulatedNodes:
    """The nodes that one site can use, its own first. Ray's head is never lost."""

    def __init__(self, nodes: Sequence[int], replicas: int, saved: Saved) -> None:
        self.away = Counter[int]()
        self.all, self._replicas = nodes, replicas
        self.own = {node: MemoryHolder() for node in nodes}  # where the site keeps its journal
        self.kept = {node: MemoryHolder() for node in nodes}
        self.ties: list[Tie] = []
        self._incarnations = count()
        self.own[nodes[0]].restore(alone("first"), saved)

    def strike(self, fault: Fault) -> None:
        self.away[node := fault.peers[0]] += 1
        for holder in (self.own[node], self.kept[node]) if fault.kind == DISK else ():
            if fault.is_torn and len(self.all) > 1:  # with no copy, a site sees only the damage
                holder.tear()
            else:
                holder.discard()

    def take_over(self) -> tuple[int, Writer] | None:
        """On the first node that is up. If it cannot begin there, then by way of another."""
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
    def __init__(self, nodes: SimulatedNodes, here: int) -> None:
        self._nodes, self.here = nodes, here

    def nodes(self) -> list[int]:
        return [node for node in self._nodes.all if self._reaches(node)]

    def ask(self, nodes: Iterable[int], method: str, *arguments: object) -> dict[int, Any]:
        holders = self._nodes.kept
        return {n: getattr(holders[n], method)(*arguments) for n in nodes if self._reaches(n)}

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
    """One incarnation's. What it has saved goes on into the run's history."""

    needs_sync = True

    def __init__(self, writer: Writer, own: MemoryHolder, history: MemoryJournal) -> None:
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
