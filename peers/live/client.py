"""Starting a live grid's gateway, and calling it. The calling process never loads Ray."""

import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from msgspec import DecodeError, Struct, json

from peergrid.peers.engines.outcome import EngineError
from .grid import calls
from .process import process_tags
from .requests import Mute, Silent

RESTART_SECONDS = 10  # for Ray to bring a gateway back
OPEN_SECONDS = 120
STUCK_SECONDS = 5
PATIENCE_SECONDS = 20  # for a sign of life from it


class Address(Struct):
    """Of one run of a grid, from an `up` to its `down`."""

    run: str
    key: str
    state: str  # the folder
    home: str  # a temporary folder, with a path that is short enough for sockets
    cluster: str | None  # None for a private Ray

    @property
    def socket(self) -> Path:
        return Path(self.home, "gateway")

    def call(self, method: str, *arguments: object, patience: int = PATIENCE_SECONDS) -> Any:
        """Every call to the gateway may safely be repeated."""
        give_up = time.monotonic() + RESTART_SECONDS
        while Path(self.home).is_dir() and time.monotonic() < give_up:
            try:
                return calls.call(self.socket, self.key.encode(), patience, method, *arguments)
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

    def make_home(self) -> None:
        """On any node of the grid."""
        (home := Path(self.home)).mkdir(mode=0o700, exist_ok=True)
        if (status := home.lstat()).st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(errno.EACCES, "it is open to another user", self.home)

    def announce(self, name: str) -> None:
        """An actor says where its process is, since Ray's own have no tag of ours."""
        process = psutil.Process()
        with suppress(OSError):
            self.make_home()
            path = Path(self.home, f"{name.replace('/', '-')}.pid")
            path.write_bytes(json.encode((process.pid, process.create_time())))

    def kill(self, names: str) -> None:
        """The actors on this machine whose names fit a pattern. Ray starts others, if it can."""
        found = []
        for path in Path(self.home).glob(f"{names}.pid"):
            with suppress(OSError, DecodeError, psutil.Error):
                pid, created = json.decode(path.read_bytes())
                if (process := psutil.Process(pid)).create_time() == created:
                    found.append(process)
        process_tags.kill_all(lambda: found)

    def is_answered(self) -> bool:
        """A gateway that is stuck is replaced first."""
        for _ in range(2):
            try:
                self.call("ready", patience=STUCK_SECONDS)
            except Mute:
                self.kill("gateway")
            except Silent:
                break
            else:
                return True
        return False

    def clean_up(self) -> None:
        """Ends all that is left of the run on this machine."""
        self.kill("*")
        process_tags.kill_tagged(f"{self.run}/")
        shutil.rmtree(self.home, ignore_errors=True)


def start_gateway(address: Address) -> None:
    """From a process of its own, which starts the private Ray too, and then exits."""
    environment = dict(os.environ)
    if not address.cluster:
        environment[process_tags.VARIABLE] = f"{address.run}/"
    # With -c and -P, Ray has no folder of ours or the user's to put on its workers' path.
    command = [sys.executable, "-P", "-c", f"from {__package__}.grid.starter import start; start()"]
    log = Path(address.home, "start.log")
    with log.open("wb") as file, suppress(subprocess.TimeoutExpired):
        starter = subprocess.run(
            command,
            input=json.encode(address),
            stdout=file,
            stderr=file,
            cwd=address.home,
            env=environment,
            start_new_session=True,
            timeout=OPEN_SECONDS,
        )
        if not starter.returncode:
            return
    last_words = log.read_text(errors="replace").strip().splitlines()[-1:]
    raise EngineError(f"Ray did not start the grid: {''.join(last_words) or 'it gave no answer'}")
