"""A live peer's calls to the others: its messages, and its jobs' invocations and outputs."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from msgspec import msgpack
from ray.exceptions import RayError

from peergrid.peers.engines.batcher import Batcher
from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.files.file_transfer import Invocation, Output
from peergrid.peers.live.files.large_files import arriving, offsets
from peergrid.peers.live.requests import Address
from peergrid.peers.live.site.peer import LivePeer
from peergrid.peers.live.site.store import INVOCATION
from peergrid.peers.network import AbortTransfer, Transfer, Transferred
from peergrid.policies.message import Message
from .local_calls import LocalCallee, socket_of

RETRY_SECONDS = 1.0
GATHER_SECONDS = 0.003  # between calls with messages for one peer, since each wakes it
CALLS_AT_ONCE = 4  # of transfers, to each home
_LOSSES = (EngineError, RayError, ValueError, OSError)


class RayLinks:
    def __init__(self, address: Address, peer: LivePeer, woken: asyncio.Event) -> None:
        self._address, self._peer, self._woken = address, peer, woken
        self._local: dict[int, LocalCallee] = {}
        self._turns = defaultdict[int, asyncio.Semaphore](partial(asyncio.Semaphore, CALLS_AT_ONCE))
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
        assert isinstance(request, Transfer | AbortTransfer)
        done = Transferred(request.job, request.attempt, request.outward)
        if earlier := self._transfers.pop(done, None):
            earlier.cancel()
        if isinstance(request, Transfer):
            self._transfers[done] = asyncio.create_task(self._carry(request.home, done))

    def close(self) -> None:
        """Forget all that is under way. Services' numbers change with the layout."""
        for task in self._transfers.values():
            task.cancel()
        for callee in self._local.values():
            callee.close()
        self._transfers, self._actors, self._batchers, self._local = {}, {}, {}, {}

    async def _deliver(self, receiver: int, version: int, batches: list[bytes]) -> None:
        with suppress(*_LOSSES):  # lost, which the protocol allows for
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
        store, arrival = self._peer.store, f"in-{done.job}-{done.attempt}"
        here = arriving(invocation.inputs, arrival)
        for there, file in zip(invocation.inputs, here, strict=True):
            for offset in offsets(file):
                piece = await self._call(home, "read", "piece", there.large, offset)
                await asyncio.to_thread(store.large_files.write, file.large, offset, piece)
        assert self._peer.site
        held = self._peer.site.state.held.get(done.job)
        if held and held.attempt == done.attempt:
            invocation.inputs = store.large_files.adopt(here, (done.job, INVOCATION))
            store.payloads.append((done.job, INVOCATION, None, msgpack.encode(invocation)))
        store.large_files.drop(arrival)

    async def _send_output(self, home: int, done: Transferred) -> None:
        store, arrival = self._peer.store, f"out-{done.job}-{done.attempt}"
        if not (payload := store.payload(done.job, done.attempt)):
            return
        output = msgpack.decode(payload[3], type=Output)
        here, output.outputs = output.outputs, arriving(output.outputs, arrival)
        for file, there in zip(here, output.outputs, strict=True):
            for offset in offsets(file):
                await self._call(
                    home, "write", there.large, offset, store.piece(file.large, offset)
                )
        await self._call(home, "keep", payload[:3], output, arrival)

    async def _call(self, callee: int, method: str, *arguments: object) -> Any:
        async with self._turns[callee]:
            return await self._call_now(callee, method, *arguments)

    async def _call_now(self, callee: int, method: str, *arguments: object) -> Any:
        """Waits while the peer restarts. Raises ValueError if it has no actor."""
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
