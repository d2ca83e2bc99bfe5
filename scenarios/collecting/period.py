"""Works out the period to collect, by the cluster's own clock and time zone."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError

_EARLIEST = datetime(2002, 1, 1, tzinfo=UTC).timestamp()  # Slurm is no older than this.


def zone_of(named: str, offset: str) -> tzinfo:
    """Returns the zone that a path or a line names, or else a fixed offset such as +0100."""
    for line in named.splitlines():
        if (name := re.sub(r".*zoneinfo/(posix/|right/)?", "", line)) in available_timezones():
            return ZoneInfo(name)
    return datetime.strptime(offset, "%z").tzinfo or UTC


def period(since: str, until: str | None, now: int, zone: tzinfo) -> tuple[int, int]:
    """Returns the start and the end, in seconds since 1970. The end is never after `now`."""
    start = read_time("--since", since, now, zone)
    end = min(read_time("--until", until, now, zone), now) if until else now
    if start >= end:
        raise InputError(
            f"--since {since} is not before {f'--until {until}' if end < now else 'now'}"
        )
    return start, end


def read_time(option: str, text: str, now: int, zone: tzinfo) -> int:
    """Reads a date, or a length of time before `now`."""
    seconds = None
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-", text):
            date = datetime.fromisoformat(text)
            seconds = date.replace(tzinfo=date.tzinfo or zone).timestamp()
        elif text == "now":
            seconds = now
        elif text[-1:].isalpha():  # A bare 90 would be seconds, which nobody means.
            seconds = now - units.duration(text)
    if seconds is None:
        raise InputError(
            f"{option} {text}: give a length such as 90d, or a date such as 2026-01-31"
        )
    if not seconds >= _EARLIEST:
        raise InputError(f"{option} {text}: that is before 2002, and so before any log of Slurm's")
    return int(min(seconds, now))
