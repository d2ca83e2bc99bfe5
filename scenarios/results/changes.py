"""Makes changes.csv, which shows who wins and who loses by sharing.

Each row compares the waits of one group of jobs with the waits of the same jobs under `local`,
which are called their waits *alone*.
"""

from itertools import pairwise
from typing import Any

import polars as pl

from peergrid.scenarios.columns import IS_MEASURED

# A job is worse or better off if its wait changes by more than both of these.
NOTICEABLE_SECONDS, NOTICEABLE_SHARE = 60, 0.1
EXCHANGES = [f"{way}_{of}_seconds" for of in ("cpu", "gpu") for way in ("lent", "borrowed")]
_CHANGE = pl.col("wait") - pl.col("alone")
_NOTICEABLE = (NOTICEABLE_SHARE * pl.col("alone")).clip(NOTICEABLE_SECONDS)
WORSE_OFF, BETTER_OFF = _CHANGE > _NOTICEABLE, -_CHANGE > _NOTICEABLE
_FIGURES = {
    "jobs": pl.len(),
    "wait_alone": pl.mean("alone"),
    "wait": pl.mean("wait"),
    "change": _CHANGE.mean(),
    "worse_off_share": WORSE_OFF.mean(),
    "better_off_share": BETTER_OFF.mean(),
}

_CLASS_LIMITS = [4**power for power in range(7)]
_CLASS_NAMES = [
    "1 CPU",
    *(f"{low + 1:,} to {high:,} CPUs" for low, high in pairwise(_CLASS_LIMITS)),
    f"over {_CLASS_LIMITS[-1]:,} CPUs",
]


def changes_table(
    workload: pl.DataFrame, wait: pl.Series, alone: pl.Series, sites: dict[str, dict[str, Any]]
) -> pl.DataFrame:
    """Return the rows of changes.csv. Times are seconds.

    The rows cover only the jobs that ran both in this run and under `local`.
    """
    jobs = workload.select(
        "home", "cpus", "^(user|vo|partition|is_measured)$", wait=wait, alone=alone
    )
    jobs = jobs.filter(IS_MEASURED).drop_nulls(["wait", "alone"])
    every_site = pl.DataFrame({"home": list(sites)}).with_columns(
        pl.Series(key, [site.get(key, 0.0) for site in sites.values()], pl.Float64)
        for key in EXCHANGES
        if any(key in site for site in sites.values())
    )
    by_site = every_site.join(
        jobs.group_by("home").agg(**_FIGURES), "home", "left", maintain_order="left"
    )
    by_size = jobs.group_by(name=size_class()).agg(**_FIGURES).sort("name")
    parts = {
        "all": jobs.select(**_FIGURES),
        "site": by_site.with_columns(pl.col("jobs").fill_null(0), name="home"),
        "size": by_size.cast({"name": pl.String}),
    }
    # The same name at two homes may mean different things, so each home has its own groups.
    for by, column in (("partition", "partition"), ("account", "vo"), ("user", "user")):
        if column in jobs.columns:
            groups = jobs.drop_nulls(column).group_by("home", name=column).agg(**_FIGURES)
            parts[by] = groups.sort("home", "name")
    table = pl.concat(
        (part.with_columns(by=pl.lit(by)) for by, part in parts.items()), how="diagonal"
    )
    table = table.select("by", "home", "name", *_FIGURES, *every_site.columns[1:])
    return table.with_columns(pl.col(pl.Float64).round(6))


def size_class() -> pl.Expr:
    """Return each job's size class, by its column `cpus`. Classes sort from small to large."""
    place = pl.sum_horizontal(pl.col("cpus") > most for most in _CLASS_LIMITS)
    return pl.lit(pl.Series(_CLASS_NAMES, dtype=pl.Enum(_CLASS_NAMES))).gather(place)
