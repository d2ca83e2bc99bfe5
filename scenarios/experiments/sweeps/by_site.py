"""Each site's columns of sweep.csv: its wait, what sharing did to it, and what it gave and got."""

from typing import Any

import polars as pl

from peergrid.scenarios.results.changes import EXCHANGES, WORSE_OFF
from peergrid.scenarios.results.energy import ENERGY_FIGURES
from .trial import Trial

MOST_SITES = 1000  # with more, the columns would not fit in a spreadsheet


def site_columns(trial: Trial, alone: Trial | None) -> dict[str, Any]:
    """`alone` is the run under `local`. Changes cover the jobs that ran in both."""
    sites = trial.summary["sites"]
    changes: dict[int, list[float]] = {}
    if is_paired := alone is not None and alone.workload == trial.workload:
        assert alone
        jobs = trial.jobs.select("wait", alone=alone.jobs["wait"], home=trial.homes).drop_nulls()
        figures = {"change": (pl.col("wait") - pl.col("alone")).mean(), "worse": WORSE_OFF.mean()}
        changes = {home: row for home, *row in jobs.group_by("home").agg(**figures).rows()}
    columns = {"worse_off_share": jobs.select(WORSE_OFF.mean()).item()} if is_paired else {}
    for home, (name, site) in enumerate(sites.items()) if len(sites) <= MOST_SITES else ():
        own = {"mean_wait": site["mean_wait"]}
        if is_paired:
            change, worse = changes.get(home, (None, None))
            own |= {"wait_change": change and round(change, 6), "worse_off_share": worse}
        own |= {key: site[key] for key in (*EXCHANGES, *ENERGY_FIGURES) if key in site}
        columns |= {f"sites.{name}.{key}": value for key, value in own.items()}
    return columns
