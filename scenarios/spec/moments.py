"""The value of a key that is a point in time: a duration since time zero, or a date.

Which time a date stands for is known only once the logs are read. `setup/dates.py` then replaces
each `Date` by its seconds on the scenario's clock.
"""

import math
from datetime import date
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from .fields import Duration, Period, number_or_text


class Date(float):
    """A time whose number is not known yet. `seconds` count from 1970, as if in UTC if local."""

    text: str
    seconds: float
    is_local: bool

    def __new__(cls, text: str, seconds: float, is_local: bool) -> Self:
        unknown = super().__new__(cls, math.nan)
        unknown.text, unknown.seconds, unknown.is_local = text, seconds, is_local
        return unknown

    def __getnewargs__(self) -> Any:
        return self.text, self.seconds, self.is_local

    def __repr__(self) -> str:
        return repr(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Date) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


def _duration_or_date(value: Any, as_duration: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, Date):
        return value
    # TOML has dates of its own, which are written without quotes.
    value = value.isoformat() if isinstance(value, date) else value
    try:
        return as_duration(value)
    except ValueError:
        import polars as pl

        from peergrid.scenarios.readers import dates

        if not (isinstance(value, str) and dates.is_date(text := value.strip())):
            raise
    texts = pl.Series([text])
    day_first = dates.day_first_in([texts])
    seconds, is_local = dates.parse_dates(texts, day_first).row(0)
    if seconds is None:
        raise ValueError(dates.why_not_a_date(text, day_first))
    return Date(text, seconds, is_local)


_OR_DATE = WrapValidator(_duration_or_date)
_AS_WRITTEN = PlainSerializer(lambda time: time.text if isinstance(time, Date) else float(time))
_SCHEMA = number_or_text("date or duration", "2024-01-31 17:00", "30d")
Moment = Annotated[Duration, _OR_DATE, _AS_WRITTEN, _SCHEMA]
LaterMoment = Annotated[Period, _OR_DATE, _AS_WRITTEN, _SCHEMA]  # This is after time zero.
