"""Starts a job's command through a shell, which waits until the process has been set up.

While the shell waits, the watchdog binds it to its CPUs and attaches its *kill switch*, which kills
the job if the watchdog dies. Python could do both between fork and exec. But it would then have to
copy the watchdog's memory map for each job, which takes several times as long as all the rest of a
short job.
"""

import errno
import os
import re
import shutil
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from threading import Lock
from typing import Any

from peergrid.policies.model.timebase import from_seconds
from .kernel import KillSwitch

NOT_RUNNABLE, NOT_FOUND = 126, 127  # These are a shell's exit codes.
_SHELL = (b"/bin/sh", b"-c", b'read -r PEERGRID_GO && exec "$@" </dev/null', b"peergrid")
_OF_A_SHELL = re.compile(
    rb"IFS|OPTIND|OPTERR|PPID|PS[124]|RANDOM|LINENO|SECONDS|BASH|BASHOPTS|SHELLOPTS|PEERGRID_GO"
)


class JobProcess(Popen[bytes]):
    """A process that notes, when it ends, the CPU time and memory that it and its children used."""

    cpu_time: int | None = None
    peak_memory: int | None = None
    _parents_peak = 0  # This is the watchdog's own peak when it was last read. It never falls.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._reaping = Lock()
        super().__init__(*arguments, **options)

    def poll(self) -> int | None:
        # If the lock is taken, another thread is already waiting for the process.
        if self._reaping.acquire(blocking=False):
            try:
                self._reap(os.WNOHANG)
            finally:
                self._reaping.release()
        return self.returncode

    def wait_for_end(self) -> int:
        with self._reaping:
            self._reap(0)
        return self.wait()

    def _reap(self, options: int) -> None:
        if self.returncode is not None:
            return
        pid, status, usage = os.wait4(self.pid, options)
        if pid:
            self.cpu_time = from_seconds(usage.ru_utime + usage.ru_stime)
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            self.peak_memory = peak if self._is_its_own(peak) else None
            self.returncode = os.waitstatus_to_exitcode(status)

    @classmethod
    def _is_its_own(cls, peak: int) -> bool:
        """Whether a peak of memory is really the job's own.

        Linux starts a new process with its parent's peak, so only a figure above the watchdog's
        peak says anything about the job.
        """
        if sys.platform == "linux" and peak > cls._parents_peak:
            status = Path("/proc/self/status").read_bytes()
            cls._parents_peak = 1024 * int(status.partition(b"VmHWM:")[2].split()[0])
        return peak > cls._parents_peak


def spawn(
    command: list[bytes],
    environment: dict[bytes, bytes],
    directory: bytes,
    is_one_stream: bool = False,
) -> JobProcess:
    """Starts the shell. The command runs after `release`, and never if this process dies first."""
    plain = {name: value for name, value in environment.items() if _is_passed_on(name)}
    if others := {name: value for name, value in environment.items() if name not in plain}:
        words, carriers = env_command(others)
        plain |= carriers
        # `env` would mistake a program with a = in its name for a variable, so `nice` starts it.
        if b"=" in command[0]:
            command = [b"nice", b"-n0", *command]
        command = [*words, *command]
    return JobProcess(
        [*_SHELL, *command],
        bufsize=0,
        cwd=directory,
        env=plain,
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT if is_one_stream else PIPE,
        start_new_session=True,
    )


def env_command(variables: dict[bytes, bytes]) -> tuple[list[bytes], dict[bytes, bytes]]:
    """Returns an `env` command that sets these variables, and the variables that it must inherit.

    This is for variables that a shell cannot pass on. All users can see a command's arguments, so
    `env` reads the values from *carrier* variables with plain names. A shell's functions and
    settings are not secret. They are given as arguments, which works with any version of `env`.
    """
    carriers, pairs, seen = dict[bytes, bytes](), [], []
    for name, value in variables.items():
        if name.startswith(b"BASH_FUNC_") or _OF_A_SHELL.fullmatch(name):
            seen.append(name + b"=" + value)
            continue
        carriers[carrier := b"PEERGRID_VALUE_%d" % len(carriers)] = value
        pairs.append(b"'%b='${%b}" % (re.sub(rb"['\\]", rb"\\\g<0>", name), carrier))
    script = b" ".join([*(b"-u " + carrier for carrier in carriers), b"--", *pairs])
    return [b"/usr/bin/env", *([b"-S", script] if carriers else [b"--"]), *seen], carriers


def release(process: Popen[bytes], kill_switch: KillSwitch, cpus: list[int]) -> None:
    """Attaches the kill switch, sets the CPUs, and lets the shell run its command."""
    assert process.stdin
    with process.stdin:
        kill_switch.attach(process.pid)
        if cpus:
            os.sched_setaffinity(process.pid, cpus)
        process.stdin.write(b"\n")


def start_error(
    code: int, program: bytes, environment: dict[bytes, bytes], directory: bytes
) -> OSError | None:
    """Returns why a program did not start, if its exit code and its file both suggest that."""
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
    """Whether a shell passes a variable on. It drops odd names, and resets its own variables."""
    return bool(re.fullmatch(rb"[A-Za-z_]\w*", name)) and not _OF_A_SHELL.fullmatch(name)
