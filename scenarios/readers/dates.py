"""Dates as programs, people and spreadsheets write them. Parsers raise ValueError."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import polars as pl

from .tables import Sheet

_SPREADSHEET_DAYS = (30_000, 60_000)  # the years from 1982 to 2064
_SPREADSHEET_ZERO = datetime(1899, 12, 30)
_DAY = 86_400
_DATE = re.compile(r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})(?![\d.])[T,\s]*(.*)")
_NAMED_MONTH = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:(?P<before>\d\d?)\.?[ /-])?"
    r"(?P<month>[a-z]{3})[a-z]*\.?[ /-]+(?:(?P<after>\d\d?),? )?"
    r"(?P<clock>\d\d:[\d:]+ )?(?P<year>\d{4}|\d\d(?![\d:]))(?P<rest>.*)"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(r"(?i)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*(.*)")
_OFFSETS = {"z": "+00", "utc": "+00", "gmt": "+00", "cet": "+01", "cest": "+02", "bst": "+01"}
_FINE = 8  # decimals of a day, which tell a whole second from any other time

_MOMENT = pl.Struct({"seconds": pl.Float64, "is_local": pl.Boolean})
_NEVER = ("0", "-1", "0.0", "-1.0")


def is_date(text: str) -> bool:
    return bool(_date_in(text))


def is_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))


def has_day_first(texts: Iterable[str]) -> bool | None:
    """Whether 01/02/2024 is in February, or None if these dates could be read in two ways."""
    found = [m for m in map(_date_in, texts) if m and len(m[1]) < 4]
    firsts, seconds, lasts = ([int(m[part]) for m in found] for part in (1, 2, 3))
    if len(set(lasts)) > len(set(firsts)) and max(lasts) <= 31:
        return None  # as in 26-01-15 and 26-01-16, the year may be first
    if any(first > 12 for first in firsts):
        return True
    if any(second > 12 for second in seconds):
        return False
    has_points = any(m[0][len(m[1])] == "." for m in found)
    return True if has_points or firsts == seconds else None


def date(text: str, day_first: bool | None, advice: str = "") -> datetime:
    """It has a zone only if the text states one. `advice` is another way to settle the order."""
    problem = f"{text!r} is not a date: write like 2024-01-31 17:00"
    if re.match(r"(19|2[01])\d\d-", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if not (found := _date_in(text)):
        raise ValueError(problem)
    year, month, day = map(int, found.groups()[:3])
    if len(found[1]) < 4:
        if day_first is None:
            other = "year" if len(found[3]) < 4 and year > 12 else "month"
            raise ValueError(
                f"{text!r} could have the day or the {other} first: "
                f"format the dates like 2024-01-31 17:00:00{advice}"
            )
        day, month, year = (year, month, day) if day_first else (month, year, day)
        year = _full_year(year)
        if day <= 12 < month:
            raise ValueError(
                f"{text!r} has its day and month in another order than the other dates: "
                "format them all like 2024-01-31 17:00:00"
            )
    if not (clock := _CLOCK.fullmatch(found[4] or "0:00")):
        raise ValueError(problem)
    hours, minutes, rest = (float(part or 0) for part in clock.groups()[:3])
    if clock[4]:
        hours = hours % 12 + 12 * (clock[4].lower() == "pm")
    if hours * 60 + minutes > 24 * 60 or minutes > 59 or rest > 60 or not 1900 < year < 2280:
        raise ValueError(problem)
    try:
        zone = None
        if stated := clock[5].strip("() ").lower():
            offset = _OFFSETS.get(stated, stated.removeprefix("utc"))
            zone = datetime.fromisoformat(f"2000-01-01T00:00{offset}").tzinfo or UTC
        midnight = datetime(year, month, day, tzinfo=zone)
    except ValueError:
        raise ValueError(problem) from None
    return midnight + timedelta(hours=hours, minutes=minutes, seconds=rest)


def numbers(texts: pl.Series) -> pl.Series:
    """Null for each text that is no plain number."""
    return texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def are_whole_seconds_in_days(texts: pl.Series) -> bool:
    """Whether these numbers are long fractions that, as days, all come to whole seconds.

    A spreadsheet writes dates and durations so once their cells have lost their format.
    """
    decimals = texts.str.extract(r"^\d*[.,](\d+)$").str.len_chars()
    if not (decimals >= _FINE).any():
        return False
    seconds = numbers(texts) * _DAY
    return bool(((seconds - seconds.round()).abs() <= _DAY / 10**_FINE).all())


def may_count_days(values: pl.Series) -> bool:
    days = values.drop_nulls()
    return len(days) > 0 and bool(days.is_between(*_SPREADSHEET_DAYS).all())


def of_spreadsheet(days: float) -> datetime:
    return _SPREADSHEET_ZERO + timedelta(seconds=seconds_in(days))


def seconds_in(days: float) -> float:
    """A spreadsheet's rounding leaves a whole second a little short or long."""
    seconds = days * _DAY
    return round(seconds) if abs(seconds - round(seconds)) < 0.05 else round(seconds, 3)


def _full_year(year: int) -> int:
    return year + (0 if year >= 100 else 1900 if year >= 69 else 2000)


def _date_in(text: str) -> re.Match[str] | None:
    named = _NAMED_MONTH.fullmatch(text)
    if named and (month := named["month"].lower()) in _MONTHS:
        day, year = named["before"] or named["after"], _full_year(int(named["year"]))
        text = f"{year}-{_MONTHS.index(month) + 1}-{day} {named['clock'] or ''}{named['rest']}"
    return _DATE.fullmatch(text)


def day_first_in(columns: Sequence[pl.Series]) -> bool | None:
    days = pl.concat([texts.str.extract(r"^(\d\d?[-/.] ?\d\d?[-/.] ?\d+)") for texts in columns])
    return has_day_first(days.drop_nulls().unique())


def moments(sheet: Sheet, name: str, day_first: bool | None) -> pl.DataFrame:
    """`seconds` since 1970, and `is_local` for a date that states no zone and was taken as UTC."""

    def parse(text: str) -> dict[str, object] | None:
        if text in _NEVER:
            return None
        if re.fullmatch(r"[345]\d{4}([.,]\d+)?", text):
            moment = of_spreadsheet(float(text.replace(",", ".")))
        elif re.fullmatch(r"\d[.,]\d+E\+\d+", text):
            raise ValueError(
                f"{text!r} has lost its last digits in a spreadsheet: use the original file, "
                "or format the column as whole numbers before saving it"
            )
        else:
            moment = date(text, day_first)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return {"seconds": seconds, "is_local": moment.tzinfo is None}

    # Most cells are plain ISO dates or seconds since 1970, and those need no call.
    texts = sheet.text(name)
    iso = texts.str.extract(r"^([12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d)$").str.replace(" ", "T")
    local = iso.str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False, cache=False).dt.epoch("s")
    plain = texts.str.extract(r"^([0-9]{9,}(?:\.[0-9]+)?)$").cast(pl.Float64).fill_null(local)
    others = sheet.of_one(name, texts.set(plain.is_not_null(), None)).fields(name, parse, _MOMENT)
    return pl.DataFrame(
        {
            "seconds": plain.fill_null(others["seconds"]),
            "is_local": others["is_local"].fill_null(local.is_not_null()),
        }
    )
