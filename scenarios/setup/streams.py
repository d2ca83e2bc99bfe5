"""Turns a file of workflows into a stream, in which copies of them arrive one after another.

Each site draws its own arrivals from the scenario's seed. The names of the nth copy end in `@n`.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from peergrid.policies.model.chance import digest
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.adjusting import as_copies
from peergrid.scenarios.readers.workloads.log import Log, Reader, Reading
from peergrid.scenarios.spec.workload import LogFile


def read_for_stream(source: LogFile, reading: Reading, read: Reader) -> Log:
    """Read a site's log. For a stream, join its files, whose numbers go in the column `file`."""
    logs = [read(file, reading) for file in source.files]
    if not source.is_stream:
        return logs[0]
    for log in logs:
        if "workflow" not in log.jobs.columns:
            raise InputError(
                f"{log.path}: has no workflows, which are what copies and duration repeat. "
                "For more of a log's jobs: --set growth=30%"
            )
        if log.dated != logs[0].dated:
            raise InputError(f"{log.path}: mix: either all the files must have dates, or none")
    # The recorded waits belong to another load, so they cannot be compared with this run's.
    tables = (log.jobs.drop("wait", strict=False) for log in logs)
    jobs = pl.concat((own.with_columns(file=n) for n, own in enumerate(tables)), how="diagonal")
    return replace(
        logs[0],
        jobs=jobs,
        begins=None,
        notices=[notice for log in logs for notice in log.notices],
        skipped=sum((log.skipped for log in logs), Counter()),
        repaired=sum((log.repaired for log in logs), Counter()),
    )


def jobs_in_stream(log: Log, source: LogFile) -> float:
    """Return how many jobs the stream has, as a mean over all seeds."""
    return _copies(source) * len(log.jobs) / len(source.files)


def _copies(source: LogFile) -> float:
    if source.duration is None:
        return source.copies or 1
    if source.every:
        return math.ceil(round(source.duration / source.every, 9))
    assert source.mean_gap
    return source.duration / source.mean_gap


def as_stream(log: Log, source: LogFile, seed: int, site: str) -> Log:
    """Return the log with a copy of one file's jobs for each arrival, if it is a stream."""
    if not source.is_stream:
        return log
    rng = np.random.default_rng(digest(seed, site, "arrivals"))
    times = _arrivals(source, rng)
    files = rng.integers(len(source.files), size=len(times), dtype=np.int32)
    arrivals = pl.DataFrame({"shift": times, "file": files}).with_columns(
        suffix=pl.format("@{}", pl.int_range(1, pl.len() + 1))
    )
    jobs = arrivals.join(log.jobs, "file", maintain_order="left_right").drop("file")
    return replace(log, jobs=as_copies(jobs))


def _arrivals(source: LogFile, rng: np.random.Generator) -> np.ndarray:
    """Return the seconds at which the copies arrive. Random gaps make a Poisson process."""
    count = _copies(source)
    if not source.mean_gap:
        return np.arange(count) * float(source.every or 0)
    if source.duration is None:
        times = rng.exponential(source.mean_gap, int(count)).cumsum()
    else:
        times = np.sort(rng.uniform(0, source.duration, rng.poisson(count)))
    return times.round(3)
