"""Reads the Standard Workload Format (SWF) of the Parallel Workloads Archive.

A row is 18 numbers, and -1 means unknown. The code names the fields by their numbers in the
standard, which count from 1. Comments begin with `;`, and some of them describe the machine. Logs
can be very long, so the rows are parsed a block at a time.
"""

import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta, timezone, tzinfo
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.readers.files import lines_of, text_blocks
from peergrid.scenarios.readers.local_time import zone
from peergrid.scenarios.spec.fields import MAX_SECONDS
from .log import Log, Reading

_FIELDS = 18
_USED = (1, 2, 3, 4, 5, 8, 9, 10, 12, 13, 15)
_SPLITS = {"user": 12, "group": 13, "executable": 14, "queue": 15, "partition": 16}
# Few logs use these fields, and some put words in them.
_LINKS = {11: "status", 17: "after", 18: "think"}
# A log's time limits count as not enforced if many jobs ran far past them. That takes at least
# this share of all the jobs, and at least this number of jobs.
_OFTEN_SHARE, _OFTEN_JOBS = 0.05, 100
_TOGETHER = 86_400  # Logs with at most this many seconds between them are of one period.

_CONTINUED, _LAST_PARTS = 2, (3, 4)  # These are values of the status field.


@dataclass
class SwfLog(Log):
    """A log whose times count from its own start, which its header may date."""

    epoch: float | None = None  # This is the log's time zero, in seconds since 1970.
    zone: tzinfo | None = None


def on_one_calendar(logs: Sequence[Log]) -> list[Log]:
    """Gives the SWF logs their real dates, if all the logs that have dates are of one period.

    Otherwise they are returned as they are, and each starts at time zero.
    """
    epochs = [log.epoch if isinstance(log, SwfLog) else 0 if log.dated else None for log in logs]
    spans = {
        log.path: log.jobs.select(
            first=pl.min("submit") + epoch,
            last=(pl.col("submit") + pl.col("runtime")).max() + epoch,
        ).row(0)
        for log, epoch in zip(logs, epochs, strict=True)
        if epoch is not None and len(log.jobs)
    }.values()
    if len(spans) < 2 or max(s[0] for s in spans) > min(s[1] for s in spans) + _TOGETHER:
        return list(logs)
    return [
        replace(log, jobs=log.jobs.with_columns(pl.col("submit") + epoch), dated=True)
        if epoch
        else log
        for log, epoch in zip(logs, epochs, strict=True)
    ]


def read_swf(path: Path, reading: Reading) -> Log:
    if split := reading.split:
        by_number = {str(number): name for name, number in _SPLITS.items()}
        split = by_number.get(split, split.lower())
        if split not in _SPLITS:
            raise InputError(f"{path}: split: {unknown('column', split, _SPLITS)}")
    used = [*_USED, *([_SPLITS[split]] if split else [])]
    comments: list[str] = []
    blocks, width, lines_read = [], 0, 0
    # Only comments can hold text, so a byte that is not UTF-8 does no harm.
    for block in text_blocks(path):
        lines = lines_of(block)
        if ";" in block:
            comments += [f"{line}\n" for line in lines if ";" in line]
        if first := next(filter(None, map(_fields, lines)), None):
            width = width or max(len(first), _FIELDS)
            try:
                blocks.append(_jobs(_numbers(lines, width, used, block.isascii()), split))
            except ValueError:
                raise InputError(f"{path}, {_first_fault(lines, lines_read, width)}") from None
        lines_read += len(lines)
    nothing = pl.DataFrame(schema=dict.fromkeys(map(str, used), pl.Float64))
    header = "".join(comments)
    log = SwfLog(path, pl.concat(blocks or [_jobs(nothing, split)], how="diagonal", rechunk=True))
    if "status" in log.jobs.columns:
        log.jobs = _with_parts_joined(log.jobs, log.skipped).drop("status")
    if "after" in log.jobs.columns:
        log.jobs = _with_preceding_jobs(log.jobs, log.repaired)
    if _limits_were_not_enforced(log.jobs):
        log.jobs = log.jobs.with_columns(may_overrun=True)
        log.notices.append(
            f"{path.name}: many of its jobs ran for over twice their estimates, so none is stopped "
            "there. To stop them: --set workload.overruns=stop"
        )
    log.epoch = _stated(header, "UnixStartTime") or None
    log.zone = _zone(header)
    log.cpus = _stated(header, "MaxProcs") or _stated(header, "MaxNodes")
    log.part_names = _names(header, split) if split else {}
    for column, names in _exported_names(header).items():
        columns = "^(id|after)$" if column == "id" else f"^{column}$"
        log.jobs = log.jobs.with_columns(pl.col(columns).replace(names))
        if column == split:
            log.part_names = names
    if split == "partition":
        sizes = re.findall(r"(?m)^; PartitionProcs: (\d+) (\d{1,18})$", header)
        log.part_cpus = {number: int(cpus) for number, cpus in sizes}
    return log


def _limits_were_not_enforced(jobs: pl.DataFrame) -> bool:
    """Tells whether many jobs ran for over twice their estimate.

    A small overrun would prove nothing, since clearing up after a job takes time.
    """
    estimate = pl.col("estimate")
    far_past = len(jobs.filter(estimate > 0, pl.col("runtime") > 2 * estimate))
    return far_past >= max(_OFTEN_SHARE * len(jobs), _OFTEN_JOBS)


def _fields(line: str) -> list[str]:
    return line.partition(";")[0].split()


def _numbers(lines: list[str], width: int, used: list[int], is_ascii: bool) -> pl.DataFrame:
    """Parses the fields that are used, and names them by number. The others are only counted."""

    def read_as(kind: str) -> NDArray[Any]:
        kinds = dict.fromkeys(_LINKS, "S20") | dict.fromkeys(used, kind)
        layout = [(str(number), kinds.get(number, "S1")) for number in range(1, width + 1)]
        return np.loadtxt(lines, layout, comments=";", ndmin=1)

    try:
        # Whole numbers are read four times as fast. Older numpy only warns if it cuts a fraction.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            rows = read_as("i8" if is_ascii else "f8")
    except ValueError:
        rows = read_as("f8")
    fields = {str(number): np.asarray_chkfinite(rows[str(number)], float) for number in used}
    has_parts = np.isin(rows["11"].astype("S1"), [b"%d" % n for n in (_CONTINUED, *_LAST_PARTS)])
    links = [11] if has_parts.any() else []
    if (rows["17"] != b"-1").any():
        links += [17, 18]
    # numpy keeps text in fields of bytes as Latin-1.
    texts = (pl.Series(str(n), np.char.decode(rows[str(n)], "latin-1")) for n in links)
    return pl.DataFrame(fields).with_columns(text.cast(pl.Float64, strict=False) for text in texts)


def _jobs(rows: pl.DataFrame, split: str | None) -> pl.DataFrame:
    def field(number: int) -> pl.Expr:
        return pl.when(pl.col(str(number)) >= 0).then(str(number))

    def label(number: int) -> pl.Expr:
        return field(number).cast(pl.Int64, strict=False).cast(pl.String)

    cpus = pl.when(pl.col("8") > 0).then("8").otherwise("5").ceil()
    links = {
        11: field(11).cast(pl.Int64, strict=False),
        17: pl.when(pl.col("17") > 0).then(label(17)),  # Jobs are numbered from 1.
        18: pl.when(pl.col("18") <= MAX_SECONDS).then(field(18)),
    }
    return rows.select(
        id=label(1).fill_null("-1"),
        submit=field(2),
        wait=field(3),
        runtime=field(4),
        cpus=cpus,
        estimate=field(9),
        memory=field(10) * cpus * 1024,
        user=label(12),
        group=label(13),
        queue=label(15),
        **({"part": label(_SPLITS[split])} if split else {}),
        **{_LINKS[number]: link for number, link in links.items() if str(number) in rows.columns},
    )


def _first_fault(lines: list[str], lines_before: int, width: int) -> str:
    """Describes the first bad line of a block that numpy could not parse."""
    for number, line in enumerate(lines, lines_before + 1):
        if "\0" in line:
            return f"line {number}: not plain text: unpack it, or save it as UTF-8"
        fields = _fields(line)
        for text in fields:
            if not re.fullmatch(r"[-+]?(\d++\.?\d*+|\.\d+)([eE][-+]?\d+)?", text, re.ASCII) or (
                not math.isfinite(float(text))
            ):
                return (
                    f"line {number}: {text[:40]!r} is not a number. An SWF row is {_FIELDS} "
                    "numbers with spaces between, and a comment starts with ';'"
                )
        if fields and len(fields) != width:
            return f"line {number}: has {len(fields)} fields and not {width}: use -1 for unknown"
    return "not an SWF file"


def _stated(header: str, key: str) -> int | None:
    match = re.search(rf"(?im)^\s*;\s*{key}\s*:\s*(\d{{1,18}}(?:,\d{{3}}){{0,5}})", header)
    return int(match[1].replace(",", "")) if match else None


def _zone(header: str) -> tzinfo | None:
    """Returns the zone that the header names, or else the fixed offset in its older `TimeZone`."""
    if name := re.search(r"(?im)^\s*;\s*TimeZoneString\s*:[ \t]*([\w/+-]{1,60})", header):
        with suppress(InputError):
            return zone(name[1])
    east = re.search(r"(?im)^\s*;\s*TimeZone\s*:[ \t]*([-+]?[0-7]?\d{1,4})\b", header)
    return timezone(timedelta(seconds=int(east[1]))) if east else None


def _names(header: str, column: str) -> dict[str, str]:
    """Reads the names of numbers from comments such as `; Partition: 3 grid.example.org`."""
    names = dict(re.findall(rf"(?im)^\s*;\s*{column}\s*:\s*(\d+)[ \t]+(\S+)", header))
    uses = Counter(names.values())
    return {n: name if uses[name] == 1 else f"{name}-{n}" for n, name in names.items()}


def _exported_names(header: str) -> dict[str, dict[str, str]]:
    """Reads the names that `peergrid export` writes, such as `; Name: user 3 "ann"`."""
    names: dict[str, dict[str, str]] = {}
    line = r'(?m)^; Name: (id|user|group|queue|partition) (\d+) (".*")$'
    for column, number, name in re.findall(line, header):
        with suppress(ValueError):  # Then it is a comment like any other.
            names.setdefault(column, {})[number] = json.loads(name)
    return names


def _with_parts_joined(jobs: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    """Leaves one row for a job that was swapped out, and so has a row for each of its parts.

    The log's own row for the whole job is kept if it has a run time. Otherwise the parts become one
    row, with the sum of their run times.
    """
    status, runtime = pl.col("status"), pl.col("runtime")
    is_part = status.is_in([_CONTINUED, *_LAST_PARTS]).fill_null(False) & (pl.col("id") != "-1")
    is_first = pl.int_range(pl.len()).over("id", "run") == 0
    # In logs that were joined, an id may come again after its last part.
    run = status.is_in(_LAST_PARTS).shift(fill_value=False).cum_sum().over("id")
    rows = jobs.with_row_index("row")
    parts, wholes = rows.filter(is_part).with_columns(run=run), rows.filter(~is_part)
    joined = parts.with_columns(runtime.sum().over("id", "run")).filter(is_first).drop("run")
    timed = wholes.filter(runtime.is_not_null())
    joined = joined.join(timed, on="id", how="anti")
    wholes = wholes.join(joined, on="id", how="anti")
    skipped["job_part"] += len(jobs) - len(joined) - len(wholes)
    return pl.concat([wholes, joined]).sort("row").drop("row")


def _with_preceding_jobs(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """Keeps `after` only where it names exactly one earlier row. `think` is the delay after it."""
    rows = jobs.with_row_index("row")
    named = rows.filter(pl.col("id").is_unique()).select(after="id", parent="row")
    rows = rows.join(named, on="after", how="left", maintain_order="left")
    follows = pl.col("parent") < pl.col("row")
    rows = rows.with_columns(
        after=pl.when(follows).then("after"),
        think=pl.when(follows).then(pl.col("think").fill_null(0)),
    )
    repaired["unknown_preceding_job"] += jobs["after"].count() - rows["after"].count()
    if not rows["after"].count():
        return jobs.drop("after", "think")
    # A log from a model with feedback may give no submit time for a job that follows another. Such
    # a job gets the submit time of the job that it follows.
    submit = rows["submit"].to_list()
    for row, parent in rows.filter(follows, pl.col("submit").is_null())["row", "parent"].rows():
        submit[row] = submit[parent]
    return rows.with_columns(submit=pl.Series(submit, dtype=pl.Float64)).drop("row", "parent")
