"""The base of everything that peers send each other."""

import re
from functools import cache
from typing import ClassVar, Self

from msgspec import Struct


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Message(Struct, frozen=True, array_like=True, gc=False, tag=snake_case):
    """In msgpack, an array: the class's name in snake case, then its fields."""

    own_kind: ClassVar[str] = ""  # what a user's message is counted as
    # How it fares in a peer's line. See `peers/simulation/runtime.py`.
    always_merges: ClassVar[bool] = False  # by its subject, even where the peer is not swamped
    urgency: ClassVar[int] = 0  # 1 if it begins an attempt, and 2 if it is about one that has begun

    def subject(self) -> int | None:
        """At a swamped peer, it replaces a waiting message of its type, sender and subject."""
        return None

    def later_by(self, shift: int) -> Self:
        """As a peer must read it whose clock is that far ahead of the sender's."""
        return self
