"""`sacct --json`, from Slurm 21.08 on. Each job becomes the row that sacct's text would have."""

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
_UNSET = 0xFFFFFFFE  # and the next number, which is for no limit
_HEADER = (
    *("jobid", "user", "group", "account", "partition", "cluster", "qos", "reservation", "state"),
    *("submit", "eligible", "start", "end", "elapsedraw", "suspended", "timelimitraw"),
    *("reqcpus", "nnodes", "alloctres", "reqtres", "nodelist", "constraints"),
)


class _Boxed(Struct):
    """From 23.02 on, a number that may be unset."""

    number: int = 0
    set: bool = True
    infinite: bool = False


_JsonNumber = int | _Boxed | None


class _Times(Struct):
    submission: _JsonNumber
    elapsed: _JsonNumber = None
    eligible: _JsonNumber = None
    start: _JsonNumber = None
    end: _JsonNumber = None
    suspended: _JsonNumber = None
    limit: _JsonNumber = None


class _Amount(Struct):
    type: str
    name: str | None = None
    count: _JsonNumber = None


class _Tres(Struct):
    allocated: list[_Amount] | None = None
    requested: list[_Amount] | None = None


class _Whole(Struct):
    """The array or the heterogeneous job that a job belongs to."""

    job_id: _JsonNumber = None
    task_id: _JsonNumber = None
    job_offset: _JsonNumber = None


class _JsonState(Struct):
    current: str | list[str] | None = None


class _Required(Struct):
    cpus: _JsonNumber = field(default=None, name="CPUs")


class _JsonReservation(Struct):
    name: str | int | None = None


class _JsonJob(Struct):
    job_id: int
    time: _Times
    state: _JsonState = field(default_factory=_JsonState)
    tres: _Tres = field(default_factory=_Tres)
    array: _Whole = field(default_factory=_Whole)
    het: _Whole = field(default_factory=_Whole)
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
    """One, unless several were joined."""
    # Steps are most of a dump, so each job drops them as soon as it is read.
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
        start = end - elapsed - suspended  # before 23.02, the eligible time stands in its place
    numbers = (
        *(moment or None for moment in (_number(time.submission), _number(time.eligible))),
        *(start or None, end or None, elapsed, f"0:{suspended}", _number(time.limit)),
        *(_number(job.required.cpus), _number(job.allocation_nodes)),
    )
    return [
        *(_id(job), job.user, job.group, job.account, job.partition, job.cluster, job.qos),
        str(job.reservation.name or ""),
        states if isinstance(states, str) else " ".join(states),
        *(None if number is None else str(number) for number in numbers),
        *(_tres(job.tres.allocated), _tres(job.tres.requested), job.nodes, job.constraints),
    ]


def _number(value: _JsonNumber) -> int | None:
    if isinstance(value, _Boxed):
        return value.number if value.set and not value.infinite else None
    return None if value in (_UNSET, _UNSET + 1) else value


def _id(job: _JsonJob) -> str:
    for whole, mark, place in (
        (job.het, "+", job.het.job_offset),
        (job.array, "_", job.array.task_id),
    ):
        if _number(whole.job_id) and _number(place) is not None:
            return f"{_number(whole.job_id)}{mark}{_number(place)}"
    return str(job.job_id)


def _tres(amounts: list[_Amount] | None) -> str:
    return ",".join(
        f"{amount.type}{'/' if amount.name else ''}{amount.name or ''}={count}"
        for amount in amounts or ()
        if (count := _number(amount.count) or 0) > 0
    )
