"""A live peer's calls to other peers: its messages, and its jobs' inputs and outputs.

A call goes over a Unix socket if the callee is on the same Ray node, and otherwise through Ray. All
calls are asynchronous, since two peers must never wait for each other. A message may be lost, which
the protocols allow for. A transfer is tried again until it succeeds or is aborted.
"""

import asyncio
import pickle
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import ray
from msgspec import structs
from ray.exceptions import RayError

from peergrid.peers.live.requests import MAX_SITES, Address, Blob, Invocation
from peergrid.peers.live.site.payload_table import INVOCATION
from peergrid.peers.live.site.peer import LivePeer
from peergrid.peers.network import AbortTransfer, Transfer, Transferred
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray import channel
from peergrid.peers.ray.batcher import Batcher
from peergrid.peers.ray.channel import LENGTH, Channel, framed
from peergrid.policies.protocols.message import Message
from .calls import keep_admitting, pack_error, unpack_answer
from .run import Run

RETRY_SECONDS = 1.0
# Messages for one peer are gathered for this long, since each call wakes it.
GATHER_SECONDS = 0.003
CALLS_AT_ONCE = 4  # Transfers make at most this many calls to one home at once.
_LOSSES = (EngineError, RayError, ValueError, OSError)

_BUFFER_BYTES = 2**22
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
# New connections are made in a separate pool of threads. A callee whose process is stopped blocks
# the thread that connects to it, and must not use up the event loop's own threads.
_greeters = ThreadPoolExecutor(MAX_SITES)


class RayLinks:
    """Sends one peer's messages, and carries out its transfers."""

    def __init__(self, address: Address, peer: LivePeer, woken: asyncio.Event) -> None:
        self._address, self._peer, self._woken = address, peer, woken
        self._local: dict[int, LocalCallee] = {}
        self._turns = defaultdict[int, asyncio.Semaphore](partial(asyncio.Semaphore, CALLS_AT_ONCE))
        self._downloads = WeakValueDictionary[str, asyncio.Lock]()
        self._actors: dict[int, Any] = {}
        self._batchers: dict[int, Batcher] = {}
        self._transfers: dict[Transferred, asyncio.Task[None]] = {}

    def send(self, receiver: int, batch: bytes) -> None:
        if receiver not in self._batchers:
            self._batchers[receiver] = Batcher(
                partial(self._deliver, receiver, self._peer.layout.version)
            )
        self._batchers[receiver].send(batch)

    def transfer(self, request: Message) -> None:
        """Starts or aborts a transfer. The peer gets `Transferred` when one is done."""
        assert isinstance(request, Transfer | AbortTransfer)
        done = Transferred(request.job, request.attempt, request.outward)
        if earlier := self._transfers.pop(done, None):
            earlier.cancel()
        if isinstance(request, Transfer):
            self._transfers[done] = asyncio.create_task(self._carry(request.home, done))

    def close(self) -> None:
        """Drops all transfers and connections, because a new layout may renumber the services."""
        for task in self._transfers.values():
            task.cancel()
        for callee in self._local.values():
            callee.close()
        self._transfers, self._actors, self._batchers, self._local = {}, {}, {}, {}

    async def _deliver(self, receiver: int, version: int, batches: list[bytes]) -> None:
        with suppress(*_LOSSES):  # The messages are lost, which the protocols allow for.
            if version == self._peer.layout.version:
                await self._call_now(receiver, "deliver", version, batches)
        await asyncio.sleep(GATHER_SECONDS)

    async def _carry(self, home: int, done: Transferred) -> None:
        peer = self._peer
        while True:
            with suppress(*_LOSSES):
                await (self._send_output if done.outward else self._get_inputs)(home, done)
                break
            await asyncio.sleep(RETRY_SECONDS)
        del self._transfers[done]
        peer.post(done)
        self._woken.set()

    async def _get_inputs(self, home: int, done: Transferred) -> None:
        invocation: Invocation | None = await self._call(home, "invocation", done.job)
        if not invocation:
            return
        invocation.inputs = [await self._download(home, blob) for blob in invocation.inputs]
        assert self._peer.site
        attempt = self._peer.site.state.attempts.get(done.job)
        if attempt and attempt.number == done.attempt:
            self._peer.store.payloads.add_later(done.job, INVOCATION, invocation)

    async def _download(self, home: int, blob: Blob) -> Blob:
        """Fetches an archive of inputs from the job's home, once for all the tasks of an array.

        The archive is not added to the copies of this site's journal, because the home still has
        it.
        """
        blobs, here = (
            self._peer.store.payloads.blobs,
            structs.replace(_with_flat_name(blob), copied=0),
        )
        async with self._downloads.setdefault(here.name, asyncio.Lock()):
            size = 0 if not here.name or blobs.has_file(here) else blob.size - len(blob.head)
            offset = 0
            while offset < size:
                blobs.check_room(size - offset)
                if not (piece := await self._call(home, "piece", blob.name, offset)):
                    raise EngineError("home has lost it, and will say so when it is asked again")
                await asyncio.to_thread(blobs.write, here.name, offset, piece)
                offset += len(piece)
        return here

    async def _send_output(self, home: int, done: Transferred) -> None:
        if not (result := self._peer.store.payloads.result(done.job, done.attempt)):
            return
        (output, status), blobs = result, self._peer.store.payloads.blobs
        for blob in output.blobs:
            if not blob.name:
                continue
            offset, size, name = 0, blob.size - len(blob.head), _with_flat_name(blob).name
            while True:
                piece = await asyncio.to_thread(blobs.read, blob.name, offset)
                await self._call(home, "write", name, offset, piece, size - offset)
                offset += len(piece)
                if not piece or offset >= size:
                    break
        output.outputs = list(map(_with_flat_name, output.outputs))
        await self._call(home, "keep", done.job, done.attempt, output, status)

    async def _call(self, callee: int, method: str, *arguments: object) -> Any:
        async with self._turns[callee]:
            return await self._call_now(callee, method, *arguments)

    async def _call_now(self, callee: int, method: str, *arguments: object) -> Any:
        """Calls a peer, and waits while it restarts. Raises ValueError if it has no actor."""
        name = self._peer.layout.place_of(callee)
        with suppress(OSError):
            if callee not in self._local:
                self._local[callee] = LocalCallee(
                    socket_of(self._address, name), self._address.key.encode()
                )
            return await self._local[callee].call(method, *arguments)
        if not (actor := self._actors.get(callee)):
            actor = self._actors[callee] = await asyncio.to_thread(ray.get_actor, name)
        try:
            return await getattr(actor, method).remote(*arguments)
        except RayError:
            self._actors.pop(callee, None)
            raise


def _with_flat_name(blob: Blob) -> Blob:
    """Returns the blob under a name that has no slash, so that another site can store it.

    In older journals, a blob's name includes a folder of the site that made it.
    """
    return structs.replace(blob, name=blob.name.replace("/", "-"))


class LocalCallee:
    """Another peer on this node. Each call uses an idle connection to it, or opens a new one."""

    def __init__(self, path: Path, key: bytes) -> None:
        self._path, self._key, self._idle = path, key, list[_Streams]()

    async def call(self, method: str, *arguments: object) -> Any:
        reader, writer = self._idle.pop() if self._idle else await self._connect()
        try:
            writer.write(framed(pickle.dumps((method, arguments))))
            answer = await _receive(reader)
        except BaseException:  # A cancelled call's answer must not be taken for the next call's.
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
    """Starts answering calls to the callee's methods, which are awaited in the running loop."""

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
        # The event loop refers to tasks only weakly, so this set keeps them from being collected.
        serving.add(task := asyncio.create_task(serve(caller)))
        task.add_done_callback(serving.discard)

    loop, serving = asyncio.get_running_loop(), set[asyncio.Task[None]]()
    keep_admitting(path, key, lambda caller: loop.call_soon_threadsafe(start, caller))


def socket_of(address: Address, place: str) -> Path:
    """Returns the path of a peer's socket on this node.

    Raises OSError unless the socket's folder is private to this user.
    """
    Run(address).make_folder()
    node = ray.get_runtime_context().get_node_id()
    return Path(address.home, f"{node[:8]}-{place.rpartition('/')[2]}")


async def _streams(connected: Channel) -> _Streams:
    return await asyncio.open_unix_connection(sock=connected.socket, limit=_BUFFER_BYTES)


async def _receive(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readexactly(*LENGTH.unpack(await reader.readexactly(LENGTH.size)))
    except asyncio.IncompleteReadError:
        raise ConnectionError from None
