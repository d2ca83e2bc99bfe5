"""The Ray actor that hosts one live peer.

`LiveActor` has the calls that commands, the supervisor and other peers make. `PeerProcess` brings
the peer up from its journal, steps it, and decides what each failure means. Ray restarts the
process after any death, and the peer then carries on by itself.
"""

import asyncio
import os
import shutil
import signal
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from socket import gethostname
from typing import Any

import ray

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.journal.copies import Fenced, NoQuorum
from peergrid.peers.journal.journal_file import FILE
from peergrid.peers.journal.private_files import LOCK, lock, make_private
from peergrid.peers.live.files.attempt_folders import purge_unsent
from peergrid.peers.live.host import Host, keep_stepping
from peergrid.peers.live.process.processes import Processes
from peergrid.peers.live.requests import (
    LAYOUT,
    Address,
    ExitStatus,
    Invocation,
    JobChange,
    Layout,
    NoAnswer,
    Output,
    SiteCondition,
    SiteMoving,
    SiteStart,
    Submission,
    TooFewCopies,
    UnsoundJournal,
    job_name,
    piece_of,
)
from peergrid.peers.live.site import submission
from peergrid.peers.live.site.clock import LiveClock
from peergrid.peers.live.site.peer import LivePeer
from peergrid.peers.live.site.recovery import note_mark, take_over
from peergrid.peers.live.site.store import Store, invocation_for
from peergrid.peers.live.slurm.executor import BatchExecutor
from peergrid.peers.live.system_clocks import steady_time, wall_time
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.head_store import HeadStore
from peergrid.peers.ray.keepers import RayKeepers, copy_store_on_ray
from peergrid.peers.site.state import QUEUED, RUNNING
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.protocols.own.code import PolicyError
from .links import RayLinks, answer_local_calls, socket_of
from .run import Run

LEAST_PATIENCE_SECONDS = 1.0


class LiveActor:
    """The calls that a live peer answers. Callers name these methods in strings."""

    def __init__(self, address: Address, place: str, peer: int, has_moved: bool) -> None:
        """Nothing here may fail, or Ray would give up on the actor."""
        self._process = PeerProcess(address, place, peer, has_moved)
        self._task = asyncio.create_task(self._live(address, place))
        Run(address).announce(place)

    async def configure(self) -> SiteStart:
        return self._process.configure()

    async def deliver(self, version: int, batches: list[bytes]) -> None:
        """Takes messages that were sent under the given version of the grid's `Layout`.

        They wait until the peer has that version. They are dropped if it has a later one, since
        peers' numbers may have changed.
        """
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
        """Returns the ids of the submission's first and last jobs, and whether they are new."""
        peer = self._process.ready()
        self._process.woken.set()
        try:
            if self._process.problem:
                raise EngineError(f"the job was not accepted: {self._process.problem}")
            with _unconfirmed():
                return submission.accept(peer, request, self._process.folder)
        finally:
            for archive in request.invocation.inputs:
                peer.store.payloads.blobs.abandon(archive.name)

    async def upload(self, name: str, offset: int, piece: bytes) -> None:
        """Takes a piece of a submission's input.

        The piece is refused if the disk is nearly full.
        """
        peer = self._process.ready()
        blobs = peer.store.payloads.blobs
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
        blobs = self._process.ready().store.payloads.blobs
        blobs.check_room(left)
        await asyncio.to_thread(blobs.write, name, offset, piece)

    async def keep(self, job: int, attempt: int, output: Output, status: ExitStatus) -> None:
        """Saves a result that a runner has sent, if its job is still open."""
        peer = self._process.ready()
        store = peer.store
        if peer.site and job in peer.site.state.owned:
            store.change(store.payloads.adding(job, attempt, output, status))
            store.confirm()
        for blob in output.blobs:
            store.payloads.blobs.abandon(blob.name)

    async def purge(self, age: int) -> int:
        await asyncio.to_thread(purge_unsent, self._process.folder, age / SECOND)
        peer = self._process.ready()
        with _unconfirmed():
            return peer.store.purge(peer.clock.now() - age)

    async def read(self, method: str, *arguments: object) -> Any:
        """Calls a method of the site's `Store`."""
        return getattr(self._process.ready().store, method)(*arguments)

    async def logs(self, key: AttemptKey, offsets: Sequence[int]) -> list[bytes] | None:
        """Returns a piece of each log, if the attempt runs here or its output is still here."""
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
        attempts = peer.site.state.attempts.values()
        begun = [(own.job.id, own.number) for own in attempts if own.stage is not QUEUED]
        busy = sum(own.job.request.cpus for own in attempts if own.stage is RUNNING)
        counts = peer.store.count_open(), len(attempts), begun, busy
        return SiteCondition(
            peer.state,
            *counts,
            self._process.problem
            or self._process.executor.problem
            or peer.store.payloads.blobs.problem,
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
        """Wraps a change to jobs, so that it is saved and copied before the call returns."""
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
        with suppress(OSError):  # Without a socket, callers go through Ray.
            answer_local_calls(socket_of(address, place), address.key.encode(), self)
        await self._process.run()


@contextmanager
def _unconfirmed() -> Iterator[None]:
    """Raises NoAnswer if too few of the journal's copies confirm a change.

    Such a change may still take effect, so the command must not be told that it failed.
    """
    try:
        yield
    except (NoQuorum, Fenced):
        raise NoAnswer("too few copies of its journal answer") from None


class PeerProcess:
    """The life of one peer in this process, from taking over its journal to shutting down.

    `problem` says why the peer cannot work now. Each step tries again, unless the peer has halted.
    """

    def __init__(self, address: Address, place: str, peer: int, has_moved: bool) -> None:
        """Nothing here may fail, or Ray would give up on the actor."""
        self._address, self._id, self._has_moved = address, peer, has_moved
        self.folder = Path(address.state, place)
        self._layout: Layout | None = None
        self.peer: LivePeer | None = None
        self._keepers: RayKeepers | None = None
        loop = asyncio.get_running_loop()
        self.executor: Processes | BatchExecutor = Processes(
            self.folder,
            f"{address.run}/{peer}/",
            lambda _: loop.call_soon_threadsafe(self.woken.set),
        )
        self._news: Connection | None = None  # This becomes readable when the executor has news.
        self._lock: int | None = None
        self.problem: str | None = None
        self.is_halted = self._has_stepped_aside = False
        self.unsound: UnsoundJournal | None = None  # The journal is checked again at the next `up`.
        self._is_restart = has_moved or ray.get_runtime_context().was_current_actor_reconstructed
        self.woken = asyncio.Event()

    @property
    def copies(self) -> int:
        return len(self.peer.store.writer.members) if self.peer and self.peer.store.writer else 0

    def configure(self) -> SiteStart:
        """Rebuilds the peer from its journal and the latest layout. Its running jobs go on."""
        layout: Layout = HeadStore(self._address.run).get(LAYOUT)
        if self.peer and self.peer.layout.version < layout.version:
            self.settle()
            self._links.close()
            self._boot(self.peer, layout)
        if not self.peer:
            self._layout, self.unsound, self._is_restart = layout, None, False
        self.settle()
        peer = self.ready()
        has_broken_tie = bool(peer.store.writer and peer.store.writer.has_broken_tie)
        return SiteStart(gethostname(), peer.store.mark(), peer.is_displaced, has_broken_tie)

    def step_aside(self) -> bool:
        """Shuts the peer down so that it can move to another node, and returns whether it did.

        It refuses if the move would lose a running job, or a file that has no copy.
        """
        if self._has_stepped_aside or not (peer := self.peer):
            return self._has_stepped_aside
        if self.problem or peer.backend.running or not self.copies:
            return False
        if peer.store.payloads.has_files():
            return False
        self._has_stepped_aside = True
        self.shut_down()
        return True

    def shut_down(self) -> None:
        """Stops the running jobs and the peer. The actor still answers `read` afterwards."""
        peer, was_running = self.peer, self.peer and self.peer.state.is_running
        self._halt("it is shutting down")
        if peer and not peer.site:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif peer and was_running:
            try:
                peer.backend.stop_all()
                peer.state.is_running = False
                peer.store.sync(always=True)
                peer.store.checkpoint()
                note_mark(self.folder, peer.store)
                if not self._has_stepped_aside:  # A successor can use the site's pilots.
                    self.executor.clear_all()
            finally:
                self.executor.close()

    async def run(self) -> None:
        await keep_stepping(self._step, self.woken)

    def _step(self) -> int | None:
        self._advance()
        if self.is_halted:
            return None
        return self._host.due if self.peer and not self.problem else NEVER

    def _advance(self) -> None:
        """Brings the peer up if need be, runs one step, and notes any failure in `problem`."""
        if self.is_halted or (self.unsound and not isinstance(self.unsound, TooFewCopies)):
            return
        try:
            if self._is_restart and not self._layout:
                self._layout = HeadStore(self._address.run).get(LAYOUT)
            if self._layout and not self.peer:
                self._come_up(self._layout)
            if self.peer:
                if self.copies and not (self.folder / FILE).exists():
                    # The journal's file has been deleted. Writes to it would still succeed, and be
                    # lost.
                    raise Fenced
                self._host.step()
            self.unsound = self.problem = None
        except (EOFError, ConnectionError, Fenced):
            # The site has lost its watchdog or its journal, so this process dies and Ray restarts
            # it.
            self.executor.close()
            os.kill(os.getpid(), signal.SIGKILL)
        except UnsoundJournal as error:
            self.unsound, self.problem = error, None
        except NoQuorum as error:
            self.problem = f"{error}, so it waits"
        except (OSError, sqlite3.OperationalError) as error:
            self.problem = f"cannot write its journal ({error}), and waits until it can"
        except PolicyError as error:
            label, job, problem = error.args
            assert self.peer
            names = self.peer.layout.grid.names
            where = "" if job is None else f", on job {job_name(names, job)},"
            self._halt(f"{label}{where} {problem}")
        except Exception as error:  # A restart would only meet the same error again.
            self._halt(f"it has stopped: {error!r}")

    def settle(self) -> None:
        """Returns once all that was posted has been handled and saved."""
        self._advance()
        while self.peer and not self.peer.due and not self.problem:
            self._advance()
        self.woken.set()
        if self.problem:
            raise EngineError(self.problem)

    def ready(self) -> LivePeer:
        """Returns the peer, or raises the reason why it is not up."""
        if self._has_stepped_aside:
            raise SiteMoving
        if not self.peer:
            self._advance()
        if self.unsound:
            raise type(self.unsound)(*self.unsound.args)
        if not self.peer:
            raise EngineError(self.problem or "it has not been configured: run peergrid up")
        return self.peer

    def _come_up(self, layout: Layout) -> None:
        """Locks the peer's folder, opens its journal and its executor, and boots the peer."""
        make_private(self.folder)
        if not (descriptor := self._lock or lock(self.folder / LOCK)):
            raise OSError("another process has it open")
        self._lock, is_site = descriptor, self._id < len(layout.grid.sites)
        store = self._take_over(layout) if is_site else Store(self.folder / FILE, self._id)
        state = store.state()
        if is_site:
            store.payloads.keep_ballast()
        if is_site and layout.grid.sites[self._id].batch_system:
            where = self.folder, layout, self._id, self._address.state
            self.executor, self._news = BatchExecutor(*where, state.remark), None
        if is_site and not self._news:
            self._news = self.executor.open()
            asyncio.get_running_loop().add_reader(self._news, self.woken.set)
        clock = LiveClock(state, layout.epoch, steady_time, wall_time)
        peer = self.peer = LivePeer(layout, self._id, store, clock, self.executor)
        self._links = RayLinks(self._address, peer, self.woken)
        peer.transfer = self._links.transfer
        self._host = Host(
            peer, store, self._links.send, layout.check_interval if layout.can_move else None
        )
        state.pid = os.getpid()
        # A service's journal has no copies, but the service must still know that it has restarted.
        if self._has_moved:
            state.incarnation = max(state.incarnation, 0)
        self._boot(peer, layout, has_died=state.is_running)

    def _take_over(self, layout: Layout) -> Store:
        if not self._keepers:
            patience = max(LEAST_PATIENCE_SECONDS, layout.check_interval / SECOND)
            # The path is part of the witness's name, because a copy of a state folder is another
            # grid, whose ties must be kept apart from this one's.
            witness = layout.identity + self._address.state
            self._keepers = RayKeepers(self._address.run, self._id, witness, patience)
            if layout.is_on_a_cluster:
                self._keepers.keep_looking()
        is_first_start = not self._is_restart
        return take_over(
            self.folder, self._id, layout, self._keepers, is_first_start, copy_store_on_ray
        )

    def _boot(self, peer: LivePeer, layout: Layout, has_died: bool = False) -> None:
        labels: Any = ray.get_runtime_context().get_node_labels()
        peer.is_displaced = not layout.labels_of(self._id).items() <= labels.items()
        peer.boot(layout, has_died)

    def _halt(self, problem: str) -> None:
        self.problem, self.is_halted = problem, True
        if self.peer:
            self._links.close()
        if self._news and not self._news.closed:
            asyncio.get_running_loop().remove_reader(self._news)
