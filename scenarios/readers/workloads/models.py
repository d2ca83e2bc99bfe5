"""Workloads that are made up: a bag of equal jobs, and the model of Lublin and Feitelson (2003).

A bag is a set of jobs that are all submitted at one time.

The model's constants are the paper's, which are for a machine of 128 nodes. The users, the urgent
jobs and the inflated estimates are peergrid's additions.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.scenarios.spec.fields import MAX_JOBS, MAX_SECONDS
from peergrid.scenarios.spec.workload import Bag, Lublin

Floats = NDArray[np.float64]
_DAY, _HALF_HOUR = 86_400, 1_800
_SERIAL, _POWER_OF_TWO = 0.244, 0.576
_MOST_INFLATED = 5  # An inflated estimate is from 1 to 5 times the run time.
_SAMPLE = 512
URGENT = 10.0  # This is the priority of an urgent job.


def draw_bag(spec: Bag, scale: float) -> pl.DataFrame:
    """Makes equal jobs that are all submitted at one time. `scale` multiplies their number."""
    each = {
        "submit": spec.at,
        "runtime": spec.runtime,
        "estimate": spec.estimate or spec.runtime,
        "cpus": spec.cpus,
    }
    count = round(spec.jobs * scale)
    jobs = pl.DataFrame({column: np.full(count, float(value)) for column, value in each.items()})
    for term, value in (("deadline", spec.deadline), ("budget", spec.budget)):
        if value is not None:
            jobs = jobs.with_columns(pl.lit(float(value)).alias(term), bag=pl.lit("bag"))
    if spec.chained:
        return jobs.with_columns(after=pl.int_range(1, pl.len() + 1).shift().cast(pl.String))
    return jobs


def draw_lublin(
    spec: Lublin,
    nodes: int,
    cpus_per_node: int,
    scale: float,
    cycle: bool,
    rng: np.random.Generator,
    time_of_day: float = 0,
) -> pl.DataFrame:
    """Draws jobs of whole nodes. `scale` multiplies their number, but not their time span.

    `cycle` says whether arrivals follow the daily cycle. `time_of_day` is how many seconds after
    midnight the span begins.
    """
    capacity = nodes * cpus_per_node
    if spec.jobs is not None:
        count = round(spec.jobs * scale)
    elif spec.load and spec.mean_work:
        count = _checked(spec.load * scale * capacity * (spec.duration or 0) / spec.mean_work)
    elif not spec.load:
        count = round(scale * (spec.duration or 0) / _mean_gap())
    else:
        count = None
    if count is None:
        width, runtime = _until_work(
            rng, nodes, (spec.load or 0) * scale * nodes * (spec.duration or 0)
        )
    else:
        width, runtime = _shapes(rng, nodes, _checked(count))
    cpus = width * cpus_per_node
    if spec.mean_work and len(cpus):
        runtime *= spec.mean_work / (cpus * runtime).mean()
    runtime = np.maximum(1, runtime.round())
    _check_time(runtime.max(initial=0), "a job would run for", "lower mean_work")
    span = spec.duration
    if span is None and spec.load:
        span = float((cpus * runtime).sum()) / (spec.load * scale * capacity or math.ulp(0))
        _check_time(span, "at that load the jobs would arrive over", "raise load, or lower jobs")
    submit = _arrivals(rng, len(cpus), span, scale, cycle, time_of_day)
    estimate = runtime
    if spec.estimates == "inflated":
        estimate = np.ceil(runtime * rng.uniform(1, _MOST_INFLATED, len(runtime)))
    jobs = pl.DataFrame({"submit": submit, "runtime": runtime, "estimate": estimate, "cpus": cpus})
    return _with_users(jobs, spec, rng)


def expected_jobs(spec: Lublin, nodes: int, cpus_per_node: int) -> float:
    """Estimates the number of jobs before any is drawn. `nodes` is 0 if it is not known yet."""
    if spec.jobs is not None:
        return spec.jobs
    if not (spec.load and nodes):
        return (spec.duration or 0) / _mean_gap()
    work = spec.mean_work / cpus_per_node if spec.mean_work else _mean_node_seconds(nodes)
    return spec.load * nodes * (spec.duration or 0) / work


@cache
def _mean_node_seconds(nodes: int) -> float:
    width, runtime = _shapes(np.random.default_rng(0), nodes, 8 * _SAMPLE)
    return float((width * runtime).mean())


def _with_users(jobs: pl.DataFrame, spec: Lublin, rng: np.random.Generator) -> pl.DataFrame:
    """Adds users and urgent jobs. The nth user submits in proportion to 1 / n."""
    if spec.users:
        activity = 1 / np.arange(1, spec.users + 1)
        users = rng.choice(spec.users, len(jobs), p=activity / activity.sum()) + 1
        jobs = jobs.with_columns(user="u" + pl.Series(users).cast(pl.String))
    if spec.urgent:
        is_urgent = pl.Series(rng.random(len(jobs)) < spec.urgent)
        jobs = jobs.with_columns(priority=pl.when(is_urgent).then(URGENT))
    return jobs


def _checked(count: float) -> int:
    if count > MAX_JOBS:
        raise ValueError(f"that is about {count:.3g} jobs, over the limit of {MAX_JOBS:,}")
    return round(count)


def _check_time(seconds: float, what: str, fix: str) -> None:
    if seconds > MAX_SECONDS:
        raise ValueError(f"{what} {seconds:.3g} s, over the limit of {MAX_SECONDS:g}: {fix}")


def _shapes(rng: np.random.Generator, nodes: int, count: int) -> tuple[Floats, Floats]:
    """Draws the jobs' widths in nodes, and their run times."""
    top = math.log2(nodes)
    low = min(0.8, top)
    middle = max(low, top - 2.5)
    is_narrow = rng.random(count) < 0.86
    exponent = rng.uniform(np.where(is_narrow, low, middle), np.where(is_narrow, middle, top))
    kind = rng.random(count)
    exponent = np.where(kind < _SERIAL + _POWER_OF_TWO, exponent.round(), exponent)
    width = np.where(kind < _SERIAL, 1, np.minimum((2**exponent).round(), nodes))
    short_share = np.clip(0.78 - 0.0054 * width * 128 / nodes, 0, 1)

    def log_runtime(which: NDArray[np.intp]) -> Floats:
        is_short = rng.random(len(which)) < short_share[which]
        return rng.gamma(np.where(is_short, 4.2, 312), np.where(is_short, 0.94, 0.03))

    return width, np.exp(_redrawn_above(12, count, log_runtime))


def _until_work(rng: np.random.Generator, nodes: int, work: float) -> tuple[Floats, Floats]:
    """Draws as many jobs as come nearest to `work` node-seconds, and at least one."""
    width, runtime = _shapes(rng, nodes, _SAMPLE)
    while (drawn := float((width * runtime).sum())) < work:
        more = _shapes(rng, nodes, _checked(np.floor(len(width) * (work / drawn - 1))) + _SAMPLE)
        width, runtime = np.append(width, more[0]), np.append(runtime, more[1])
    count = int(np.abs((width * runtime).cumsum() - work).argmin()) + 1
    return width[:count], runtime[:count]


def _gaps(rng: np.random.Generator, count: int) -> Floats:
    return np.exp(
        _redrawn_above(13, count, lambda which: rng.gamma(10.2303 * 1.0225, 0.4871, len(which)))
    )


@cache
def _mean_gap() -> float:
    logs = np.linspace(0, 13, 10_000)
    density = _gamma_density(logs, 10.2303 * 1.0225, 0.4871)
    return float((np.exp(logs) * density).sum() / density.sum())


def _redrawn_above(limit: float, count: int, draw: Callable[[NDArray[np.intp]], Floats]) -> Floats:
    values = draw(np.arange(count))
    while len(which := np.flatnonzero(values > limit)):
        values[which] = draw(which)
    return values


def _arrivals(
    rng: np.random.Generator,
    count: int,
    span: float | None,
    scale: float,
    cycle: bool,
    since: float,
) -> Floats:
    """Draws submit times.

    The gaps between jobs are measured on a clock of activity. With `cycle`, that clock runs faster
    by day than by night, so more jobs arrive by day.
    """
    clock = np.arange(49.0) * _HALF_HOUR
    activity = _daily_activity() if cycle else clock

    def convert(times: Floats, source: Floats, target: Floats) -> Floats:
        days, within = np.divmod(times, _DAY)
        return np.asarray(days * _DAY + np.interp(within, source, target))

    if not count:
        return np.zeros(0)
    # One more gap is drawn than there are jobs, so that the last job comes before the span's end.
    elapsed = _gaps(rng, count + 1).cumsum() / max(scale, 1e-100)
    passed = convert(np.array([since]), clock, activity)
    if span is not None:
        elapsed *= (convert(np.array([since + span]), clock, activity) - passed) / elapsed[-1]
    return np.floor(convert(passed + elapsed[:-1], activity, clock) - since).clip(0)


@cache
def _daily_activity() -> Floats:
    """Returns how many seconds of activity have passed at each half hour from midnight."""
    weights = np.zeros(48)
    for i in range(11, 59):
        points = np.linspace(i - 0.5, i + 0.5, 101)
        weights[(i - 1) % 48] = np.trapezoid(_gamma_density(points, 8.1737, 3.9631), points)
    return np.asarray(np.append(0, weights.cumsum()) / weights.sum() * _DAY)


def _gamma_density(x: Floats, shape: float, scale: float) -> Floats:
    """Returns the density of the gamma distribution, up to a constant factor."""
    return np.asarray(x ** (shape - 1) * np.exp(-x / scale))
