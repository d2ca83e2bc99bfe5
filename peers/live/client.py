"""Lets commands reach a live grid's processes, journals and Slurm clusters.

`Client` starts a grid's processes, calls them and ends them. `Journal` reads what a site has saved
on this machine, for when the site does not answer. `Cluster` calls a batch system directly. Their
arguments and answers have the types in `requests.py`.

All three raise EngineError. Commands must start quickly, so nothing here loads Ray, and only
`Cluster` loads the code for batch systems.
"""

import json
import os
import secrets
import sqlite3
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

import psutil
from msgspec import MsgspecError

from peergrid.peers.journal.journal_file import COPIES, FILE, copy_state_in
from peergrid.peers.journal.private_files import LOCK, lock, write_private
from peergrid.peers.live.site.payload_table import BALLAST
from peergrid.peers.live.site.recovery import check, marks_of
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.timebase import SECOND
from .files import archive
from .files.attempt_folders import purge_unsent
from .grid.run import PATIENCE_SECONDS, Run
from .process.process_tags import tagged
from .requests import (
    Address,
    Blob,
    GatewayStuck,
    Layout,
    Mark,
    Read,
    SiteStart,
    UnsoundJournal,
    Write,
    site_place,
)
from .site.store import Store

# After this long, a command reads a site's journal instead of waiting for its answer.
SHORT_TIMEOUT_SECONDS = 2


class Client:
    """Reaches one run of a grid through the gateway on this machine."""

    def __init__(self, address: Address) -> None:
        self.address, self._run = address, Run(address)
        # The jobs of a private grid inherit the variables in this file.
        self._environment = self._run.folder / "environment.json"
        self._stuck: GatewayStuck | None = None

    @classmethod
    def of_new_run(cls, state: Path, cluster: str | None) -> Self:
        home = mkdtemp(prefix="peergrid-", dir="/tmp")  # A socket's path must be short.
        return cls(Address(secrets.token_hex(8), secrets.token_hex(32), str(state), home, cluster))

    def start(self) -> None:
        """Starts the gateway and any private Ray, whose jobs get this process's environment."""
        try:
            if not self.address.cluster:
                write_private(self._environment, json.dumps(dict(os.environ)).encode())
            self._run.start()
        except OSError as error:
            raise EngineError(f"cannot write in {self._run.folder}: {error.strerror}") from None

    def is_answered(self) -> bool:
        return self._run.is_answered()

    def check_labels(self, layout: Layout) -> None:
        """Raises an error unless each new site has a node with its labels."""
        self._run.call("check_labels", layout)

    def spread(self, grid_json: bytes) -> list[str]:
        """Gives every node the grid's files, and returns notices for the user."""
        return list(self._run.call("supervise", "spread", grid_json))

    def configure(self, layout: Layout) -> dict[int, SiteStart | UnsoundJournal]:
        """Starts the peers that lack a process, and rebuilds the others if the layout is new."""
        layout = replace(layout, is_on_a_cluster=bool(self.address.cluster))
        if not self.address.cluster:
            layout = replace(layout, environment=json.loads(self._environment.read_bytes()))
        return dict(self._run.call("supervise", "configure", layout))

    def ask(self, site: int, seconds: float, method: str, *arguments: object) -> Any:
        """Calls a method of the site's `LiveActor`."""
        (answer,) = self.ask_all([site], seconds, method, *arguments)
        if isinstance(answer, EngineError):
            raise answer
        return answer

    def ask_all(self, sites: Sequence[int], seconds: float, *request: object) -> list[Any]:
        """Calls a method of each site, and returns each one's answer or error.

        Once the gateway has been found stuck, further calls with the short timeout fail at once.
        """
        is_short, places = seconds == SHORT_TIMEOUT_SECONDS, list(map(site_place, sites))
        if is_short and self._stuck:
            raise self._stuck
        try:
            patience = SHORT_TIMEOUT_SECONDS if is_short else PATIENCE_SECONDS
            return list(self._run.call("ask", places, seconds, *request, patience=patience))
        except GatewayStuck as error:
            self._stuck = error
            raise

    def close(self) -> None:
        """Ends the grid's actors on every node."""
        self._run.call("close")

    def clean_up(self) -> None:
        """Ends all that is left of the run on this machine."""
        processes = tagged(self._run.tag)
        self._run.clean_up()
        # The killed processes stay listed until init reaps them, so wait for that.
        psutil.wait_procs(processes, timeout=3)


class Journal:
    """The files that this machine has of one site's journal: the journal itself, or copies."""

    def __init__(self, state: Path, site: int) -> None:
        self._state, self._site, self._folder = state, site, state / site_place(site)
        self.path = self._folder / FILE
        # This copy is made when a site on another machine stops.
        self.last_copy = self._folder / "copy.sqlite"

    @property
    def is_here(self) -> bool:
        return any(path.exists() for path in self._files())

    def read(self, mark: Mark | None, method: str, *arguments: object) -> Any:
        """Calls a method of `Store` on the most recent of this machine's files of the journal.

        Raises UnsoundJournal if the journal is older than `mark`.
        """
        path = self.path
        try:
            path = _furthest([*self._files(), self.last_copy]) or path
            if path.name == FILE:
                check(path.parent, self._site, marks_of(path.parent, mark))
            store = Store(path, self._site, to_write=False)
            # Large files are only in the site's own folder, even when a copy of the journal is
            # read.
            store.payloads.blobs.folder = self._folder / "files"
            with closing(store.database):
                return getattr(store, method)(*arguments)
        except (sqlite3.Error, zlib.error, MsgspecError) as error:
            raise EngineError(f"its journal, {path}: {error}") from None

    def has_copies(self) -> bool:
        copy = copy_state_in(self.path)
        return bool(copy and any(len(voters) > 1 for voters in copy.voters))

    def seal(self) -> None:
        """Folds the write-ahead log into the journal's file. The site must have stopped."""
        with suppress(sqlite3.Error):
            store = Store(self.path, self._site)
            with closing(store.database):
                store.checkpoint()

    def purge(self, mark: Mark | None, now: int, age: int) -> int | None:
        """Purges old jobs while the grid is down, since the grid cannot start on a full disk.

        Returns the number of jobs. Returns None without purging if the journal is on another
        machine or is in use. A journal that has copies is not purged either, because only the
        running site can keep the copies equal.
        """
        if not self.path.exists():
            return None
        purge_unsent(self._folder, age / SECOND)
        (self._folder / BALLAST).unlink(missing_ok=True)
        if (descriptor := lock(self._folder / LOCK)) is None:
            return None
        try:
            check(self._folder, self._site, marks_of(self._folder, mark))
            if self.has_copies():
                return None
            store = Store(self.path, self._site)
            with closing(store.database):
                return store.purge(now - age)
        except sqlite3.Error as error:
            raise EngineError(f"its journal, {self.path}: {error}") from None
        finally:
            os.close(descriptor)

    def _files(self) -> list[Path]:
        return [self.path, *self._state.glob(f"{COPIES}/{self._site}/*/{FILE}")]


def _furthest(paths: list[Path]) -> Path | None:
    """Returns the most advanced of these journals. A site that moves leaves an old one behind."""
    found = {path: copy_state_in(path) for path in paths if path.exists()}
    positions = {path: one.position if one else (0, 0) for path, one in found.items()}
    return max(positions, key=positions.__getitem__, default=None)


class Cluster:
    """The batch system of a site. With a state folder, a refused login is remembered there."""

    def __init__(self, name: str, kind: str, prefix: Sequence[str], state: Path | None) -> None:
        from peergrid.peers.live.slurm.shell import Login
        from .slurm.shell import Shell
        from .slurm.workdir import DIALECTS

        self._dialect = DIALECTS[kind](())
        self._login = Login(state, list(prefix), name) if state else None
        self._shell = Shell(list(prefix), os.environ, login=self._login)

    def describe(self) -> tuple[str, list[str]]:
        """Returns the batch system's own listing of its nodes and partitions, and our groups."""
        from .slurm.shell import last_line

        dialect = self._dialect
        script = f"{dialect.preamble}nodes() {{ {dialect.hardware}; }}; step nodes nodes"
        try:
            replies = self._shell.steps(f"{script}; step groups id -Gn")
            code, text = replies["nodes"]
            if code:
                raise EngineError(last_line(text))
        except EngineError as error:
            raise EngineError(f"cannot ask {dialect.title} for its nodes: {error}") from None
        return text, replies["groups"].text.split()

    def resume(self, state: Path, site: int) -> None:
        """Forgets, on this machine, why the site stopped calling its cluster."""
        from peergrid.peers.live.slurm.shell import Stop
        from .slurm.workdir import PILOTS_STOPPED

        assert self._login
        self._login.stop.clear()
        Stop(state / site_place(site) / PILOTS_STOPPED).clear()

    @staticmethod
    def withdraw(layout: Layout, site: int, state: Path, may_repeat: bool) -> None:
        """Ends the batch jobs of a site that has stopped, whether or not it stopped cleanly."""
        from .slurm.workdir import Workdir

        workdir = Workdir.of(layout, site, str(state))
        try:
            workdir.withdraw()
        except EngineError as error:
            command = workdir.dialect.cancellation_of_all(workdir.label)
            raise EngineError(
                f"{layout.grid.names[site]} may still have jobs in {workdir.dialect.title}: "
                f"{error}. Run {'peergrid down again, or ' if may_repeat else ''}there: {command}"
            ) from None


def run_steps(
    prefix: Sequence[str], script: str, thinking_seconds: float
) -> Mapping[str, tuple[int, str]]:
    """Runs a script on a login node, and returns the exit code and the output of each `step`."""
    from .slurm.shell import LoginRefused, Shell

    try:
        return Shell(prefix, os.environ, thinking_seconds=thinking_seconds).steps(script)
    except LoginRefused as refusal:
        raise EngineError(
            f"the login was refused ({refusal}), and is not tried again. "
            "It must work without a password, as with a key or ssh's ControlMaster"
        ) from None


def pack(sources: Mapping[Path, Path], upload: Write, skip: archive.Skip) -> list[Blob]:
    """Sends files and folders as one archive. `sources` gives the path for each name in it."""
    walks = [archive.walk(path, name, skip) for name, path in sources.items()]
    return archive.pack([entry for walk in walks for entry in walk], upload, skip)


def unpack(archives: Sequence[Blob], read: Read, folder: Path) -> list[Path]:
    """Unpacks archives, and returns the names that it made, each folder before its contents."""
    return sorted(archive.extract(archive.members_of(archives, read), folder))
