"""The process of one live peer. Ray restarts it after any death, and it carries on by itself."""

import asyncio
import os
import shutil
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from socket import gethostname
from typing import Any

import ray
from msgspec import msgpack

from peergrid.peers.copies.writer import Fenced, NoQuorum
from peergrid.peers.engines.board import Board
from peergrid.peers.engines.copies.keeper import holder_on_ray
from peergrid.peers.engines.copies.keepers import RayKeepers
from peergrid.peers.engines.journal_file import FILE
from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.engines.private_files import LOCK, lock, make_private
from peergrid.peers.handoff import AttemptKey
from peergrid.peers.site.state import QUEUED, RUNNING
from peergrid.policies.own.code import PolicyError
from peergrid.policies.timebase import SECOND
from . import submission
from .batch.executor import BatchExecutor
from .client import Address, Silent
from .clock import LiveClock
from .file_transfer import Invocation, Output
from .host import LiveHost
from .large_files import LargeFiles
from .layout import LAYOUT, Layout, job_name
from .links import RayLinks
from .local_calls import answer_local_calls, socket_of
from .parcels import invocation_for
from .processes import Processes
from .requests import Moving, SiteCondition, SiteStart, Submission
from .soundness import TooFewCopies, UnsoundJournal, note_mark
from .store import Store
from .system_clocks import steady_time, wall_time
from .takeover import take_over

LONGEST_PAUSE_SECONDS = 1.0
LEAST_PATIENCE_SECONDS = 1.0


class LiveActor:
    def __init__(self, address: Address, place: str, peer: int, has_moved: bool) -> None:
        """Nothing here may fail, or Ray would give the actor up."""
        self._address, self._peer, self._has_moved = address, peer, has_moved
        self._folder = Path(address.state, place)
        self._layout: Layout | None = None
        self._host: LiveHost | None = None
        self._keepers: RayKeepers | None = None
        self._executor: Processes | BatchExecutor = Processes(
            self._folder, f"{address.run}/{peer}/"
        )
        self._news: Connection | None = None  # from that, once it is open
        self._lock: int | None = None
        self._problem: str | None = None
        self._is_halted = self._has_stepped_aside = False
        self._unsound: UnsoundJournal | None = None  # it looks again at the next `up`
        self._is_restart = has_moved or ray.get_runtime_context().was_current_actor_reconstructed
        self._woken = asyncio.Event()
        self._task = asyncio.create_task(self._live(place))
        address.announce(place)

    async def configure(self) -> SiteStart:
        """The peer is rebuilt from its journal and the board's layout. Its running jobs go on."""
        layout: Layout = Board(self._address.run).get(LAYOUT)
        if self._host and self._host.layout.version < layout.version:
            self._settle()
            self._links.close()
            self._boot(self._host, layout)
        if not self._host:
            self._layout, self._unsound, self._is_restart = layout, None, False
        self._settle()
        host = self._ready()
        has_broken_tie = bool(host.store.writer and host.store.writer.has_broken_tie)
        return SiteStart(gethostname(), host.store.mark(), host.is_displaced, has_broken_tie)

    async def deliver(self, version: int, batches: list[bytes]) -> None:
        while self._problem or not self._host or self._host.layout.version < version:
            if self._unsound:
                return
            await asyncio.sleep(0.1)
        if self._host.layout.version == version:
            for batch in batches:
                self._host.receive(batch)
            self._woken.set()

    async def submit(self, request: Submission, arrival: str) -> tuple[list[int], bool]:
        host = self._ready()
        self._woken.set()
        try:
            if self._problem:
                raise EngineError(f"the job was not accepted: {self._problem}")
            with _unconfirmed():
                return submission.accept(host, request, self._folder)
        finally:
            host.store.large_files.drop(arrival)

    async def upload(self, arrival: str, large: bytes, offset: int, piece: bytes) -> None:
        """Unlike a result, a submission's input must leave the disk its reserve."""
        try:
            submission.check_room(self._ready(), self._folder, len(piece))
            await self.write(large, offset, piece)
        except (EngineError, OSError):
            LargeFiles(self._folder).drop(arrival)
            raise

    async def cancel(self, jobs: list[int]) -> None:
        self._ready().cancel(jobs)
        self._settle()

    async def set_mode(self, mode: str) -> None:
        with _unconfirmed():
            self._ready().set_mode(mode)
        self._settle()

    async def invocation(self, job: int) -> Invocation | None:
        host = self._ready()
        return invocation_for(host.store, job, host.layout.grid.names)

    async def write(self, large: bytes, offset: int, piece: bytes) -> None:
        await asyncio.to_thread(self._ready().store.large_files.write, large, offset, piece)

    async def keep(self, of: tuple[int, int, bytes | None], output: Output, arrival: str) -> None:
        """`of` is the job, the attempt and its exit status."""
        host = self._ready()
        if host.site and of[0] in host.site.state.owned:
            output.outputs = host.store.large_files.adopt(output.outputs, of[:2])
            host.store.keep((*of, msgpack.encode(output)))
        host.store.large_files.drop(arrival)

    async def purge(self, age: int) -> int:
        host = self._ready()
        with _unconfirmed():
            return host.store.purge(host.clock.now() - age)

    async def read(self, method: str, *arguments: object) -> Any:
        return getattr(self._ready().store, method)(*arguments)

    async def logs(self, key: AttemptKey) -> bytes | None:
        """Of an attempt that runs here, or whose output has yet to go home."""
        payload = self._ready().store.payload(*key)
        if key in self._ready().backend.open:
            return msgpack.encode(await asyncio.to_thread(self._executor.logs, key))
        return payload[3] if payload else None

    async def condition(self) -> SiteCondition:
        host = self._ready()
        assert host.site
        held = host.site.state.held.values()
        begun = [(own.job.id, own.attempt) for own in held if own.stage is not QUEUED]
        busy = sum(own.job.request.cpus for own in held if own.stage is RUNNING)
        counts = host.store.count_open(), len(held), begun, busy
        return SiteCondition(
            host.state,
            *counts,
            self._problem or self._executor.problem,
            self._is_halted,
            self._copies(host),
            host.is_displaced,
        )

    async def is_without_journal(self) -> bool:
        return bool(self._unsound)

    async def step_aside(self) -> bool:
        """For a successor on another node. It does so only if that costs no job, and no record."""
        if self._has_stepped_aside or not (host := self._host):
            return self._has_stepped_aside
        if self._problem or host.backend.running or not self._copies(host):
            return False
        if host.store.large_files.has_any():  # they have no copies
            return False
        self._has_stepped_aside = True
        await self.shut_down()
        return True

    async def shut_down(self) -> None:
        """It still answers `read` afterwards."""
        host, was_running = self._host, self._host and self._host.state.is_running
        self._halt("it is shutting down")
        if host and not host.site:
            shutil.rmtree(self._folder, ignore_errors=True)
        elif host and was_running:
            try:
                host.backend.stop_all()
                host.state.is_running = False
                host.store.sync(always=True)
                host.store.checkpoint()
                note_mark(self._folder, host.store)
                if not self._has_stepped_aside:  # or its successor has use for its pilots
                    self._executor.clear_all()
            finally:
                self._executor.close()

    async def _live(self, place: str) -> None:
        with suppress(OSError):  # then its callers go through Ray
            await answer_local_calls(socket_of(self._address, place), self)
        while not self._is_halted:
            self._advance()
            pause = LONGEST_PAUSE_SECONDS
            if self._host and not self._problem:
                pause = min(pause, (self._host.next_time - self._host.clock.now()) / SECOND)
            self._woken.clear()  # the wait below then always yields, which lets calls in
            alarm = asyncio.get_running_loop().call_later(pause, self._woken.set)
            await self._woken.wait()
            alarm.cancel()

    def _advance(self) -> None:
        if self._is_halted or (self._unsound and not isinstance(self._unsound, TooFewCopies)):
            return
        try:
            if self._is_restart and not self._layout:
                self._layout = Board(self._address.run).get(LAYOUT)
            if self._layout and not self._host:
                self._come_up(self._layout)
            if self._host:
                if self._copies(self._host) and not (self._folder / FILE).exists():
                    raise Fenced  # a deleted file would go on taking writes
                self._host.step()
            self._unsound = self._problem = None
        except (EOFError, ConnectionError, Fenced):  # its watchdog or its journal has gone
            self._executor.close()
            os.kill(os.getpid(), signal.SIGKILL)
        except UnsoundJournal as error:
            self._unsound, self._problem = error, None
        except NoQuorum as error:
            self._problem = f"{error}, so it waits"
        except (OSError, sqlite3.OperationalError) as error:
            self._problem = f"cannot write its journal ({error}), and waits until it can"
        except PolicyError as error:
            label, job, problem = error.args
            assert self._host
            names = self._host.layout.grid.names
            where = "" if job is None else f", on job {job_name(names, job)},"
            self._halt(f"{label}{where} {problem}")
        except Exception as error:  # a restart would only meet it again
            self._halt(f"it has stopped: {error!r}")

    def _settle(self) -> None:
        """Returns once all that was posted has been handled and saved."""
        self._advance()
        while self._host and not self._host.next_time and not self._problem:
            self._advance()
        self._woken.set()
        if self._problem:
            raise EngineError(self._problem)

    def _ready(self) -> LiveHost:
        if self._has_stepped_aside:
            raise Moving
        if not self._host:
            self._advance()
        if self._unsound:
            raise type(self._unsound)(*self._unsound.args)
        if not self._host:
            raise EngineError(self._problem or "it has not been configured: run peergrid up")
        return self._host

    def _come_up(self, layout: Layout) -> None:
        make_private(self._folder)
        if not (held := self._lock or lock(self._folder / LOCK)):
            raise OSError("another process has it open")
        self._lock, is_site = held, self._peer < len(layout.grid.sites)
        store = self._take_over(layout) if is_site else Store(self._folder / FILE, self._peer)
        state = store.state()
        if is_site and layout.grid.sites[self._peer].batch_system:
            where = self._folder, layout, self._peer, self._address.state
            self._executor, self._news = BatchExecutor(*where, state.remark), None
        if is_site and not self._news:
            self._news = self._executor.open()
            asyncio.get_running_loop().add_reader(self._news, self._woken.set)
        clock = LiveClock(state, layout.epoch, steady_time, wall_time)
        host = self._host = LiveHost(layout, self._peer, store, clock, self._executor)
        host.links = self._links = RayLinks(self._address, host, self._woken)
        state.pid = os.getpid()
        if self._has_moved:  # a service has no copies, and must still know that it is not the first
            state.incarnation = max(state.incarnation, 0)
        self._boot(host, layout, has_died=state.is_running)

    def _take_over(self, layout: Layout) -> Store:
        if not self._keepers:
            patience = max(LEAST_PATIENCE_SECONDS, layout.roll_call / SECOND)
            witness = layout.identity + self._address.state  # a copied folder is another grid
            self._keepers = RayKeepers(self._address.run, self._peer, witness, patience)
            if layout.is_on_a_cluster:
                self._keepers.keep_looking()
        is_first_start = not self._is_restart
        return take_over(
            self._folder, self._peer, layout, self._keepers, is_first_start, holder_on_ray
        )

    def _boot(self, host: LiveHost, layout: Layout, has_died: bool = False) -> None:
        labels: Any = ray.get_runtime_context().get_node_labels()
        host.is_displaced = not layout.labels_of(self._peer).items() <= labels.items()
        host.boot(layout, has_died)

    @staticmethod
    def _copies(host: LiveHost) -> int:
        return len(host.store.writer.members) if host.store.writer else 0

    def _halt(self, problem: str) -> None:
        self._problem, self._is_halted = problem, True
        if self._host:
            self._links.close()
        if self._news and not self._news.closed:
            asyncio.get_running_loop().remove_reader(self._news)


@contextmanager
def _unconfirmed() -> Iterator[None]:
    try:
        yield
    except (NoQuorum, Fenced):
        raise Silent("too few copies of its journal answer") from None
