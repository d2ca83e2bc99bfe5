"""Starts a command behind a shell, which holds it back until it has its kill switch and CPUs.

Python could set those between fork and exec. But it would then copy the watchdog for each job,
which takes several times as long as all else that a short job needs.
"""

import errno
import os
import re
import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

from .kernel import KillSwitch

NOT_RUNNABLE, NOT_FOUND = 126, 127  # a shell's exit codes
_SHELL = (b"/bin/sh", b"-c", b'read -r PEERGRID_GO && exec "$@" </dev/null', b"peergrid")
_OF_A_SHELL = re.compile(
    rb"IFS|OPTIND|OPTERR|PPID|PS[124]|RANDOM|LINENO|SECONDS|BASH|BASHOPTS|SHELLOPTS|PEERGRID_GO"
)


def spawn(
    command: list[bytes],
    environment: dict[bytes, bytes],
    directory: bytes,
    is_one_stream: bool = False,
) -> Popen[bytes]:
    """It never runs if this process dies before its `release`."""
    plain = {name: value for name, value in environment.items() if _is_passed_on(name)}
    if others := [b"=".join(pair) for pair in environment.items() if pair[0] not in plain]:
        # With a = in its name, env would take the program for one more variable.
        command = [
            b"/usr/bin/env",
            b"--",
            *others,
            *[b"nice", b"-n0"] * (b"=" in command[0]),
            *command,
        ]
    return Popen(
        [*_SHELL, *command],
        bufsize=0,
        cwd=directory,
        env=plain,
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT if is_one_stream else PIPE,
        start_new_session=True,
    )


def release(process: Popen[bytes], kill_switch: KillSwitch, cpus: list[int]) -> None:
    assert process.stdin
    with process.stdin:
        kill_switch.attach(process.pid)
        if cpus:
            os.sched_setaffinity(process.pid, cpus)
        process.stdin.write(b"\n")


def error_behind(
    code: int, program: bytes, environment: dict[bytes, bytes], directory: bytes
) -> OSError | None:
    """Why the program did not start, if the exit code and a look at its file agree on that."""
    if code not in (NOT_RUNNABLE, NOT_FOUND):
        return None
    name, folder = os.fsdecode(program), Path(os.fsdecode(directory))
    path = os.fsdecode(environment.get(b"PATH", os.defpath)).split(os.pathsep)
    found = (shutil.which(folder / one / name) for one in ([""] if "/" in name else path))
    if not (file := next(filter(None, found), None)):
        number = errno.ENOENT if code == NOT_FOUND else errno.EACCES
        return OSError(number, os.strerror(number))
    with suppress(OSError), Path(file).open("rb") as script:
        line = re.match(r"#!\s*(\S+)", script.readline(256).decode(errors="replace"))
        if line and not shutil.which(folder / line[1]):
            return OSError(errno.ENOEXEC, f"its first line names {line[1]}, which is not here")
    return None


@lru_cache(maxsize=1000)
def _is_passed_on(name: bytes) -> bool:
    """A shell drops variables with odd names, and resets its own."""
    return bool(re.fullmatch(rb"[A-Za-z_]\w*", name)) and not _OF_A_SHELL.fullmatch(name)
