"""Parses the columns of a job table into values, each under our name for it.

Where a heading leaves the meaning open, the values decide: whether times are dates, and whether a
time limit is in seconds or minutes. A notice tells the user how other tools' headings were read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers import cells, dates, local_time
from peergrid.scenarios.readers.tables import Sheet, heading_key
from peergrid.scenarios.spec.fields import MAX_BYTES, MAX_SECONDS, expression
from . import headings
from .headings import COMMON_WORDS, COUNTS, LENGTHS, SIZES, TEXTS, TIMES, WIDTHS, Heading
from .log import Reading

_PARSERS: dict[str, tuple[Callable[[str], object], type[pl.DataType]]] = {
    "requires": (cells.requirements, pl.String),
    **dict.fromkeys(["requirements", "rank"], (expression, pl.String)),
    **dict.fromkeys(["preemptible", "exclusive"], (cells.flag, pl.Boolean)),
    "after": (str, pl.String),
    **dict.fromkeys(["gpu_type", "state"], (str.lower, pl.String)),
    "partition": (lambda text: ",".join(cells.names(text)) or None, pl.String),
    "features": (cells.wanted_features, pl.String),
    "node_list": (cells.hosts, pl.String),
}
_NUMBERS: dict[str, Callable[[str], float | None]] = {
    **dict.fromkeys([*TIMES, *LENGTHS], cells.duration),
    **dict.fromkeys(SIZES, cells.size),
    **dict.fromkeys(COUNTS, cells.count),
    **dict.fromkeys(["priority", "times"], cells.number),
    "budget": cells.money,
    "estimate": cells.time_limit,
}
_LIMITS = dict.fromkeys(TIMES, MAX_SECONDS) | dict.fromkeys(SIZES, MAX_BYTES)
_ESSENTIAL = ("start", "end", *WIDTHS)
_FRACTIONAL = ("gpus", "gpus_per_node", "gpu_share")
_NO_VALUE = ["nan", "NaN", "NaT", "<NA>", "(null)", "\\N", "None assigned"]
_EPOCH = (5e8, 4.1e9)  # These seconds since 1970 span the years from 1985 to 2099.
_TEN_YEARS = 3653  # This is in days.
_NO_LIMIT = (2**32 - 2, 2**32 - 1)  # Slurm's database has these for no limit.


@dataclass
class Columns:
    """The parsed columns of one table. The constructor does all the parsing.

    `sheet` has the file's own headings. `found` and `values` are keyed by our names. `is_local`
    marks, in each column of dates, the dates that state no zone.
    """

    sheet: Sheet
    reading: Reading
    delimiter: str
    found: dict[str, Heading] = field(init=False)
    values: dict[str, pl.Series] = field(default_factory=dict)
    is_local: dict[str, pl.Series] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.found = headings.require_columns(self.sheet.path, self.sheet.header, self.reading)
        self.is_classic = headings.is_classic(self.sheet.header)
        self._settle_by_values()
        for name in list(self.found):
            self._read(name)
        self._settle_time_limit()
        self._to_true_times()
        self.notices[:0] = self._notices_of_headings()

    @cached_property
    def has_dates(self) -> bool:
        submits = self._texts("submit").drop_nulls()
        return any(map(dates.is_date, submits.head(1000))) or self._counts_days(submits)

    @cached_property
    def day_first(self) -> bool | None:
        return dates.day_first_in([self._texts(n) for n in TIMES if n in self.found])

    def _counts_days(self, submits: pl.Series) -> bool:
        """Tells whether submit times are a spreadsheet's dates. If in doubt, it refuses them."""
        heading, days = self.found["submit"], dates.numbers(submits).drop_nulls()
        days = days.filter(days >= 0)
        if not dates.may_count_days(days):
            return False
        if heading.unit:
            return headings.factor("submit", heading.unit) == 86400
        if "date" in heading.text.lower() or dates.are_whole_seconds_in_days(submits):
            return True
        if self.sheet.is_typed:  # Dates would have had a type of their own.
            return False
        is_odd = (days % 1 > 0) | (days.is_between(40_000, 50_000) & (days % 10 > 0))
        if is_odd.any() and (days - days.min() < _TEN_YEARS).all():
            raise InputError(
                f"{self.sheet.path}: {heading.text} has numbers such as {submits[0]!r}, which "
                "could be seconds or a spreadsheet's dates. Say which, with "
                f"--set 'workload.columns.submit={heading.text} in days', or in seconds"
            )
        return False

    @cached_property
    def epoch_unit(self) -> str | None:
        """The unit of submit times, "s" or "ms", if they are numbers that count from 1970."""
        submits = self._texts("submit").cast(pl.Float64, strict=False)
        known = submits.filter(submits >= 0)
        for unit, each in (("s", 1), ("ms", 1e-3)):
            if len(known) and (known * each).is_between(*_EPOCH).all():
                return unit
        return None

    @property
    def is_dated(self) -> bool:
        return self.has_dates or self.epoch_unit is not None

    def _texts(self, name: str) -> pl.Series:
        heading = self.found[name]
        texts = self.sheet.column(heading.index)
        if name not in (*TEXTS, "after") and (name not in headings.CLASSIC or not self.is_classic):
            texts = texts.replace(_NO_VALUE, None)
        if heading.words:
            texts = texts.replace({str(n): word for n, word in enumerate(heading.words)})
        return texts.str.extract(heading.part) if heading.part else texts

    def _has_our_name(self, name: str) -> bool:
        """Tells whether the file calls this column by our name, and not by an alias."""
        return heading_key(self.found[name].text) == name

    def _settle_by_values(self) -> None:
        """Detects times in milliseconds, and a column `nodes` that holds host names, not counts."""
        found = self.found
        if self.epoch_unit == "ms":
            found |= {name: replace(found[name], unit="ms") for name in TIMES if name in found}
        if "nodes" in found and not found["nodes"].is_chosen and "node_list" not in found:
            texts = self._texts("nodes").drop_nulls().head(1000)
            if len(texts) and texts.str.contains(r"[A-Za-z].*\d|^\[").all():
                found["node_list"] = found.pop("nodes")

    def _read(self, name: str) -> None:
        """Parses one column.

        If parsing fails and the column's meaning was only guessed from its heading, the column is
        left out with a notice.
        """
        try:
            self.values[name] = self._parsed(name).alias(name)
        except InputError as error:
            is_guess = self.is_classic or not (self._has_our_name(name) or name in _ESSENTIAL)
            if self.found[name].is_chosen or name not in COMMON_WORDS or not is_guess:
                raise
            where = str(error).removeprefix(f"{self.sheet.path}, ")
            self.notices.append(f"{self.sheet.path.name}: {name} is left out: {where}")

    def _parsed(self, name: str) -> pl.Series:
        heading, texts = self.found[name], self._texts(name)
        label = name if self._has_our_name(name) else heading.text
        one = self.sheet.of_one(label, texts)
        if name in (*TEXTS, "after") and texts.str.contains(r"^\d+\.0$").all():
            # pandas saves a column of whole numbers as floats if some of its cells are empty.
            texts = texts.str.strip_suffix(".0")
            one = one.of_one(label, texts)
        if name in TEXTS:
            return texts
        if name in _PARSERS:
            values = one.parsed(label, *_PARSERS[name])
            return values.str.split(",") if name == "node_list" else values
        if name in TIMES and self.has_dates:
            seconds, self.is_local[name] = dates.moments(one, label, self.day_first)
            return seconds
        parse = _NUMBERS[name]
        if name in COUNTS and (heading.unit or name in _FRACTIONAL or not self._has_our_name(name)):
            parse = cells.amount
        # If the column has decimal commas, a point may group thousands, as in a file with
        # semicolons.
        has_commas = texts.str.contains(r"^[\d.]+,\d\d?$").any()
        delimiter = ";" if has_commas else self.delimiter
        values = one.numbers(
            label, cells.with_local_digits(parse, delimiter), name in (*TIMES, *LENGTHS)
        )
        if name == "estimate" and not self.is_classic:
            values = values.replace(_NO_LIMIT, None)
        may_count_days = name in LENGTHS and self.has_dates and not heading.unit
        if may_count_days and dates.are_whole_seconds_in_days(texts):
            self.found[name] = heading = replace(heading, unit="days")
        values = self._in_units(name, values, heading.unit)
        if name in COMMON_WORDS and len(over := (values > _LIMITS.get(name, 1e9)).arg_true()):
            raise one.error(over[0], label, f"{texts[over[0]]!r} is over the limit")
        return values

    def _in_units(self, name: str, values: pl.Series, unit: str) -> pl.Series:
        """Applies the heading's unit to plain numbers. A cell that has its own unit keeps it."""
        if not unit:
            return values
        is_plain = self._texts(name).str.contains(r"^[\d\s.,'+]+([eE][-+]?\d+)?$").fill_null(False)
        digits = 2 if unit == "days" else 6  # A spreadsheet rounds its fractions of a day.
        return (values * headings.factor(name, unit)).round(digits).zip_with(is_plain, values)

    def _settle_time_limit(self) -> None:
        """Converts time limits from minutes, as Slurm stores them, if the run times call for it."""
        values = self.values
        if "estimate" not in values or self._has_our_name("estimate"):
            return
        if (heading := self.found["estimate"]).unit or heading.is_chosen:
            return
        runtime = values.get("runtime")
        if runtime is None and {"start", "end"} <= values.keys():
            runtime = (values["end"] - values["start"]).set(values["start"] <= 0, None)
        if runtime is None:
            return
        readings = values["estimate"], self._in_units("estimate", values["estimate"], "minutes")
        # No batch system lets many jobs run for twice their limit.
        as_seconds, as_minutes = (
            (runtime > 2 * limit).filter(limit > 0).to_numpy().astype(bool) for limit in readings
        )
        if as_seconds.sum() > 0.05 * len(as_seconds) and as_minutes.sum() < 0.2 * as_seconds.sum():
            self.found["estimate"] = replace(heading, unit="minutes")
            values["estimate"] = readings[1]

    def _to_true_times(self) -> None:
        values = self.values
        earliest = 2 * 86400 if self.is_dated else 0
        for name in ("eligible", "start", "end"):
            # An event that never happened is often written as -1, or as a day in 1970.
            if name in values:
                values[name] = values[name].set(values[name] < earliest, None)
        if self.has_dates:
            times = {name: values[name] for name in TIMES if name in values}
            true, notices = local_time.to_epoch(
                self.sheet.path,
                times,
                self.is_local,
                self.reading.timezone,
                values.get("runtime"),
            )
            values |= true
            self.notices += notices

    def _notices_of_headings(self) -> list[str]:
        """Returns notices of which headings were taken for what, and which were not used."""
        file, header, found = self.sheet.path.name, self.sheet.header, self.found
        notices = []
        taken = [
            f"{own} as {name}"
            for name, own in sorted(found.items(), key=lambda column: column[1].index)
            if name in self.values
            and not own.is_chosen
            and (own.unit or not self._has_our_name(name))
        ]
        if taken:
            notices.append(f"{file}: read {', '.join(taken)}. workload.columns can change that")
        used = {own.index for own in found.values()}
        split = self.reading.split and heading_key(self.reading.split)
        keys = {index: heading_key(text) for index, text in enumerate(header) if index not in used}
        if unused := [key for key in keys.values() if key and key != split]:
            hints = [
                f"workload.columns.{name}={own.text}"
                for name, own in headings.by_alias(header).items()
                if own.index in keys and name not in found and self.is_classic
            ]
            hint = f". To use one, set {' or '.join(hints)}" if hints else ""
            notices.append(f"{file}: these columns are not used: {some(unused)}{hint}")
        return notices
