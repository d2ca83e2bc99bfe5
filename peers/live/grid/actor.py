"""The calls that a live peer answers, from commands, from the supervisor and from other peers."""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.journal.writer import Fenced, NoQuorum
from peergrid.peers.live.files.attempt_folders import purge_unsent
from peergrid.peers.live.files.parcels import invocation_for
from peergrid.peers.live.requests import (
    Address,
    ExitStatus,
    Invocation,
    JobChange,
    Output,
    Silent,
    SiteCondition,
    SiteStart,
    Submission,
    piece_of,
)
from peergrid.peers.live.site import submission
from peergrid.peers.live.site.peer import LivePeer
from peergrid.peers.live.slurm.executor import BatchExecutor
from peergrid.peers.simulation.outcome import EngineError
from peergrid.peers.site.state import QUEUED, RUNNING
from peergrid.policies.model.timebase import SECOND
from .local_calls import answer_local_calls, socket_of
from .peer_process import PeerProcess
from .run import Run


class LiveActor:
    def __init__(self, address: Address, place: str, peer: int, has_moved: bool) -> None:
        """Nothing here may fail, or Ray would give the actor up."""
        self._process = PeerProcess(address, place, peer, has_moved)
        self._task = asyncio.create_task(self._live(address, place))
        Run(address).announce(place)

    async def configure(self) -> SiteStart:
        return self._process.configure()

    async def deliver(self, version: int, batches: list[bytes]) -> None:
        process = self._process
        while process.problem or not process.peer or process.peer.layout.version < version:
            if process.unsound:
                return
            await asyncio.sleep(0.1)
        if process.peer.layout.version == version:
            for batch in batches:
                process.peer.receive(batch)
            process.woken.set()

    async def submit(self, request: Submission) -> tuple[list[int], bool]:
        peer = self._process.ready()
        self._process.woken.set()
        try:
            if self._process.problem:
                raise EngineError(f"the job was not accepted: {self._process.problem}")
            with _unconfirmed():
                return submission.accept(peer, request, self._process.folder)
        finally:
            for archive in request.invocation.inputs:
                peer.store.parcels.blobs.abandon(archive.name)

    async def upload(self, name: str, offset: int, piece: bytes) -> None:
        """Unlike a result, a submission's input must leave the disk its whole reserve."""
        blobs = (peer := self._process.ready()).store.parcels.blobs
        try:
            submission.check_room(peer, self._process.folder, len(piece))
            await asyncio.to_thread(blobs.write, name, offset, piece)
        except (EngineError, OSError):
            blobs.abandon(name)
            raise

    async def cancel(self, jobs: list[int]) -> None:
        with self._changing_jobs() as peer:
            peer.cancel(jobs)

    async def update(self, jobs: list[int], change: JobChange) -> list[int]:
        with self._changing_jobs() as peer:
            return peer.update(jobs, change, partial(submission.check_fit, peer))

    async def retry(self, jobs: list[int], change: JobChange) -> None:
        with self._changing_jobs() as peer:
            if peer.state.mode == "leaving":
                raise EngineError("it is leaving the grid, so it takes no job again")
            peer.retry(jobs, change, partial(submission.check_fit, peer))

    async def resume(self) -> None:
        self._process.ready()
        assert isinstance(self._process.executor, BatchExecutor)
        self._process.executor.resume()
        self._process.woken.set()

    async def set_mode(self, mode: str) -> None:
        with _unconfirmed():
            self._process.ready().set_mode(mode)
        self._process.settle()

    async def invocation(self, job: int) -> Invocation | None:
        peer = self._process.ready()
        return invocation_for(peer.store, job, peer.layout.grid.names)

    async def piece(self, name: str, offset: int) -> bytes:
        return await asyncio.to_thread(self._process.ready().store.piece, name, offset)

    async def write(self, name: str, offset: int, piece: bytes, left: int) -> None:
        """Takes a piece of a result. `left` is how many of its bytes have yet to be written."""
        (blobs := self._process.ready().store.parcels.blobs).check_room(left)
        await asyncio.to_thread(blobs.write, name, offset, piece)

    async def keep(self, job: int, attempt: int, output: Output, status: ExitStatus) -> None:
        store = (peer := self._process.ready()).store
        if peer.site and job in peer.site.state.owned:
            store.change(store.parcels.adding(job, attempt, output, status))
            store.confirm()
        for blob in output.blobs:
            store.parcels.blobs.abandon(blob.name)

    async def purge(self, age: int) -> int:
        await asyncio.to_thread(purge_unsent, self._process.folder, age / SECOND)
        peer = self._process.ready()
        with _unconfirmed():
            return peer.store.purge(peer.clock.now() - age)

    async def read(self, method: str, *arguments: object) -> Any:
        return getattr(self._process.ready().store, method)(*arguments)

    async def logs(self, key: AttemptKey, offsets: Sequence[int]) -> list[bytes] | None:
        """A piece of each log, if the attempt runs here, or its output has yet to go home."""
        peer = self._process.ready()
        if key in peer.backend.open:
            return await asyncio.to_thread(self._process.executor.logs, key, offsets)
        if not (output := peer.store.output(*key)):
            return None
        logs = zip((output.stdout, output.stderr), offsets, strict=True)
        return [piece_of(log, peer.store.piece, offset) for log, offset in logs]

    async def condition(self) -> SiteCondition:
        peer = self._process.ready()
        assert peer.site
        held = peer.site.state.held.values()
        begun = [(own.job.id, own.attempt) for own in held if own.stage is not QUEUED]
        busy = sum(own.job.request.cpus for own in held if own.stage is RUNNING)
        counts = peer.store.count_open(), len(held), begun, busy
        return SiteCondition(
            peer.state,
            *counts,
            self._process.problem
            or self._process.executor.problem
            or peer.store.parcels.blobs.problem,
            self._process.is_halted,
            self._process.copies,
            peer.is_displaced,
            {job: peer.clock.now() - run.started for (job, _), run in peer.backend.open.items()},
        )

    async def is_without_journal(self) -> bool:
        return bool(self._process.unsound)

    async def step_aside(self) -> bool:
        return self._process.step_aside()

    async def shut_down(self) -> None:
        self._process.shut_down()

    @contextmanager
    def _changing_jobs(self) -> Iterator[LivePeer]:
        peer = self._process.ready()
        self._process.settle()
        try:
            with _unconfirmed():
                yield peer
                peer.store.confirm()
        except (sqlite3.OperationalError, OSError) as error:
            raise EngineError(f"it cannot save the change: {error}") from None
        self._process.settle()

    async def _live(self, address: Address, place: str) -> None:
        with suppress(OSError):  # then its callers go through Ray
            answer_local_calls(socket_of(address, place), address.key.encode(), self)
        await self._process.run()


@contextmanager
def _unconfirmed() -> Iterator[None]:
    try:
        yield
    except (NoQuorum, Fenced):
        raise Silent("too few copies of its journal answer") from None
