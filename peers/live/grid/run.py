"""One run of a live grid, as this machine sees it: its processes, its files and its gateway.

A *run* lasts from an `up` to its `down`. The *gateway* is the actor through which commands reach
the sites. The run's temporary folder has the sockets, and a `.pid` file for each of the run's
processes. Every node's state folder also gets the grid's config and the run's address, so that
commands can find the grid from any node. Nothing here loads Ray.
"""

import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from socket import gethostname
from typing import Any

import psutil
from msgspec import DecodeError, Struct, json

from peergrid.peers.journal.private_files import write_private
from peergrid.peers.live.process import process_tags
from peergrid.peers.live.requests import (
    ADDRESS_FILE,
    GRID_FILE,
    Address,
    GatewayStuck,
    NoAnswer,
    as_file,
)
from peergrid.peers.outcome import EngineError
from . import calls

RESTART_SECONDS = 10  # Ray has this long to bring a gateway back.
OPEN_SECONDS = 120
STUCK_SECONDS = 5
PATIENCE_SECONDS = 20  # A call waits this long for a sign of life from the gateway.
# While `guard.py` restarts a private Ray, it keeps a `.pid` file with this name.
RESTARTER = "restarter"
# Ray's agents need no watching, since the raylet stops if one of them dies.
RAY_PROCESSES = ("raylet", "gcs-server")


class Run:
    """Starts, calls and ends what one run has on this machine."""

    def __init__(self, address: Address) -> None:
        self.address, self.folder, self.tag = address, Path(address.home), f"{address.run}/"
        # A private grid's sites are started again from this file if its Ray dies.
        self.saved_layout = self.folder / "layout"
        # The starter writes here why it would not go on, since Ray's own words fill its log.
        self.refusal = self.folder / "refusal"

    def start(self) -> None:
        """Starts the gateway, and any private Ray, from a process that then exits."""
        environment = dict(os.environ)
        if not self.address.cluster:
            environment[process_tags.VARIABLE] = self.tag
        log = self.folder / "start.log"
        self.refusal.unlink(missing_ok=True)
        with log.open("wb") as file, suppress(subprocess.TimeoutExpired):
            starter = subprocess.run(
                command_for("starter"),
                input=json.encode(self.address),
                stdout=file,
                stderr=file,
                cwd=self.folder,
                env=environment,
                start_new_session=True,
                timeout=OPEN_SECONDS,
            )
            if not starter.returncode:
                return
        if self.refusal.exists():
            raise EngineError(self.refusal.read_text(encoding="utf-8"))
        last_line = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
        raise EngineError(f"Ray did not start the grid: {last_line or 'it gave no answer'}")

    def call(self, method: str, *arguments: object, patience: int = PATIENCE_SECONDS) -> Any:
        """Calls the gateway, and waits for one that restarts. Every call may safely be repeated."""
        socket, key = self.address.socket, self.address.key.encode()
        give_up = time.monotonic() + RESTART_SECONDS
        while self.folder.is_dir() and time.monotonic() < give_up:
            try:
                # During a restart of Ray, the gateway may be up before the sites.
                if not self.living(RESTARTER):
                    return calls.call(socket, key, patience, method, *arguments)
                give_up = time.monotonic() + RESTART_SECONDS
            except TimeoutError:
                raise GatewayStuck("the grid's gateway does not answer: run peergrid up") from None
            except EOFError:
                if method == "close":
                    return None
                give_up = time.monotonic() + RESTART_SECONDS
            except OSError:
                pass
            time.sleep(0.1)
        raise NoAnswer("the grid does not answer: run peergrid up")

    def is_answered(self) -> bool:
        """Whether the gateway answers.

        A stuck gateway is killed, so that Ray replaces it, and the new one is then asked.
        """
        if self.has_lost_its_ray():
            return False
        for _ in range(2):
            try:
                self.call("ready", patience=STUCK_SECONDS)
            except GatewayStuck:
                process_tags.kill_all(partial(list, self.living("gateway")))
            except NoAnswer:
                break
            else:
                return True
        return False

    def has_lost_its_ray(self) -> bool:
        """Whether a private Ray was started, and a process that it cannot do without has died."""
        was_started = (self.folder / f"{RAY_PROCESSES[0]}.pid").exists()
        return was_started and not all(map(self.living, RAY_PROCESSES))

    def make_folder(self) -> None:
        """Makes the run's temporary folder on this node, and checks that it is private."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        status = self.folder.lstat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(errno.EACCES, "it is open to another user", self.address.home)

    def announce(self, name: str, pid: int | None = None) -> Path:
        """Writes a `.pid` file for a process, which by default is the calling one.

        Actors on a Ray cluster do not have the run's tag in their environment, so they can be found
        only through these files.
        """
        path = self.folder / f"{name.replace('/', '-')}.pid"
        with suppress(OSError, psutil.Error):
            self.make_folder()
            process = psutil.Process(pid)
            path.write_bytes(json.encode((process.pid, process.create_time())))
        return path

    def living(self, names: str) -> list[psutil.Process]:
        """Returns the other living processes whose announced names match a glob pattern."""
        found = []
        with suppress(FileNotFoundError):
            for path in self.folder.glob(f"{names}.pid"):
                with suppress(OSError, DecodeError, psutil.Error):
                    pid, created = json.decode(path.read_bytes())
                    process = psutil.Process(pid)
                    if process.create_time() == created:
                        found.append(process)
        return [one for one in found if one.pid != os.getpid() and process_tags.is_alive(one)]

    def end_processes(self) -> None:
        """Kills all of the run's processes on this machine, except the caller."""
        found = self.living("*")
        process_tags.kill_all(lambda: [*found, *process_tags.tagged(self.tag)])

    def clean_up(self) -> None:
        self.end_processes()
        shutil.rmtree(self.folder, ignore_errors=True)


def command_for(module: str) -> list[str]:
    """Returns the command that runs a module of this package.

    Ray adds the folder of the script that starts it to its workers' `sys.path`. With Python's
    options -c and -P there is no such folder, so Ray adds neither a folder of peergrid's nor one of
    the user's.
    """
    return [sys.executable, "-P", "-c", f"from {__package__}.{module} import main; main()"]


class Conflict(EngineError):
    """A node's state folder belongs to another grid or another run."""


class _ConfigVersion(Struct):
    """The fields of `grid.json` that tell which grid it describes, and how recently."""

    version: int
    identity: str = ""


def adopt_grid_files(address: Address, grid_json: bytes) -> None:
    """Writes the grid's config and the run's address on this node, in place of an earlier run's."""
    folder, ours = Path(address.state), json.decode(grid_json, type=_ConfigVersion)
    where = f"{folder} on {gethostname()}"
    with suppress(FileNotFoundError, DecodeError):
        found = json.decode((folder / GRID_FILE).read_bytes(), type=_ConfigVersion)
        if found.identity != ours.identity:
            raise Conflict(f"{where} holds another grid: remove it there, or give another --state")
        if found.version > ours.version:
            raise Conflict(f"{where} has a later list of sites: run peergrid up there")
    with suppress(FileNotFoundError, DecodeError):
        earlier = json.decode((folder / ADDRESS_FILE).read_bytes(), type=Address)
        if earlier.run != address.run:
            if Run(earlier).is_answered():
                raise Conflict(f"{where} is up already: run peergrid down there")
            Run(earlier).clean_up()
    for name, content in ((GRID_FILE, grid_json), (ADDRESS_FILE, as_file(address))):
        if not ((folder / name).exists() and (folder / name).read_bytes() == content):
            write_private(folder / name, content)
    folder.chmod(0o700)


def forget_address(address: Address) -> None:
    """Deletes the address file on this node, unless it is another run's."""
    path = Path(address.state, ADDRESS_FILE)
    with suppress(OSError, DecodeError):
        if json.decode(path.read_bytes(), type=Address).run == address.run:
            path.unlink()
