"""The machine's clocks, in microseconds. This module imports little, to keep the watchdog small."""

import time

# Linux has a monotonic clock that goes on while the machine sleeps.
STEADY: int | None = getattr(time, "CLOCK_BOOTTIME", None)


def wall_time() -> int:
    """Returns the time since 1970, which jumps when someone sets the clock."""
    return time.time_ns() // 1000


def steady_time() -> int:
    """Returns the time on a clock that nobody sets, and that all this machine's processes share."""
    return (time.monotonic_ns() if STEADY is None else time.clock_gettime_ns(STEADY)) // 1000


def awake_time() -> int:
    """Returns a time like the steady one, except that it stands still while the machine sleeps."""
    return time.monotonic_ns() // 1000
