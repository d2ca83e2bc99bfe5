"""Turns the messages that pass between processes into bytes, and back.

Messages travel in batches, as msgpack with a version number. Each is checked against its type on
arrival. A malformed message never raises an error, and does not spoil the rest of its batch.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import or_

from msgspec import DecodeError, Raw, msgpack

# The decoder knows the subclasses of Message, and this import defines the built-in ones.
import peergrid.peers.site.site  # noqa: F401
from peergrid.policies.protocols.message import Message

VERSION = 1
# An envelope holds the time of arrival, the sender, the sender's sequence number, the receiver and
# the message.
Envelope = tuple[int, int, int, int, Message]

_MALFORMED = (DecodeError, UnicodeDecodeError)
_encode = msgpack.Encoder().encode


def encode(envelopes: list[Envelope]) -> bytes:
    return _encode((VERSION, envelopes))


def decode(batch: bytes) -> Sequence[Envelope | None]:
    """Returns None in place of each malformed envelope, or of a batch that cannot be read."""
    try:
        version, envelopes = _batch_decoder().decode(batch)
    except _MALFORMED:
        return _decode_one_by_one(batch)
    return envelopes if version == VERSION else [None]


def _decode_one_by_one(batch: bytes) -> list[Envelope | None]:
    """Recovers the good envelopes of a bad batch, by reading each as a batch of its own."""
    try:
        version, envelopes = msgpack.decode(batch, type=tuple[int, list[Raw]])
    except _MALFORMED:
        return [None]
    if version != VERSION or len(envelopes) < 2:
        return [None]
    return [decode(_encode((version, [envelope])))[0] for envelope in envelopes]


@cache
def _batch_decoder() -> "msgpack.Decoder[tuple[int, list[Envelope]]]":
    message = reduce(or_, Message.__subclasses__())
    return msgpack.Decoder(tuple[int, list[tuple[int, int, int, int, message]]])  # type: ignore[valid-type]
