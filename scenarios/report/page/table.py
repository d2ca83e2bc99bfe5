"""A report's tables as plain data, from which both the page and a paper's files are made."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import Any, Literal

from peergrid.policies.model.units import show_share

# How a column's values are shown. Times are given in seconds, and shares as fractions. A change is
# a time with a sign, and a negative change is a gain.
ShownAs = Literal["text", "count", "number", "share", "time", "change"]
_TIMES = ("time", "change")
# Each unit has its name, the median time from which it is used, and its length in seconds.
_TIME_UNITS = (("d", 6 * 86400, 86400), ("h", 6 * 3600, 3600), ("min", 120, 60), ("s", 0, 1))


@dataclass(frozen=True)
class ReportColumn:
    """One column of a table: its values, and how they are to be shown.

    A missing value is None. `unit` applies only to a count or a number. `intervals` has the low and
    high end of each value, if the column has any.
    """

    name: str
    shown_as: ShownAs
    values: Sequence[Any]
    unit: str = ""
    intervals: Sequence[tuple[float, float] | None] = ()

    @property
    def heading(self) -> str:
        """The heading above the formatted cells, in which times and shares have their own units."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def raw_heading(self) -> str:
        """The heading above the unformatted values, as in a CSV file."""
        unit = {"time": "s", "change": "s", "share": "fraction"}.get(self.shown_as)
        return f"{self.name} ({unit})" if unit else self.heading

    def verdict(self, row: int) -> str:
        """Return "gains" or "loses" for the change in a row.

        Return "" if the change is under a second, or if its interval includes zero.
        """
        if self.shown_as != "change" or abs(change := self.values[row] or 0) < 1:
            return ""
        low, high = (self.intervals[row] if self.intervals else None) or (change, change)
        return "gains" if high < 0 else "loses" if low > 0 else ""


@dataclass(frozen=True)
class ReportTable:
    """A table with its title and caption."""

    title: str
    caption: str
    columns: Sequence[ReportColumn]

    def rows(self) -> list[tuple[str, ...]]:
        """The rows, with each cell formatted as text."""
        times = [t for column in self.columns if column.shown_as in _TIMES for t in column.values]
        return list(zip(*(_cells(c, _time_unit(times)) for c in self.columns), strict=True))


def _usual(seconds: Iterable[float | None]) -> float:
    return median_high([abs(time) for time in seconds if time] or [0])


def _time_unit(seconds: Iterable[float | None]) -> tuple[str, int]:
    """Return the name and the seconds of the unit in which these times read best."""
    usual = _usual(seconds)
    return next((name, length) for name, least, length in _TIME_UNITS if usual >= least)


def _cells(column: ReportColumn, of_table: tuple[str, int]) -> list[str]:
    """Format a column's cells.

    Times take the unit of the whole table, so that columns can be compared, unless this column's
    times are far larger or smaller than the rest.
    """
    unit, length = "", 1
    if column.shown_as in _TIMES:
        usual = _usual(column.values) / of_table[1]
        unit, length = of_table if not usual or 0.02 <= usual < 2000 else _time_unit(column.values)

    def show(value: Any) -> str:
        match column.shown_as:
            case "text":
                return str(value)
            case "count":
                return f"{value:,.0f}"
            case "share":
                return show_share(value)
            case "change" if value > 0:
                return f"+{_digits(value / length)}"
        return _digits(value / length)

    def cell(value: Any, interval: tuple[float, float] | None) -> str:
        if value is None:
            return "-"
        ends = f" ({show(interval[0])} to {show(interval[1])})" if interval else ""
        return f"{show(value)} {unit}{ends}" if unit else show(value) + ends

    intervals = column.intervals or [None] * len(column.values)
    return [cell(*both) for both in zip(column.values, intervals, strict=True)]


def _digits(number: float) -> str:
    """Format a number with one decimal, as the terminal does, or more if it is small."""
    if not number:
        return "0"
    decimals = min(max(1, 1 - math.floor(math.log10(abs(number)))), 4)
    return f"{number:,.{decimals}f}"
