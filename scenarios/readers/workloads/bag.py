"""A bag of equal jobs, submitted together."""

import numpy as np
import polars as pl

from peergrid.scenarios.spec.workload import Bag


def draw_bag(spec: Bag, scale: float) -> pl.DataFrame:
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
