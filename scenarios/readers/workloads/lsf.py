"""Reads LSF's `lsb.acct`, in which each JOB_FINISH record is one run of a job.

A record's fields have no names, and lists of any length lie among them. So the fields must be read
one after another. What a job asked for is in its resource requirement string, which is parsed at
the end of this file.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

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

RECORD = re.compile(r'\s*"([A-Z_0-9]+)" +"\d+\.[\d.]+" +\d+ ')
# Each of these strings names the consecutive fields between two of a record's lists, with `_` for a
# field that is not used. Each version of LSF has added more fields at the end.
_OPENING = (
    "_ version end id _ options processors submit begin _ start user queue request" + " _" * 8
)
_OUTCOME = "_ project _ most_processors _ _ index"
_REASON = "_ " * 4 + "reservation _ _ _ reason" + " _" * 11
_LIMITS = "limit more_options _ effective" + " _" * 6
_USAGE_FIELDS = 19
_USAGE = re.compile(rf"(?:-?\d[\d.e+]*+\n){{{_USAGE_FIELDS}}}")
_HEADER = (
    "version",
    "id",
    "index",
    "user",
    "queue",
    "project",
    "options",
    "processors",
    "most_processors",
    "slots",
    "allocated",
    "hosts",
    "submit",
    "begin",
    "start",
    "end",
    "limit",
    "more_options",
    "ran",
    "held",
    "status",
    "reason",
    "reservation",
    "request",
    "effective",
)
_FIRST_WITH_LIMITS = 9  # Records have a run limit from this version of LSF on.
# In order, these are a flag in the field `options`, a value of `status`, and a value of `reason`.
_EXCLUSIVE, _DONE, _AT_RUN_LIMIT = 0x40, 64, 5

_REQUEST = pl.Struct(
    {
        **dict.fromkeys(["memory", "gpus", "cores", "hosts", "tasks_per_host"], pl.Float64),
        **dict.fromkeys(["memory_for", "gpus_for"], pl.String),
        **dict.fromkeys(["binds_sockets", "unlike"], pl.Boolean),
        "others": pl.List(pl.String),
    }
)
_AMOUNT = re.compile(r"(\w+) *= *(\d+(?:\.\d+)?) *([KMGTP]?)B?(?:/(job|host|task))?", re.IGNORECASE)
_AFFINITY = re.compile(
    r"affinity *\[ *(core|thread|cpu|socket|numa|mcm)\b *"
    r"(?:\( *(\d{1,9})(?:[^()]|\([^()]*\))*+\))? *(?:\* *(\d{1,9}))?"
)
_PART = re.compile(r"\b([1-9]\d{0,8}) *\* *\{([^{}]*)\}")


def read_lsf(path: Path, reading: Reading) -> Log:
    remarks, rows, lines = Remarks(path), [], []
    for number, line in _whole_records(path):
        if not (record := RECORD.match(line)):
            if line.lstrip().startswith('"JOB'):
                raise cut_off(path, number)
            if line.strip():
                remarks.skipped["not_a_record"] += 1
        elif record[1] != "JOB_FINISH":
            remarks.skipped["not_an_end_record"] += 1
        else:
            try:
                fields = csv.reader([line.strip(" ")], delimiter=" ", skipinitialspace=True)
                rows.append(tuple(map(_named(deque(next(fields))).get, _HEADER)))
            except EOFError:
                raise cut_off(path, number) from None
            except (ValueError, csv.Error) as error:
                raise InputError(f"{path}, line {number}: not an LSF record: {error}") from None
            lines.append(number)
    sheet = Sheet.of_rows(path, _HEADER, rows, lines)
    runs = _times(sheet).hstack(_resources(sheet, remarks))
    is_reserved = sheet.text("reservation").is_not_null()
    remarks.about(is_reserved, "the reservation is not modelled: they queue like any other")
    version = sheet.text("version").str.extract(r"^(\d+)").cast(pl.Float64)
    remarks.about(
        (version >= _FIRST_WITH_LIMITS) & sheet.text("limit").is_null() & runs["placed"],
        "the record ends before its run limit, or cannot be read that far, so it has no estimate",
    )
    runs = with_parts(runs, sheet, reading.split and reading.split.lower())
    return log_of_runs(with_reruns_held(runs), remarks)


def _whole_records(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each record as one line, though a quoted name or command may hold line breaks."""
    begun: list[str] = []
    began = 0
    for number, line in numbered_lines(path):
        is_record = RECORD.match(line)
        if begun and is_record:
            yield began, " ".join(begun)
            begun = []
        is_unpaired = line.count('"') % 2
        if begun:
            begun.append(line)
            if is_unpaired:
                yield began, " ".join(begun)
                begun = []
        elif is_record and is_unpaired:
            begun, began = [line], number
        else:
            yield number, line
    if begun:
        yield began, " ".join(begun)


def _named(fields: deque[str]) -> dict[str, str]:
    """Names a record's fields. Raises EOFError if a field that all versions write is missing."""

    def take(count: int) -> list[str]:
        if len(fields) < count:
            raise EOFError
        return [fields.popleft() for _ in range(count)]

    def name(names: str) -> None:
        for each in names.split():
            if not fields:
                raise EOFError
            known[each] = fields.popleft()

    def length() -> int:
        if not (text := take(1)[0]).isdecimal():
            raise ValueError(f"{text[:40]!r} stands where the length of a list should")
        return int(text)

    def is_number(ahead: int = 0) -> bool:
        return len(fields) > ahead and fields[ahead].isdecimal()

    def hosts() -> tuple[str, str]:
        """Takes a list of hosts, such as `a a` or `2*a`. Returns its slots and its names."""
        slots = [host.rpartition("*") for host in take(length())]
        names = dict.fromkeys(host for _, _, host in slots)
        return str(sum(int(count or 1) for count, _, _ in slots)), " ".join(names)

    known: dict[str, str] = {}
    name(_OPENING)
    take(length())  # Skip the hosts that the job asked for.
    known["slots"], known["hosts"] = hosts()
    name("status _ _ _")
    # A stray quote can split the job's name or its command into several fields. So fields are
    # skipped until the figures of resource usage begin.
    while not _USAGE.match("\n".join(islice(fields, _USAGE_FIELDS + 1))):
        take(1)
    take(_USAGE_FIELDS)
    name(_OUTCOME)
    # Older versions end sooner. Records of one version come in a long and a short form, which
    # differ in whether a number or a text comes next.
    with suppress(EOFError, ValueError):
        name(_REASON)
        take(0 if is_number(1) else 3)  # Skip its last resizing and its description.
        take(2 * length())  # Skip the pairs that are for LSF's own use.
        for _ in range(length()):  # Skip what the job used on each host.
            take(5)
            take(2 * length())
        name(_LIMITS)
        take(3 if is_number() else 1)
        name("ran _")
        take(2 * length())  # Skip its networks.
        take(0 if is_number() else 6)  # Skip its affinity and energy.
        known["allocated"], _ = hosts()
        name("held")
    return known


def _times(sheet: Sheet) -> pl.DataFrame:
    def number(name: str) -> pl.Series:
        values = sheet.numbers(name, cells.number)
        return values.set((values <= 0).fill_null(False), None)

    submit, start, end = map(number, ("submit", "start", "end"))
    ids, index, ran = sheet.text("id"), number("index").cast(pl.Int64), number("ran")
    # LSF writes the run limit before `more_options`, but its manual lists them the other way round.
    # Both orders are accepted.
    swapped = (sheet.text("limit") == "0") & (number("more_options") % 60 == 0)
    return pl.select(
        id=pl.when(index > 0).then(pl.format("{}[{}]", ids, index)).otherwise(ids),
        submit=submit,
        eligible=pl.max_horizontal(number("begin"), submit + number("held")),
        start=start,
        end=end,
        runtime=pl.when(ran < end - start).then(ran).otherwise(end - start),
        estimate=pl.when(swapped).then(number("more_options")).otherwise(number("limit")),
        placed=start.is_not_null(),
        unstopped=(number("status") == _DONE) | (sheet.text("reason") != str(_AT_RUN_LIMIT)),
        user=sheet.text("user"),
        vo=sheet.text("project").replace("default", None),
        queue=sheet.text("queue"),
        partition=sheet.text("queue"),
    )


def _resources(sheet: Sheet, remarks: Remarks) -> pl.DataFrame:
    # The effective request has what the queue adds to the user's.
    effective, own = (sheet.fields(name, _request, _REQUEST) for name in ("effective", "request"))
    asked = pl.select(pl.coalesce(effective[name], own[name]) for name in own.columns)
    held = _tasks_and_hosts(sheet, asked, remarks)

    def total(name: str) -> pl.Expr:
        each = asked[f"{name}_for"]
        times = pl.when(each == "job").then(1).when(each == "task").then(held["tasks"])
        return times.otherwise(held["nodes"].fill_null(1)) * asked[name]

    # Only the slots that LSF allocated tell how many cores a socket has.
    allocated = sheet.numbers("allocated", cells.number)
    is_by_socket = asked["binds_sockets"].fill_null(False)
    cpus = pl.max_horizontal(
        (held["tasks"] * asked["cores"].fill_null(1)).round(),
        pl.when(is_by_socket).then(allocated),
    )
    remarks.about(
        is_by_socket & ~(allocated > held["tasks"]).fill_null(False),
        "affinity asks for sockets or NUMA nodes of a size that the log does not give, "
        "so each counts as one CPU",
    )
    remarks.about(asked["unlike"], "the parts of a compound request are evened out over the job")
    remarks.not_modelled(asked["others"])
    remarks.about(
        asked["memory"].is_not_null() & (asked["memory_for"] == ""),
        "rusage[mem] is read by LSF's defaults: for each host, and in MB unless it has a unit",
    )
    options = sheet.numbers("options", cells.number).cast(pl.Int64)
    return pl.select(
        cpus=cpus,
        memory=total("memory"),
        gpus=total("gpus"),
        nodes=held["nodes"],
        node_list=held["node_list"],
        exclusive=pl.when(options & _EXCLUSIVE > 0).then(True),
    )


def _tasks_and_hosts(sheet: Sheet, asked: pl.DataFrame, remarks: Remarks) -> pl.DataFrame:
    """Returns each job's tasks and nodes.

    A list of hosts is dropped if it contradicts the job's size.

    Otherwise the hardware that is inferred from the log would have nodes that do not exist.
    """
    slots, least, most = (
        sheet.numbers(name, cells.number) for name in ("slots", "processors", "most_processors")
    )
    names = sheet.text("hosts").str.split(" ")
    listed = names.list.len().cast(pl.Float64)
    is_in_range = (slots >= least) & ((slots <= most) | (slots == least) | (least <= 0))
    tasks = slots.zip_with(is_in_range.fill_null(False), least)
    spanned = asked["hosts"].fill_null((tasks / asked["tasks_per_host"]).ceil())
    is_sound = is_in_range | (slots == least * asked["cores"]) | (listed == spanned)
    is_sound = is_sound.fill_null(False)
    remarks.about(
        ~is_sound & names.is_not_null(),
        "the slots in execHosts do not add up to numProcessors, so its hosts are left out",
    )
    return pl.select(
        tasks=tasks,
        nodes=pl.when(is_sound).then(listed).otherwise(spanned),
        node_list=pl.when(is_sound).then(names),
    )


def _request(text: str) -> dict[str, Any]:
    """Reads a resource requirement string.

    For a compound requirement, such as `1*{...} + 15*{...}`, each amount is the mean over all
    tasks.
    """
    parts = [(int(tasks), _simple(part)) for tasks, part in _PART.findall(text)]
    whole = _simple(text)
    if len(parts) < 2:
        return whole
    tasks = sum(count for count, _ in parts)
    for name, unstated in (("cores", 1), ("memory", 0), ("gpus", 0)):
        amounts = [(count, part.get(name) or unstated) for count, part in parts]
        if len({amount for _, amount in amounts}) > 1:
            whole |= {name: sum(n * amount for n, amount in amounts) / tasks, "unlike": True}
    return whole | {"hosts": None, "tasks_per_host": None}


def _simple(text: str) -> dict[str, Any]:
    """Reads a requirement such as `select[type==any] rusage[mem=4096] span[hosts=1]`."""
    asked: dict[str, Any] = {}
    others = set()
    for section in re.findall(r"rusage *\[([^\]|]*)", text):
        for name, amount, unit, each in _AMOUNT.findall(section):
            if name == "mem":
                memory = units.size(amount + unit, units.SLURM)
                asked |= {"memory": memory or None, "memory_for": each.lower()}
            elif name.startswith("ngpus") and float(amount):
                asked |= {"gpus": float(amount), "gpus_for": each.lower()}
            elif name not in ("duration", "decay") and float(amount):
                others.add(name)
    for section in re.findall(r"select *\[([^\]]*)", text):
        names = re.findall(r"\b[A-Za-z]\w*", re.sub(r"[=!]= *[\w'\"]+", "", section))
        others |= {name for name in names if not re.fullmatch("type|mem|ngpus.*", name)}
    if span := re.search(r"span *\[ *(hosts|ptile) *= *([1-9]\d{0,8}) *\]", text):
        asked["hosts" if span[1] == "hosts" else "tasks_per_host"] = float(span[2])
    if bound := _AFFINITY.search(text):
        asked["cores"] = float(bound[2] or 1) * float(bound[3] or 1) or None
        asked["binds_sockets"] = bound[1] in ("socket", "numa", "mcm")
    return asked | {"others": sorted(others)}
