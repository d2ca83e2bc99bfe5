"""Time is whole microseconds, so that every engine computes the same instants."""

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
# This stands for a time that never comes.
NEVER = 2**62
# If a job's planned start is this late or later, the plan has found no start for the job.
FAR = NEVER // 2
# This is the rate of progress of a job that runs at full speed. Every number from 1 to 16 divides
# it.
FULL_RATE = 720_720_000


def from_seconds(seconds: float) -> int:
    return round(seconds * SECOND)
