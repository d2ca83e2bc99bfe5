"""Every process of a live grid inherits a tag, by which it is found wherever it has moved.

Tags nest: `RUN/` is on all of a private grid, `RUN/SITE/` on a site's watchdog and jobs, and
`RUN/SITE/JOB.ATTEMPT/` on one attempt.
"""

import os
import time
from contextlib import suppress

import psutil

VARIABLE = "PEERGRID_MARK"
TIMEOUT_SECONDS = 10  # a process that is stuck in the kernel cannot be killed


def kill_tagged(tag: str) -> None:
    """Kills every process under this tag but the caller, and waits until they are dead."""
    give_up = time.monotonic() + TIMEOUT_SECONDS
    dying: set[psutil.Process] = set()
    while time.monotonic() < give_up:
        dying = {process for process in dying | tagged(tag) if _is_alive(process)}
        if not dying:
            return
        for process in dying:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def await_deaths(processes: list[psutil.Process]) -> None:
    give_up = time.monotonic() + TIMEOUT_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < give_up:
        time.sleep(0.01)


def tagged(tag: str) -> set[psutil.Process]:
    found = set()
    for pid in set(psutil.pids()) - {os.getpid()}:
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
