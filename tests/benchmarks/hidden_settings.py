"""Calibrates made-up logs that each hide a setting, and prints what was found as a table.

    python tests/benchmarks/hidden_settings.py SEED [HIDDEN...]

Each row has the error in the unseen part's mean wait, before and after calibration.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import peergrid
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.experiments.calibration.calibration import (
    calibrate_site,
    find_subjects,
)
from peergrid.scenarios.experiments.calibration.search import TRIALS
from peergrid.scenarios.experiments.calibration.subject import describe
from peergrid.scenarios.experiments.workers import workers
from peergrid.scenarios.spec.loading import check

NODES = 64
SJF = {"scheduler.order": "sjf"}
HOLDS = {"site.lab.holds": [{"share": "20%", "lengths": ["1h", "6h", "24h"]}]}


def limit(most):
    return {"scheduler.queues": [{"name": "all", "max_running_per_user": most}]}


def down(nodes):
    return {"fault": [{"kind": "nodes", "site": "lab", "nodes": nodes}]}


HIDDEN = {
    "nothing": {},
    "sjf": SJF,
    "no backfilling": {"scheduler.backfill": "none"},
    "conservative": {"scheduler.backfill": "conservative"},
    "limit": limit(2),
    "down": down(16),
    "stop": {"scheduler.reservations": [{"at": "48h", "duration": "12h", "every": "7d"}]},
    "size and age": {"scheduler.order": "priority", "scheduler.weights": {"size": 1, "age": 0.01}},
    "fairshare": {"scheduler.order": "fairshare", "scheduler.half_life": "2d"},
    "maui": {"scheduler.preset": "maui"},
    "slurm": {"scheduler.preset": "slurm"},
    "three": SJF | limit(4) | down(8),
    "holds": HOLDS,
    "sjf and holds": SJF | HOLDS,
}


def made_up_log(hidden, seed):
    jobs = 6000 if hidden == "stop" else 3000
    model = {"model": "lublin", "jobs": jobs, "load": 0.7, "nodes": 48, "users": 12}
    site = {"name": "lab", "nodes": NODES, "workload": model | {"estimates": "inflated"}}
    scenario = check({"seed": seed, "site": [site]}, "hidden", HIDDEN[hidden])
    result = peergrid.run(scenario, engine="inline")
    times = pl.col("submit", "runtime", "estimate") / SECOND
    log = result._setup.jobs.select(times, "cpus", "user")
    return log.with_columns(wait=(result.jobs["start"] - result.jobs["submit"]).round(6))


def main(seed, *names):
    with TemporaryDirectory() as folder, workers("inline", None) as map_calls:
        file = Path(folder, "lab.csv")
        for hidden in names or HIDDEN:
            made_up_log(hidden, int(seed)).write_csv(file)
            [subject], _ = find_subjects(peergrid.load(file, set={"site.lab.nodes": NODES}))
            fitted = calibrate_site(subject, TRIALS, map_calls)
            fits = fitted.before, fitted.after
            errors = (f"{fit['simulated_wait'] / fit['recorded_wait'] - 1:+.0%}" for fit in fits)
            print(hidden, *errors, describe(fitted.keys), sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
