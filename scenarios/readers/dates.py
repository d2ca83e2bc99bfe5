"""Reads dates as programs, people and spreadsheets write them, for logs and series alike.

polars parses them a column at a time, under a list of formats. Nothing is guessed: a date such as
01/02/2024 is refused unless another date or the user shows whether the day comes first. A date
that states no zone is read as if it were in UTC, and `local_time` then corrects it.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from .cells import MISSING
from .tables import Sheet

_DAY = 86_400

# These patterns only cut a lower-case date into its day, clock and zone. The formats below then
# parse those parts.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ /-]+"
_NAMED_DAY = rf"(?:\d\d?\.?[ /-]{_MONTH}|{_MONTH}\d\d?,? )"
_NUMERIC_DAY = r"(\d{1,4})([-/.]) ?(\d\d?)[-/.] ?(\d{1,4})"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_CLOCK_BEFORE_YEAR = rf"^({_WEEKDAY}{_NAMED_DAY})(\d\d:[\d:]+) (\d{{4}}|\d\d)\b"
_PARTS = (
    rf"^(?:{_WEEKDAY}(?P<named>{_NAMED_DAY}(?:\d{{4}}|\d\d))|(?P<numeric>{_NUMERIC_DAY}))"
    rf"(?:[t,:_\s]+(?P<clock>{_CLOCK}|(?:\d\d){{1,3}})\s*(?P<half>[ap]m)?(?P<zone>.*))?[t,\s]*$"
)
_LOOKS_LIKE_A_DATE = re.compile(
    rf"{_NUMERIC_DAY}(?![\d.])|{_WEEKDAY}{_NAMED_DAY}(\d\d:[\d:]+ )?(\d{{4}}|\d\d(?![\d:]))",
    re.IGNORECASE,
)

_ISO = "%Y-%m-%dT%H:%M:%S"
_DAY_FORMATS = ("%Y-%m-%d", "%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y", "%b-%d-%y")
_ORDERED_FORMATS = {True: ("%d-%m-%Y", "%d-%m-%y"), False: ("%m-%d-%Y", "%m-%d-%y"), None: ()}
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%H%M", "%H%M%S")
_OFFSETS = {"z": "+00", "utc": "+00", "gmt": "+00", "cet": "+01", "cest": "+02", "bst": "+01"}
_YEARS = (1901, 2279)

_NEVER = ("0", "-1", "0.0", "-1.0")  # Logs write these for an event that did not happen.
_SPREADSHEET_DAYS = (30_000, 60_000)  # These are the years from 1982 to 2064.
_SPREADSHEET_1970 = 25_569  # A spreadsheet counts days from 30 December 1899.
# A count of days needs this many decimals to show whether it is a whole number of seconds.
_FINE = 8


def is_date(text: str) -> bool:
    """Tells whether a text has the shape of a date. The day that it names may not exist."""
    return bool(_LOOKS_LIKE_A_DATE.match(text))


def is_clock(text: str) -> bool:
    return bool(re.match(_CLOCK, text))


def day_first_in(columns: Sequence[pl.Series]) -> bool | None:
    """Tells whether 01/02/2024 is in February, or returns None if the dates leave that open.

    A file's columns are taken together, since one date in any of them may settle the order.
    """
    days = pl.concat([texts.str.extract(r"^(\d\d?[-/.] ?\d\d?[-/.] ?\d+)") for texts in columns])
    found = [
        match for day in days.drop_nulls().unique() if (match := re.fullmatch(_NUMERIC_DAY, day))
    ]
    firsts, seconds, lasts = ([int(match[part]) for match in found] for part in (1, 3, 4))
    if len(set(lasts)) > len(set(firsts)) and max(lasts) <= 31:
        return None  # The year may come first, as in 26-01-15 and 26-01-16.
    if any(first > 12 for first in firsts):
        return True
    if any(second > 12 for second in seconds):
        return False
    has_points = any(match[2] == "." for match in found)
    return True if has_points or firsts == seconds else None


def parse_dates(texts: pl.Series, day_first: bool | None) -> pl.DataFrame:
    """Returns `seconds` since 1970, and `is_local`, which is true of a date that states no zone.

    `seconds` is null for a text that cannot be read, and `why_not_a_date` gives the reason.
    """
    # Programs write plain ISO dates, and those are read much faster without cutting them up.
    iso = texts.str.extract(r"^([12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d)$").str.replace(" ", "T")
    plain = iso.str.to_datetime(_ISO, strict=False, cache=False).dt.epoch("s").cast(pl.Float64)
    dates = pl.DataFrame({"seconds": plain, "is_local": plain.is_not_null()})
    rest = (plain.is_null() & texts.is_not_null()).arg_true()
    if rest.is_empty():
        return dates
    others = _in_any_format(texts.gather(rest), day_first)
    return pl.DataFrame([column.scatter(rest, others[column.name]) for column in dates])


def _in_any_format(texts: pl.Series, day_first: bool | None) -> pl.DataFrame:
    in_order = texts.str.to_lowercase().str.replace(_CLOCK_BEFORE_YEAR, "${1}${3} ${2}")
    parts = in_order.str.extract_groups(_PARTS).struct.unnest()
    day = (
        pl.coalesce("named", "numeric")
        .str.replace(r"([a-z]{3})[a-z]+", "$1")
        .str.replace_all(r"[-/., ]+", "-")
    )
    clock = (
        pl.col("clock")
        .fill_null("00:00")
        .str.replace(",", ".", literal=True)
        .str.replace(r"^(\d\d)$", "$1:00")
    )
    zone = pl.col("zone").str.strip_chars("() ").replace({**_OFFSETS, "": None})
    parts = parts.select("half", day=day, clock=clock, zone=zone.str.strip_prefix("utc"))

    days = (
        pl.col("day").str.to_date(form, strict=False)
        for form in (*_DAY_FORMATS, *_ORDERED_FORMATS[day_first])
    )
    midnight = pl.coalesce(pl.when(day.dt.year().is_between(*_YEARS)).then(day) for day in days)
    # polars has no time of day for a leap second, or for the 24:00 that ends a day.
    is_leap = pl.col("clock").str.contains(r":\d\d:60$")
    clock = pl.col("clock").str.replace(r"(:\d\d):60$", "${1}:59")
    time = pl.coalesce(clock.str.to_time(form, strict=False) for form in _CLOCK_FORMATS)
    micros = time.cast(pl.Int64) // 1000 + is_leap.cast(pl.Int64) * 10**6
    noon = _DAY * 10**6 // 2
    micros = (
        pl.when(pl.col("clock").str.contains("^24:00(:00)?$"))
        .then(2 * noon)
        .when(pl.col("half").is_not_null())
        .then(micros % noon + pl.when(pl.col("half") == "pm").then(noon).otherwise(0))
        .otherwise(micros)
    )
    # The zone's offset is found as the time in UTC at which 1970 began there.
    new_year = ("1970-01-01 00:00" + pl.col("zone")).str.to_datetime(
        "%Y-%m-%d %H:%M%#z", time_zone="UTC", strict=False
    )
    is_local = pl.col("zone").is_null()
    shift = pl.when(is_local).then(0).otherwise(new_year.dt.epoch("us"))
    dates = parts.select(seconds=midnight.dt.epoch("us") + micros + shift, is_local=is_local)
    # numpy divides exactly, where polars would multiply by a rounded 1e-6.
    return dates.with_columns(
        seconds=pl.Series(dates["seconds"].to_numpy() / 1e6, nan_to_null=True)
    )


def why_not_a_date(text: str, day_first: bool | None, advice: str = "") -> str:
    """Explains why `parse_dates` refused a text.

    `advice` is added to the message if it is unclear whether the day or the month comes first.
    """
    if (day := re.match(_NUMERIC_DAY, text)) and is_date(text) and len(day[1]) < 4:
        first, second = int(day[1]), int(day[3])
        if day_first is None:
            other = "year" if len(day[4]) < 4 and first > 12 else "month"
            return (
                f"{text!r} could have the day or the {other} first: "
                f"format the dates like 2024-01-31 17:00:00{advice}"
            )
        if first <= 12 < second if day_first else second <= 12 < first:
            return (
                f"{text!r} has its day and month in another order than the other dates: "
                "format them all like 2024-01-31 17:00:00"
            )
    return f"{text!r} is not a date: write like 2024-01-31 17:00"


def moments(sheet: Sheet, name: str, day_first: bool | None) -> pl.DataFrame:
    """Reads a log's column as `parse_dates` does, and refuses a cell that cannot be read.

    A cell may also be seconds since 1970, or a spreadsheet's count of days.
    """
    texts = sheet.text(name)
    epoch = texts.str.extract(r"^([0-9]{9,}(?:\.[0-9]+)?)$").cast(pl.Float64)
    is_settled = epoch.is_not_null() | texts.str.to_lowercase().is_in([*MISSING, *_NEVER])
    texts = texts.set(is_settled.fill_null(False), None)
    written, is_local = parse_dates(texts, day_first)
    texts = texts.set(written.is_not_null(), None)
    counted = of_spreadsheet(numbers(texts.str.extract(r"^([345]\d{4}(?:[.,]\d+)?)$")))
    if len(unread := (texts.is_not_null() & counted.is_null()).arg_true()):
        text = texts[unread[0]]
        cause = why_not_a_date(text, day_first)
        if re.fullmatch(r"\d[.,]\d+E\+\d+", text):
            cause = (
                f"{text!r} has lost its last digits in a spreadsheet: use the original file, "
                "or format the column as whole numbers before saving it"
            )
        raise sheet.error(unread[0], name, cause)
    seconds = epoch.fill_null(written).fill_null(counted)
    return pl.DataFrame({"seconds": seconds, "is_local": is_local | counted.is_not_null()})


def numbers(texts: pl.Series) -> pl.Series:
    """Reads plain numbers, with a decimal point or comma. Any other text gives null."""
    return texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def are_whole_seconds_in_days(texts: pl.Series) -> bool:
    """Tells whether these numbers have many decimals, and are whole seconds if read as days.

    A spreadsheet writes dates and durations in this way once their cells have lost their format.
    """
    decimals = texts.str.extract(r"^\d*[.,](\d+)$").str.len_chars()
    if not (decimals >= _FINE).any():
        return False
    seconds = numbers(texts) * _DAY
    return bool(((seconds - seconds.round()).abs() <= _DAY / 10**_FINE).all())


def may_count_days(values: pl.Series) -> bool:
    """Tells whether all these numbers are of the size of a spreadsheet's dates."""
    days = values.drop_nulls()
    return len(days) > 0 and bool(days.is_between(*_SPREADSHEET_DAYS).all())


def of_spreadsheet(days: pl.Series) -> pl.Series:
    """Converts a spreadsheet's dates to seconds since 1970, as if they were in UTC."""
    seconds = days.replace_strict(
        {day: seconds_in(day) for day in days.drop_nulls()}, default=None, return_dtype=pl.Float64
    )
    return pl.Series(np.round(seconds.to_numpy() - _SPREADSHEET_1970 * _DAY, 3), nan_to_null=True)


def seconds_in(days: float) -> float:
    """Converts days to seconds. A spreadsheet leaves a whole second a little short or long."""
    seconds = days * _DAY
    return float(round(seconds)) if abs(seconds - round(seconds)) < 0.05 else round(seconds, 3)
