"""Runs a site's attempts as real commands, each in its own folder, under the watchdog."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import escape, glob
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from msgspec import DecodeError, msgpack

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.outbox import Start
from peergrid.peers.records import Ending
from peergrid.policies.job import PLAIN
from . import process_tags
from .attempt import NOTE, Launch
from .devices import VISIBLE, Devices
from .file_transfer import STREAMS, ExitStatus, Invocation, Output, PackedFile, gather, scatter
from .large_files import LargeFiles
from .layout import Layout, job_name
from .watchdog import Steer

WORK = "work"  # within an attempt's folder
MOST_REMARKS = 20
MARGIN = 16  # a job that has no new grant is stopped this fraction of a lease (1/16) early


class Processes:
    """The watchdog is started only for a site, since a service runs nothing."""

    watchdog: Connection | None = None

    def __init__(self, folder: Path, tag: str) -> None:
        self._folder, self._tag = folder / "attempts", tag
        self._large_files, self._devices = LargeFiles(folder), Devices()

    def open(self) -> Connection:
        process_tags.kill_tagged(self._tag)  # what an earlier one left, if its watchdog died too
        self.watchdog, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", Steer.__module__, str(theirs.fileno())],
                env=os.environ | {process_tags.VARIABLE: self._tag},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self.watchdog

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None:
        job, folder = start.job, self._folder_of((start.job.id, start.attempt))
        (folder / WORK).mkdir(parents=True, exist_ok=True)
        problem = invocation.problem or self._unpack(invocation.inputs, folder / WORK)
        inherited = layout.environment
        inherited = _node_environment() if inherited is None else inherited
        key, terms, request = (job.id, start.attempt), job.terms or PLAIN, job.request
        cpus, gpus = self._devices.take(key, request, layout, site, inherited.get(VISIBLE))
        directory = invocation.directory or os.fsencode(folder / WORK)
        ours = {
            "PWD": os.fsdecode(directory),
            "PEERGRID_JOB": job_name(layout.grid.names, job.id),
            "PEERGRID_SITE": layout.grid.names[site],
            "PEERGRID_CPUS": str(request.cpus),
            process_tags.VARIABLE: f"{self._tag}{folder.name}/",
        } | ({} if gpus is None else {VISIBLE: ",".join(gpus)})
        environment = {} if invocation.directory else _encoded(inherited)
        # A faster site plans for less, but a real command may gain nothing from its speed.
        booked = max(start.limit, job.estimate)
        self._tell(
            Launch(
                str(folder),
                invocation.command,
                environment | invocation.environment | _encoded(ours),
                directory,
                limit=job.asked_of(booked),
                deadline=start.deadline,
                margin=layout.grid.settings.lease // MARGIN,
                grace=terms.overrun,
                cpus=cpus,
                memory=request.memory,
                problem=problem,
            )
        )

    def steer(self, key: AttemptKey, **change: Any) -> None:
        self._tell(Steer(str(self._folder_of(key)), **change))

    def endings(self, wait: bool = False) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        """Raises EOFError if the watchdog is dead."""
        while self.watchdog and self.watchdog.poll(None if wait else 0):
            wait = False
            folder, status = msgpack.decode(self.watchdog.recv_bytes(), type=tuple[str, ExitStatus])
            job, attempt = Path(folder).name.split(".")
            self._devices.give_back(key := (int(job), int(attempt)))
            yield key, status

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
        output, problems = self.logs(key), []
        work = Path(os.fsdecode(invocation.directory or self._folder_of(key) / WORK))
        made: dict[Path, None] = {}
        for name in map(os.fsdecode, invocation.outputs):
            found = _matching(work, escape(name)) or _matching(work, name)
            made |= dict.fromkeys(found)
            problems += [] if found else [f"it made no {_shown(name)}"]

        def skip(path: Path, why: str) -> None:
            status.remarks.append(f"{_shown(path.relative_to(work))} was not kept: {why}")

        if not invocation.directory:  # or they are where they belong
            tops = (path for path in made if made.keys().isdisjoint(path.parents))
            output.outputs = gather(((path, path.relative_to(work)) for path in tops), skip)
        if problems and status.ending is Ending.COMPLETED:
            status.ending = Ending.ERRED
        status.remarks[MOST_REMARKS:] = problems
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

    def _unpack(self, inputs: list[PackedFile], work: Path) -> str | None:
        """Returns what is wrong with them. A large one is shared, so it is made read-only."""

        def link(file: PackedFile, path: Path) -> None:
            path.hardlink_to(self._large_files.path_of(file.large))
            path.chmod(0o400)

        for file in (file for file in inputs if file.large):
            path = self._large_files.path_of(file.large)
            if not path.exists() or path.stat().st_size != file.size:
                return f"its input {_shown(os.fsdecode(file.name))} was lost with a disk"
        try:
            scatter(inputs, work, link)
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            return f"a file and a folder among its inputs are both {_shown(Path(error.filename))}"
        return None

    def _folder_of(self, key: AttemptKey) -> Path:
        return self._folder / f"{key[0]}.{key[1]}"

    def _tell(self, request: Launch | Steer) -> None:
        assert self.watchdog
        self.watchdog.send_bytes(msgpack.encode(request))


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Only files and folders. These functions, unlike a path's own, raise nothing."""
    paths = (folder / name for name in sorted(glob(pattern, root_dir=folder, recursive=True)))  # noqa: PTH207
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113


@cache
def _node_environment() -> dict[str, str]:
    """As this process got it, and so without what Ray has set since, such as OMP_NUM_THREADS."""
    return {k: v for k, v in psutil.Process().environ().items() if not k.startswith("RAY_")}


def _encoded(environment: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


def _shown(thing: object) -> str:
    return str(thing).encode(errors="replace").decode()
