"""Restarts a private Ray and the grid's sites, if Ray's raylet or its GCS server dies.

Ray restarts actors, but not itself, so this small process watches it. The process has the same tag
in its environment as the grid's other processes, so `down` ends it with them. It acts only while it
holds the state folder's lock, which `up` and `down` also hold while they work.
"""

import shutil
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from msgspec import json

from peergrid.peers.journal.private_files import locked
from peergrid.peers.live.requests import Address
from peergrid.peers.outcome import EngineError
from .run import RESTARTER, Run

LOOK_EVERY_SECONDS = 0.5
# The guard gives up after this many restarts within this time. Failed restarts count too.
MOST_RESTARTS, WITHIN_SECONDS = 5, 600


def main() -> None:
    guard(Run(json.decode(sys.stdin.buffer.read(), type=Address)))


def guard(run: Run) -> None:
    """Restarts Ray whenever it dies, unless it has died too often.

    If the guard gives up, the grid is down, as it would be after a loss of power.
    """
    restarts = deque[float](maxlen=MOST_RESTARTS)
    with suppress(OSError):  # The state folder may have been removed.
        while True:
            time.sleep(LOOK_EVERY_SECONDS)
            if not run.has_lost_its_ray():
                continue
            with locked(Path(run.address.state)):
                is_hopeless = (
                    len(restarts) == MOST_RESTARTS
                    and time.monotonic() - restarts[0] < WITHIN_SECONDS
                )
                if is_hopeless or not run.saved_layout.exists():  # `down` removes the saved layout.
                    break
                _restart(run)
                restarts.append(time.monotonic())
    run.clean_up()


def _restart(run: Run) -> None:
    notice = run.announce(RESTARTER)
    try:
        run.end_processes()
        shutil.rmtree(run.folder / "ray", ignore_errors=True)
        run.start()
    except EngineError:
        run.end_processes()
    finally:
        notice.unlink(missing_ok=True)
