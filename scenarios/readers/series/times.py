"""The times of a series: seconds, durations or dates. Parsers raise ValueError with the cause."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo

import polars as pl

from peergrid.scenarios import units
from peergrid.scenarios.readers.workloads import cells, dates
from peergrid.scenarios.spec.fields import MAX_SECONDS

SINCE_1970 = 10**9  # no run lasts as many seconds, so such a number is a date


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


def are_spreadsheet_days(texts: Sequence[str], heading: str) -> bool:
    """Raises ValueError if the numbers could as well be seconds."""
    column = pl.Series(texts)
    numbers = dates.numbers(column)
    if numbers.has_nulls() or not dates.may_count_days(numbers):
        return False
    if "date" in heading.lower() or dates.are_whole_seconds_in_days(column):
        return True
    if (numbers % 1 > 0).any():
        raise ValueError(
            f"{texts[0]!r} looks like a spreadsheet's count of days: "
            "format it as a date, or write seconds like 90s"
        )
    return False


def date(text: str, day_first: bool | None, zone: tzinfo) -> datetime:
    """`zone` is for a date that states none."""
    advice = ", or put day_first = true or false beside the file's name"
    moment = dates.date(text, day_first, advice)
    return moment.replace(tzinfo=moment.tzinfo or zone)


def since_1970(dates: Sequence[datetime]) -> list[float]:
    """Where clocks go back, a time that has come already is the second of its kind."""
    is_rising = dates[0].timestamp() <= dates[-1].timestamp()
    seen, found = set[float](), []
    for moment in dates if is_rising else reversed(dates):
        time = moment.timestamp()
        found.append(max(time, moment.replace(fold=1).timestamp()) if time in seen else time)
        seen.add(time)
    return found if is_rising else found[::-1]
