"""The base class of every message that peers send each other.

A message is immutable. The name of its class identifies it when it is sent between processes. A
run's summary also counts messages under that name. Renaming a class changes both.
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
    # A simulated peer may take time to serve each message, and is *swamped* while its backlog of
    # messages is long. If `always_merges` is true, the message replaces a waiting message with the
    # same subject even at a peer that is not swamped.
    always_merges: ClassVar[bool] = False
    # A swamped peer serves the messages of the highest urgency first. The urgency is 1 for a
    # message that begins an attempt, and 2 for a message about an attempt that has begun.
    urgency: ClassVar[int] = 0

    def subject(self) -> int | None:
        """What the message is about, if a later message on the same subject may replace it.

        At a swamped peer, a message replaces a waiting one of the same type, sender and subject.
        """
        return None

    def later_by(self, shift: int) -> Self:
        """Return the message with its times converted to a clock that is `shift` ahead."""
        return self
