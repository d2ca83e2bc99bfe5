"""Reads the accounting logs of PBS Professional, OpenPBS and Torque.

A line is `date;kind;job;key=value ...`. Each record of an end (E) or of a rerun (R) is one run. A
record of a start (S) is used only where the rerun's own record is empty.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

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

RECORD = re.compile(r"\s*(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?:\.\d+)?;(\w);([^;]*);(.*)")
# A quote ends a value only at the end of a word. An account may hold spaces without quotes.
_PAIR = re.compile(
    r"""(?<!\S)([^\s=]++)=("[^"]*+"(?!\S)|'[^']*+'(?!\S)"""
    r"|(?<=account=)\S*+(?: ++[^\s=]++(?!=))*+|\S*+)"
)
# A job's name is written without quotes or escapes, so only the keys that follow show where it
# ends.
_JOB_NAME = re.compile(r"(?<!\S)jobname=.*?(?= queue=\S* ctime=\d| ctime=\d{9})")
_LABELS = {"user": "user", "group": "group", "queue": "queue", "vo": "account"}
_TIMES = ("ctime", "qtime", "etime", "start", "end")
_ASKED = "resource_list."
_REQUESTS = (
    "ncpus",
    "procs",
    "nodes",
    "select",
    "nodect",
    "walltime",
    "mem",
    "pmem",
    "ngpus",
    "gpus",
    "place",
    "naccesspolicy",
    "mppwidth",
    "mppdepth",
    "mppnppn",
)
_USED = "resources_used.walltime"
_KEYS = ("id", *_LABELS.values(), *_TIMES, "exec_host", "exit_status", _USED)
# An exit status of this value or more means that a signal ended the job. The statuses that PBS
# itself gives are negative.
_FIRST_SIGNAL = 128

_CHUNKS = pl.Struct(
    {
        **dict.fromkeys(["count", "cpus", "memory", "gpus"], pl.Float64),
        **dict.fromkeys(["gpu_type", "features"], pl.String),
        "unlike": pl.Boolean,
        "others": pl.List(pl.String),
    }
)
_HOSTS = pl.Struct({"cpus": pl.Float64, "names": pl.List(pl.String)})
_GPU_TYPES = ("gpu_type", "gpu_model", "gputype")  # Each site chooses its own name for this.
_KNOWN = {
    "ncpus",
    "ppn",
    "cpp",
    "mem",
    "ngpus",
    "gpus",
    "mpiprocs",
    "ompthreads",
    "vmem",
    *_GPU_TYPES,
}
_GPU_MODES = {"default", "shared", "exclusive", "exclusive_thread", "exclusive_process", "reseterr"}


def read_pbs(path: Path, reading: Reading) -> Log:
    split, remarks = reading.split and reading.split.lower(), Remarks(path)
    keys = [*_KEYS, *(_ASKED + name for name in _REQUESTS), *filter(None, [split])]
    header, rows, lines = list(dict.fromkeys(keys)), [], []
    for number, pairs in _runs(path, remarks):
        rows.append(tuple(map(pairs.get, header)))
        lines.append(number)
    sheet = Sheet.of_rows(path, header, rows, lines)
    runs = with_parts(_times(sheet).hstack(_resources(sheet, remarks)), sheet, split)
    if split and len(runs) and not runs["part"].count():
        raise InputError(f"{path}: split: no record has {split!r}: try queue, group or user")
    return log_of_runs(with_reruns_held(runs), remarks)


def _runs(path: Path, remarks: Remarks) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the line number and the keys of each run, and counts the records that are skipped."""
    starts: dict[str, re.Match[str]] = {}
    has_records = False
    for number, line in numbered_lines(path):
        if not (record := RECORD.match(line)):
            if has_records and re.match(r"\s*\d+(/|$)", line):
                raise cut_off(path, number)
            if line.strip():
                remarks.skipped["not_a_record"] += 1
            continue
        _, kind, name, text = record.groups()
        if kind == "S":
            starts[name] = record
        start = starts.pop(name, None) if kind in "ER" else None
        pairs = _pairs(text) if kind in "ER" else {}
        if kind == "R" and "end" not in pairs:
            pairs = _interrupted(start, record) if start else {}
        if kind != "E" and not pairs:
            remarks.skipped["not_an_end_record"] += 1
        elif "[]" in name:  # The members of an array have their own records.
            remarks.skipped["array_parent"] += 1
        elif "start" in pairs and len(pairs.get("end", "")) < len(pairs["start"]):
            raise cut_off(path, number)
        else:
            pairs["id"], has_records = name.partition(".")[0], True
            yield number, pairs


def _pairs(text: str) -> dict[str, str]:
    pairs = _PAIR.findall(_JOB_NAME.sub("", text, count=1))
    return {key.lower(): value.strip("\"'") for key, value in pairs}


def _interrupted(start: re.Match[str], rerun: re.Match[str]) -> dict[str, str]:
    """Rebuilds a run from its start record, since Torque's rerun records are empty."""
    pairs = _pairs(start[4])
    try:
        began, ended = (datetime.strptime(r[1], "%m/%d/%Y %H:%M:%S") for r in (start, rerun))
        return pairs | {"end": str(int(pairs["start"]) + (ended - began).total_seconds())}
    except (KeyError, ValueError, OverflowError):
        return {}


def _times(sheet: Sheet) -> pl.DataFrame:
    ctime, qtime, etime, start, end = (sheet.numbers(key, cells.number) for key in _TIMES)
    start = start.replace(0, None)
    # The walltime used leaves out time suspended. It is 0 if PBS lost the job in a restart.
    used = sheet.parsed(_USED, _walltime).replace(0, None).fill_null(end - start)
    status = sheet.text("exit_status").cast(pl.Int64, strict=False)
    return pl.DataFrame(
        {
            "id": sheet.text("id"),
            "submit": ctime.fill_null(qtime),
            "eligible": etime,
            "start": start,
            "end": end,
            "runtime": (end - start).zip_with((end - start < used) | start.is_null(), used),
            "estimate": sheet.parsed(_ASKED + "walltime", _walltime),
            "placed": start.is_not_null(),
            "unstopped": status.is_between(0, _FIRST_SIGNAL, "left"),
            **{column: sheet.text(key) for column, key in _LABELS.items()},
            "partition": sheet.text("queue"),
        }
    )


def _resources(sheet: Sheet, remarks: Remarks) -> pl.DataFrame:
    def number(name: str) -> pl.Series:
        return sheet.numbers(_ASKED + name, cells.count).replace(0, None)

    select, nodes = (sheet.fields(_ASKED + name, _chunks, _CHUNKS) for name in ("select", "nodes"))
    # PBS Professional turns a request for nodes into chunks, and lists both.
    has_select = sheet.text(_ASKED + "select").is_not_null()
    asked = pl.DataFrame([select[name].zip_with(has_select, nodes[name]) for name in nodes.columns])
    given = sheet.fields("exec_host", _hosts, _HOSTS)
    remarks.about(asked["unlike"], "unlike chunks are evened out over the job's nodes")
    remarks.not_modelled(asked["others"])
    # Torque keeps a default ncpus of 1 beside a larger request for nodes.
    widths = (number("ncpus"), number("procs"), select["cpus"], nodes["cpus"])
    processes = pl.coalesce(pl.max_horizontal(widths), given["cpus"])
    # On a Cray, exec_host names only the node that ran the script.
    is_cray, ranks = number("mppwidth").is_not_null(), number("mppwidth")
    node_list = pl.when(~is_cray).then(given["names"])
    cpus = pl.max_horizontal(processes, given["cpus"], ranks * number("mppdepth").fill_null(1))
    memory, each = (sheet.parsed(_ASKED + name, _size).replace(0, None) for name in ("mem", "pmem"))
    place, policy = (sheet.text(_ASKED + name) for name in ("place", "naccesspolicy"))
    is_whole = place.str.contains(r"\bexcl") | (policy.str.to_lowercase() == "singlejob")
    is_whole |= sheet.text(_ASKED + "nodes").str.contains("#excl")
    packed = pl.when(place.str.contains(r"\bpack\b")).then(1.0)
    hosts_used = pl.coalesce(given["names"].list.len(), packed, number("nodect"), asked["count"])
    return pl.select(
        cpus=cpus,
        memory=pl.coalesce(memory, asked["memory"], processes * each),
        gpus=pl.coalesce(number("ngpus"), asked["gpus"], number("gpus")),
        gpu_type=asked["gpu_type"],
        nodes=pl.when(is_cray).then((ranks / number("mppnppn")).ceil()).otherwise(hosts_used),
        node_list=node_list,
        features=asked["features"],
        exclusive=pl.when(is_whole).then(True),
    )


def _chunks(request: str) -> dict[str, object]:
    """Adds up a request for chunks or for nodes.

    PBS Professional writes `2:ncpus=8:mem=4gb+1:ngpus=1`, and Torque writes
    `2:ppn=8:gpus=1:fast+host:ppn=4#excl`.
    """
    counts, sizes, properties, types, others = [], [], [], set(), set[str]()
    for chunk in request.partition("#")[0].split("+"):
        lead, *terms = chunk.split(":")
        if "=" in lead:
            terms.append(lead)
        elif not lead.isdecimal():
            others.add("host")
        stated = dict(term.lower().split("=", 1) for term in terms if "=" in term)
        counts.append(float(lead) if lead.isdecimal() else 1)
        cores_per_process = stated.get("ncpus", stated.get("cpp", "1"))
        sizes.append(
            (
                cells.count(stated.get("ppn", "1")) * cells.count(cores_per_process),
                _size(stated.get("mem", "0")),
                cells.count(stated.get("ngpus", stated.get("gpus", "0"))),
            )
        )
        properties.append({term for term in terms if term and "=" not in term} - _GPU_MODES)
        types |= {stated[name] for name in _GPU_TYPES if name in stated}
        others |= stated.keys() - _KNOWN
    cpus, memory, gpus = (
        sum(count * amount for count, amount in zip(counts, amounts, strict=True)) or None
        for amounts in zip(*sizes, strict=True)
    )
    common = set.intersection(*properties)
    return {
        "count": sum(counts) or None,
        "cpus": cpus,
        "memory": memory,
        "gpus": gpus,
        "gpu_type": min(types) if len(types) == 1 and gpus else None,
        "features": "&".join(sorted(common)) or None,
        "unlike": len(set(sizes)) > 1 or len(types) > 1 or common != set.union(*properties),
        "others": sorted(others),
    }


def _hosts(text: str) -> dict[str, object]:
    """Reads the CPUs and names in exec_host, such as `a/0*8+b/0*8`, `a/0+a/1` or `a/0-3,7`."""
    spans = re.findall(r"[/,](\d+)(?:-(\d+))?(?:\*(\d+))?", text)
    cpus = sum((float(last or at) - float(at) + 1) * float(n or 1) for at, last, n in spans)
    names = (re.split("[/:]", host)[0] for host in text.split("+"))
    return {"cpus": cpus, "names": list(dict.fromkeys(filter(None, names))) or None}


def _walltime(text: str) -> float:
    return units.duration(text, units.PBS)


def _size(text: str) -> float:
    return units.size(text, units.PBS)
