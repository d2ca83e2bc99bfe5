"""Has Linux step in when a watchdog cannot act, so that no job outlives its grant.

A kill switch ends a job's process group when the watchdog dies, however it dies. Alarms wake a
watchdog that has been stopped, and kill one that is stuck. Other systems have neither.
"""

import ctypes
import fcntl
import os
import signal
import sys

from peergrid.policies.model.timebase import NEVER, SECOND

_IS_LINUX = sys.platform == "linux"
_ABSOLUTE = 1  # TIMER_ABSTIME


class KillSwitch:
    """A pipe that only the watchdog holds. When it closes, the kernel kills a process group.

    Closing one end makes the other end send the signal. Either end may close first when the
    watchdog dies, so both are set up to send it.
    """

    def __init__(self) -> None:
        self._ends = os.pipe()

    def attach(self, group: int) -> None:
        if not _IS_LINUX:
            return
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        for end in self._ends:
            os.close(end)


class _SignalEvent(ctypes.Structure):
    """The C library's `struct sigevent`."""

    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("rest", ctypes.c_int * 14),  # Zeros here mean that the timer sends the signal.
    )


class Alarm:
    """A POSIX timer that signals this process.

    Unlike a thread, it works while the process is stopped.
    """

    def __init__(self, clock: int | None, sends: signal.Signals) -> None:
        self._library = ctypes.CDLL("librt.so.1", use_errno=True) if _IS_LINUX else None
        self._at = NEVER
        self._timer, event = ctypes.c_void_p(), _SignalEvent(signal=sends)
        self._call("timer_create", clock, *map(ctypes.byref, (event, self._timer)))

    def set(self, at: int) -> None:
        """Sets the alarm to a time on its clock. NEVER turns it off."""
        if at == self._at:
            return
        self._at = at
        seconds, microseconds = divmod(at, SECOND) if at < NEVER else (0, 0)
        once = (ctypes.c_long * 4)(0, 0, seconds, 1000 * microseconds)
        self._call("timer_settime", self._timer, _ABSOLUTE, once, None)

    def _call(self, function: str, *arguments: object) -> None:
        if self._library and getattr(self._library, function)(*arguments):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
