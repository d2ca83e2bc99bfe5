"""`--time-scale`: how much faster than the wall clock the real-time engine runs."""

import math
from dataclasses import replace

import polars as pl
from msgspec import structs

from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.units import show_duration
from .setup import Setup

# In real seconds.
SHORTEST_LEASE = 2.0  # below this, an ordinary hiccup would cost jobs their grants
DEFAULT_LEASE = 5.0
ANSWER_ALLOWANCE = 0.25  # for an actor call and a journal write, there and back


def with_pace(setup: Setup, time_scale: float | None) -> Setup:
    grid = setup.plan.grid
    lease = grid.settings.lease / SECOND
    if time_scale is None:
        time_scale = max(1, math.floor(lease / DEFAULT_LEASE))
    if not 0 < time_scale < math.inf:
        raise InputError(f"--time-scale {time_scale:g}: give a number above 0")
    if lease / time_scale < SHORTEST_LEASE:
        raise InputError(
            f"--time-scale {time_scale:g}: the lease would last {lease / time_scale:.2g} real "
            f"seconds, under the {SHORTEST_LEASE:g} that it needs: use at most "
            f"{lease / SHORTEST_LEASE:g}, or raise grid.lease"
        )
    span = setup.jobs.select((pl.col("submit") + pl.col("runtime")).max() - pl.min("submit")).item()
    setup.intake.notices.append(
        f"at {time_scale:g} times the wall clock, this takes about "
        f"{show_duration(span / SECOND / time_scale)} or more"
    )
    slack = grid.settings.slack + from_seconds(ANSWER_ALLOWANCE * time_scale)
    grid = replace(grid, settings=structs.replace(grid.settings, slack=slack))
    return replace(setup, plan=replace(setup.plan, grid=grid, time_scale=time_scale))
