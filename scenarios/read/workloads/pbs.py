"""Accounting logs of PBS Professional, OpenPBS and Torque. Each end record is a job."""

import re
from collections import Counter
from math import prod
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.files import numbered_lines
from . import cells
from .log import Log, Reading
from .sheet import Sheet

RECORD = re.compile(r"\s*\ufeff?\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;(\w);([^;]*);(.*)")
_PAIR = re.compile(r"""([^\s=]+)=("[^"]*"|'[^']*'|\S*)""")
_LABELS = {"user": "user", "group": "group", "queue": "queue", "vo": "account"}
_WIDTHS = ("resource_list.ncpus", "resource_list.procs")
_CHUNKS = ("resource_list.nodes", "resource_list.select")
_TIMES = ("ctime", "qtime", "start", "end")
_KEYS = ("id", *_LABELS.values(), *_WIDTHS, *_CHUNKS, *_TIMES, "exec_host")
_LIMIT, _MEMORY = "resource_list.walltime", "resource_list.mem"


def read_pbs(path: Path, reading: Reading) -> Log:
    split = reading.split and reading.split.lower()
    header = list(dict.fromkeys([*_KEYS, _LIMIT, _MEMORY, *filter(None, [split])]))
    rows: list[list[str]] = []
    lines, skipped = [], Counter[str]()
    for number, line in numbered_lines(path):
        if not (record := RECORD.match(line)):
            if rows and re.match(r"\s*\d+(/|$)", line):
                raise InputError(f"{path}, line {number}: the record is cut off: remove the line")
            skipped["not_a_record"] += bool(line.strip())
        elif record[1] != "E":
            skipped["not_an_end_record"] += 1
        elif "[]" in record[2]:  # its members have their own records
            skipped["array_parent"] += 1
        else:
            pairs = {key.lower(): value.strip("\"'") for key, value in _PAIR.findall(record[3])}
            if "start" in pairs and len(pairs.get("end", "")) < len(pairs["start"]):
                raise InputError(f"{path}, line {number}: the record is cut off: remove the line")
            pairs["id"] = record[2].partition(".")[0]
            rows.append([pairs.get(key, "") for key in header])
            lines.append(number)
    sheet = Sheet.of_rows(path, header, rows, lines)
    jobs = _jobs(sheet)
    if split:
        jobs = jobs.with_columns(part=sheet.parts(split))
        if len(jobs) and not jobs["part"].count():
            raise InputError(f"{path}: split: no record has {split!r}: try queue, group or user")
    return Log(path, jobs, dated=True, allocate="cpus", skipped=skipped)


def _jobs(sheet: Sheet) -> pl.DataFrame:
    ctime, qtime, start, end = (sheet.numbers(key, cells.number) for key in _TIMES)
    submit, start = ctime.fill_null(qtime), start.replace(0, None)
    # Torque keeps a default ncpus of 1 beside a larger request for nodes.
    asked = pl.DataFrame(
        [sheet.numbers(key, cells.count) for key in _WIDTHS]
        + [sheet.parsed(key, _chunk_cpus) for key in _CHUNKS]
    ).max_horizontal()
    return pl.DataFrame(
        {
            "id": sheet.text("id"),
            "submit": submit,
            "wait": (start - submit).clip(0),
            "runtime": end - start,
            "cpus": asked.fill_null(sheet.parsed("exec_host", _host_cpus)),
            "estimate": sheet.parsed(_LIMIT, _walltime),
            "memory": sheet.parsed(_MEMORY, _memory),
            **{column: sheet.text(key) for column, key in _LABELS.items()},
        }
    )


def _chunk_cpus(request: str) -> int:
    """`2:ppn=8+big:ppn=4` or `2:ncpus=8:mem=4gb`."""

    def factor(pattern: str, chunk: str) -> int:
        return int(stated[1]) if (stated := re.search(pattern, chunk)) else 1

    patterns = r"^(\d+)(?:[:#]|$)", r"\b(?:ppn|ncpus)=(\d+)"
    return sum(prod(factor(p, chunk) for p in patterns) for chunk in request.split("+"))


def _host_cpus(hosts: str) -> int:
    """`a/0*8+b/0*8`, `a/0+a/1` or `a/0-3,7`."""
    spans = re.findall(r"[/,](\d+)(?:-(\d+))?(?:\*(\d+))?", hosts)
    return sum((int(last or first) - int(first) + 1) * int(n or 1) for first, last, n in spans)


def _walltime(text: str) -> float:
    if not re.fullmatch(r"(\d+:){0,3}\d+(\.\d+)?", text):
        raise ValueError(f"{text!r} is not a time limit such as 12:00:00")
    parts = map(float, reversed(text.split(":")))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _memory(text: str) -> float:
    stated = re.fullmatch(r"(\d+)([kmgtp]?)([bw]?)", text.lower())
    if not stated:
        raise ValueError(f"{text!r} is not a size such as 4gb")
    return cells.binary_size(stated[1], stated[2]) * (8 if stated[3] == "w" else 1)
