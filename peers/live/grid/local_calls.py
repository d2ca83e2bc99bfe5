"""The calls of `calls.py` between live peers on one Ray node, which may never wait for each other.

This is apart from that file, so that commands do not load asyncio.
"""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import ray

from peergrid.peers.live.requests import MAX_SITES, Address
from peergrid.peers.ray import channel
from peergrid.peers.ray.channel import LENGTH, Channel, framed
from .calls import keep_admitting, pack_error, unpack_answer
from .run import Run

_BUFFER_BYTES = 2**22
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_greeters = ThreadPoolExecutor(MAX_SITES)  # stopped callees must not use up the threads of the loop


class LocalCallee:
    def __init__(self, path: Path, key: bytes) -> None:
        self._path, self._key, self._idle = path, key, list[_Streams]()

    async def call(self, method: str, *arguments: object) -> Any:
        reader, writer = self._idle.pop() if self._idle else await self._connect()
        try:
            writer.write(framed(pickle.dumps((method, arguments))))
            answer = await _receive(reader)
        except BaseException:  # a cancelled call's answer must not be taken for the next one's
            writer.close()
            raise
        self._idle.append((reader, writer))
        return unpack_answer(answer)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def _connect(self) -> _Streams:
        greeting = _greeters.submit(channel.connect, self._path, self._key)
        return await _streams(await asyncio.wrap_future(greeting))


def answer_local_calls(path: Path, key: bytes, callee: object) -> None:
    """Returns at once. The methods are awaited in the running loop."""

    async def serve(caller: Channel) -> None:
        reader, writer = await _streams(caller)
        with closing(writer), suppress(OSError):
            while request := await _receive(reader):
                try:
                    method, arguments = pickle.loads(request)
                    answer = pickle.dumps(await getattr(callee, method)(*arguments))
                except Exception as error:
                    answer = pack_error(error)
                writer.write(framed(answer))

    def start(caller: Channel) -> None:
        serving.add(task := asyncio.create_task(serve(caller)))  # the loop keeps no task alive
        task.add_done_callback(serving.discard)

    loop, serving = asyncio.get_running_loop(), set[asyncio.Task[None]]()
    keep_admitting(path, key, lambda caller: loop.call_soon_threadsafe(start, caller))


def socket_of(address: Address, place: str) -> Path:
    """Raises OSError unless its folder is private."""
    Run(address).make_home()
    node = ray.get_runtime_context().get_node_id()
    return Path(address.home, f"{node[:8]}-{place.rpartition('/')[2]}")


async def _streams(connected: Channel) -> _Streams:
    return await asyncio.open_unix_connection(sock=connected.socket, limit=_BUFFER_BYTES)


async def _receive(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readexactly(*LENGTH.unpack(await reader.readexactly(LENGTH.size)))
    except asyncio.IncompleteReadError:
        raise ConnectionError from None
