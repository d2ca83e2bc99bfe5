"""The base class of every message that peers send each other.

A message is immutable. Its class's name is its tag between processes, and names its count in a
run's summary, so renaming a class changes both.
"""

import re
from functools import cache
from typing import ClassVar, Self

from msgspec import Struct


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Message(Struct, frozen=True, array_like=True, gc=False, tag=snake_case):
    """A message. In msgpack it is an array of its class's name in snake case, then its fields."""

    # A message of a user's protocol is counted under this name.
    own_kind: ClassVar[str] = ""
    # The next two say how a message is treated while it waits for a peer to serve it. If this is
    # true, the message replaces a waiting message with the same subject, even at a peer that is not
    # swamped with messages.
    always_merges: ClassVar[bool] = False
    # A swamped peer serves the most urgent first. This is 1 for a message that begins an attempt,
    # and 2 for one about an attempt that has begun.
    urgency: ClassVar[int] = 0

    def subject(self) -> int | None:
        """What the message is about, if a later message on the same subject may replace it.

        At a swamped peer, a message replaces a waiting one of the same type, sender and subject.
        """
        return None

    def later_by(self, shift: int) -> Self:
        """The message as it must read at a peer whose clock is `shift` ahead of the sender's."""
        return self
