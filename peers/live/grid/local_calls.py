"""Calls between live peers on one Ray node, over Unix sockets, which cost far less than Ray's.

The sockets are in the run's private folder. A connection carries one call at a time.
"""

import asyncio
import pickle
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import ray

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.client import Address

_LENGTH_BYTES, _BUFFER_BYTES = 8, 2**22
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class LocalCallee:
    def __init__(self, path: Path) -> None:
        self._path, self._idle = path, list[_Streams]()

    async def call(self, method: str, *arguments: object) -> Any:
        """Raises OSError if the peer is not on this node, or dies before it answers."""
        reader, writer = self._idle.pop() if self._idle else await self._connect()
        try:
            _send(writer, (method, arguments))
            problem, answer = await _receive(reader)
        except BaseException:  # a cancelled call's answer must not be taken for the next one's
            writer.close()
            raise
        self._idle.append((reader, writer))
        if problem:
            raise EngineError(problem)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def _connect(self) -> _Streams:
        return await asyncio.open_unix_connection(self._path, limit=_BUFFER_BYTES)


async def answer_local_calls(path: Path, actor: object) -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            while True:
                method, arguments = await _receive(reader)
                try:
                    _send(writer, (None, await getattr(actor, method)(*arguments)))
                except Exception as error:
                    _send(writer, (repr(error), None))

    await asyncio.start_unix_server(serve, path, limit=_BUFFER_BYTES)


def socket_of(address: Address, place: str) -> Path:
    """Raises OSError unless its folder is private."""
    address.make_home()
    node = ray.get_runtime_context().get_node_id()
    return Path(address.home, f"{node[:8]}-{place.rpartition('/')[2]}")


def _send(writer: asyncio.StreamWriter, content: object) -> None:
    packed = pickle.dumps(content)
    writer.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)


async def _receive(reader: asyncio.StreamReader) -> Any:
    try:
        length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
        return pickle.loads(await reader.readexactly(length))
    except asyncio.IncompleteReadError:
        raise ConnectionError from None
