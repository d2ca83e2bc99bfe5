"""Runs a site's attempts as real commands, each in its own folder, under the watchdog."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from msgspec import DecodeError, msgpack

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.outbox import Start
from peergrid.peers.records import Ending
from . import process_tags
from .file_transfer import STREAMS, ExitStatus, Invocation, Output, gather, scatter
from .layout import Layout, job_name
from .watchdog import NOTE, WORK, Launch, Steer

MARGIN = 16  # a job that has no new grant is stopped this fraction of a lease (1/16) early


class Processes:
    """The watchdog is started only for a site, since a service runs nothing."""

    watchdog: Connection | None = None

    def __init__(self, folder: Path, tag: str) -> None:
        self._folder, self._tag = folder / "attempts", tag

    def open(self) -> Connection:
        process_tags.kill_tagged(self._tag)  # what an earlier one left, if its watchdog died too
        self.watchdog, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", Launch.__module__, str(theirs.fileno())],
                env=os.environ | {process_tags.VARIABLE: self._tag},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self.watchdog

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None:
        job, folder = start.job, self._folder_of((start.job.id, start.attempt))
        (folder / WORK).mkdir(parents=True, exist_ok=True)
        scatter(invocation.inputs, folder / WORK)
        inherited = layout.environment
        inherited = _node_environment() if inherited is None else inherited
        ours = {
            "PWD": str(folder / WORK),
            "PEERGRID_JOB": job_name(layout.grid.names, job.id),
            "PEERGRID_SITE": layout.grid.names[site],
            "PEERGRID_CPUS": str(job.request.cpus),
            process_tags.VARIABLE: f"{self._tag}{folder.name}/",
        }
        environment = _encoded(inherited) | invocation.environment | _encoded(ours)
        # A faster site plans for less, but a real command may gain nothing from its speed.
        limit = max(start.limit, job.estimate)
        deadline, margin = start.deadline, layout.grid.settings.lease // MARGIN
        self._tell(Launch(str(folder), invocation.command, environment, limit, deadline, margin))

    def steer(self, key: AttemptKey, **change: Any) -> None:
        self._tell(Steer(str(self._folder_of(key)), **change))

    def endings(self, wait: bool = False) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        """Raises EOFError if the watchdog is dead."""
        while self.watchdog and self.watchdog.poll(None if wait else 0):
            wait = False
            folder, status = msgpack.decode(self.watchdog.recv_bytes(), type=tuple[str, ExitStatus])
            job, attempt = Path(folder).name.split(".")
            yield (int(job), int(attempt)), status

    def last_status(self, key: AttemptKey) -> ExitStatus | None:
        try:
            return msgpack.decode((self._folder_of(key) / NOTE).read_bytes(), type=ExitStatus)
        except (OSError, DecodeError):
            return None

    def logs(self, key: AttemptKey) -> Output:
        output = Output()
        for name in STREAMS:
            with suppress(OSError):
                setattr(output, name, (self._folder_of(key) / name).read_bytes())
        return output

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        """A command that does not deliver its outputs has failed, and the status then says so."""
        output, work = self.logs(key), self._folder_of(key) / WORK
        names = [Path(os.fsdecode(name)) for name in invocation.outputs]
        made = [name for name in names if os.path.lexists(work / name)]
        problems = [f"it made no {_shown(name)}" for name in names if name not in made]
        try:
            output.outputs = gather((work / name, name) for name in made)
        except (OSError, ValueError) as error:
            problems.append(f"its outputs were not kept: {_shown(error)}")
        if problems and status.ending is Ending.COMPLETED:
            status.ending = Ending.ERRED
        status.remarks += problems
        return output

    def clear(self, key: AttemptKey) -> None:
        shutil.rmtree(self._folder_of(key), ignore_errors=True)

    def clear_all(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        if self.watchdog:
            self.watchdog.close()
            process_tags.kill_tagged(self._tag)
            self._process.wait()

    def _folder_of(self, key: AttemptKey) -> Path:
        return self._folder / f"{key[0]}.{key[1]}"

    def _tell(self, request: Launch | Steer) -> None:
        assert self.watchdog
        self.watchdog.send_bytes(msgpack.encode(request))


@cache
def _node_environment() -> dict[str, str]:
    """As this process got it, and so without what Ray has set since, such as OMP_NUM_THREADS."""
    return {k: v for k, v in psutil.Process().environ().items() if not k.startswith("RAY_")}


def _encoded(environment: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


def _shown(thing: object) -> str:
    return str(thing).encode(errors="replace").decode()
