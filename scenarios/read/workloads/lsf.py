"""LSF's `lsb.acct`. Each JOB_FINISH record is a job."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.files import numbered_lines
from . import cells
from .log import Log, Reading
from .runs import Remarks, cut_off, log_of_runs, with_parts, with_reruns_held
from .sheet import Sheet

RECORD = re.compile(r'\s*\ufeff?"([A-Z_0-9]+)" +"\d+\.[\d.]+" +\d+ ')
# A record's fields, between its lists. Each version has added more at the end.
_OPENING = "_ _ end id _ options processors submit begin _ start user queue request" + " _" * 8
_OUTCOME = "status" + " _" * 23 + " project" + " _" * 4 + " index"
_REASON = "_ " * 4 + "reservation _ _ _ reason" + " _" * 14
_LIMITS = "limit more_options _ effective" + " _" * 9 + " ran _"
_HEADER = (
    *("id", "index", "user", "queue", "project", "options", "processors", "slots", "hosts"),
    *("submit", "begin", "start", "end", "limit", "more_options", "ran", "held"),
    *("status", "reason", "reservation", "request", "effective"),
)
_EXCLUSIVE, _DONE, _AT_RUN_LIMIT = 0x40, 64, 5  # an option, a status and a reason
_USAGE = pl.Struct(
    {
        **dict.fromkeys(["memory", "gpus"], pl.Float64),
        **dict.fromkeys(["memory_for", "gpus_for"], pl.String),
        "others": pl.List(pl.String),
    }
)
_AMOUNT = re.compile(r"(\w+) *= *(\d+(?:\.\d+)?) *([KMGTP]?)B?(?:/(job|host|task))?", re.IGNORECASE)


def read_lsf(path: Path, reading: Reading) -> Log:
    remarks, rows, lines = Remarks(path), [], []
    for number, line in numbered_lines(path):
        if not (record := RECORD.match(line)):
            if line.lstrip().startswith('"JOB'):
                raise cut_off(path, number)
            remarks.skipped["not_a_record"] += bool(line.strip())
        elif record[1] != "JOB_FINISH":
            remarks.skipped["not_an_end_record"] += 1
        else:
            try:
                fields = csv.reader([line.strip(" \ufeff")], delimiter=" ", skipinitialspace=True)
                rows.append(tuple(map(_named(iter(next(fields))).get, _HEADER)))
            except EOFError:
                raise cut_off(path, number) from None
            except (ValueError, csv.Error) as error:
                raise InputError(f"{path}, line {number}: not an LSF record: {error}") from None
            lines.append(number)
    sheet = Sheet.of_rows(path, _HEADER, rows, lines)
    runs = _times(sheet).hstack(_resources(sheet, remarks))
    is_reserved = sheet.text("reservation").is_not_null()
    remarks.about(is_reserved, "the reservation is not modelled: they queue like any other")
    runs = with_parts(runs, sheet, reading.split and reading.split.lower())
    return log_of_runs(with_reruns_held(runs), remarks)


def _named(fields: Iterator[str]) -> dict[str, str]:
    def take(count: int) -> list[str]:
        if len(taken := list(islice(fields, min(count, 10**9)))) < count:
            raise EOFError
        return taken

    def name(names: str) -> None:
        known.update(zip(listed := names.split(), take(len(listed)), strict=True))

    def length() -> int:
        if not (text := take(1)[0]).isdecimal():
            raise ValueError(f"{text[:40]!r} stands where the length of a list should")
        return int(text)

    known: dict[str, str] = {}
    name(_OPENING)
    take(length())  # hosts that it asked for
    slots = [host.rpartition("*") for host in take(length())]  # `a`, once a slot, or `16*a`
    known["slots"] = str(sum(int(count or 1) for count, _, _ in slots))
    known["hosts"] = " ".join(dict.fromkeys(host for _, _, host in slots))
    name(_OUTCOME)
    with suppress(EOFError, ValueError):  # older versions end sooner
        known.update(zip(_REASON.split(), fields, strict=False))
        take(2 * length())  # pairs for LSF's own use
        for _ in range(length()):  # what it used on each host
            take(5)
            take(2 * length())
        name(_LIMITS)
        take(2 * length() + 6)  # networks, affinity and energy
        take(length())  # its slots again
        name("held")
    return known


def _times(sheet: Sheet) -> pl.DataFrame:
    def number(name: str) -> pl.Series:
        values = sheet.numbers(name, cells.number)
        return values.set((values <= 0).fill_null(False), None)

    submit, start, end = map(number, ("submit", "start", "end"))
    ids, index, ran = sheet.text("id"), number("index").cast(pl.Int64), number("ran")
    # LSF writes the limit before these options, and its manual lists it after them.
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
    node_list = sheet.text("hosts").str.split(" ")
    nodes = node_list.list.len().cast(pl.Float64)
    cpus = pl.max_horizontal(sheet.numbers(name, cells.number) for name in ("slots", "processors"))
    # The effective request has what the queue adds to the user's.
    effective, own = (sheet.fields(name, _usage, _USAGE) for name in ("effective", "request"))
    usage = pl.select(pl.coalesce(effective[name], own[name]) for name in own.columns)

    def total(name: str) -> pl.Expr:
        each = usage[f"{name}_for"]
        times = pl.when(each == "job").then(1).when(each == "task").then(cpus)
        return times.otherwise(nodes.fill_null(1)) * usage[name]

    remarks.not_modelled(usage["others"])
    remarks.about(
        usage["memory"].is_not_null() & (usage["memory_for"] == ""),
        "rusage[mem] is read by LSF's defaults: for each host, and in MB unless it has a unit",
    )
    options = sheet.numbers("options", cells.number).cast(pl.Int64)
    return pl.select(
        cpus=cpus,
        memory=total("memory"),
        gpus=total("gpus"),
        nodes=nodes,
        node_list=node_list,
        exclusive=pl.when(options & _EXCLUSIVE > 0).then(True),
    )


def _usage(request: str) -> dict[str, object]:
    """From `select[type==any] rusage[mem=4096:ngpus_physical=2/task] span[hosts=1]`."""
    usage: dict[str, object] = {}
    others = set()
    for section in re.findall(r"rusage *\[([^\]|]*)", request):
        for name, amount, unit, each in _AMOUNT.findall(section):
            if name == "mem":
                memory = cells.binary_size(amount, unit or "M")
                usage |= {"memory": memory or None, "memory_for": each.lower()}
            elif name.startswith("ngpus") and float(amount):
                usage |= {"gpus": float(amount), "gpus_for": each.lower()}
            elif name not in ("duration", "decay") and float(amount):
                others.add(name)
    for section in re.findall(r"select *\[([^\]]*)", request):
        names = re.findall(r"\b[A-Za-z]\w*", re.sub(r"[=!]= *[\w'\"]+", "", section))
        others |= {name for name in names if not re.fullmatch("type|mem|ngpus.*", name)}
    return usage | {"others": sorted(others)}
