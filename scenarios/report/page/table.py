"""A report's tables as plain data, from which both the page and a paper's files are made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from peergrid.policies.model.units import show_share, show_time

# How a column's values are shown. Times are given in seconds, and shares as fractions. A change is
# a time with a sign, and a negative change is a gain.
ShownAs = Literal["text", "count", "number", "ratio", "share", "time", "change"]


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
        return list(zip(*map(_cells, self.columns), strict=True))


def show_change(seconds: float) -> str:
    """Format a change in a time, with its sign. One of under a millisecond is no change."""
    if abs(seconds) < 0.001:
        return show_time(0)
    return f"{'+' if seconds > 0 else '-'}{show_time(abs(seconds))}"


def _cells(column: ReportColumn) -> list[str]:
    """Format a column's cells. Each time has the unit that suits it, as in the terminal."""

    def show(value: Any) -> str:
        match column.shown_as:
            case "text":
                return str(value)
            case "count":
                return f"{value:,.0f}"
            case "ratio":
                return f"{value:,.2f}"
            case "share":
                return show_share(value)
            case "time":
                return show_change(value) if value < 0 else show_time(value)
            case "change":
                return show_change(value)
        return _digits(value)

    def cell(value: Any, interval: tuple[float, float] | None) -> str:
        if value is None:
            return "-"
        ends = f" ({show(interval[0])} to {show(interval[1])})" if interval else ""
        return show(value) + ends

    intervals = column.intervals or [None] * len(column.values)
    return [cell(*both) for both in zip(column.values, intervals, strict=True)]


def _digits(number: float) -> str:
    """Format a number with one decimal, as the terminal does, or more if it is small."""
    if not number:
        return "0"
    decimals = min(max(1, 1 - math.floor(math.log10(abs(number)))), 4)
    return f"{number:,.{decimals}f}"
