"""The machine's clocks, in microseconds. This imports little, so the watchdog stays small."""

import time

STEADY: int | None = getattr(time, "CLOCK_BOOTTIME", None)  # Linux's, which counts sleep too


def wall_time() -> int:
    return time.time_ns() // 1000


def steady_time() -> int:
    """Nobody sets it, and all this machine's processes share it."""
    return (time.monotonic_ns() if STEADY is None else time.clock_gettime_ns(STEADY)) // 1000


def awake_time() -> int:
    """Like the steady time, but it stands still while the machine sleeps."""
    return time.monotonic_ns() // 1000
