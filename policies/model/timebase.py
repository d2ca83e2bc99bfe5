"""Time is whole microseconds, so that every engine computes the same instants."""

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
NEVER = 2**62
FAR = NEVER // 2  # in a plan, a start from here on stands for none
FULL_RATE = 720_720_000  # the pace of undisturbed work; 1 to 16 all divide it


def from_seconds(seconds: float) -> int:
    return round(seconds * SECOND)
