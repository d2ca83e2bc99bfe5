"""Reads a trace of recorded failures: a table with a row for each, or InfiniteHBD's JSON events.

This module reads only what the file says. `scenarios/setup/fault_traces.py` decides which of the
grid's sites and nodes each failure refers to, and puts the times on the scenario's clock.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.fault import KINDS, FaultSpec
from peergrid.scenarios.spec.fields import MAX_SECONDS
from . import cells, dates, local_time
from .files import read_text, suffix_of, workbook_in
from .series import are_spreadsheet_days
from .tables import HEADER_WITHIN, Dialect, Sheet, read_body, split_rows, top_rows

# These are the headings that each column may have. Case, spaces and punctuation are ignored.
# The heading of a column of times may end in a unit or a time zone, as in "Start (UTC)".
_HEADINGS = {
    "start": """start start_time time_start start_date started started_at begin begin_time from at
        down down_at down_since went_down failed failed_at failure_time fault_start failure_start
        outage_start event_start_time prob_started""",
    "end": """end end_time time_end end_date ended ended_at finish finish_time stop to until up
        up_at back repaired repaired_at restored restored_at recovered recovered_at fixed resolved
        resolved_at fault_end failure_end outage_end event_end_time event_stop_time prob_fixed""",
    "duration": "duration length downtime repair_time time_to_repair",
    "site": "site site_name site_id sites cluster cluster_name",
    "node": """node node_name node_names node_id node_list nodenum host host_name hosts server
        server_id machine machine_id""",
    "nodes": "nodes node_count num_nodes",
    "other_end": "other_end other_site",
    "kind": "kind",
}
_ZONES = ("utc", "gmt", "cet")
_DELIMITERS = ",;\t|"
_TOTALS = "(grand |sub)?totals?:?"
_NO_END = ("nan", "nat", "never", "inf", "ongoing", "open")
_SINCE_1970 = 5e8  # A time of more seconds than this, which is 16 years, is taken to be a date.
_STEPS = {"fault_start": 1, "fault_end": -1}


class Failure(NamedTuple):
    """One recorded failure. Its times are seconds, and its `end` is None if it has none."""

    start: float
    end: float | None
    site: str | None = None
    nodes: tuple[str, ...] = ()
    how_many: int | None = None  # This many nodes failed, if the row does not say which.
    other_end: str | None = None  # The link between `site` and this one failed.


@dataclass(frozen=True)
class Trace:
    """The failures in a file. Their times count from 1970 if `is_dated`."""

    failures: list[Failure]
    is_dated: bool = False
    zone: str | None = None  # This is the zone of the dates that state none.
    notices: Sequence[str] = ()


class _Column(NamedTuple):
    heading: str
    unit: str  # This is the unit or the zone with which the heading ends, if any.


def read_trace(spec: FaultSpec, zone: str | None) -> Trace:
    """Reads a fault's trace. A failure that has no end lasts for the fault's `duration`."""
    source, duration = spec.trace or [], spec.duration
    if isinstance(source, list):
        trace = Trace(
            [Failure(r.start, r.end, r.site, (r.node,) if r.node else ()) for r in source]
        )
    elif suffix_of(source) == ".json":
        trace = Trace(list(_paired(_events(source))))
    else:
        trace = _read_table(source, spec.kind, zone, needs_ends=duration is None)
    if duration is None:
        return trace
    ended = [f._replace(end=f.start + duration) if f.end is None else f for f in trace.failures]
    return replace(trace, failures=ended)


def _events(path: Path) -> Iterator[tuple[float, str, int]]:
    """Yields each event's time and node, with 1 for the start of a fault and -1 for its end."""
    text = read_text(path)
    try:
        events = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    for number, event in enumerate(events if isinstance(events, list) else [events], 1):
        try:
            seconds = round(float(event["event_time"]) * units.SECONDS["d"], 6)
            if not abs(seconds) <= MAX_SECONDS:
                raise ValueError
            yield seconds, str(event["node_id"]), _STEPS[event["event_type"]]
        except (LookupError, TypeError, ValueError, OverflowError):
            raise InputError(
                f"{path}, event {number}: needs a node_id, an event_time in days, "
                "and an event_type of fault_start or fault_end"
            ) from None


def _paired(events: Iterator[tuple[float, str, int]]) -> Iterator[Failure]:
    """Yields each span in which a node is down. A node's overlapping faults make one span."""
    faults, since = Counter[str](), dict[str, float]()
    for time, node, step in sorted(events, key=lambda event: (event[0], -event[2])):
        faults[node] = max(0, faults[node] + step)
        if faults[node]:
            since.setdefault(node, time)
        else:
            # If the fault has no start, the node was already down when the record began.
            yield Failure(since.pop(node, min(0, time)), time, nodes=(node,))
    yield from (Failure(start, None, nodes=(node,)) for node, start in since.items())


def _read_table(path: Path, kind: str, zone: str | None, needs_ends: bool) -> Trace:
    text = read_text(path)
    delimiter, above, header = _find_header(path, text)
    columns = _columns(header)
    if needs_ends and not {"end", "duration"} & columns.keys():
        raise InputError(
            f"{path}: no column named end or duration among {some(header)}: "
            "add one, or give the fault a duration"
        )
    dialect = Dialect(delimiter, _TOTALS, remarks_fill_one_cell=True)
    sheet = read_body(path, split_rows(text, delimiter)[above + 1 :], header, dialect).sheet
    if columns["start"].unit in _ZONES:
        zone = columns["start"].unit.upper()
    starts, ends, is_dated = _spans(sheet, columns, delimiter, zone)
    notices = list(workbook.notices if (workbook := workbook_in(path)) else ())

    def names(column: str) -> list[str | None]:
        if column not in columns:
            return [None] * len(starts)
        return sheet.parsed(columns[column].heading, str, pl.String).to_list()

    nodes, counts = _nodes(sheet, columns)
    rows = zip(starts, ends, names("site"), nodes, counts, names("other_end"), strict=True)
    failures = list(map(Failure._make, rows))
    # The trace may be the faults.csv of an earlier run, which mixes all kinds of fault.
    # Only the rows of the wanted kind are kept.
    kinds = names("kind")
    if kind in kinds and {str(one).split()[0] for one in kinds} <= {*KINDS, "unplanned"}:
        failures = [f for f, own in zip(failures, kinds, strict=True) if own == kind]
        if others := len(kinds) - len(failures):
            notices.append(f"{path.name}: {others:,} rows are not of the kind {kind}: left out")
    # In the output of `sacctmgr show event`, a row without a node is not a failure.
    if {"NodeName", "TimeStart"} <= set(header):
        failures = [failure for failure in failures if failure.nodes]
    used = {column.heading for column in columns.values()}
    if unused := [heading for heading in header if heading and heading not in used]:
        notices.append(f"{path.name}: these columns are not used: {some(unused)}")
    return Trace(failures, is_dated, zone, notices)


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Returns the delimiter, the number of rows above the header, and the header."""
    found = [
        (len(columns), -above, delimiter, header)
        for delimiter in _DELIMITERS
        for above, (_, header) in enumerate(top_rows(text, delimiter)[:HEADER_WITHIN])
        if "start" in (columns := _columns(header))
    ]
    if not found:
        raise InputError(
            f"{path}: no column named start. A table of failures needs a header row with "
            "site or node, start, and end"
        )
    _, below, delimiter, header = max(found, key=lambda one: one[:2])
    return delimiter, -below, header


def _columns(header: Sequence[str]) -> dict[str, _Column]:
    """Finds the heading in the file for each column of `_HEADINGS`.

    If several headings fit a column, the one that `_HEADINGS` lists first is used.
    """
    by_key: dict[str, _Column] = {}
    for heading in header:
        *stem, last = re.findall(r"[^\W_]+", heading.lower()) or [""]
        by_key.setdefault("".join([*stem, last]), _Column(heading, ""))
        if last in units.SECONDS or last in _ZONES:
            by_key.setdefault("".join(stem), _Column(heading, last))
    keys = {name: aliases.replace("_", "").split() for name, aliases in _HEADINGS.items()}
    known = {name: [by_key[key] for key in own if key in by_key] for name, own in keys.items()}
    return {name: found[0] for name, found in known.items() if found}


def _spans(
    sheet: Sheet, columns: dict[str, _Column], delimiter: str, zone: str | None
) -> tuple[pl.Series, pl.Series, bool]:
    """Returns the rows' starts and ends, and whether those count from 1970."""
    start = columns["start"]
    texts = {n: _times(sheet, own) for n, own in columns.items() if n in ("start", "end")}
    stated = texts["start"].drop_nulls()
    is_dated = any(map(dates.is_date, stated)) or (
        start.unit not in units.SECONDS and are_spreadsheet_days(sheet.path, stated, start.heading)
    )
    if is_dated:
        day_first = dates.day_first_in(list(texts.values()))
        read = {
            n: dates.moments(sheet.of_one(t.name, t), t.name, day_first) for n, t in texts.items()
        }
        seconds, is_local = ({n: read[n][c] for n in read} for c in ("seconds", "is_local"))
        times, _ = local_time.to_epoch(sheet.path, seconds, is_local, zone)
    else:
        if len(stated) and any(heading.lower() == "date" for heading in sheet.header):
            raise sheet.error(0, start.heading, "has no date: put each date and time in one cell")
        times = {n: _seconds(sheet, t, columns[n].unit, delimiter) for n, t in texts.items()}
        is_dated = bool(len(stated) and (times["start"] >= _SINCE_1970).all())
    starts = times["start"]
    ends = times.get("end", starts.clear(len(starts)))
    if length := columns.get("duration"):
        lengths = _seconds(sheet, _times(sheet, length), length.unit, delimiter)
        ends = ends.fill_null(starts + lengths)
    if len(bad := starts.is_null().arg_true()):
        raise sheet.error(bad[0], start.heading, "is empty: every failure needs a start")
    if len(bad := (ends < starts).arg_true()):
        heading = columns.get("end", length or start).heading
        raise sheet.error(bad[0], heading, "the failure ends before it starts")
    return starts, ends, is_dated


def _times(sheet: Sheet, column: _Column) -> pl.Series:
    texts = sheet.text(column.heading)
    return texts.set(texts.str.to_lowercase().is_in(_NO_END).fill_null(False), None)


def _seconds(sheet: Sheet, texts: pl.Series, unit: str, delimiter: str) -> pl.Series:
    """Reads durations. A plain number is in the heading's unit, or else in seconds."""

    def parse(text: str) -> float:
        seconds = cells.duration(text)
        if re.fullmatch(r"[-+\d.eE]+", text):
            # Milliseconds since 1970 are told from seconds by their size.
            seconds *= units.SECONDS.get(unit, 1e-3 if seconds >= 1000 * _SINCE_1970 else 1)
        if abs(seconds) > MAX_SECONDS:
            raise ValueError(f"{text!r} is over the limit of {MAX_SECONDS:g} seconds")
        return seconds

    column = sheet.of_one(texts.name, texts)
    return column.parsed(texts.name, cells.with_local_digits(parse, delimiter))


def _node_list(text: str) -> str | None:
    """Expands a list of nodes. A name such as `Server 12` is one node, despite its space."""
    return cells.hosts(re.sub(r"(?<=[^\W\d])\s+(?=\d+\b)", "-", text))


def _nodes(
    sheet: Sheet, columns: dict[str, _Column]
) -> tuple[list[tuple[str, ...]], list[int | None]]:
    """Returns each row's nodes and its count of nodes. A column `nodes` may hold either."""
    named, counted = columns.get("node"), columns.get("nodes")
    if counted and not sheet.text(counted.heading).str.contains(r"^(\d+(\.0*)?|\D*)$").all():
        named, counted = named or counted, None
    rows = len(sheet.places)
    lists = sheet.parsed(named.heading, _node_list, pl.String) if named else [None] * rows
    counts = sheet.parsed(counted.heading, cells.count) if counted else [None] * rows
    return (
        [tuple(names.split(",")) if names else () for names in lists],
        [None if count is None else int(count) for count in counts],
    )
