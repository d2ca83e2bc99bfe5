"""Every process of a live grid inherits a tag, by which it is found wherever it has moved.

Tags nest: `RUN/` is on all of a private grid, `RUN/SITE/` on a site's watchdog and jobs, and
`RUN/SITE/JOB.ATTEMPT/` on one attempt.
"""

import os
import time
from collections.abc import Callable, Iterable, Set
from contextlib import suppress

import psutil

VARIABLE = "PEERGRID_MARK"
TIMEOUT_SECONDS = 10  # a process that is stuck in the kernel cannot be killed


def kill_tagged(tag: str, strangers: Set[int] = frozenset()) -> None:
    """Kills every process under this tag but the caller, and waits until they are dead."""
    kill_all(lambda: tagged(tag, strangers))


def kill_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    """It looks again and again, since they may have children meanwhile."""
    give_up = time.monotonic() + TIMEOUT_SECONDS
    dying: set[psutil.Process] = set()
    while time.monotonic() < give_up:
        dying = set(filter(_is_alive, dying.union(find())))
        if not dying:
            return
        for process in dying:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def tagged(tag: str, strangers: Set[int] = frozenset()) -> set[psutil.Process]:
    """`strangers` are known not to have it. To look at each process takes most of a short job."""
    found = set()
    for pid in set(psutil.pids()) - strangers - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(VARIABLE, "").startswith(tag):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
