"""What the driver has sent to one host. A new process that replays it is where the old one was."""

import zlib
from collections.abc import Iterator

from msgspec import msgpack

BLOCK_BYTES = 2**16


class InputLog:
    """A long run has millions of small requests, so all but the latest are kept compressed."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._latest: list[bytes] = []
        self._latest_bytes = 0

    def add(self, request: bytes) -> None:
        self._latest.append(request)
        self._latest_bytes += len(request)
        if self._latest_bytes >= BLOCK_BYTES:
            self._blocks.append(zlib.compress(msgpack.encode(self._latest), level=1))
            self._latest, self._latest_bytes = [], 0

    def __iter__(self) -> Iterator[bytes]:
        for block in self._blocks:
            yield from msgpack.decode(zlib.decompress(block))
        yield from self._latest
