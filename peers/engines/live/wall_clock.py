"""The time of day. It stands alone, so that the watchdog need not load a scheduler to read it."""

from time import time_ns


def wall_time() -> int:
    return time_ns() // 1000
