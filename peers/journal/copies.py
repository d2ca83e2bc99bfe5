"""Copies of a journal on other nodes, and the rules that let only one incarnation write to them.

A journal has one *writer*, which is the current incarnation of its peer. The copies that the writer
keeps up to date, with its own among them, are the *members*. A write counts only once every member
has it, so any one member has all that was saved.

A copy obeys only the writer that claimed it last. That is the *fence*: once a successor has claimed
a member, an earlier incarnation can never again complete a write.

To take a journal over, to leave a silent member out, or to add a new one, a writer begins a *term*:

1. It claims the copies that it can reach, which fences off any earlier incarnation.
2. It makes them, and any new copies, equal to the copy that has the latest write.
3. If they include a majority of the members that this latest copy lists, it writes the list of new
   members to each of them, beside the old list.
4. Once all of them have both lists, it writes the new list alone.

Two majorities always share a copy, so no term can miss an earlier one. Exactly half will do if the
*witness* agrees. The witness is a tie-breaker that holds no copy, and it never lets both halves go
on.

`CopyStore` is a copy's side of these rules, and `Writer` is the writer's.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct, structs

Term = tuple[int, str]  # a number that only grows, and the incarnation that chose it
Position = tuple[int, int]  # the number of a write's term, and the number of the write
Members = frozenset[str]  # the names of the copies that get every write
TRIES = 3  # A term is tried this often, since a member may fail in the middle of one.
_OWN = None  # Among the nodes, this stands for the writer's own journal.


class CopyState(Struct, frozen=True):
    """What a copy says of itself. It is saved together with each write."""

    # A copy's name is never used again. So a copy that lost its disk comes back under a new name,
    # and cannot vote in place of the old copy, whose writes it has forgotten.
    name: str
    promised: Term = (0, "")  # This is the latest term that has claimed the copy.
    position: Position = (0, 0)  # This is the position of the last write that the copy has.
    # A new term needs a quorum of each of these sets. There is more than one set only while the
    # members are changing.
    voters: tuple[Members, ...] = ()


class CopyStore(ABC):
    """A place for one copy, and the rules by which it takes or refuses what a writer asks.

    A subclass says how the copy is stored, and what a change is.
    """

    def claim(self, term: Term) -> CopyState | None:
        """Promises to obey this term alone, and returns the copy's state.

        Returns None if there is no copy here, or if a later term has claimed it.
        """
        state = self.copy_state()
        if not state or state.promised > term:
            return None
        claimed = structs.replace(state, promised=term)
        self.save(claimed, None)
        return claimed

    def write(
        self, writer: str, after: Position, at: Position, voters: tuple[Members, ...], change: Any
    ) -> bool:
        """Applies a change that leads from the position `after` to `at`.

        Returns False if another writer has claimed the copy, or if the copy has missed a write.
        """
        if not (state := self._claimed_by(writer)):
            return False
        if state.position == after and at != after:
            self.save(structs.replace(state, position=at, voters=voters), change)
        return state.position in (after, at)  # The same call may come twice.

    def export_snapshot(self, term: Term) -> Any:
        """The copy's whole content, or None if another term has claimed it."""
        return self.snapshot() if self._is_in(term) else None

    def install_snapshot(self, state: CopyState, snapshot: Any) -> bool:
        """Makes a new copy here, or brings a claimed one up to date. Returns whether it could."""
        before = self.copy_state()
        if before and (before.name, before.promised) != (state.name, state.promised):
            return False
        if not before or before.position < state.position:
            self.restore(state, snapshot)
        return True

    def retire(self, term: Term) -> None:
        """Discards a copy that is no longer a member, unless another term has claimed it."""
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
        """Returns None if there is no copy here, or none that can be trusted."""

    @abstractmethod
    def save(self, state: CopyState, change: Any) -> None:
        """Saves the state and any change, both or neither, before it returns."""

    @abstractmethod
    def snapshot(self) -> Any: ...

    @abstractmethod
    def restore(self, state: CopyState, snapshot: Any) -> None:
        """Replaces all that is here with this state and this content, both or neither."""

    @abstractmethod
    def discard(self) -> None: ...


class Fenced(Exception):
    """A successor has the journal. This incarnation must do nothing more."""


class NoQuorum(Exception):
    """Too few members can be reached for now. A later try may succeed.

    Its arguments are the number of members in reach, and the number of all members.
    """

    def __str__(self) -> str:
        have, of = self.args
        return f"only {have} of the {of} nodes that keep its journal can be reached"


class Tie(Struct, frozen=True):
    """What the witness remembers: the half that it let go on, and in which term."""

    term: int
    half: Members


class Keepers(Protocol):
    """How a writer reaches the witness, and the nodes that can keep a copy of its journal."""

    @property
    def here(self) -> Hashable:
        """The writer's own node, where a copy would be of no use."""

    def nodes(self) -> Sequence[Hashable]:
        """The nodes that seem to be up, in the order in which to choose them."""

    def ask(self, nodes: Iterable[Any], method: str, *arguments: object) -> dict[Any, Any]:
        """Calls a method of each node's `CopyStore`. Silent nodes are left out of the answers."""

    def ties(self) -> tuple[int, Tie | None]:
        """How many ties the witness has broken, and the last of them."""

    def break_tie(self, count: int, tie: Tie) -> bool:
        """Records a tie. It fails if the witness is out of reach, or its count has changed."""


class Writer:
    """One incarnation's right to write a journal and its copies."""

    def __init__(self, name: str, own: CopyStore, keepers: Keepers, replicas: int) -> None:
        """`name` names this incarnation, and no other may ever have the same name."""
        self._name, self._own, self._keepers, self._replicas = name, own, keepers, replicas
        self.members: list[Hashable] = []  # the nodes of the other members
        self._tried = 0  # This is the number of the last term that this writer tried to begin.
        self._position: Position = (0, 0)
        self._voters: tuple[Members, ...] = ()
        self._has_taken_over = False
        self._is_saved = False  # True while every member has every write
        self.has_broken_tie = False

    def write(self, change: Any) -> None:
        """Sends a change to every member. The change counts only once `confirm` has returned.

        A change of None writes nothing, and only checks that the members still obey this writer.
        """
        after = self._position
        at = after if change is None else (after[0], after[1] + 1)
        request = self._name, after, at, self._voters, change
        if not self._own.write(*request):
            raise Fenced
        self._position = at
        self._is_saved = self._is_saved and self._all(self.members, "write", *request)

    def confirm(self) -> None:
        """Returns once every member has all that was written, or raises NoQuorum or Fenced.

        If a member has failed, this begins a new term without it. The first call takes the journal
        over.
        """
        if not self._is_saved:
            self._begin_term_with_retries()

    def replace_lost_copies(self) -> None:
        """Finds out which copies are lost, and makes others where there are nodes for them."""
        self.write(None)
        spare = set(self._keepers.nodes()) - {*self.members, self._keepers.here}
        if spare and len(self.members) < self._replicas:
            self._is_saved = False
        self.confirm()

    def overrule(self, term: int) -> None:
        """Goes on without a quorum, from the most recent copy that can be reached.

        The writer's own journal gets that copy's content, and becomes the only member. Any writes
        that only unreachable copies have are lost. `term` must be higher than any term that those
        copies have seen.
        """
        claim = term, self._name
        found = self._ask([_OWN, *self._keepers.nodes()], "claim", claim)
        if claimed := {node: one for node, one in found.items() if one}:
            source = self._furthest(claimed)
            if (snapshot := self._ask([source], "export_snapshot", claim).get(source)) is None:
                raise NoQuorum(0, len(claimed))
            self._own.restore(sole_copy(self._name, term), snapshot)

    def _begin_term_with_retries(self) -> None:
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
        """Takes the four steps that the top of this file lists."""
        # Step 1: claim the copies.
        found = self._ask([_OWN, *self._keepers.nodes()], "copy_state")
        term, claimed = self._claim({node: one for node, one in found.items() if one})
        source = self._furthest(claimed)
        best = claimed[source]
        # Step 2: choose the new members, preferring up-to-date copies, and fill those behind.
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
        # Steps 3 and 4: check the quorum. Then record both the old and the new members as voters,
        # and finally the new members alone.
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
        # This raises if there can be no quorum, so that no working writer is fenced off in vain.
        _has_tie(best, {state.name for state in found.values()})
        self._tried = 1 + max(self._tried, *(state.promised[0] for state in found.values()))
        term = self._tried, self._name
        return term, {node: one for node, one in self._ask(found, "claim", term).items() if one}

    def _furthest(self, found: dict[Any, CopyState]) -> Any:
        """Returns the node whose copy has the latest write.

        Once this writer has taken over, its own copy has the latest write unless a successor has
        written since. So if another copy is ahead then, this raises Fenced.
        """
        if not found:
            raise NoQuorum(0, 0)
        node = max(found, key=lambda node: (found[node].position, node is _OWN))
        if self._has_taken_over and node is not _OWN:
            raise Fenced
        return node

    def _require_quorum(self, best: CopyState, names: Members, term: Term) -> None:
        """Raises NoQuorum unless these are a majority, or a half that the witness accepts."""
        if not _has_tie(best, names):
            return
        half = names & frozenset[str]().union(*best.voters)
        count, last = self._keepers.ties()
        # If the witness has chosen another half since the best copy's term, that half may have
        # later writes.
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
        """Whether every one of these nodes answers True."""
        return not nodes or sum(self._ask(nodes, method, *arguments).values()) == len(nodes)


def _has_tie(best: CopyState, names: Collection[str]) -> bool:
    """Whether these copies are exactly half of a set of voters. Raises NoQuorum if fewer."""
    counts = [(len(voters.intersection(names)), len(voters)) for voters in best.voters]
    for have, of in counts:
        if 2 * have < of:
            raise NoQuorum(have, of)
    return any(2 * have == of for have, of in counts)


def sole_copy(name: str, term: int = 0) -> CopyState:
    """The state of a journal that has never had copies, or that is to go on without them."""
    return CopyState(name, (term, ""), (term, 0), (frozenset([name]),))
