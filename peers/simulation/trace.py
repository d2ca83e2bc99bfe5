"""What a host notes about each message, if the run is traced.

The sender's host notes each copy of a message that the network makes, or why it makes none. Most
copies are handled as they arrive, and nothing more is said of them. If anything else happens to
one, the receiver's host adds a row, and the last such row counts. `scenarios/results/messages.py`
puts the two sides together.
"""

from enum import IntEnum

from msgspec import msgpack

from peergrid.policies.protocols.message import Message
from .counters import PackedRows

# `number` is the sender's sequence number. In a row of the sender's, `message` is an index into the
# batch's messages. In a row of the receiver's, it is NO_MESSAGE.
FIELDS = ("time", "sender", "number", "receiver", "arrival", "fate", "message")
NO_MESSAGE = -1
_encode = msgpack.Encoder().encode


class Fate(IntEnum):
    """What became of a message. In lower case, these are the names that users see."""

    DELIVERED = 0
    DUPLICATED = 1  # In a row of the sender's, this marks each copy after the first.
    HELD = 2  # A pause held it, and then it was handled.
    WAITING = 3  # It is in an inbox, or a pause holds it.
    REPLACED = 4  # A later message took its place in an inbox.
    RECEIVER_DOWN = 5
    ON_ITS_WAY = 6
    LOST = 7
    CUT_OFF = 8


class Trace:
    """The rows and the messages that a host has not yet given to its driver."""

    __slots__ = ("_last", "_messages", "_rows")

    def __init__(self) -> None:
        self._rows = PackedRows()
        self._messages: list[Message] = []
        self._last: tuple[Message | None, int] = None, NO_MESSAGE

    def sent(
        self,
        now: int,
        sender: int,
        number: int,
        receiver: int,
        arrival: int,
        message: Message,
        fate: Fate = Fate.DELIVERED,
    ) -> None:
        """Notes one copy of a message. A message to many receivers is kept only once."""
        last, index = self._last
        if message is not last:
            index = len(self._messages)
            self._last = message, index
            self._messages.append(message)
        self._rows.add(now, sender, number, receiver, arrival, fate, index)

    def met(
        self, now: int, sender: int, number: int, receiver: int, arrival: int, fate: Fate
    ) -> None:
        """Notes what has now happened to a copy at its receiver."""
        self._rows.add(now, sender, number, receiver, arrival, fate, NO_MESSAGE)

    def take(self) -> bytes:
        """Removes all that was noted, and returns the packed rows and the messages as msgpack."""
        if not len(self._rows):
            return b""
        messages, self._messages, self._last = self._messages, [], (None, NO_MESSAGE)
        return _encode((self._rows.take(), messages))
