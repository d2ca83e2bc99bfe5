"""Reads Grid Engine's `accounting` file.

A record is a line of fields with colons between them, or from version 9 on a line of JSON. What a
job asked for is in the field `category`, as the options that were given to qsub.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
import polars as pl

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers import cells
from peergrid.scenarios.readers.files import numbered_lines
from peergrid.scenarios.readers.tables import Sheet
from .log import Log, Reading
from .runs import (
    Remarks,
    cut_off,
    log_of_runs,
    with_parts,
    with_reruns_held,
)

# A job's name and its account may hold colons, so their end is found by the priority and the times
# that follow them.
_OPENING = r"((?:[^:]*+:){7,200}?)-?\d++(?::(?:\d{9,}+|0)){3}:\d{1,4}:-?\d++:"
_BEFORE_PRIORITY = re.compile(_OPENING)
RECORD = re.compile(
    rf"(?:{_OPENING}|(?:[^:]*:){{5}}\d+:[^:]*:-?\d+(?::\d+){{4}}:"
    r'|\s*\{(?=.*"job_number"\s*:)(?=.*"submission_time"\s*:))'
)
_PLACES = {
    "qname": 0,
    "hostname": 1,
    "group": 2,
    "owner": 3,
    "job_number": 5,
    "account": 6,
    "submission_time": 8,
    "start_time": 9,
    "end_time": 10,
    "failed": 11,
    "exit_status": 12,
    "project": 31,
    "department": 32,
    "granted_pe": 33,
    "slots": 34,
    "task_number": 35,
}
_HEADER = (*_PLACES, "category", "pe_taskid")
_SPLITS = {"queue": "qname", "user": "owner"}
# The category is at this index. It may hold colons, so its end is found by the forms of the next
# three fields.
_CATEGORY = 39
_TAIL = re.compile(r"(.*?):[\d.]++:(NONE|\d++\.(?!\d+:)[^:]++):[\d.]++(?::|\s*$)")
# These are the usual names of parallel environments that keep a job on one host.
_ONE_HOST = r"(?i)^(smp|omp|openmp|p?thread|shm|shared|serial)"

_REQUEST = pl.Struct(
    {
        **dict.fromkeys(["estimate", "gpus", "cores_per_slot", "cores_per_host"], pl.Float64),
        **dict.fromkeys(["master_memory", "slave_memory", "master_gpus", "slave_gpus"], pl.Float64),
        "exclusive": pl.Boolean,
        "others": pl.List(pl.String),
    }
)
_MEMORY = ("m_mem_free", "mem_free", "virtual_free", "mem", "h_rss", "h_vmem", "h_data")
_GPUS = ("gpu", "gpus", "ngpus")
_KNOWN = {"h_rt", "s_rt", "exclusive", "excl", "h_stack", "s_vmem", *_MEMORY, *_GPUS}
_BINDING = re.compile(r"-binding +(?:(?:env|pe|set) +)?([a-z_]+)[: ]+(\d{1,9})\b")
_CORES_OR_THREADS = ("C", "E", "T", "CT", "ET")


def read_grid_engine(path: Path, reading: Reading) -> Log:
    remarks, records = Remarks(path), dict(_records(path))
    sheet = Sheet.of_rows(path, _HEADER, list(records.values()), list(records))
    asked = sheet.fields("category", _request, _REQUEST)
    job, task = sheet.text("job_number"), sheet.text("task_number")
    slots = sheet.numbers("slots", cells.count)
    submit, start, end = (
        _seconds(sheet, f"{name}_time") for name in ("submission", "start", "end")
    )
    failed, status = (sheet.numbers(name, cells.number) for name in ("failed", "exit_status"))
    runs = pl.select(
        id=pl.when(task != "0").then(job + "." + task).otherwise(job),
        submit=submit,
        eligible=pl.lit(None, pl.Float64),
        start=start,
        end=end,
        runtime=end - start,
        estimate=asked["estimate"],
        cpus=slots,
        memory=_over_tasks(asked, "memory", slots),
        gpus=pl.max_horizontal(asked["gpus"], _over_tasks(asked, "gpus", slots)),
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
    runs = _with_hosts(runs, sheet, is_job)
    bound = pl.max_horizontal(
        asked["cores_per_slot"] * slots, asked["cores_per_host"] * runs["nodes"].fill_null(1)
    )
    runs = runs.with_columns(cpus=pl.max_horizontal(slots, bound)).filter(is_job)
    remarks.skipped["job_step"] = len(records) - len(runs)
    remarks.not_modelled(asked["others"].filter(is_job))
    remarks.about(
        (slots.filter(is_job) > 1) & (runs["memory"].is_not_null() | runs["gpus"].is_not_null()),
        "memory is taken to be for each slot, and GPUs for the whole job",
    )
    return log_of_runs(with_reruns_held(runs), remarks)


def _over_tasks(asked: pl.DataFrame, name: str, slots: pl.Series) -> pl.Series:
    """Adds up a request over a job's slots: one for the master task, and the rest for slaves."""
    master, slave = (asked[f"{scope}_{name}"].fill_null(0) for scope in ("master", "slave"))
    return (master + slave * (slots - 1)).replace(0, None)


def _records(path: Path) -> Iterator[tuple[int, list[str | None]]]:
    for number, line in numbered_lines(path):
        line = line.strip(" ")
        if len(line) <= 1 or line.startswith("#"):
            continue
        if line.startswith("{"):
            try:
                record = msgspec.json.decode(line, type=dict[str, object])
            except (msgspec.DecodeError, RecursionError):
                raise cut_off(path, number) from None
            yield number, [None if (v := record.get(name)) is None else str(v) for name in _HEADER]
            continue
        fields = _fields(line)
        if len(fields) <= _CATEGORY or not (tail := _TAIL.match(fields[-1])):
            raise InputError(
                f"{path}, line {number}: the record is cut off, or is not Grid Engine's: "
                "remove the line"
            )
        yield number, [*(fields[place] for place in _PLACES.values()), *tail.groups()]


def _fields(line: str) -> list[str]:
    """Splits a record as far as its category. The last field returned is the rest of the line."""
    opening = _BEFORE_PRIORITY.match(line)
    names = opening[1].split(":")[:-1] if opening else []
    # If the extra colons could belong to the job's name or to its account, the name gets them.
    numbers = [place for place in range(5, len(names) - 1) if names[place].isdecimal()]
    if not (opening and numbers):
        return line.split(":", _CATEGORY)
    job = numbers[-1]
    fields = [*names[:4], ":".join(names[4:job]), names[job], ":".join(names[job + 1 :])]
    return fields + line[opening.end(1) :].split(":", _CATEGORY - len(fields))


def _seconds(sheet: Sheet, name: str) -> pl.Series:
    """Reads a time since 1970. Univa 8.2 counts milliseconds, and version 9 microseconds."""

    def parse(text: str) -> float:
        if not (text.isdecimal() and len(text) <= 17):
            raise ValueError(f"{text!r} is not a time since 1970")
        return int(text) / (10**6 if len(text) > 14 else 10**3)

    return sheet.numbers(name, parse).replace(0, None)


def _with_hosts(runs: pl.DataFrame, sheet: Sheet, is_job: pl.Series) -> pl.DataFrame:
    """Adds each job's list of nodes.

    A parallel job's own record names only one host. The records of its tasks name the other hosts.
    """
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
    """Reads a category such as `-U staff -l h_rt=3600,h_vmem=2G -soft -l fast=true -pe smp 4`."""
    scopes = _hard_requests(category)
    common = scopes["global"]
    stated = scopes["slave"] | scopes["master"] | common
    limit = _first(stated, "h_rt", "s_rt")
    asked: dict[str, object] = {
        "estimate": limit and units.duration(limit, units.GRID_ENGINE),
        "gpus": _gpus(common),
        "exclusive": any(stated.get(name, "0") != "0" for name in ("exclusive", "excl")) or None,
    }
    for scope in ("master", "slave"):
        memory = _first(common | scopes[scope], *_MEMORY)
        asked |= {f"{scope}_memory": memory and units.size(memory, units.GRID_ENGINE)}
        asked |= {f"{scope}_gpus": _gpus(scopes[scope])}
    others = stated.keys() - _KNOWN
    if (bound := _bound_cores(category)) is None:
        others.add("binding to sockets or caches")
    return asked | (bound or {}) | {"others": sorted(others)}


def _hard_requests(category: str) -> dict[str, dict[str, str]]:
    """Returns the requests that must be met, by scope: the whole job, its master or its slaves."""
    scopes: dict[str, dict[str, str]] = {"global": {}, "master": {}, "slave": {}}
    scope, is_hard = "global", True
    options = r"(?<!\S)-(?:(hard|soft)|scope +(global|master|slave)|l +(\S+))"
    for kind, new_scope, items in re.findall(options, category):
        if not items:
            scope, is_hard = new_scope or scope, kind != "soft"
        elif is_hard:
            for name, _, value in (item.partition("=") for item in items.split(",")):
                if name and value.lower() not in ("infinity", "false"):
                    scopes[scope][name.lower()] = value
    return scopes


def _bound_cores(category: str) -> dict[str, float] | None:
    """Returns how many cores the job is bound to, for each slot or for each host.

    The result is None if the job is bound to sockets or caches, whose sizes are not known.
    """
    options = dict(re.findall(r"-(bunit|btype) +(\w+)", category))
    # This option exists from version 9.1 on.
    if amount := re.search(r"-bamount +([1-9]\d{0,8})", category):
        each = "host" if options.get("btype") == "host" else "slot"
        is_known = options.get("bunit", "C").upper() in _CORES_OR_THREADS
        return {f"cores_per_{each}": float(amount[1])} if is_known else None
    if not (binding := _BINDING.search(category)):
        return {}
    cores = float(binding[2])
    if binding[1].startswith("explicit"):  # It lists each core as a socket and a number.
        cores = len(re.findall(r"\d+,\d+", category[binding.start() :].partition(" -")[0]))
    return {"cores_per_slot" if "per_task" in binding[1] else "cores_per_host": cores}


def _first(stated: Mapping[str, str], *names: str) -> str | None:
    return next((stated[name] for name in names if stated.get(name)), None)


def _gpus(stated: Mapping[str, str]) -> float | None:
    text = _first(stated, *_GPUS) or "0"
    return (1.0 if text.lower() == "true" else cells.number(text)) or None
