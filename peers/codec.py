"""Messages between processes: a versioned msgpack batch, checked against their types."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import or_

from msgspec import DecodeError, Raw, msgpack

import peergrid.peers.site.site  # noqa: F401  (which imports every message)
from peergrid.policies.message import Message

VERSION = 1
Envelope = tuple[int, int, int, int, Message]  # arrival, sender, sequence, receiver, message

_batch_decoder = msgpack.Decoder(tuple[int, list[Raw]])


def encode(envelopes: list[Envelope]) -> bytes:
    return msgpack.encode((VERSION, envelopes))


def decode(batch: bytes) -> Iterator[Envelope | None]:
    """Yields None for each malformed envelope, or once for a batch that cannot be read."""
    try:
        version, envelopes = _batch_decoder.decode(batch)
    except DecodeError:
        version = None
    if version != VERSION:
        yield None
        return
    decode_envelope = _envelope_decoder().decode
    for envelope in envelopes:
        try:
            yield decode_envelope(envelope)
        except (DecodeError, UnicodeDecodeError):
            yield None


@cache
def _envelope_decoder() -> "msgpack.Decoder[Envelope]":
    any_message = reduce(or_, Message.__subclasses__())
    return msgpack.Decoder(tuple[int, int, int, int, any_message])  # type: ignore[valid-type]
