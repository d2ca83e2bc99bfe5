"""A site's keys `watts`, `carbon` and `price`.

`carbon` and `price` are each either a number or a file with a time series. docs/simulate/energy.md
explains all three keys.
"""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from . import fields
from .fields import Name, Period, Table

MAX_RATE = 1e6  # This bounds both the intensity of carbon and a price.
SERIES_KEYS = ("carbon", "price")
HOURLY = re.compile(r"(\d*\.?\d+) ?/ ?h(?:our)?")  # This is a price for a CPU-hour.
_Draw = Annotated[fields.Number, Field(ge=0, le=1e9)]


class WattsTable(Table):
    """The power that one node draws. See docs/simulate/energy.md."""

    idle: _Draw
    """The watts of an idle node."""
    busy: _Draw
    """The total watts of a fully busy node, including the `idle` watts."""

    @model_validator(mode="before")
    @classmethod
    def _has_both(cls, table: Any) -> Any:
        if not isinstance(table, dict | cls):
            raise ValueError("give both figures for a node, like { idle = 100, busy = 400 }")
        return table

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.busy < self.idle:
            raise ValueError("busy is all that a busy node draws, so it cannot be below idle")
        return self


def _as_text(moment: object) -> object:
    """Turns one of TOML's own dates, which is written without quotes, into text."""
    return moment.isoformat() if isinstance(moment, date) else moment


def _iso(text: str) -> str:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'{text!r} is not a date: write like "2024-01-31 17:00"') from None
    return text


Date = Annotated[str, BeforeValidator(_as_text), AfterValidator(_iso)]


class SeriesFile(Table):
    """A file with a time and a value in each row. See docs/simulate/energy.md."""

    file: fields.File
    """The file's name."""
    column: Name | None = None
    """The heading of the column of values, or a part of that heading. This key is needed only where
    several columns could be meant."""
    scale: Annotated[fields.Number, Field(gt=0)] | None = None
    """Multiplies the values. Without it, carbon under a heading such as `lbs/MWh` is converted to
    grams a kWh."""
    timezone: Name | None = None
    """The time zone of dates that have no zone of their own. By default, it is UTC or CET if the
    heading says so. Otherwise it is `workload.timezone`, or UTC if that key is not set."""
    day_first: bool | None = None
    """Whether `01/02/2024` is in February. This key is needed only if no date in the file shows
    whether the day or the month comes first."""
    start: Date | None = None
    """The date in the file that stands for the scenario's time zero, such as
    `"2024-01-31 17:00"`."""
    repeat: Period | None = None
    """The series begins again this long after its first row."""


def is_file_name(value: object) -> bool:
    """Returns whether the value is a file's name and not a number. A number in quotes is still a
    number."""
    if not isinstance(value, str):
        return isinstance(value, Path)
    try:
        float(value)
    except ValueError:
        return not HOURLY.fullmatch(value)
    return False


_Level = Annotated[fields.Money, Field(le=MAX_RATE)]
NumberOrSeries = Annotated[
    Annotated[_Level, Tag("<number>")] | Annotated[SeriesFile, Tag("<file>")],
    Discriminator(lambda value: "<file>" if isinstance(value, dict | SeriesFile) else "<number>"),
    BeforeValidator(
        lambda value: {"file": value} if is_file_name(value) else value,
        json_schema_input_type=_Level | str | SeriesFile,
    ),
]
