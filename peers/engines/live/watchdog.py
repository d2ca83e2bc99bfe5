"""A site's jobs are children of this process, so that they stop even if the site cannot stop them.

It kills each at its time limit or just before the end of its grant, and all of them when the site
is gone. If it is killed or stopped itself, `kernel.py` takes over.
"""

import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from threading import Lock, Thread
from typing import IO

from msgspec import Struct, msgpack

from peergrid.peers.records import Ending
from peergrid.policies.timebase import FULL_RATE, NEVER, SECOND
from . import process_tags
from .file_transfer import MAX_STREAM_BYTES, STREAMS, ExitStatus
from .kernel import Alarm, Tripwire, steady_time
from .layout import wall_time

WORK, NOTE = "work", "note"  # within an attempt's folder
LATEST_AFTER_LIMIT = 5 * SECOND


class Launch(Struct, tag=True):
    folder: str  # names the attempt
    command: list[bytes]
    environment: dict[bytes, bytes]
    limit: int
    deadline: int  # a steady time
    margin: int  # it is stopped this much sooner, so that a busy watchdog is not taken for stuck


class Steer(Struct, tag=True):
    folder: str
    deadline: int | None = None
    rate: int | None = None
    ending: Ending | None = None


class Attempt:
    def __init__(self, launch: Launch) -> None:
        self.folder = Path(launch.folder)
        self.deadline = launch.deadline
        self._launch = launch
        self._process: Popen[bytes] | None = None
        self._started, self._paced = wall_time(), steady_time()
        self._rate, self._owed = FULL_RATE, launch.limit * FULL_RATE
        self._status: ExitStatus | None = None  # set once, when it is over or has been killed
        self._tripwire: Tripwire | None = None
        self._lock = Lock()
        if self.deadline - launch.margin <= self._paced:
            too_late = self._started - max(0, self._paced - self.deadline)
            self._status = ExitStatus(Ending.EXPIRED, too_late, too_late)

    @property
    def due(self) -> tuple[int, Ending]:
        """When and why it must be stopped."""
        if self._status:
            return NEVER, self._status.ending
        expiry = self.deadline - self._launch.margin
        return min((self._limit, Ending.TIMEOUT), (expiry, Ending.EXPIRED))

    @property
    def latest(self) -> int:
        """When it must be dead, even if that costs the watchdog and its other jobs."""
        return NEVER if self._status else min(self._limit + LATEST_AFTER_LIMIT, self.deadline)

    @property
    def _limit(self) -> int:
        return self._paced + self._owed // self._rate if self._rate else NEVER

    def start(self) -> None:
        if self._status:
            return
        command = self._launch.command
        try:
            self._tripwire = Tripwire()
            self._process = Popen(
                command,
                cwd=self.folder / WORK,
                env=self._launch.environment,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
                preexec_fn=self._tripwire.attach,
            )
        except OSError as error:
            problem = f"cannot run {command[0].decode(errors='replace')}: {error.strerror}"
            code = 127 if isinstance(error, FileNotFoundError) else 126  # as shells have it
            self._status = ExitStatus(Ending.ERRED, self._started, wall_time(), code, [problem])

    def pace(self, rate: int) -> None:
        """Limits count service received. The operating system does the sharing of CPUs."""
        now = steady_time()
        self._owed -= (now - self._paced) * self._rate
        self._paced, self._rate = now, rate
        self._signal(signal.SIGCONT if rate else signal.SIGSTOP)

    def stop(self, ending: Ending) -> None:
        with self._lock:
            if not self._status and not (self._process and self._process.poll() is not None):
                self._signal(signal.SIGKILL)
                self._status = ExitStatus(ending, self._started, wall_time())

    def follow(self) -> ExitStatus:
        """Returns once nothing of the attempt is left running."""
        if process := self._process:
            remarks: list[str] = []
            pumps = [
                Thread(target=_copy, args=(stream, self.folder / name, remarks), daemon=True)
                for stream, name in zip((process.stdout, process.stderr), STREAMS, strict=True)
            ]
            for pump in pumps:
                pump.start()
            code = process.wait()
            with self._lock:
                self._signal(signal.SIGKILL)
                ending = Ending.ERRED if code else Ending.COMPLETED
                code = code if code >= 0 else 128 - code
                self._status = self._status or ExitStatus(ending, self._started, wall_time(), code)
                self._process = None
            process_tags.kill_tagged(
                os.fsdecode(self._launch.environment[process_tags.VARIABLE.encode()])
            )
            for pump in pumps:
                pump.join(timeout=2)
            self._status.remarks += remarks
        if self._tripwire:
            self._tripwire.trip()
        assert self._status
        with suppress(OSError):  # for a site that dies before it has saved the exit_status
            (self.folder / NOTE).write_bytes(msgpack.encode(self._status))
        return self._status

    def _signal(self, number: int) -> None:
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)


def _copy(stream: IO[bytes], path: Path, remarks: list[str]) -> None:
    """Past the limit, or on a full disk, the rest is read and dropped, so that the job goes on."""
    room = MAX_STREAM_BYTES
    with stream:
        while chunk := os.read(stream.fileno(), 2**16):
            if room < 0:
                continue
            try:
                with path.open("ab") as file:
                    file.write(chunk[:room])
                room -= len(chunk)
                if room < 0:
                    remarks.append(f"its {path.name} was cut at {MAX_STREAM_BYTES // 10**6} MB")
            except OSError as error:
                room = -1
                remarks.append(f"its {path.name} was cut short: {error.strerror}")


def watch(site: Connection) -> None:
    attempts: dict[str, Attempt] = {}
    sending, alarm = Lock(), Alarm()

    def set_alarm() -> None:
        alarm.set(min((attempt.latest for attempt in list(attempts.values())), default=NEVER))

    def report(folder: str) -> None:
        exit_status = attempts[folder].follow()
        del attempts[folder]
        with sending, suppress(OSError):
            site.send_bytes(msgpack.encode((folder, exit_status)))

    try:
        while True:
            pause = SECOND  # since a wait does not count the time that the machine sleeps
            for attempt in list(attempts.values()):
                time, ending = attempt.due
                if time <= steady_time():
                    attempt.stop(ending)
                pause = min(pause, time - steady_time())
            set_alarm()
            if not site.poll(max(0, pause) / SECOND):
                continue
            order = msgpack.decode(site.recv_bytes(), type=Launch | Steer)
            if isinstance(order, Launch):
                attempts[order.folder] = Attempt(order)
                set_alarm()
                attempts[order.folder].start()
                Thread(target=report, args=(order.folder,)).start()
            elif steered := attempts.get(order.folder):
                _steer(steered, order)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    finally:
        for attempt in list(attempts.values()):
            attempt.stop(Ending.LOST)
        alarm.set(NEVER)


def _steer(attempt: Attempt, order: Steer) -> None:
    if order.deadline is not None:
        attempt.deadline = order.deadline
    if order.rate is not None:
        attempt.pace(order.rate)
    if order.ending is not None:
        attempt.stop(order.ending)


def _reset_signals() -> None:
    """Jobs would inherit what Ray's worker blocks, and what `nohup` or a shell's `&` ignores."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Popen resets these
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    _reset_signals()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    watch(Connection(int(sys.argv[1])))
