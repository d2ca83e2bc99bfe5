"""Cuts a workload into windows: spans of equal length that a sweep runs one by one.

A seed does not vary a log, so windows provide the repeats that confidence intervals need. A window
that began on an empty machine would understate waits. So the jobs of a *warm-up*, which is a span
just before the window, also run, but are not measured. Each variant also gets a *whole run* through
all the windows, against which comparison.py checks that the warm-up was long enough.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.columns import IS_MEASURED, column_or, workflow_arrival
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.setup.setup import Setup, set_up
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario

# The default warm-up is measured in stays. A *stay* is how long jobs remain at a site, from their
# submission to their end. It is taken at this quantile, so nearly every job ends within one stay.
ENDED_SHARE = 0.999
# The first stay lets the jobs that found an empty machine end. The second does the same for the
# jobs that shared the machine with those first jobs.
WARM_UP_STAYS = 2


@dataclass(frozen=True)
class WindowCut:
    """The scenarios of a sweep in windows. Each list of scenarios has one for each variant."""

    wholes: list[Scenario]
    windows: dict[int, list[Scenario]]  # Windows are numbered from 1.
    notices: list[str]


def submit_times(setup: Setup) -> pl.Series:
    """When each measured job was submitted, in the seconds that `from` and `until` go by."""
    submit = (pl.col("submit") - column_or("held", 0)) / SECOND
    return setup.jobs.filter(IS_MEASURED).select(workflow_arrival(setup.jobs, submit)).to_series()


def cut_windows(scenarios: Sequence[Scenario], count: int, read: Reader) -> WindowCut:
    """Cut each scenario into `count` windows. Drop a window if any scenario has no jobs in it."""
    edges, stays = zip(*(_survey(scenario, count, read) for scenario in scenarios), strict=True)
    derived = _rounded_up(WARM_UP_STAYS * max(stays))
    stated = [scenario.workload.warm_up for scenario in scenarios]
    warm_ups = [derived if own is None else own for own in stated]
    cases = list(zip(scenarios, edges, warm_ups, strict=True))
    # The whole run warms up on every job before the first window, unless the user set `from`.
    wholes = []
    for scenario, at, warm_up in cases:
        earlier = at[0] if scenario.workload.from_ is None else 0
        wholes.append(_spanning(scenario, at[0], at[-1], max(warm_up, earlier)))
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
            f": twice the time within which {ENDED_SHARE:.1%} of the jobs ended, rounded up. "
            "To choose: --set workload.warm_up=TIME"
        )
    notices = [notice]
    if empty := [str(number + 1) for number in np.flatnonzero(~has_jobs)]:
        notices.append(f"these windows have no jobs, and are left out: {some(empty)}")
    return WindowCut(wholes, windows, notices)


def _survey(scenario: Scenario, count: int, read: Reader) -> tuple[list[int], float]:
    """Return the edges of the windows, and the length of a stay, in seconds.

    Neither depends on the scenario's scale or warm-up, so variants that differ only in scale or
    warm-up get the same windows.
    """
    own = [site.name for site in scenario.site if site.workload and site.workload.warm_up]
    cold = {f"site.{name}.workload.warm_up": 0 for name in own}
    setup = set_up(revise(scenario, {"workload.scale": 1, "workload.warm_up": 0, **cold}), read)
    submit = submit_times(setup).to_numpy()
    first = math.floor(max(submit.min(), setup.work_begins))
    end = math.floor(submit.max()) + 1
    if end - first < count:
        raise InputError(f"--windows {count}: the jobs are all submitted together: use --seeds")
    stay = pl.coalesce("^critical_path$", pl.col("runtime") / SECOND) + column_or("wait", 0)
    edges = [first + (end - first) * number // count for number in range(count + 1)]
    jobs = setup.jobs.filter(submit >= first)
    return edges, jobs.select(stay.quantile(ENDED_SHARE, "higher")).item()


def _spanning(scenario: Scenario, since: float, until: float, warm_up: float) -> Scenario:
    span = {"workload.from": since, "workload.until": until, "workload.warm_up": warm_up}
    return revise(scenario, span)


def _rounded_up(seconds: float) -> int:
    """Round up to whole days, hours, minutes or seconds: the largest unit that fits twice."""
    unit = next(unit for unit in (86_400, 3600, 60, 1) if seconds >= 2 * unit or unit == 1)
    return math.ceil(seconds / unit) * unit
