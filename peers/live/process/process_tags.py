"""Every process of a live grid inherits a tag, by which it is found wherever it has moved.

Tags nest: `RUN/` is on all of a private grid, `RUN/SITE/` on a site's watchdog and jobs, and
`RUN/SITE/JOB.ATTEMPT/` on one attempt.
"""

import io
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

VARIABLE = "PEERGRID_MARK"
TIMEOUT_SECONDS = 10  # a process that is stuck in the kernel cannot be killed
MOST_IDS_TRIED = 50  # one by one; beyond that, a list of all processes is quicker


def kill_tagged(tag: str, after: int | None = None) -> None:
    """Kills every process under this tag but the caller, and waits until they are dead."""
    kill_all(lambda: tagged(tag, after))


def kill_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    """It looks again and again, since they may have children meanwhile."""
    give_up = time.monotonic() + TIMEOUT_SECONDS
    dying: set[psutil.Process] = set()
    while time.monotonic() < give_up:
        dying = set(filter(is_alive, dying.union(find())))
        if not dying:
            return
        # Oldest first, or a watchdog could take its job's death for the job's own failure.
        for process in sorted(dying, key=psutil.Process.create_time):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def tagged(tag: str, after: int | None = None) -> set[psutil.Process]:
    """Give `after` only if it is a process that began a moment ago, and before all of these."""
    found = set()
    for pid in set(_suspects(tag, after)) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(VARIABLE, "").startswith(tag):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}


def _suspects(tag: str, after: int | None) -> Iterable[int]:
    """Linux gives out ids in turn. To look at every process would take most of a short job."""
    with suppress(OSError):
        if after and 0 <= (last := int(_read("sys/kernel/ns_last_pid"))) - after <= MOST_IDS_TRIED:
            return [pid for pid in range(after + 1, last + 1) if _mentions(pid, tag)]
    return psutil.pids()


def _mentions(pid: int, tag: str) -> bool:
    try:
        return tag.encode() in _read(f"{pid}/environ")
    except OSError:
        return False


def _read(name: str) -> bytes:
    with io.FileIO(f"/proc/{name}") as file:
        return file.readall()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
