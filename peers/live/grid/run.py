"""One run of a live grid, as this machine sees it: its folder, its processes and its gateway.

Nothing here loads Ray.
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
from typing import Any

import psutil
from msgspec import DecodeError, json

from peergrid.peers.live.process import process_tags
from peergrid.peers.live.requests import Address, Mute, Silent
from peergrid.peers.simulation.outcome import EngineError
from . import calls

RESTART_SECONDS = 10  # for Ray to bring a gateway back
OPEN_SECONDS = 120
STUCK_SECONDS = 5
PATIENCE_SECONDS = 20  # for a sign of life from it
RESTARTER = "restarter"  # the guard has this name while it starts a private Ray again
RAY_PROCESSES = ("raylet", "gcs-server")  # the raylet stops if one of its agents dies


class Run:
    def __init__(self, address: Address) -> None:
        self.address, self.home, self.tag = address, Path(address.home), f"{address.run}/"
        self.saved_layout = self.home / "layout"  # of a private grid, for when its Ray dies

    def start(self) -> None:
        """Starts the gateway, and any private Ray, from a process that then exits."""
        environment = dict(os.environ)
        if not self.address.cluster:
            environment[process_tags.VARIABLE] = self.tag
        log = self.home / "start.log"
        with log.open("wb") as file, suppress(subprocess.TimeoutExpired):
            starter = subprocess.run(
                command_for("starter"),
                input=json.encode(self.address),
                stdout=file,
                stderr=file,
                cwd=self.home,
                env=environment,
                start_new_session=True,
                timeout=OPEN_SECONDS,
            )
            if not starter.returncode:
                return
        last_words = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
        raise EngineError(f"Ray did not start the grid: {last_words or 'it gave no answer'}")

    def call(self, method: str, *arguments: object, patience: int = PATIENCE_SECONDS) -> Any:
        """Calls the gateway, and waits for one that restarts. Every call may safely be repeated."""
        socket, key = self.address.socket, self.address.key.encode()
        give_up = time.monotonic() + RESTART_SECONDS
        while self.home.is_dir() and time.monotonic() < give_up:
            try:
                if not self.living(RESTARTER):  # or the gateway may be up before the sites
                    return calls.call(socket, key, patience, method, *arguments)
                give_up = time.monotonic() + RESTART_SECONDS
            except TimeoutError:
                raise Mute("the grid's gateway does not answer: run peergrid up") from None
            except EOFError:
                if method == "close":
                    return None
                give_up = time.monotonic() + RESTART_SECONDS
            except OSError:
                pass
            time.sleep(0.1)
        raise Silent("the grid does not answer: run peergrid up")

    def is_answered(self) -> bool:
        """A gateway that is stuck is replaced first."""
        if self.has_lost_its_ray():
            return False
        for _ in range(2):
            try:
                self.call("ready", patience=STUCK_SECONDS)
            except Mute:
                process_tags.kill_all(partial(list, self.living("gateway")))
            except Silent:
                break
            else:
                return True
        return False

    def has_lost_its_ray(self) -> bool:
        """Whether a private Ray was started, and a process that it cannot do without has died."""
        was_started = (self.home / f"{RAY_PROCESSES[0]}.pid").exists()
        return was_started and not all(map(self.living, RAY_PROCESSES))

    def make_home(self) -> None:
        """On any node of the grid."""
        self.home.mkdir(mode=0o700, exist_ok=True)
        if (status := self.home.lstat()).st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(errno.EACCES, "it is open to another user", self.address.home)

    def announce(self, name: str, pid: int | None = None) -> Path:
        """Notes a process in a file, by default this one. A cluster's actors have no tag."""
        path = self.home / f"{name.replace('/', '-')}.pid"
        with suppress(OSError, psutil.Error):
            self.make_home()
            process = psutil.Process(pid)
            path.write_bytes(json.encode((process.pid, process.create_time())))
        return path

    def living(self, names: str) -> list[psutil.Process]:
        """The other processes that were announced under a name that fits this pattern."""
        found = []
        with suppress(FileNotFoundError):
            for path in self.home.glob(f"{names}.pid"):
                with suppress(OSError, DecodeError, psutil.Error):
                    pid, created = json.decode(path.read_bytes())
                    if (process := psutil.Process(pid)).create_time() == created:
                        found.append(process)
        return [one for one in found if one.pid != os.getpid() and process_tags.is_alive(one)]

    def end_processes(self) -> None:
        """Kills all of the run's processes on this machine, but for the caller."""
        found = self.living("*")
        process_tags.kill_all(lambda: [*found, *process_tags.tagged(self.tag)])

    def clean_up(self) -> None:
        self.end_processes()
        shutil.rmtree(self.home, ignore_errors=True)


def command_for(module: str) -> list[str]:
    """With -c and -P, Ray has no folder of ours or the user's to put on its workers' path."""
    return [sys.executable, "-P", "-c", f"from {__package__}.{module} import main; main()"]
