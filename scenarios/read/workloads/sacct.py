"""Slurm's `sacct --parsable2`, with its header or with the fixed columns that XDMoD asks for."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.read.files import numbered_lines
from . import cells
from .delimited import DELIMITERS
from .log import Log, Reading
from .sacct_rows import Splitter
from .sheet import Sheet

COMMAND = (
    "sacct --allusers --allocations --duplicates --parsable2 --starttime now-30days "
    "--format JobID,User,Account,Partition,Submit,Start,Elapsed,Timelimit,NCPUS,ReqTRES,State"
)
_XDMOD = (
    "jobid jobidraw cluster partition {} account group gid user uid submit eligible start end "
    "elapsed exitcode state nnodes ncpus reqcpus reqmem {} timelimit nodelist jobname"
)
_XDMOD_LAYOUTS = (
    _XDMOD.format("qos", "reqtres alloctres").split(),
    _XDMOD.format("", "reqgres reqtres").split(),  # of its earlier versions
)
_IDS = ("jobid", "jobidraw")
_WIDTHS = ("alloccpus", "ncpus", "alloctres", "reqcpus", "reqtres")
_LENGTHS = ("elapsedraw", "elapsed", "end")
_LABELS = {"user": "user", "group": "group", "vo": "account", "queue": "partition"}
_ESSENTIAL = (*_IDS, *_WIDTHS, *_LENGTHS, "submit", "start", "timelimit", "timelimitraw")
_USED = (*_ESSENTIAL, *_LABELS.values(), "state", "cluster", "reqmem", "nnodes")
_NO_TIME = ("unlimited", "partition_limit", "invalid", "infinite", "not_set")


@dataclass(frozen=True)
class Columns:
    header: list[str]
    delimiter: str = "|"
    above: int = 0  # lines before the first row


def layout_of(head: Sequence[str]) -> Columns | None:
    """None unless these first lines of a file are sacct's."""
    for number, line in enumerate(head):
        for delimiter in (*DELIMITERS, " "):
            header = list(map(_key, line.split(None if delimiter == " " else delimiter)))
            is_ours = {"runtime", "cpus"} & set(header)
            if set(_IDS) & set(header) and set(_USED) & set(header) - {*_IDS} and not is_ours:
                return Columns(header, delimiter, number + 1)
        pieces = line.split("|")
        first_date = next((n for n, piece in enumerate(pieces) if cells.is_date(piece)), None)
        for header in _XDMOD_LAYOUTS:
            if len(pieces) >= len(header) and first_date == header.index("submit"):
                return Columns(header, above=number)
    return None


def read_sacct(path: Path, reading: Reading, layout: Columns) -> Log:
    header, split = layout.header, reading.split and _key(reading.split)
    _check_columns(path, layout, split)
    splitter, skipped, repaired = Splitter(path, header), Counter[str](), Counter[str]()
    used = {name: header.index(name) for name in (*_USED, split) if name and name in header}
    identity = next(used[name] for name in _IDS if name in used)
    lines, rows = [], []
    for line, row in splitter.rows(_pieces(numbered_lines(path), layout)):
        if "." in (row[identity] or ""):
            skipped["job_step"] += 1
            continue
        if unclear := [name for name, column in used.items() if row[column] is None]:
            if set(unclear) & {*_ESSENTIAL, split}:
                raise InputError(
                    f"{path}, line {line}: a {layout.delimiter!r} inside a field leaves it unclear "
                    f"which is {some(unclear)}. Leave out columns of free text:\n  {COMMAND}"
                )
            repaired["unclear_label"] += 1
        lines.append(line)
        rows.append([(row[column] or "").strip() for column in used.values()])
    sheet = Sheet.of_rows(path, list(used), rows, lines)
    repaired["line_break"] = splitter.continued_lines
    if "state" in used:
        repaired["still_running"] = int((sheet.text("state") == "RUNNING").sum())
    jobs = _jobs(sheet).with_columns(**{"part": sheet.parts(split)} if split else {})
    log = Log(path, jobs, dated=True, allocate="cpus", skipped=skipped, repaired=repaired)
    if not split and "cluster" in used and len(names := set(sheet.text("cluster"))) > 1:
        log.notices.append(
            f"{path.name} has jobs of {len(names)} clusters, which run as one site. "
            "For a site each: --set workload.split=cluster"
        )
    return log


def _key(heading: str) -> str:
    return re.sub(r"""[\s_"#\ufeff-]+""", "", heading).lower()


def _check_columns(path: Path, layout: Columns, split: str | None) -> None:
    header = set(layout.header)
    if layout.delimiter == " ":
        raise InputError(f"{path}: sacct cuts its columns short without --parsable2:\n  {COMMAND}")
    lengths = set(_LENGTHS) - (set() if "start" in header else {"end"})
    for wanted, names in (("Submit", {"submit"}), ("Elapsed", lengths), ("NCPUS", set(_WIDTHS))):
        if not header & names:
            raise InputError(f"{path}: this sacct output has no {wanted}. Run:\n  {COMMAND}")
    if split and split not in header:
        raise InputError(f"{path}: split: {unknown('column', split, layout.header)}")


def _pieces(lines: Iterable[tuple[int, str]], layout: Columns) -> Iterator[tuple[int, list[str]]]:
    header, delimiter = layout.header, layout.delimiter
    for number, line in lines:
        if number <= layout.above or not line.strip(f" \t{delimiter}"):
            continue
        line = line.removeprefix("\ufeff")
        # sacct itself quotes nothing, but a spreadsheet that has saved its output does.
        is_quoted = '"' in line and (delimiter != "|" or line.startswith('"'))
        pieces = (
            next(csv.reader([line], delimiter=delimiter)) if is_quoted else line.split(delimiter)
        )
        if _key(pieces[0]) != header[0] or list(map(_key, pieces)) != header:  # of a joined file
            yield number, pieces


def _jobs(sheet: Sheet) -> pl.DataFrame:
    nothing = pl.repeat(None, len(sheet.places), dtype=pl.Float64, eager=True)

    def first(**parsers: Callable[[str], float | None]) -> pl.Series:
        """The first value that these columns give for each row."""
        values = nothing
        for name, parse in parsers.items():
            if name in sheet.header and values.has_nulls():
                values = values.fill_null(sheet.parsed(name, parse))
        return values

    submit, start = first(submit=_moment), first(start=_moment)
    runtime = first(elapsedraw=cells.number, elapsed=_duration)
    if runtime.has_nulls():
        runtime = runtime.fill_null(first(end=_moment) - start)
    if "start" in sheet.header:
        runtime = runtime.set(start.is_null(), None)
    cpus = first(**{name: _tres_cpus if "tres" in name else _count for name in _WIDTHS})
    requested = first(reqmem=_memory_for("")).fill_null(first(reqmem=_memory_for("c")) * cpus)
    requested = requested.fill_null(first(reqmem=_memory_for("n")) * first(nnodes=_count))
    return pl.DataFrame(
        {
            "id": sheet.text(next(name for name in _IDS if name in sheet.header)),
            "submit": submit,
            "wait": (start - submit).clip(0),
            "runtime": runtime,
            "cpus": cpus,
            "estimate": first(timelimit=_duration, timelimitraw=_duration),
            "memory": first(reqtres=_tres_memory).fill_null(requested),
            **{label: sheet.text(name) for label, name in _LABELS.items() if name in sheet.header},
        }
    )


def _moment(text: str) -> float:
    return float(text) if text.isdecimal() else cells.date(text)


def _duration(text: str) -> float | None:
    """Slurm's forms: minutes, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if text.lower() in _NO_TIME:
        return None
    stated = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2}(?:\.\d+)?)", text)
    if not stated:
        raise ValueError(f"{text!r} is not one of Slurm's times, such as 30:00 or 2-12:00:00")
    parts = list(map(float, stated[2].split(":")))
    units = (3600, 60, 1) if stated[1] or len(parts) == 3 else (60, 1)
    return int(stated[1] or 0) * 86400 + sum(p * u for p, u in zip(parts, units, strict=False))


def _count(text: str) -> float | None:
    """Without --noconvert, sacct writes 2,048 as 2K."""
    if short := re.fullmatch(r"(\d+(?:\.\d+)?)([KM])", text):
        return round(cells.binary_size(*short.groups()))
    return cells.count(text) or None


def _tres_cpus(tres: str) -> float | None:
    stated = re.search(r"(?:^|,)cpu=([^,]+)", tres)
    return _count(stated[1]) if stated else None


def _tres_memory(tres: str) -> float | None:
    stated = re.search(r"(?:^|,)mem=([^,]+)", tres)
    return _memory_for("")(stated[1]) if stated else None


def _memory_for(each: str) -> Callable[[str], float | None]:
    """Before version 21.08, a request ends in `c` for each CPU, or `n` for each node."""

    def parse(text: str) -> float | None:
        stated = re.fullmatch(rf"(\d+(?:\.\d+)?)([KMGTP]?){each}", text)
        return cells.binary_size(stated[1], stated[2] or "M") if stated else None

    return parse
