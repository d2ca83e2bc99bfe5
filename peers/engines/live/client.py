"""Starting a live grid's gateway, and calling it. The calling process never loads Ray."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from peergrid.peers.engines.outcome import EngineError
from . import process_tags

RESTART_SECONDS = 10  # for Ray to bring a gateway back
OPEN_SECONDS = 120


class Silent(EngineError):
    """No answer came. What was asked may yet be done."""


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

    def call(self, method: str, *arguments: object) -> Any:
        """Every call to the gateway may safely be repeated."""
        give_up = time.monotonic() + RESTART_SECONDS
        while Path(self.home).is_dir() and time.monotonic() < give_up:
            with suppress(OSError, AuthenticationError):
                try:
                    answer = self._exchange(method, arguments)
                except EOFError:
                    if method == "close":
                        return None
                    give_up = time.monotonic() + RESTART_SECONDS
                    continue
                if isinstance(answer, EngineError):
                    raise answer
                return answer
            time.sleep(0.1)
        raise Silent("the grid does not answer: run peergrid up")

    def _exchange(self, method: str, arguments: tuple[object, ...]) -> Any:
        with Client(str(self.socket), authkey=self.key.encode()) as gateway:
            gateway.send((method, arguments))
            return gateway.recv()


def start_gateway(address: Address) -> None:
    """From a process of its own, which starts the private Ray too, and then exits."""
    environment = dict(os.environ)
    if not address.cluster:
        environment[process_tags.VARIABLE] = f"{address.run}/"
    # With -c and -P, Ray has no folder of ours or the user's to put on its workers' path.
    command = [sys.executable, "-P", "-c", f"from {__package__}.starter import start; start()"]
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
