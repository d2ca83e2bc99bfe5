"""Reads Batsim's JSON workloads.

Only profiles of the type "delay" state a run time, so a job with any other profile is refused.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl
from msgspec import Meta, Struct

from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.readers.files import read_text
from .log import SCHEMA, Log, Reading

_DELAY_TYPES = ("delay", "DelayProfile")
_COLUMNS = ("id", "submit", "runtime", "estimate", "cpus", "user")
_Time = Annotated[float, Meta(ge=-1)]  # The bound also refuses NaN.


class _BatsimJob(Struct):
    """A job as Batsim writes it. `res` is its number of CPUs."""

    id: int | str
    subtime: _Time
    res: Annotated[int, Meta(ge=0, le=10**9)]
    profile: int | str
    walltime: _Time | None = None
    user: Any = None


class _BatsimProfile(Struct):
    """What a job does when it runs. `ret` is its exit code."""

    type: str
    delay: _Time | None = None
    ret: int = 0


class _BatsimFile(Struct):
    """A whole workload. `nb_res` is the machine's number of CPUs."""

    jobs: list[_BatsimJob]
    profiles: dict[str, _BatsimProfile]
    nb_res: Annotated[int, Meta(ge=0, le=10**9)] | None = None


def read_batsim(path: Path, reading: Reading) -> Log:
    if reading.split:
        raise InputError(f"{path}: split: a Batsim workload has no column to split by")
    try:
        workload = msgspec.convert(json.loads(read_text(path)), _BatsimFile, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a Batsim workload: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    rows = []
    for job in workload.jobs:
        profile = workload.profiles.get(name := str(job.profile))
        if profile is None:
            raise InputError(f"{path}: job {job.id}: {unknown('profile', name, workload.profiles)}")
        if profile.type not in _DELAY_TYPES or profile.delay is None:
            raise InputError(
                f"{path}: job {job.id}: profile {name!r}, of type {profile.type!r}, states no run "
                'time: only profiles of type "delay" with a delay can be run'
            )
        user = None if job.user is None else str(job.user)
        rows.append((str(job.id), job.subtime, profile.delay, job.walltime, job.res, user))
    jobs = pl.DataFrame(rows, {column: SCHEMA[column] for column in _COLUMNS}, orient="row")
    fails = [workload.profiles[str(job.profile)].ret != 0 or None for job in workload.jobs]
    if any(fails):
        jobs = jobs.with_columns(fails=pl.Series(fails, dtype=pl.Boolean))
    return Log(path, jobs, cpus=workload.nb_res)
