"""The Standard Workload Format of the Parallel Workloads Archive."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from scenarios.errors import InputError, unknown
from scenarios.files import read_text
from scenarios.workloads.log import Log

_FIELDS = 18
_SPLITS = {"user": 12, "group": 13, "executable": 14, "queue": 15, "partition": 16}


def read_swf(path: Path, split: str | None) -> Log:
    # Only comments can hold letters, so their encoding does not matter.
    lines = read_text(path, errors="replace").splitlines()
    header = "\n".join(line for line in lines if ";" in line)
    rows = _numbers(path, lines)

    def field(number: int) -> pl.Series:
        return pl.Series(
            np.where(rows[:, number - 1] < 0, np.nan, rows[:, number - 1]), nan_to_null=True
        )

    def label(number: int) -> pl.Series:
        return field(number).cast(pl.Int64, strict=False).cast(pl.String)

    cpus = pl.Series(np.ceil(np.where(rows[:, 7] > 0, rows[:, 7], rows[:, 4])))
    jobs = pl.DataFrame(
        {
            "id": label(1).fill_null("-1"),
            "submit": field(2),
            "wait": field(3),
            "runtime": field(4),
            "cpus": cpus,
            "estimate": field(9),
            "memory": field(10) * cpus * 1024,
            "user": label(12),
        }
    )
    log = Log(path, jobs, _stated(header, "MaxProcs") or _stated(header, "MaxNodes"))
    if split:
        by_number = {str(number): name for name, number in _SPLITS.items()}
        split = by_number.get(split, split.lower())
        if split not in _SPLITS:
            raise InputError(f"{path}: split: {unknown('column', split, _SPLITS)}")
        log.jobs = jobs.with_columns(part=label(_SPLITS[split]))
        log.part_names = _names(header, split)
    return log


def _numbers(path: Path, lines: list[str]) -> "np.ndarray[tuple[int, int], np.dtype[np.float64]]":
    if not any(line.partition(";")[0].strip() for line in lines):
        return np.empty((0, _FIELDS))
    try:
        rows = np.loadtxt(lines, comments=";", ndmin=2)
        if rows.shape[1] >= _FIELDS and np.isfinite(rows).all():
            return rows
    except ValueError:
        pass
    raise InputError(f"{path}, {_first_fault(lines)}")


def _first_fault(lines: list[str]) -> str:
    expected = 0
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            return f"line {number}: not plain text: unpack it, or save it as UTF-8"
        fields = line.partition(";")[0].split()
        for text in fields:
            if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text, re.ASCII) or (
                not math.isfinite(float(text))
            ):
                return (
                    f"line {number}: {text[:40]!r} is not a number. An SWF row is {_FIELDS} "
                    "numbers with spaces between, and a comment starts with ';'"
                )
        if fields and len(fields) != (expected := expected or max(len(fields), _FIELDS)):
            return f"line {number}: has {len(fields)} fields and not {expected}: use -1 for unknown"
    return "not an SWF file"


def _stated(header: str, key: str) -> int | None:
    match = re.search(rf"(?im)^\s*;\s*{key}\s*:\s*(\d+(?:,\d{{3}})*)", header)
    return int(match[1].replace(",", "")) if match else None


def _names(header: str, column: str) -> dict[str, str]:
    """From lines such as `; Partition: 3 grid.example.org`."""
    names = dict(re.findall(rf"(?im)^\s*;\s*{column}\s*:\s*(\d+)[ \t]+(\S+)", header))
    uses = Counter(names.values())
    return {n: name if uses[name] == 1 else f"{name}-{n}" for n, name in names.items()}
