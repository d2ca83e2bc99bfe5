"""Messages between processes: a versioned msgpack batch, checked against their types."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import or_

from msgspec import DecodeError, Raw, msgpack

import peergrid.peers.site.site  # noqa: F401  (which imports every message)
from peergrid.policies.protocols.message import Message

VERSION = 1
Envelope = tuple[int, int, int, int, Message]  # arrival, sender, sequence, receiver, message

_MALFORMED = (DecodeError, UnicodeDecodeError)
_encode = msgpack.Encoder().encode


def encode(envelopes: list[Envelope]) -> bytes:
    return _encode((VERSION, envelopes))


def decode(batch: bytes) -> Sequence[Envelope | None]:
    """None stands for each malformed envelope, or for a whole batch that cannot be read."""
    try:
        version, envelopes = _batch_decoder().decode(batch)
    except _MALFORMED:
        return _salvaged(batch)
    return envelopes if version == VERSION else [None]


def _salvaged(batch: bytes) -> list[Envelope | None]:
    """Reads each envelope as a batch of its own."""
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
