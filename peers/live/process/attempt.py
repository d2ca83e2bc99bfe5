"""One real command under the watchdog: its start, its limits, its logs and its end.

A stop begins with SIGTERM, and ends with SIGKILL after the job's grace, or when its grant does.
Its time limit goes by the time for which the machine has been awake, and its grant by steady time.
"""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from errno import ENOENT
from pathlib import Path
from threading import Lock

import psutil
from msgspec import Struct, msgpack

from peergrid.peers.live.requests import ExitStatus, LogFiles
from peergrid.peers.live.site.presence import left_alone_until
from peergrid.peers.live.system_clocks import awake_time, steady_time, wall_time
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import FULL_RATE, NEVER, SECOND
from . import process_tags
from .job_logs import JobLogs
from .kernel import KillSwitch
from .spawning import NOT_FOUND, NOT_RUNNABLE, JobProcess, error_behind, release, spawn

NOTE = "note"  # within an attempt's folder
WEIGH_EVERY = SECOND
BRIEF = SECOND // 2  # too short for the system to have gone through all its process ids
LOGS_AFTER_END = 2 * SECOND  # in case a process that has escaped keeps them open
LOOK_SECONDS = 0.1


class Launch(Struct, tag=True):
    folder: str  # names the attempt
    command: list[bytes]
    environment: dict[bytes, bytes]
    directory: bytes
    limit: int
    deadline: int  # a steady time
    margin: int  # it is dead this much sooner, so that a busy watchdog is not taken for stuck
    grace: int
    cpus: list[int]  # none for any
    memory: int  # 0 for any
    problem: str | None  # for which it fails without a start
    home_presence: str | None = None  # that file, if its home is on this machine
    log_files: LogFiles | None = None
    is_one_stream: bool = False  # its errors go where its output does


class Attempt:
    def __init__(self, launch: Launch) -> None:
        self.folder = Path(launch.folder)
        self.deadline = launch.deadline
        self._launch = launch
        self._process: JobProcess | None = None
        self._started, self._paced = wall_time(), awake_time()
        self._born = steady_time()
        self._rate, self._owed = FULL_RATE, launch.limit * FULL_RATE
        self._next_weighing = self._born + WEIGH_EVERY if launch.memory else NEVER
        self._status: ExitStatus | None = None  # set once, when it is over or is being stopped
        self._kill_at = NEVER  # while it has its grace
        self._kill_switch: KillSwitch | None = None
        self._lock = Lock()
        if self.deadline - launch.margin <= self._born:
            too_late = self._started - max(0, self._born - self.deadline)
            self._status = ExitStatus(Ending.EXPIRED, too_late, too_late)
        elif launch.problem:
            self._status = ExitStatus(
                Ending.ERRED, self._started, self._started, None, [launch.problem]
            )

    @property
    def latest(self) -> int:
        """When it must be dead, even if that costs the watchdog and its other jobs."""
        return NEVER if self._status and self._kill_at == NEVER else self.deadline

    @property
    def sleeps_with_its_home(self) -> bool:
        return self._launch.home_presence is not None

    def start(self) -> None:
        if self._status:
            return
        launch = self._launch
        try:
            self._kill_switch = KillSwitch()
            self._process = spawn(
                launch.command, launch.environment, launch.directory, launch.is_one_stream
            )
            release(self._process, self._kill_switch, launch.cpus)
        except OSError as error:
            code = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
            remarks = [_why_not(launch, error)]
            self._status = ExitStatus(Ending.ERRED, self._started, wall_time(), code, remarks)

    def watch(self, now: int, slept: int) -> int:
        """Does what is due, and says when to look again. `slept` is steady less awake time."""
        launch = self._launch
        notice = launch.margin + min(launch.grace, 2 * launch.margin)
        if launch.home_presence and now >= self.deadline - notice:
            self.deadline = max(self.deadline, left_alone_until(launch.home_presence, now))
        last = self.deadline - launch.margin
        expiry = self.deadline - notice  # a new grant may come until then
        limit = self._paced + slept + self._owed // self._rate if self._rate else NEVER
        if not self._status and now >= min(limit, expiry):
            self.stop(Ending.TIMEOUT if limit <= expiry else Ending.EXPIRED)
        if not self._status and now >= self._next_weighing:
            self._next_weighing = now + WEIGH_EVERY
            self._weigh()
        if not self._status:
            return min(limit, expiry, self._next_weighing)
        if self._kill_at < NEVER and now >= min(self._kill_at, last):
            self.stop(self._status.ending, most_grace=0)
        return min(self._kill_at, last) if self._kill_at < NEVER else NEVER

    def pace(self, rate: int) -> None:
        """Limits count service received. The operating system does the sharing of CPUs."""
        now = awake_time()
        self._owed -= (now - self._paced) * self._rate
        self._paced, self._rate = now, rate
        self._signal(signal.SIGCONT if rate else signal.SIGSTOP)

    def stop(self, ending: Ending, most_grace: int = NEVER, remarks: Sequence[str] = ()) -> None:
        with self._lock:
            is_over = not self._process or self._process.poll() is not None
            if self._kill_at == NEVER and (self._status or is_over):
                return
            if (grace := min(most_grace, self._launch.grace)) and not self._status:
                self._signal(signal.SIGTERM)
                self._signal(signal.SIGCONT)
            self._status = self._status or ExitStatus(ending, self._started, 0, None, [*remarks])
            self._kill_at = min(self._kill_at, steady_time() + grace)
            if not grace:
                self._kill()

    def follow(self) -> ExitStatus:
        """Returns once nothing of the attempt is left running."""
        if process := self._process:
            remarks: list[str] = []
            logs = JobLogs(process, self.folder, self._launch.log_files, remarks)
            while logs.open and process.poll() is None:  # a child may keep them open
                logs.copy(LOOK_SECONDS)
            code, launch = process.wait_for_end(), self._launch
            if error := error_behind(code, launch.command[0], launch.environment, launch.directory):
                remarks.append(_why_not(launch, error))
            while self._kill_at < NEVER and self._signal(0):  # a shell ends before its children
                logs.copy(0.02)
            with self._lock:
                ending, code = (
                    Ending.ERRED if code else Ending.COMPLETED,
                    code if code >= 0 else 128 - code,
                )
                self._status = self._status or ExitStatus(ending, self._started, 0, code)
                self._kill()
                self._process = None
            tag = launch.environment[process_tags.VARIABLE.encode()]
            is_brief = steady_time() < self._born + BRIEF
            process_tags.kill_tagged(os.fsdecode(tag), process.pid if is_brief else None)
            give_up = steady_time() + LOGS_AFTER_END
            while logs.open and steady_time() < give_up:
                logs.copy(LOOK_SECONDS)
            logs.close()
            self._status.remarks += remarks
            self._status.cpu_time, self._status.peak_memory = process.cpu_time, process.peak_memory
        if self._kill_switch:
            self._kill_switch.close()
        assert self._status
        with suppress(OSError):  # for a site that dies before it has saved the status
            (self.folder / NOTE).write_bytes(msgpack.encode(self._status))
        return self._status

    def _kill(self) -> None:
        assert self._status
        self._signal(signal.SIGKILL)
        self._kill_at, self._status.ended = NEVER, self._status.ended or wall_time()

    def _weigh(self) -> None:
        """Memory that its processes share counts once, which is slow to find out."""
        with suppress(psutil.Error):
            if not (process := self._process):
                return
            family = [first := psutil.Process(process.pid), *first.children(recursive=True)]
            if sum(one.memory_info().rss for one in family) <= self._launch.memory:
                return
            sizes = (one.memory_full_info() for one in family)
            used = sum(getattr(size, "pss", size.uss) for size in sizes)
            if used > self._launch.memory:
                remark = f"it was killed for using {used / 1e6:,.0f} MB, which is over its --memory"
                self.stop(Ending.ERRED, most_grace=0, remarks=[remark])

    def _signal(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            if process := self._process:
                os.killpg(process.pid, number)
                return True
        return False


def _why_not(launch: Launch, error: OSError) -> str:
    program = launch.command[0].decode(errors="replace")
    directory, machine = launch.directory.decode(errors="replace"), os.uname().nodename
    if error.filename == launch.directory:
        return f"cannot enter {directory} on {machine}: {error.strerror}. Do the sites share it?"
    is_relative = "/" in program and program[0] != "/" and directory.startswith(launch.folder)
    hint = ". It runs in a new folder, unless you give --chdir"
    return f"cannot run {program}: {error.strerror}{hint * (is_relative and error.errno == ENOENT)}"
