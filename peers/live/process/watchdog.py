"""The watchdog is the parent process of a site's jobs. It stops them even if the site cannot.

The site sends `Launch` and `Steer` over a pipe, and gets back each attempt's exit status. The
watchdog stops a job at its time limit, or just before the end of its *grant*, which is the
permission from the job's home to run it until a deadline. It stops all jobs when the site is gone.

A stop begins with SIGTERM. It ends with SIGKILL after the job's grace, or sooner if the grant ends.
A time limit counts only the time for which the machine is awake. A grant is measured in *steady
time*, which goes on while the machine sleeps.

If the watchdog itself fails, the Linux kernel steps in, as `kernel.py` arranges. If the watchdog is
suspended, as by SIGSTOP, the kernel wakes it, and it ends only the jobs that are due to end. If it
is killed, or is stuck when a grant ends, the kernel ends all its jobs.

Every site has one of these processes, so this module must import little.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from errno import ENOENT
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from socket import gethostname
from subprocess import Popen
from threading import Lock, Thread
from typing import IO

import psutil
from msgspec import Struct, msgpack

from peergrid.peers.live.files import log_files
from peergrid.peers.live.files.blobs import room_in
from peergrid.peers.live.requests import STREAMS, ExitStatus, LogFiles
from peergrid.peers.live.site.presence import no_replacement_before
from peergrid.peers.live.system_clocks import STEADY, awake_time, steady_time, wall_time
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import FULL_RATE, MILLISECOND, NEVER, SECOND
from . import process_tags
from .kernel import Alarm, KillSwitch
from .spawning import NOT_FOUND, NOT_RUNNABLE, JobProcess, release, spawn, start_error

STATUS_FILE = "note"  # This file in an attempt's folder has its exit status.
CHECK_MEMORY_EVERY = SECOND
# Process ids cannot wrap around in so short a time. So all the children of a job this brief have
# higher ids than the job, which makes them quicker to find.
BRIEF = SECOND // 2
# Logs are read for this long after a job ends, in case a process that escaped the kill still writes
# to them.
LOGS_AFTER_END = 2 * SECOND
LOOK_SECONDS = 0.1
# The room on the disk is checked each time that a log has grown by this much.
LOOK_EVERY_BYTES = 2**18

WAKE_AFTER = 10 * MILLISECOND  # The kernel wakes a watchdog that is overdue by this much.


class Launch(Struct, tag=True):
    """The site's order to start an attempt."""

    folder: str  # The folder also serves as the attempt's name.
    command: list[bytes]
    environment: dict[bytes, bytes]
    directory: bytes
    limit: int
    deadline: int  # The grant ends at this steady time.
    # The job is killed this long before its deadline. The kernel kills the watchdog if a job is
    # still alive at its deadline, so this margin leaves a busy watchdog time to act.
    margin: int
    grace: int
    cpus: list[int]  # An empty list allows any CPU.
    memory: int  # This is a limit in bytes, or 0 for none.
    # If this is set, the attempt does not start, and fails with this text as its reason.
    problem: str | None
    # If the job's home is on this machine, this is the path of the file in which the home says how
    # long it will wait before it replaces an attempt. See `site/presence.py`.
    home_presence: str | None = None
    log_files: LogFiles | None = None
    is_one_stream: bool = False  # The job's standard error is merged into its standard output.


class Steer(Struct, tag=True):
    """The site's order to give an attempt another deadline or rate, or to stop it."""

    folder: str
    deadline: int | None = None
    rate: int | None = None
    ending: Ending | None = None
    most_grace: int = NEVER


def watch(site: Connection) -> None:
    """Carries out the site's orders until the site is gone, and then kills every job."""
    attempts: dict[str, Attempt] = {}
    sending, wake_up = Lock(), Alarm(STEADY, signal.SIGCONT)
    # These alarms kill the watchdog if a job outlives its grant. A home on this machine cannot
    # replace an attempt while the machine sleeps, so the alarm for that home's jobs uses a clock
    # that does not count sleep.
    kill, kill_awake = Alarm(STEADY, signal.SIGKILL), Alarm(time.CLOCK_MONOTONIC, signal.SIGKILL)
    unfollowed, followers = SimpleQueue[str | None](), 0
    orders = select.poll()
    orders.register(site, select.POLLIN)

    def set_kill_alarms(slept: int) -> None:
        granted = [one for one in list(attempts.values()) if one.deadline < NEVER]
        near = [one.latest for one in granted if one.sleeps_with_its_home]
        kill.set(min((o.latest for o in granted if not o.sleeps_with_its_home), default=NEVER))
        kill_awake.set(min((end - slept for end in near if end < NEVER), default=NEVER))

    def follow() -> None:
        while folder := unfollowed.get():
            exit_status = attempts[folder].follow()
            del attempts[folder]
            with sending, suppress(OSError):
                site.send_bytes(msgpack.encode((folder, exit_status)))

    try:
        while True:
            now, slept = _read_clocks()
            dues = [attempt.watch(now, slept) for attempt in list(attempts.values())]
            # The watchdog wakes at least once a second, since the timeout of `poll` does not count
            # time for which the machine sleeps.
            due = min([now - now % SECOND + SECOND, *dues])
            set_kill_alarms(slept)
            wake_up.set(max(due, now := steady_time()) + WAKE_AFTER)
            if not orders.poll(max(0, due - now) / MILLISECOND):
                continue
            order = msgpack.decode(site.recv_bytes(), type=Launch | Steer)
            if isinstance(order, Launch):
                attempts[order.folder] = Attempt(order)
                set_kill_alarms(slept)
                attempts[order.folder].start()
                unfollowed.put(order.folder)
                # Each attempt needs a thread. They are reused, since starting one is slow.
                if followers < len(attempts):
                    followers += 1
                    Thread(target=follow).start()
            elif steered := attempts.get(order.folder):
                _steer(steered, order)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    finally:
        for attempt in list(attempts.values()):
            attempt.stop(Ending.LOST, most_grace=0)
        kill.set(NEVER)
        kill_awake.set(NEVER)
        for _ in range(followers):
            unfollowed.put(None)


class Attempt:
    """One command under the watchdog: its start, its limits, its logs and its end.

    The main thread calls `start`, `watch`, `pace` and `stop`, while another thread waits in
    `follow`.
    """

    def __init__(self, launch: Launch) -> None:
        self.folder = Path(launch.folder)
        self.deadline = launch.deadline
        self._launch = launch
        self._process: JobProcess | None = None
        self._started, self._paced = wall_time(), awake_time()
        self._born = steady_time()
        self._rate, self._owed = FULL_RATE, launch.limit * FULL_RATE
        self._next_memory_check = self._born + CHECK_MEMORY_EVERY if launch.memory else NEVER
        # The status is set once, when the attempt is over or is being stopped.
        self._status: ExitStatus | None = None
        self._kill_at = NEVER  # This is set only during the grace after SIGTERM.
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
        """The time by which the job must be dead.

        If the job is still alive then, the kernel kills the watchdog and all its jobs.
        """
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
            remarks = [_start_failure(launch, error)]
            self._status = ExitStatus(Ending.ERRED, self._started, wall_time(), code, remarks)

    def watch(self, now: int, slept: int) -> int:
        """Does what is due, and returns the steady time at which to call again.

        `slept` is how long the machine has slept, which is the steady time less the awake time.
        """
        launch = self._launch
        # The job gets SIGTERM this long before its deadline, which leaves it some of its grace.
        notice = launch.margin + min(launch.grace, 2 * launch.margin)
        if launch.home_presence and now >= self.deadline - notice:
            self.deadline = max(self.deadline, no_replacement_before(launch.home_presence, now))
        last = self.deadline - launch.margin
        expiry = self.deadline - notice  # A new grant may come until then.
        limit = self._paced + slept + self._owed // self._rate if self._rate else NEVER
        if not self._status and now >= min(limit, expiry):
            self.stop(Ending.TIMEOUT if limit <= expiry else Ending.EXPIRED)
        if not self._status and now >= self._next_memory_check:
            self._next_memory_check = now + CHECK_MEMORY_EVERY
            self._check_memory()
        if not self._status:
            return min(limit, expiry, self._next_memory_check)
        if self._kill_at < NEVER and now >= min(self._kill_at, last):
            self.stop(self._status.ending, most_grace=0)
        return min(self._kill_at, last) if self._kill_at < NEVER else NEVER

    def pace(self, rate: int) -> None:
        """Suspends or resumes the job, and sets the rate at which it uses up its time limit.

        The operating system does the real sharing of CPUs.
        """
        now = awake_time()
        self._owed -= (now - self._paced) * self._rate
        self._paced, self._rate = now, rate
        self._signal(signal.SIGCONT if rate else signal.SIGSTOP)

    def stop(self, ending: Ending, most_grace: int = NEVER, remarks: Sequence[str] = ()) -> None:
        """Sends SIGTERM, or SIGKILL if there is no grace.

        A second call can only shorten the grace.
        """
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
        """Copies the logs until nothing of the attempt is left running, and returns its status."""
        if process := self._process:
            remarks: list[str] = []
            logs = JobLogs(process, self.folder, self._launch.log_files, remarks)
            # A child may keep the logs open after the command has ended.
            while logs.open and process.poll() is None:
                logs.copy(LOOK_SECONDS)
            code, launch = process.wait_for_end(), self._launch
            if error := start_error(code, launch.command[0], launch.environment, launch.directory):
                remarks.append(_start_failure(launch, error))
            # A shell may exit at SIGTERM before its children do. They get the rest of the grace
            # too.
            while self._kill_at < NEVER and self._signal(0):
                logs.copy(0.02)
            with self._lock:
                ending = Ending.ERRED if code else Ending.COMPLETED
                if code < 0:  # A shell reports death by a signal in this way.
                    code = 128 - code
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
        with suppress(OSError):  # The site may die before it has saved the status.
            (self.folder / STATUS_FILE).write_bytes(msgpack.encode(self._status))
        return self._status

    def _kill(self) -> None:
        assert self._status
        self._signal(signal.SIGKILL)
        self._kill_at, self._status.ended = NEVER, self._status.ended or wall_time()

    def _check_memory(self) -> None:
        """Kills the job if it is over its memory limit.

        Memory that the job's processes share counts only once. Shared memory is slow to measure, so
        it is measured only when the simple sum of the processes' sizes is over the limit.
        """
        with suppress(psutil.Error):
            if not (process := self._process):
                return
            first = psutil.Process(process.pid)
            family = [first, *first.children(recursive=True)]
            if sum(one.memory_info().rss for one in family) <= self._launch.memory:
                return
            sizes = (one.memory_full_info() for one in family)
            used = sum(getattr(size, "pss", size.uss) for size in sizes)
            if used > self._launch.memory:
                remark = f"it was killed for using {used / 1e6:,.0f} MB, which is over its --memory"
                self.stop(Ending.ERRED, most_grace=0, remarks=[remark])

    def _signal(self, number: int) -> bool:
        """Signals the job's process group, and returns whether any of it is left."""
        with suppress(ProcessLookupError, PermissionError):
            if process := self._process:
                os.killpg(process.pid, number)
                return True
        return False


def _start_failure(launch: Launch, error: OSError) -> str:
    program = launch.command[0].decode(errors="replace")
    directory, machine = launch.directory.decode(errors="replace"), os.uname().nodename
    if error.filename == launch.directory:
        return f"cannot enter {directory} on {machine}: {error.strerror}. Do the sites share it?"
    is_relative = "/" in program and program[0] != "/" and directory.startswith(launch.folder)
    reason = f"cannot run {program}: {error.strerror}"
    if is_relative and error.errno == ENOENT:
        reason += ". It runs in a new folder, unless you give --chdir"
    return reason


class LogCopy:
    """Copies one stream of a command to the attempt's folder, and to any log file that was named.

    When the disk is nearly full, the rest of the stream is dropped and the job goes on.
    """

    def __init__(
        self, stream: IO[bytes], path: Path, remarks: list[str], named: bytes | None, append: bool
    ) -> None:
        self.stream, self._path, self._remarks, self._named = stream, path, remarks, named
        self._kept, self._is_cut = 0, False
        self._write_named(b"", is_first=not append)

    def read(self) -> bool:
        """Copies what has come, and returns whether more may come."""
        if chunk := os.read(self.stream.fileno(), 2**16):
            looks = self._kept // LOOK_EVERY_BYTES != (self._kept + len(chunk)) // LOOK_EVERY_BYTES
            if not self._is_cut:
                self._keep(chunk, looks)
            self._write_named(chunk)
        return bool(chunk)

    def _keep(self, chunk: bytes, looks: bool) -> None:
        try:
            if looks and room_in(self._path.parent) < LOOK_EVERY_BYTES:
                raise OSError(0, "the disk is nearly full")
            with self._path.open("ab") as file:
                self._kept += file.write(chunk)
        except OSError as error:
            self._is_cut = True
            self._remarks.append(
                f"its {self._path.name} was cut after {self._kept:,} bytes: {error.strerror}"
            )

    def _write_named(self, chunk: bytes, is_first: bool = False) -> None:
        if not self._named:
            return
        try:
            if self._is_cut and room_in(Path(os.fsdecode(self._named))) < len(chunk):
                raise OSError(0, "the disk is nearly full")
            log_files.write(self._named, chunk, is_first)
        except OSError as error:
            self._remarks.append(log_files.unwritten(self._named, error))
            self._named = None


class JobLogs:
    """The copies of a command's standard output and standard error."""

    def __init__(
        self, process: Popen[bytes], folder: Path, files: LogFiles | None, remarks: list[str]
    ) -> None:
        named, append = (
            (log_files.paths_of(files, gethostname()), files.append) if files else ({}, False)
        )
        copies = [
            LogCopy(stream, folder / name, remarks, named.get(name), append)
            for name, stream in zip(STREAMS, (process.stdout, process.stderr), strict=True)
            if stream
        ]
        self.open, self._poll = {copy.stream.fileno(): copy for copy in copies}, select.poll()
        for descriptor in self.open:
            self._poll.register(descriptor, select.POLLIN)

    def copy(self, seconds: float) -> None:
        """Copies what has come, after waiting at most `seconds` for it."""
        for descriptor, _ in self._poll.poll(1000 * seconds):
            if not self.open[descriptor].read():
                self._poll.unregister(descriptor)
                self.open.pop(descriptor).stream.close()

    def close(self) -> None:
        while self.open:
            self.open.popitem()[1].stream.close()


def _read_clocks() -> tuple[int, int]:
    """Returns the steady time, and how much of it the machine has slept."""
    while True:
        before, awake, now = steady_time(), awake_time(), steady_time()
        if now - before < MILLISECOND:  # A longer pause between the readings would pass for sleep.
            # Rounding keeps the alarms from being set again at each call.
            return now, (now - awake) // MILLISECOND * MILLISECOND


def _steer(attempt: Attempt, order: Steer) -> None:
    if order.deadline is not None:
        attempt.deadline = order.deadline
    if order.rate is not None:
        attempt.pace(order.rate)
    if order.ending is not None:
        attempt.stop(order.ending, order.most_grace)


def _reset_signals() -> None:
    """Unblocks all signals, and restores the default action of those that are ignored.

    Jobs would otherwise inherit the signals that Ray's worker blocks, and those that `nohup` or a
    shell's `&` ignores.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # SIGPIPE and SIGXFSZ are left alone, since Popen resets them in each child.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    _reset_signals()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    watch(Connection(int(sys.argv[1])))
