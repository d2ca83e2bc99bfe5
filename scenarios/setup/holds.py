"""Draws the holds that a site's key `holds` describes.

Such a hold stands for a delay whose cause a log does not show, so it counts as wait, as it does in
the log. Its length is in the jobs' column `counted_hold`, in microseconds. The job keeps its
`submit` time, from which its wait is measured, but reaches its site only when the hold is over.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from peergrid.policies.model.chance import fraction
from peergrid.policies.model.timebase import from_seconds
from peergrid.scenarios.spec.holds import HoldTable
from .expanded import ExpandedSite


def with_drawn_holds(jobs: pl.DataFrame, sites: Sequence[ExpandedSite], seed: int) -> pl.DataFrame:
    """Add the column `counted_hold` to the table of all jobs, if any site has `holds`."""
    if not any(site.table.holds for site in sites):
        return jobs
    holds = np.zeros(len(jobs), np.int64)
    for (home,), own in jobs.select("id", "home", "name", "cpus", "estimate").group_by("home"):
        site = sites[home]
        if site.table.holds:
            holds[own["id"].to_numpy()] = draw_holds(own, site.table.holds, site.name, seed)
    return jobs.with_columns(counted_hold=holds)


def draw_holds(
    jobs: pl.DataFrame, classes: Sequence[HoldTable], site: str, seed: int
) -> "np.ndarray[tuple[int], np.dtype[np.int64]]":
    """Return the hold of each of a site's jobs, from the first class that the job belongs to.

    A job's random draw depends on its name and not on its place in the table. The job therefore
    gets the same hold in two runs that are compared, even if one of them has other jobs too.
    """
    luck = np.array([fraction(seed, site, "hold", name) for name in jobs["name"]])
    cpus, estimate = jobs["cpus"].to_numpy(), jobs["estimate"].to_numpy()
    holds, has_no_class = np.zeros(len(jobs), np.int64), np.ones(len(jobs), bool)
    for table in classes:
        belongs = has_no_class.copy()
        if table.max_cpus is not None:
            belongs &= cpus <= table.max_cpus
        if table.max_estimate is not None:
            belongs &= estimate <= from_seconds(table.max_estimate)
        has_no_class &= ~belongs
        is_held = belongs & (luck < table.share)
        lengths = np.array([from_seconds(length) for length in table.lengths])
        holds[is_held] = lengths[(luck[is_held] / table.share * len(lengths)).astype(np.int64)]
    return holds
