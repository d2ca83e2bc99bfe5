"""The process of one live peer. Ray restarts it after any death, and it carries on by itself."""

import asyncio
import fcntl
import os
import pickle
import shutil
import signal
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import msgpack

from peergrid.peers.engines.journal_file import FILE
from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.handoff import AttemptKey
from peergrid.peers.site.state import QUEUED, RUNNING
from peergrid.policies.own.code import PolicyError
from peergrid.policies.timebase import SECOND
from . import submission
from .host import LiveHost
from .layout import Layout, Mark, job_name, make_private, sync_folder
from .links import RayLinks
from .processes import Processes
from .requests import SiteCondition, Submission
from .soundness import UnsoundJournal, accept_loss, check, marks_of, note_mark
from .store import Payload, Store

LONGEST_PAUSE_SECONDS = 1.0


class LiveActor:
    def __init__(self, folder: str, run: str, peer: int) -> None:
        """Nothing here may fail, or Ray would give the actor up."""
        self._folder, self._peer = Path(folder), peer
        self._layout_file = self._folder / f"layout-{run}.pickle"
        self._host: LiveHost | None = None
        self._processes = Processes(self._folder, f"{run}/{peer}/")
        self._lock: int | None = None
        self._problem: str | None = None
        self._is_halted = False
        self._unsound: UnsoundJournal | None = None  # it looks again at the next `up`
        self._is_first_start = False  # and not a restart by Ray, which should be quick
        self._woken = asyncio.Event()
        self._task = asyncio.create_task(self._live())

    async def configure(
        self,
        packed: bytes,
    ) -> Mark:
        """The peer is rebuilt from its journal, while its running jobs go on."""
        layout: Layout = pickle.loads(packed)
        if self._host and self._host.layout.version >= layout.version:
            return self._host.store.mark()
        self._unsound, self._is_first_start = None, True
        try:
            make_private(self._folder)
            draft = self._folder / "layout.draft"
            draft.write_bytes(packed)
            for earlier in set(self._folder.glob("layout-*")) - {self._layout_file}:
                earlier.unlink()
            draft.replace(self._layout_file)
        except OSError as error:
            raise EngineError(f"cannot write in {self._folder}: {error.strerror}") from None
        if self._host:
            self._settle()
            self._links.close()
            self._host.boot(layout)
        self._settle()
        return self._ready().store.mark()

    async def deliver(self, version: int, batches: list[bytes]) -> None:
        while self._problem or not self._host or self._host.layout.version < version:
            if self._unsound:
                return
            await asyncio.sleep(0.1)
        if self._host.layout.version == version:
            for batch in batches:
                self._host.receive(batch)
            self._woken.set()

    async def submit(self, request: Submission) -> tuple[int, bool]:
        host = self._ready()
        if self._problem:
            raise EngineError(f"the job was not accepted: {self._problem}")
        self._woken.set()
        return submission.accept(host, request, self._folder)

    async def cancel(self, job: int) -> None:
        self._ready().cancel(job)
        self._settle()

    async def set_mode(self, mode: str) -> None:
        self._ready().set_mode(mode)
        self._settle()

    async def keep(self, output: Payload) -> None:
        host = self._ready()
        if host.site and output[0] in host.site.state.owned:
            host.store.keep(output)

    async def purge(self, age: int) -> int:
        host = self._ready()
        return host.store.purge(host.clock.now() - age)

    async def read(self, method: str, *arguments: object) -> Any:
        return getattr(self._ready().store, method)(*arguments)

    async def logs(self, key: AttemptKey) -> bytes | None:
        """Of an attempt that runs here, or whose output has yet to go home."""
        payload = self._ready().store.payload(*key)
        if key in self._ready().backend.open:
            return msgpack.encode(self._processes.logs(key))
        return payload[3] if payload else None

    async def condition(self) -> SiteCondition:
        host = self._ready()
        assert host.site
        held = host.site.state.held.values()
        begun = [(own.job.id, own.attempt) for own in held if own.stage is not QUEUED]
        busy = sum(own.job.request.cpus for own in held if own.stage is RUNNING)
        counts = host.store.count_open(), len(held), begun, busy
        return SiteCondition(host.state, *counts, self._problem, self._is_halted)

    async def shut_down(self) -> None:
        """It still answers `read` afterwards."""
        self._layout_file.unlink(missing_ok=True)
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
                self._processes.clear_all()
            finally:
                self._processes.close()

    async def _live(self) -> None:
        while not self._is_halted:
            self._woken.clear()
            self._advance()
            pause = LONGEST_PAUSE_SECONDS
            if self._host and not self._problem:
                pause = min(pause, (self._host.next_time - self._host.clock.now()) / SECOND)
            await asyncio.sleep(0)  # lets calls in, even when always behind
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), max(pause, 1e-4))

    def _advance(self) -> None:
        if self._is_halted or self._unsound:
            return
        try:
            if not self._host and self._layout_file.exists():
                self._come_up()
            if self._host:
                self._host.step()
            self._problem = None
        except (EOFError, ConnectionError):  # the watchdog has died, and a restart mends that
            self._processes.close()
            os.kill(os.getpid(), signal.SIGKILL)
        except UnsoundJournal as error:
            self._unsound, self._problem = error, None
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
        if not self._host:
            self._advance()
        if self._unsound:
            raise UnsoundJournal(*self._unsound.args)
        if not self._host:
            raise EngineError(self._problem or "it has not been configured: run peergrid up")
        return self._host

    def _come_up(self) -> None:
        layout: Layout = pickle.loads(self._layout_file.read_bytes())
        self._lock = self._lock or os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError("another process has it open") from None
        is_site = self._peer < len(layout.grid.sites)
        if is_site:
            self._check_journal(layout)
        store = Store(self._folder / FILE, self._peer)
        store.sync(always=True)
        sync_folder(self._folder)
        note_mark(self._folder, store)
        if is_site and not self._processes.watchdog:
            asyncio.get_running_loop().add_reader(self._processes.open(), self._woken.set)
        host = self._host = LiveHost(layout, self._peer, store, layout.now, self._processes)
        host.links = self._links = RayLinks(host, self._woken)
        host.state.pid = os.getpid()
        host.boot(layout, has_died=host.state.is_running)

    def _check_journal(self, layout: Layout) -> None:
        folder, site = self._folder, self._peer
        if self._is_first_start and site in layout.accepted_losses:
            accept_loss(folder, site, marks_of(folder, layout.marks.get(site)), layout.now())
        check(folder, site, marks_of(folder, layout.marks.get(site)), self._is_first_start)

    def _halt(self, problem: str) -> None:
        self._problem, self._is_halted = problem, True
        if self._host:
            self._links.close()
        if (watchdog := self._processes.watchdog) and not watchdog.closed:
            asyncio.get_running_loop().remove_reader(watchdog)
