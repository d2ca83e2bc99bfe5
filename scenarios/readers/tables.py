"""Rows of text under headings, whatever kind of file they came from."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError, unknown
from .cells import MISSING


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: Sequence[str]
    column: Callable[[int], pl.Series]  # the text under a heading, by its place; null if empty
    places: Sequence[int]  # of each row in the file
    unit: str = "line"  # what places count
    is_typed: bool = False  # its file tells numbers from dates

    @classmethod
    def of_rows(
        cls,
        path: Path,
        header: Sequence[str],
        rows: Sequence[Sequence[str | None]],
        places: Sequence[int],
        unit: str = "line",
    ) -> "Sheet":
        @cache
        def column(index: int) -> pl.Series:
            return pl.Series([row[index] or None for row in rows], dtype=pl.String)

        return cls(path, header, column, places, unit)

    def of_one(self, name: str, texts: pl.Series) -> "Sheet":
        """The same rows, with only this column."""
        return replace(self, header=[name], column=lambda _: texts)

    def stripped(self) -> "Sheet":
        return replace(self, column=lambda n: self.column(n).str.strip_chars().replace("", None))

    def text(self, name: str) -> pl.Series:
        if self.header.count(name) > 1:
            raise InputError(f"{self.path}: two columns are named {name!r}: remove one")
        return self.column(self.header.index(name)).alias(name)

    def optional(self, name: str) -> pl.Series:
        """All null if there is no such column."""
        if name in self.header:
            return self.text(name)
        return pl.repeat(None, len(self.places), dtype=pl.String, eager=True).alias(name)

    def parsed(
        self, name: str, parse: Callable[[str], object], dtype: type[pl.DataType] = pl.Float64
    ) -> pl.Series:
        return self._parsed(self.text(name), parse, dtype)

    def numbers(
        self, name: str, parse: Callable[[str], float | None], and_fractions: bool = False
    ) -> pl.Series:
        """For a parser that takes whole numbers as they stand. Most cells then need no call.

        It may take fractions so too, but for those with three decimals, which may be thousands.
        """
        texts = self.text(name)
        decimals = "([0-9]{1,2}|[0-9]{4,20})" if and_fractions else "0"
        is_plain = texts.str.contains(rf"^[0-9]{{1,12}}(\.{decimals})?$").fill_null(False)
        others = self._parsed(texts.set(is_plain, None), parse, pl.Float64)
        return texts.cast(pl.Float64, strict=False).zip_with(is_plain, others)

    def fields(self, name: str, parse: Callable[[str], object], dtype: pl.Struct) -> pl.DataFrame:
        """For a parser that finds several values in a cell. The column is optional."""
        return self._parsed(self.optional(name), parse, dtype).struct.unnest()

    def parts(self, split: str) -> pl.Series:
        if split not in self.header:
            raise InputError(f"{self.path}: split: {unknown('column', split, self.header)}")
        return self.text(split)

    def _parsed(
        self, texts: pl.Series, parse: Callable[[str], object], dtype: type[pl.DataType] | pl.Struct
    ) -> pl.Series:
        values = {}
        for text in texts.drop_nulls().unique(maintain_order=True):
            try:
                values[text] = None if text.lower() in MISSING else parse(text)
            except ValueError as error:
                where = f"{self.unit} {self.places[texts.index_of(text) or 0]}, {texts.name}"
                raise InputError(f"{self.path}, {where}: {error}") from None
        places = texts.cast(pl.Enum(list(values))).to_physical()
        return pl.Series(texts.name, [*values.values(), None], dtype).gather(places)


def heading_key(heading: str) -> str:
    key = re.sub(r"[\s_-]+", "_", heading.strip("# \t\ufeff\xa0").lower())
    return {"run_time": "runtime", "job_id": "id", "jobid": "id"}.get(key, key)
