"""`watts`, `carbon` and `price`. docs/simulate/energy.md explains the keys."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from . import fields
from .fields import Name, Period, Table

MAX_RATE = 1e6  # of carbon, and of a price
SERIES_KEYS = ("carbon", "price")
_Draw = Annotated[fields.Number, Field(ge=0, le=1e9)]


class WattsTable(Table):
    idle: _Draw
    busy: _Draw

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
    """TOML has dates of its own."""
    return moment.isoformat() if isinstance(moment, date) else moment


def _iso(text: str) -> str:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'{text!r} is not a date: write like "2024-01-31 17:00"') from None
    return text


class SeriesFile(Table):
    file: fields.File
    column: Name | None = None
    scale: Annotated[fields.Number, Field(gt=0)] | None = None
    timezone: Name | None = None
    day_first: bool | None = None
    start: Annotated[str, BeforeValidator(_as_text), AfterValidator(_iso)] | None = None
    repeat: Period | None = None


def is_file_name(value: object) -> bool:
    """A number in quotes is still a number."""
    if not isinstance(value, str):
        return isinstance(value, Path)
    try:
        float(value)
    except ValueError:
        return True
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
