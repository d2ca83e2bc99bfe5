"""Messages between processes: a versioned msgpack batch, checked against their types."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import or_

from msgspec import DecodeError, Raw, msgpack

import peergrid.peers.roles  # noqa: F401  (defines every message)
from peergrid.policies.message import Message

VERSION = 1
Letter = tuple[int, int, int, int, Message]  # arrival, sender, sequence, receiver, message

_batch_decoder = msgpack.Decoder(tuple[int, list[Raw]])


def encode(letters: list[Letter]) -> bytes:
    return msgpack.encode((VERSION, letters))


def decode(batch: bytes) -> Iterator[Letter | None]:
    """Yields None for each malformed letter, or once for a batch that cannot be read."""
    try:
        version, letters = _batch_decoder.decode(batch)
    except DecodeError:
        version = None
    if version != VERSION:
        yield None
        return
    decode_letter = _letter_decoder().decode
    for letter in letters:
        try:
            yield decode_letter(letter)
        except (DecodeError, UnicodeDecodeError):
            yield None


@cache
def _letter_decoder() -> "msgpack.Decoder[Letter]":
    any_message = reduce(or_, Message.__subclasses__())
    return msgpack.Decoder(tuple[int, int, int, int, any_message])  # type: ignore[valid-type]
