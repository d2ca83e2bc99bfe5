"""Reads `sacct --json`, from Slurm 21.08 on.

Each job becomes the row that sacct's text would have, so both forms give the same log. The structs
below mirror only the parts of the JSON that are used.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct, field

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import read_text
from peergrid.scenarios.readers.tables import Sheet
from peergrid.scenarios.readers.workloads.log import Log, Reading
from peergrid.scenarios.readers.workloads.runs import Remarks
from .jobs import sacct_log

_MARK = re.compile(r'"(submission|allocation_nodes|derived_exit_code|data_parser|Slurm)"\s*:')
# Slurm writes this number for "no value", and this number plus 1 for "no limit".
_UNSET = 0xFFFFFFFE
_HEADER = (
    "jobid",
    "user",
    "group",
    "account",
    "partition",
    "cluster",
    "qos",
    "reservation",
    "reason",
    "state",
    "submit",
    "eligible",
    "start",
    "end",
    "elapsedraw",
    "suspended",
    "timelimitraw",
    "reqcpus",
    "nnodes",
    "alloctres",
    "reqtres",
    "nodelist",
    "constraints",
)


class _OptionalNumber(Struct):
    """A number that may be unset, as Slurm writes it from 23.02 on."""

    number: int = 0
    set: bool = True
    infinite: bool = False


_JsonNumber = int | _OptionalNumber | None


class _Times(Struct):
    """A job's times. `limit` is in minutes, and the others are in seconds."""

    submission: _JsonNumber
    elapsed: _JsonNumber = None
    eligible: _JsonNumber = None
    start: _JsonNumber = None
    end: _JsonNumber = None
    suspended: _JsonNumber = None
    limit: _JsonNumber = None


class _Amount(Struct):
    """One trackable resource (TRES), such as the type `gres` with the name `gpu`."""

    type: str
    name: str | None = None
    count: _JsonNumber = None


class _Tres(Struct):
    """The resources that a job was given, and those that it asked for."""

    allocated: list[_Amount] | None = None
    requested: list[_Amount] | None = None


class _Parent(Struct):
    """The array or the heterogeneous job that a job belongs to."""

    job_id: _JsonNumber = None
    task_id: _JsonNumber = None
    job_offset: _JsonNumber = None


class _JsonState(Struct):
    """A job's state. Newer versions of Slurm write a list, which includes flags."""

    current: str | list[str] | None = None
    reason: str | None = None


class _Required(Struct):
    """What a job asked for, apart from its TRES."""

    cpus: _JsonNumber = field(default=None, name="CPUs")


class _JsonReservation(Struct):
    """The reservation that a job ran in."""

    name: str | int | None = None


class _JsonJob(Struct):
    """One job of the dump."""

    job_id: int
    time: _Times
    state: _JsonState = field(default_factory=_JsonState)
    tres: _Tres = field(default_factory=_Tres)
    array: _Parent = field(default_factory=_Parent)
    het: _Parent = field(default_factory=_Parent)
    required: _Required = field(default_factory=_Required)
    reservation: _JsonReservation = field(default_factory=_JsonReservation)
    allocation_nodes: _JsonNumber = None
    user: str | None = None
    group: str | None = None
    account: str | None = None
    partition: str | None = None
    cluster: str | None = None
    qos: str | None = None
    nodes: str | None = None
    constraints: str | None = None


class _Dump(Struct):
    """The output of one call of sacct."""

    jobs: list[_JsonJob]


def is_sacct_json(opening: str) -> bool:
    return opening.lstrip().startswith("{") and bool(_MARK.search(opening))


def read_sacct_json(path: Path, reading: Reading) -> Log:
    try:
        rows = [_row(job) for dump in _dumps(read_text(path)) for job in dump.jobs]
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not the output of sacct --json: {error}") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    sheet = Sheet.of_rows(path, _HEADER, rows, range(1, len(rows) + 1), "job")
    return sacct_log(sheet, reading, Remarks(path))


def _dumps(text: str) -> Iterator[_Dump]:
    """Yields each dump in the text. There are several if files were joined."""
    # Job steps make up most of a dump, so each job's steps are dropped as soon as it is read.
    decoder = json.JSONDecoder(object_hook=_without_steps, parse_int=lambda text: int(text[:30]))
    end = 0
    while opening := re.compile(r"\S").search(text, end):
        dump, end = decoder.raw_decode(text, opening.start())
        yield msgspec.convert(dump, _Dump)


def _without_steps(members: dict[str, object]) -> dict[str, object]:
    members.pop("steps", None)
    return members


def _row(job: _JsonJob) -> list[str | None]:
    time, states = job.time, job.state.current or []
    start, end, elapsed = _number(time.start), _number(time.end), _number(time.elapsed)
    suspended = _number(time.suspended) or 0
    if end and elapsed is not None and start == _number(time.eligible):
        # Before Slurm 23.02, the field `start` holds the eligible time.
        start = end - elapsed - suspended
    numbers = (
        *(moment or None for moment in (_number(time.submission), _number(time.eligible))),
        start or None,
        end or None,
        elapsed,
        f"0:{suspended}",
        _number(time.limit),
        _number(job.required.cpus),
        _number(job.allocation_nodes),
    )
    return [
        _id(job),
        job.user,
        job.group,
        job.account,
        job.partition,
        job.cluster,
        job.qos,
        str(job.reservation.name or ""),
        job.state.reason,
        states if isinstance(states, str) else " ".join(states),
        *(None if number is None else str(number) for number in numbers),
        _tres(job.tres.allocated),
        _tres(job.tres.requested),
        job.nodes,
        job.constraints,
    ]


def _number(value: _JsonNumber) -> int | None:
    if isinstance(value, _OptionalNumber):
        return value.number if value.set and not value.infinite else None
    return None if value in (_UNSET, _UNSET + 1) else value


def _id(job: _JsonJob) -> str:
    for parent, mark, place in (
        (job.het, "+", job.het.job_offset),
        (job.array, "_", job.array.task_id),
    ):
        if _number(parent.job_id) and _number(place) is not None:
            return f"{_number(parent.job_id)}{mark}{_number(place)}"
    return str(job.job_id)


def _tres(amounts: list[_Amount] | None) -> str:
    return ",".join(
        f"{amount.type}{'/' if amount.name else ''}{amount.name or ''}={count}"
        for amount in amounts or ()
        if (count := _number(amount.count) or 0) > 0
    )
