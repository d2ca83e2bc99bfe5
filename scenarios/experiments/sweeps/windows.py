"""Cuts a workload into spans of equal length, each with a warm-up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.columns import IS_MEASURED, column_or
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.setup.setup import Setup, set_up
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario

OUTLASTED = 0.999  # the share of jobs whose stay, from submit to end, a warm-up covers
STAYS = 2  # those who met an empty machine must leave, and so must those who met them


@dataclass(frozen=True)
class WindowCut:
    """Each list has a scenario for each variant."""

    wholes: list[Scenario]
    windows: dict[int, list[Scenario]]  # by number, from 1
    notices: list[str]


def submit_times(setup: Setup) -> pl.Series:
    """Of the measured jobs, in seconds, as `from` and `until` see them."""
    submit = (pl.col("submit") - column_or("held", 0)) / SECOND
    return setup.jobs.filter(IS_MEASURED).select(submit).to_series()


def cut_windows(scenarios: Sequence[Scenario], count: int, read: Reader) -> WindowCut:
    edges, stays = zip(*(_survey(scenario, count, read) for scenario in scenarios), strict=True)
    derived = _rounded_up(STAYS * max(stays))
    stated = [scenario.workload.warm_up for scenario in scenarios]
    warm_ups = [derived if own is None else own for own in stated]
    cases = list(zip(scenarios, edges, warm_ups, strict=True))
    # The whole run has all that comes before the first window, unless `from` leaves it out.
    wholes = [
        _spanning(s, at[0], at[-1], max(warm_up, at[0] * (s.workload.from_ is None)))
        for s, at, warm_up in cases
    ]
    has_jobs = np.logical_and.reduce(
        [
            np.histogram(submit_times(set_up(whole, read)), at)[0] > 0
            for whole, at in zip(wholes, edges, strict=True)
        ]
    )
    if has_jobs.sum() < 2:
        raise InputError(f"--windows {count}: fewer than two of the windows have jobs")
    windows = {
        number + 1: [_spanning(s, at[number], at[number + 1], warm_up) for s, at, warm_up in cases]
        for number in np.flatnonzero(has_jobs).tolist()
    }
    lengths = " or ".join(dict.fromkeys(show_duration(at[1] - at[0]) for at in edges))
    notice = (
        f"{count} windows of {lengths}, each with a warm-up of "
        f"{' or '.join(dict.fromkeys(map(show_duration, warm_ups)))} and as long after it"
    )
    if None in stated:
        notice += (
            f": twice the time within which {OUTLASTED:.1%} of the jobs ended, rounded up. "
            "To choose: --set workload.warm_up=TIME"
        )
    notices = [notice]
    if empty := [str(number + 1) for number in np.flatnonzero(~has_jobs)]:
        notices.append(f"these windows have no jobs, and are left out: {some(empty)}")
    return WindowCut(wholes, windows, notices)


def _survey(scenario: Scenario, count: int, read: Reader) -> tuple[list[int], float]:
    """The windows' edges, and how long jobs stay. Neither depends on the scale or the warm-up."""
    own = [site.name for site in scenario.site if site.workload and site.workload.warm_up]
    cold = {f"site.{name}.workload.warm_up": 0 for name in own}
    setup = set_up(revise(scenario, {"workload.scale": 1, "workload.warm_up": 0, **cold}), read)
    submit = submit_times(setup).to_numpy()
    first = math.floor(max(submit.min(), setup.work_begins))
    end = math.floor(submit.max()) + 1
    if end - first < count:
        raise InputError(f"--windows {count}: the jobs are all submitted together: use --seeds")
    stay = pl.col("runtime") / SECOND + column_or("wait", 0)
    edges = [first + (end - first) * number // count for number in range(count + 1)]
    return edges, setup.jobs.filter(submit >= first).select(
        stay.quantile(OUTLASTED, "higher")
    ).item()


def _spanning(scenario: Scenario, since: float, until: float, warm_up: float) -> Scenario:
    span = {"workload.from": since, "workload.until": until, "workload.warm_up": warm_up}
    return revise(scenario, span)


def _rounded_up(seconds: float) -> int:
    unit = next(unit for unit in (86_400, 3600, 60, 1) if seconds >= 2 * unit or unit == 1)
    return math.ceil(seconds / unit) * unit
