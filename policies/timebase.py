"""Time is whole microseconds, so that every engine computes the same instants."""

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = 2**62


def from_seconds(seconds: float) -> int:
    return round(seconds * SECOND)
