"""A log's columns of dates. They are read together, as one column may show the order of all."""

import re
from collections.abc import Sequence
from datetime import UTC

import polars as pl

from . import dates
from .sheet import Sheet

_MOMENT = pl.Struct({"seconds": pl.Float64, "is_local": pl.Boolean})
_NEVER = ("0", "-1", "0.0", "-1.0")


def day_first_in(columns: Sequence[pl.Series]) -> bool | None:
    days = pl.concat([texts.str.extract(r"^(\d\d?[-/.] ?\d\d?[-/.] ?\d+)") for texts in columns])
    return dates.has_day_first(days.drop_nulls().unique())


def moments(sheet: Sheet, name: str, day_first: bool | None) -> pl.DataFrame:
    """`seconds` since 1970, and `is_local` for a date that states no zone and was taken as UTC."""

    def parse(text: str) -> dict[str, object] | None:
        if text in _NEVER:
            return None
        if re.fullmatch(r"[345]\d{4}([.,]\d+)?", text):
            moment = dates.of_spreadsheet(float(text.replace(",", ".")))
        elif re.fullmatch(r"\d[.,]\d+E\+\d+", text):
            raise ValueError(
                f"{text!r} has lost its last digits in a spreadsheet: use the original file, "
                "or format the column as whole numbers before saving it"
            )
        else:
            moment = dates.date(text, day_first)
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
