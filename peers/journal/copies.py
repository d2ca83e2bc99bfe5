"""One copy of a journal, and the rules by which it takes or refuses what a writer asks.

A copy obeys only the incarnation that claimed it last. That is the fence: once a successor has
claimed it, nothing from an earlier incarnation gets in.

The side of a journal's one writer: it saves each write on every member before that counts.

So any one member has all that was saved. To take over, to leave a silent member out, or to add a
new one, a writer begins a *term*:

1. It claims the copies that it can reach, which fences off any earlier incarnation.
2. It brings them, and any new ones, up to the one that has got furthest.
3. If they include a majority of that one's members, it writes the new members beside the old.
4. Once all have that, it writes the new members alone.

Two majorities always share a copy, so no term can miss an earlier one. Exactly half will do if the
*witness* agrees, which holds no data and never lets both halves go on.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct, structs

Term = tuple[int, str]  # a number that only grows, and the incarnation that chose it
Position = tuple[int, int]  # of a write: the number of its term, and its own
Members = frozenset[str]  # the names of the copies that get every write
TRIES = 3  # at a term, since a member may fail in the middle of one
_OWN = None  # stands for the writer's own journal, among the nodes


class CopyState(Struct, frozen=True):
    """What a copy says of itself. It is saved together with each write."""

    name: str  # never used again, so a copy that lost its disk cannot vote as if it remembered
    promised: Term = (0, "")
    position: Position = (0, 0)
    # A new term needs a quorum of each. There is more than one only while the members change.
    voters: tuple[Members, ...] = ()


class CopyStore(ABC):
    """A place for one copy. Its subclass says how that is stored, and what a change is."""

    def claim(self, term: Term) -> CopyState | None:
        if not (state := self.copy_state()) or state.promised > term:
            return None
        self.save(claimed := structs.replace(state, promised=term), None)
        return claimed

    def write(
        self, writer: str, after: Position, at: Position, voters: tuple[Members, ...], change: Any
    ) -> bool:
        if not (state := self._claimed_by(writer)):
            return False
        if state.position == after != at:
            self.save(structs.replace(state, position=at, voters=voters), change)
        return state.position in (after, at)  # since a call may come twice

    def export_snapshot(self, term: Term) -> Any:
        """All that it has, for `fill`; or None."""
        return self.snapshot() if self._is_in(term) else None

    def install_snapshot(self, state: CopyState, snapshot: Any) -> bool:
        before = self.copy_state()
        if before and (before.name, before.promised) != (state.name, state.promised):
            return False
        if not before or before.position < state.position:
            self.restore(state, snapshot)
        return True

    def retire(self, term: Term) -> None:
        if self._is_in(term):
            self.discard()

    def _claimed_by(self, writer: str) -> CopyState | None:
        state = self.copy_state()
        return state if state and state.promised[1] == writer else None

    def _is_in(self, term: Term) -> bool:
        state = self.copy_state()
        return bool(state and state.promised == term)

    @abstractmethod
    def copy_state(self) -> CopyState | None:
        """None if there is no copy here, or none that can be trusted."""

    @abstractmethod
    def save(self, state: CopyState, change: Any) -> None:
        """Both or neither, and safely before it returns. The change may be None."""

    @abstractmethod
    def snapshot(self) -> Any: ...

    @abstractmethod
    def restore(self, state: CopyState, snapshot: Any) -> None:
        """Both or neither, in place of all that it had."""

    @abstractmethod
    def discard(self) -> None: ...


class Fenced(Exception):
    """A successor has the journal. This incarnation must do nothing more."""


class NoQuorum(Exception):
    """Its arguments are how many members are in reach, and of how many. It may pass."""

    def __str__(self) -> str:
        have, of = self.args
        return f"only {have} of the {of} nodes that keep its journal can be reached"


class Tie(Struct, frozen=True):
    """What the witness remembers: the half that it let go on, and in which term."""

    term: int
    half: Members


class Keepers(Protocol):
    """The nodes that can keep a copy of one journal."""

    @property
    def here(self) -> Hashable:
        """The writer's own, where a copy would be no use."""

    def nodes(self) -> Sequence[Hashable]:
        """Those that seem to be up, in the order in which to choose them."""

    def ask(self, nodes: Iterable[Any], method: str, *arguments: object) -> dict[Any, Any]:
        """Calls a method of each one's `CopyStore`. Those that are silent are left out."""

    def ties(self) -> tuple[int, Tie | None]:
        """How many the witness has broken, and the last."""

    def break_tie(self, count: int, tie: Tie) -> bool:
        """It fails if the witness is out of reach, or no longer has that count."""


class Writer:
    def __init__(self, name: str, own: CopyStore, keepers: Keepers, replicas: int) -> None:
        """No other incarnation may ever have the same name."""
        self._name, self._own, self._keepers, self._replicas = name, own, keepers, replicas
        self.members: list[Hashable] = []  # the other nodes
        self._tried = 0  # the number of its last term
        self._position: Position = (0, 0)
        self._voters: tuple[Members, ...] = ()
        self._has_taken_over = self._is_saved = False
        self.has_broken_tie = False

    def write(self, change: Any) -> None:
        """It counts only once `confirm` has returned. With None, it only asks who still obeys."""
        after = self._position
        at = after if change is None else (after[0], after[1] + 1)
        request = self._name, after, at, self._voters, change
        if not self._own.write(*request):
            raise Fenced
        self._position = at
        self._is_saved = self._is_saved and self._all(self.members, "write", *request)

    def confirm(self) -> None:
        """Returns once every member has all that was written. The first call takes over."""
        if not self._is_saved:
            self._regroup()

    def replace_lost_copies(self) -> None:
        """Find out which copies are lost, and make others where there are nodes for them."""
        self.write(None)
        spare = set(self._keepers.nodes()) - {*self.members, self._keepers.here}
        if spare and len(self.members) < self._replicas:
            self._is_saved = False
        self.confirm()

    def overrule(self, term: int) -> None:
        """Make the furthest copy in reach the only member. What others alone have is given up.

        The term must be above any that they have had.
        """
        found = self._ask([_OWN, *self._keepers.nodes()], "claim", claim := (term, self._name))
        if claimed := {node: one for node, one in found.items() if one}:
            source = self._furthest(claimed)
            if (snapshot := self._ask([source], "export_snapshot", claim).get(source)) is None:
                raise NoQuorum(0, len(claimed))
            self._own.restore(sole_copy(self._name, term), snapshot)

    def _regroup(self) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                self._begin_term()
            except NoQuorum:
                if not tries_left:
                    raise
            else:
                self._is_saved = True
                return

    def _begin_term(self) -> None:
        found = self._ask([_OWN, *self._keepers.nodes()], "copy_state")
        term, claimed = self._claim({node: one for node, one in found.items() if one})
        best = claimed[source := self._furthest(claimed)]
        others = [node for node in found if node not in (_OWN, self._keepers.here)]
        others.sort(key=lambda node: node not in claimed or claimed[node].position < best.position)
        members = [_OWN, *others[: self._replicas]]
        voters = [node for node in claimed if any(claimed[node].name in v for v in best.voters)]
        names = {
            node: claimed[node].name if node in claimed else f"{self._name}/{term[0]}/{place}"
            for place, node in enumerate(dict.fromkeys([*members, *voters]))
        }
        behind = [n for n in names if n not in claimed or claimed[n].position != best.position]
        snapshot = self._ask([source], "export_snapshot", term).get(source) if behind else None
        for node in behind:
            state = CopyState(names[node], term, best.position, best.voters)
            if snapshot is None or not self._all([node], "install_snapshot", state, snapshot):
                del names[node]
        self._require_quorum(best, frozenset(names.values()), term)
        members = [node for node in members if node in names]
        new = frozenset(names[node] for node in members)
        joint, settled = (term[0], best.position[1] + 1), (term[0], best.position[1] + 2)
        both = (*(earlier for earlier in best.voters if earlier != new), new)
        self._write_voters(names, best.position, joint, both)
        self._write_voters(members, joint, settled, (new,))
        self._has_taken_over, self.members = True, members[1:]
        self._ask([node for node in claimed if node not in members], "retire", term)

    def _claim(self, found: dict[Any, CopyState]) -> tuple[Term, dict[Any, CopyState]]:
        best = found[self._furthest(found)]
        _has_tie(best, {state.name for state in found.values()})  # or it would claim in vain
        self._tried = 1 + max(self._tried, *(state.promised[0] for state in found.values()))
        term = self._tried, self._name
        return term, {node: one for node, one in self._ask(found, "claim", term).items() if one}

    def _furthest(self, found: dict[Any, CopyState]) -> Any:
        if not found:
            raise NoQuorum(0, 0)
        node = max(found, key=lambda node: (found[node].position, node is _OWN))
        if self._has_taken_over and node is not _OWN:
            raise Fenced
        return node

    def _require_quorum(self, best: CopyState, names: Members, term: Term) -> None:
        if not _has_tie(best, names):
            return
        half = names & frozenset[str]().union(*best.voters)
        count, last = self._keepers.ties()
        is_current = not last or last.term <= best.position[0] or last.half == half
        if not (is_current and self._keepers.break_tie(count, Tie(term[0], half))):
            raise NoQuorum(len(half), len(frozenset[str]().union(*best.voters)))
        self.has_broken_tie = True

    def _write_voters(
        self, nodes: Collection[Any], after: Position, at: Position, voters: tuple[Members, ...]
    ) -> None:
        request = self._name, after, at, voters, None
        if not self._own.write(*request):
            raise NoQuorum(0, len(nodes))
        self._position, self._voters = at, voters
        if not self._all(nodes, "write", *request):
            raise NoQuorum(1, len(nodes))

    def _ask(self, nodes: Iterable[Any], method: str, *arguments: object) -> dict[Any, Any]:
        own = {_OWN: getattr(self._own, method)(*arguments)} if _OWN in nodes else {}
        return own | self._keepers.ask([n for n in nodes if n is not _OWN], method, *arguments)

    def _all(self, nodes: Collection[Any], method: str, *arguments: object) -> bool:
        return not nodes or sum(self._ask(nodes, method, *arguments).values()) == len(nodes)


def _has_tie(best: CopyState, names: Collection[str]) -> bool:
    """Raises NoQuorum if those are under half of any of its sets of voters."""
    counts = [(len(voters.intersection(names)), len(voters)) for voters in best.voters]
    for have, of in counts:
        if 2 * have < of:
            raise NoQuorum(have, of)
    return any(2 * have == of for have, of in counts)


def sole_copy(name: str, term: int = 0) -> CopyState:
    """Of a journal that has never had copies, or that is to go on without them."""
    return CopyState(name, (term, ""), (term, 0), (frozenset([name]),))
