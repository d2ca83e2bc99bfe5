"""Starts a private Ray again, with the grid's sites, when its raylet or its GCS server dies.

Ray restarts actors, but not itself. This small process has the run's tag, so `down` ends it with
the rest. It acts only under the state folder's lock, which `up` and `down` hold while they work.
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
MOST_RESTARTS, WITHIN_SECONDS = 5, 600  # A restart counts whether it fails or Ray soon dies again.


def main() -> None:
    guard(Run(json.decode(sys.stdin.buffer.read(), type=Address)))


def guard(run: Run) -> None:
    """Watches Ray until it gives up. The grid is then down, as after a loss of power."""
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
