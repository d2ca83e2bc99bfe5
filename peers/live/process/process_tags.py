"""Finds and kills a live grid's processes by a tag in their environment.

Children inherit the tag, so they are found even if they leave their process group. Tags are like
paths, and a process is *under* every tag with which its own tag begins. All the processes of a grid
on a private Ray are under `RUN/`. A site's watchdog and jobs are under `RUN/SITE/`, and the
processes of one attempt are under `RUN/SITE/JOB.ATTEMPT/`.
"""

import io
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

VARIABLE = "PEERGRID_MARK"
# Killing is given up after this long, since a process that is stuck in the kernel cannot die.
TIMEOUT_SECONDS = 10
# Beyond this many process ids, listing all processes is quicker than trying each id.
MOST_IDS_TRIED = 50


def kill_tagged(tag: str, after: int | None = None) -> None:
    """Kills every process under this tag except the caller, and waits until they are dead."""
    kill_all(lambda: tagged(tag, after))


def kill_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    """Kills what `find` returns until nothing is left, since processes may fork meanwhile."""
    give_up = time.monotonic() + TIMEOUT_SECONDS
    dying: set[psutil.Process] = set()
    while time.monotonic() < give_up:
        dying = set(filter(is_alive, dying.union(find())))
        if not dying:
            return
        # The oldest die first, or a watchdog could take its job's death for the job's own failure.
        for process in sorted(dying, key=psutil.Process.create_time):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def tagged(tag: str, after: int | None = None) -> set[psutil.Process]:
    """Returns the processes under this tag, with their descendants.

    With `after`, the search may skip all process ids up to that one, which is faster. `after` must
    be the id of a process that began only a moment ago, but earlier than every process that is to
    be found.
    """
    found = set()
    for pid in set(_suspects(tag, after)) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(VARIABLE, "").startswith(tag):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}


def _suspects(tag: str, after: int | None) -> Iterable[int]:
    """Returns the process ids that are worth checking.

    Checking every process would take most of a short job's time. Linux gives out ids in order, so
    only those since `after` can be new.
    """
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
