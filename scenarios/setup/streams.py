"""Turns a file of workflows into a stream, in which copies of them arrive one after another.

Each site draws its own arrivals from the scenario's seed. The names of the nth copy end in `@n`.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from peergrid.policies.model.chance import digest
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.adjusting import as_copies
from peergrid.scenarios.readers.workloads.log import Log
from peergrid.scenarios.spec.workload import LogFile


def copies_expected(source: LogFile) -> float:
    """Return how many times the file's jobs are submitted, as a mean over all seeds."""
    if source.duration is None:
        return source.copies or 1
    if source.every:
        return math.ceil(round(source.duration / source.every, 9))
    assert source.mean_gap
    return source.duration / source.mean_gap


def as_stream(log: Log, source: LogFile, seed: int, site: str) -> Log:
    """Return the log with a copy of its jobs for each arrival, if `source` asks for a stream."""
    if not source.is_stream:
        return log
    if "workflow" not in log.jobs.columns:
        raise InputError(
            f"{log.path}: has no workflows, which are what copies and duration repeat. "
            "For more of a log's jobs: --set growth=30%"
        )
    times = _arrivals(source, np.random.default_rng(digest(seed, site, "arrivals")))
    arrivals = pl.DataFrame({"shift": times}).with_columns(
        suffix=pl.format("@{}", pl.int_range(1, pl.len() + 1))
    )
    # The recorded waits belong to another load, so they cannot be compared with this run's.
    once = log.jobs.drop("wait", strict=False)
    jobs = as_copies(arrivals.join(once, how="cross", maintain_order="left_right"))
    return replace(log, jobs=jobs, begins=None)


def _arrivals(source: LogFile, rng: np.random.Generator) -> np.ndarray:
    """Return the seconds at which the copies arrive. Random gaps make a Poisson process."""
    count = copies_expected(source)
    if not source.mean_gap:
        return np.arange(count) * float(source.every or 0)
    if source.duration is None:
        times = rng.exponential(source.mean_gap, int(count)).cumsum()
    else:
        times = np.sort(rng.uniform(0, source.duration, rng.poisson(count)))
    return np.floor(times * 1000) / 1000
