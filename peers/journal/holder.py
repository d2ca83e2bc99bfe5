"""One copy of a journal, and the rules by which it takes or refuses what a writer asks.

A copy obeys only the incarnation that claimed it last. That is the fence: once a successor has
claimed it, nothing from an earlier incarnation gets in.
"""

from abc import ABC, abstractmethod
from typing import Any

from msgspec import Struct, structs

Term = tuple[int, str]  # a number that only grows, and the incarnation that chose it
Position = tuple[int, int]  # of a write: the number of its term, and its own
Members = frozenset[str]  # the names of the copies that get every write


class Standing(Struct, frozen=True):
    """What a copy says of itself. It is saved together with each write."""

    name: str  # never used again, so a copy that lost its disk cannot vote as if it remembered
    promised: Term = (0, "")
    position: Position = (0, 0)
    # A new term needs a quorum of each. There is more than one only while the members change.
    voters: tuple[Members, ...] = ()


class Holder(ABC):
    """A place for one copy. Its subclass says how that is stored, and what a change is."""

    def claim(self, term: Term) -> Standing | None:
        if not (standing := self.standing()) or standing.promised > term:
            return None
        self.save(claimed := structs.replace(standing, promised=term), None)
        return claimed

    def write(
        self, writer: str, after: Position, at: Position, voters: tuple[Members, ...], change: Any
    ) -> bool:
        if not (standing := self._claimed_by(writer)):
            return False
        if standing.position == after != at:
            self.save(structs.replace(standing, position=at, voters=voters), change)
        return standing.position in (after, at)  # since a call may come twice

    def lend(self, term: Term) -> Any:
        """All that it has, for `fill`; or None."""
        return self.snapshot() if self._is_in(term) else None

    def fill(self, standing: Standing, snapshot: Any) -> bool:
        before = self.standing()
        if before and (before.name, before.promised) != (standing.name, standing.promised):
            return False
        if not before or before.position < standing.position:
            self.restore(standing, snapshot)
        return True

    def retire(self, term: Term) -> None:
        if self._is_in(term):
            self.discard()

    def _claimed_by(self, writer: str) -> Standing | None:
        standing = self.standing()
        return standing if standing and standing.promised[1] == writer else None

    def _is_in(self, term: Term) -> bool:
        standing = self.standing()
        return bool(standing and standing.promised == term)

    @abstractmethod
    def standing(self) -> Standing | None:
        """None if there is no copy here, or none that can be trusted."""

    @abstractmethod
    def save(self, standing: Standing, change: Any) -> None:
        """Both or neither, and safely before it returns. The change may be None."""

    @abstractmethod
    def snapshot(self) -> Any: ...

    @abstractmethod
    def restore(self, standing: Standing, snapshot: Any) -> None:
        """Both or neither, in place of all that it had."""

    @abstractmethod
    def discard(self) -> None: ...
