"""Grid Engine's `accounting` file: fields between colons, or from version 9 lines of JSON."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.files import numbered_lines
from . import cells
from .log import Log, Reading
from .runs import Remarks, cut_off, log_of_runs, with_parts, with_reruns_held
from .sheet import Sheet

RECORD = re.compile(
    r"\ufeff?(?:(?:[^:]*:){5}\d+:[^:]*:-?\d+(?::\d+){4}:"
    r'|\s*\{(?=.*"job_number"\s*:)(?=.*"submission_time"\s*:))'
)
_PLACES = {
    **{"qname": 0, "hostname": 1, "group": 2, "owner": 3, "job_number": 5, "account": 6},
    **{"submission_time": 8, "start_time": 9, "end_time": 10, "failed": 11, "exit_status": 12},
    **{"project": 31, "department": 32, "granted_pe": 33, "slots": 34, "task_number": 35},
}
_HEADER = (*_PLACES, "category", "pe_taskid")
_SPLITS = {"queue": "qname", "user": "owner"}
_CATEGORY = 39  # its place. It may hold colons, so the forms of the next three fields end it.
_TAIL = re.compile(r"(.*?):[\d.]++:(NONE|\d++\.(?!\d+:)[^:]++):[\d.]++(?::|\s*$)")
_ONE_HOST = r"(?i)^(smp|omp|openmp|p?thread|shm|shared|serial)"  # usual names of such environments
_MEMORY = ("m_mem_free", "mem_free", "virtual_free", "mem", "h_rss", "h_vmem", "h_data")
_GPUS = ("gpu", "gpus", "ngpus")
_KNOWN = {"h_rt", "s_rt", "exclusive", "excl", "h_stack", "s_vmem", *_MEMORY, *_GPUS}
_REQUEST = pl.Struct(
    {
        **dict.fromkeys(["estimate", "memory", "gpus"], pl.Float64),
        "exclusive": pl.Boolean,
        "others": pl.List(pl.String),
    }
)


def read_grid_engine(path: Path, reading: Reading) -> Log:
    remarks, records = Remarks(path), dict(_records(path))
    sheet = Sheet.of_rows(path, _HEADER, list(records.values()), list(records))
    asked = sheet.fields("category", _request, _REQUEST)
    job, task, slots = (sheet.text(name) for name in ("job_number", "task_number", "slots"))
    submit, start, end = (
        _seconds(sheet, f"{name}_time") for name in ("submission", "start", "end")
    )
    failed, status = (sheet.numbers(name, cells.number) for name in ("failed", "exit_status"))
    cpus = sheet.numbers(slots.name, cells.count)
    runs = pl.select(
        id=pl.when(task != "0").then(job + "." + task).otherwise(job),
        submit=submit,
        eligible=pl.lit(None, pl.Float64),
        start=start,
        end=end,
        runtime=end - start,
        estimate=asked["estimate"],
        cpus=cpus,
        memory=asked["memory"] * cpus,
        gpus=asked["gpus"],
        exclusive=asked["exclusive"],
        placed=start.is_not_null(),
        unstopped=(failed == 0) & (status < 128),
        user=sheet.text("owner"),
        group=sheet.text("group"),
        vo=sheet.parsed("project", str, pl.String),
        queue=sheet.text("qname"),
        partition=sheet.text("qname"),
    )
    split = reading.split and reading.split.lower()
    runs = with_parts(runs, sheet, split and _SPLITS.get(split, split))
    is_job = sheet.parsed("pe_taskid", str, pl.String).is_null()
    runs = _with_hosts(runs, sheet, is_job).filter(is_job)
    remarks.skipped["job_step"] = len(records) - len(runs)
    remarks.not_modelled(asked["others"].filter(is_job))
    remarks.about(
        (runs["cpus"] > 1) & (runs["memory"].is_not_null() | runs["gpus"].is_not_null()),
        "memory is taken to be for each slot, and GPUs for the whole job",
    )
    return log_of_runs(with_reruns_held(runs), remarks)


def _records(path: Path) -> Iterator[tuple[int, list[str | None]]]:
    for number, line in numbered_lines(path):
        line = line.strip(" \ufeff")
        if len(line) <= 1 or line.startswith("#"):
            continue
        if line.startswith("{"):
            try:
                record = msgspec.json.decode(line, type=dict[str, object])
            except (msgspec.DecodeError, RecursionError):
                raise cut_off(path, number) from None
            yield number, [None if (v := record.get(name)) is None else str(v) for name in _HEADER]
            continue
        fields = line.split(":", _CATEGORY)
        if len(fields) <= _CATEGORY or not (tail := _TAIL.match(fields[-1])):
            raise InputError(
                f"{path}, line {number}: the record is cut off, or is not Grid Engine's: "
                "remove the line"
            )
        yield number, [*(fields[place] for place in _PLACES.values()), *tail.groups()]


def _seconds(sheet: Sheet, name: str) -> pl.Series:
    """Univa's versions count milliseconds from 8.2 on, and version 9 counts microseconds."""

    def parse(text: str) -> float:
        if not (text.isdecimal() and len(text) <= 17):
            raise ValueError(f"{text!r} is not a time since 1970")
        return int(text) / (10**6 if len(text) > 14 else 10**3)

    return sheet.numbers(name, parse).replace(0, None)


def _with_hosts(runs: pl.DataFrame, sheet: Sheet, is_job: pl.Series) -> pl.DataFrame:
    """A parallel job's record names only its first host. Its tasks' records may name the rest."""
    runs = runs.with_columns(host=sheet.text("hostname"), is_job=is_job).with_row_index()
    tasks = runs.filter(~is_job).select("id", other="host", began="start")
    others = (
        runs.filter(is_job)
        .select("index", "id", "start", "end")
        .join(tasks, "id", maintain_order="left_right")
        .filter(pl.col("began").is_between("start", "end"))
        .group_by("index")
        .agg("other")
    )
    is_whole = (pl.col("cpus") == 1) | sheet.optional("granted_pe").str.contains(_ONE_HOST)
    node_list = (
        pl.when(pl.col("other").is_not_null())
        .then(pl.concat_list("host", "other").list.unique(maintain_order=True))
        .when(is_whole & pl.col("host").is_not_null())
        .then(pl.concat_list("host"))
    )
    runs = runs.join(others, "index", "left", maintain_order="left")
    runs = runs.with_columns(node_list=node_list, nodes=node_list.list.len().cast(pl.Float64))
    return runs.drop("index", "host", "other", "is_job")


def _request(category: str) -> dict[str, object]:
    """From `-U staff -l h_rt=3600,h_vmem=2G -soft -l fast=true -pe smp 4`."""
    lists = re.findall(r"(?<!-soft )-l +(\S+)", category)
    stated = {
        name.lower(): value
        for name, _, value in (item.partition("=") for item in ",".join(lists).split(","))
        if name and value.lower() not in ("infinity", "false")
    }

    def first(*names: str) -> str | None:
        return next((stated[name] for name in names if stated.get(name)), None)

    limit, memory, gpus = first("h_rt", "s_rt"), first(*_MEMORY), first(*_GPUS)
    return {
        "estimate": limit and _time(limit),
        "memory": memory and _size(memory),
        "gpus": gpus and ((1.0 if gpus.lower() == "true" else cells.number(gpus)) or None),
        "exclusive": any(stated.get(name, "0") != "0" for name in ("exclusive", "excl")) or None,
        "others": sorted(stated.keys() - _KNOWN),
    }


def _time(text: str) -> float:
    """Seconds, or hours:minutes:seconds, in which any part may be empty."""
    parts = [cells.number(part or "0") for part in reversed(text.split(":"))]
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _size(text: str) -> float:
    """A capital letter counts in 1,024s, and a small one in thousands."""
    stated = re.fullmatch(r"(\d+(?:\.\d*)?)([kmgtKMGT]?)", text)
    if not stated:
        raise ValueError(f"{text!r} is not a size such as 4G")
    power = " kmgt".index(stated[2].lower() or " ")
    return float(stated[1]) * float((1024 if stated[2].isupper() else 1000) ** power)
