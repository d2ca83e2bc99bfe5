"""The times of a series: seconds, durations or dates. Parsers raise ValueError with the cause."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from peergrid.scenarios import units
from peergrid.scenarios.read.spec.fields import MAX_SECONDS
from peergrid.scenarios.read.workloads import cells

SINCE_1970 = 10**9  # no run lasts as many seconds, so such a number is a date
_DATE = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})(?![\d.])[T, ]*(.*)")
_NAMED_MONTH = re.compile(
    r"(?i)(?:(?P<before>\d\d?)[ -])?(?P<month>[a-z]{3})[a-z]*[ -](?:(?P<after>\d\d?),? )?"
    r"(?P<year>\d{4})(?P<rest>.*)"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(r"(?i)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*(.*)")
_OFFSETS = {"z": "+00", "utc": "+00", "gmt": "+00", "cet": "+01", "cest": "+02", "bst": "+01"}
_SPREADSHEET_DAYS = range(30_000, 60_000)  # the years from 1982 to 2064


def is_date(text: str) -> bool:
    return bool(_date_in(text))


def _date_in(text: str) -> re.Match[str] | None:
    named = _NAMED_MONTH.fullmatch(text)
    if named and (month := named["month"].lower()) in _MONTHS:
        day = named["before"] or named["after"]
        text = f"{named['year']}-{_MONTHS.index(month) + 1}-{day}{named['rest']}"
    return _DATE.fullmatch(text)


def is_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))


def beginning(text: str) -> str:
    """Of a span such as `01.01.2024 00:00 - 01.01.2024 01:00`."""
    return re.split(r"\s[-\N{EN DASH}]\s", text)[0].strip()


def seconds(text: str, heading: str) -> float:
    """A plain number is in the unit that the heading names, if it names one."""
    if re.fullmatch(r"\d+:\d\d", text):
        text += ":00"
    value = cells.duration(text)
    if re.fullmatch(r"[-+\d.eE]+", text):
        words = re.findall(r"[a-z]+", heading.lower())
        unit = next((units.SECONDS[word] for word in words if word in units.SECONDS), None)
        value *= unit or (1e-3 if value >= 1000 * SINCE_1970 else 1)
    if abs(value) > MAX_SECONDS:
        raise ValueError(f"{text!r} is over the limit of {MAX_SECONDS:g} seconds")
    return value


def are_spreadsheet_days(numbers: Sequence[float], heading: str) -> bool:
    has_sign = "date" in heading.lower() or any(number % 1 for number in numbers)
    return has_sign and all(int(number) in _SPREADSHEET_DAYS for number in numbers)


def has_day_first(texts: Sequence[str]) -> bool | None:
    """Whether 01/02/2024 is in February, or None if the column could be read both ways."""
    found = (_date_in(text) for text in texts)
    pairs = [(int(m[1]), int(m[2]), m[0][len(m[1])]) for m in found if m and len(m[1]) < 4]
    if any(first > 12 or mark == "." for first, _, mark in pairs):
        return True
    if any(second > 12 for _, second, _ in pairs):
        return False
    return True if all(first == second for first, second, _ in pairs) else None


def date(text: str, day_first: bool | None, zone: tzinfo) -> datetime:
    """`zone` is for a date that states none."""
    problem = f"{text!r} is not a date: write like 2024-01-31 17:00"
    if not (found := _date_in(text)):
        raise ValueError(problem)
    year, month, day = map(int, found.groups()[:3])
    if len(found[1]) < 4:
        if day_first is None:
            raise ValueError(
                f"{text!r} could have the day or the month first: write it like 2024-01-31, "
                "or put day_first = true or false beside the file's name"
            )
        day, month, year = (year, month, day) if day_first else (month, year, day)
        year += 0 if year >= 100 else 1900 if year >= 69 else 2000
    if not (clock := _CLOCK.fullmatch(found[4] or "0:00")):
        raise ValueError(problem)
    hours, minutes, rest = (float(part or 0) for part in clock.groups()[:3])
    if clock[4]:
        hours = hours % 12 + 12 * (clock[4].lower() == "pm")
    if hours * 60 + minutes > 24 * 60 or minutes > 59 or rest > 60 or not 1900 < year < 2280:
        raise ValueError(problem)
    try:
        if stated := clock[5].strip("() ").lower():
            offset = _OFFSETS.get(stated, stated.removeprefix("utc"))
            zone = datetime.fromisoformat(f"2000-01-01T00:00{offset}").tzinfo or UTC
        midnight = datetime(year, month, day, tzinfo=zone)
    except ValueError:
        raise ValueError(problem) from None
    return midnight + timedelta(hours=hours, minutes=minutes, seconds=rest)


def since_1970(dates: Sequence[datetime]) -> list[float]:
    """Where clocks go back, a time that has come already is the second of its kind."""
    is_rising = dates[0].timestamp() <= dates[-1].timestamp()
    seen, found = set[float](), []
    for moment in dates if is_rising else reversed(dates):
        time = moment.timestamp()
        found.append(max(time, moment.replace(fold=1).timestamp()) if time in seen else time)
        seen.add(time)
    return found if is_rising else found[::-1]
