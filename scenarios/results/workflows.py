"""Makes workflows.csv, which has each workflow's makespan beside its critical path.

A workflow's *makespan* runs from its arrival until the result of its last task is home. It has one
only if all its tasks completed. Its *critical path* is the largest sum of run times along a chain
of its tasks, at its home's speed and with no transfers.
"""

from typing import Any

import polars as pl

from peergrid.peers.records import State
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import IS_MEASURED, column_or
from peergrid.scenarios.setup.setup import Setup
from .parts import IS_WHOLE
from .tables import Tables

_STATE = pl.col("state")
_MAKESPAN = pl.col("makespan")


def workflows_table(setup: Setup, tables: Tables) -> pl.DataFrame | None:
    """Return a row for each workflow, or None if there are none. Times are microseconds."""
    if "workflow" not in tables.jobs.columns:
        return None
    # The tasks after a failed one are cancelled, so any other state tells more of the cause.
    telling = (_STATE != State.COMPLETED).cast(pl.Int8) + ~_STATE.is_in(
        [State.COMPLETED, State.CANCELLED]
    )
    measured = ["is_measured"] if "is_measured" in tables.jobs.columns else []
    rows = (
        tables.jobs.drop_nulls("workflow")
        .with_columns(pl.col("submit") - column_or("held", 0), is_whole=IS_WHOLE)
        .group_by("home", name="workflow", maintain_order=True)
        .agg(
            *map(pl.first, measured),
            arrival=pl.min("submit"),
            tasks=pl.sum("is_whole").cast(pl.Int64),
            state=_STATE.get(telling.arg_max()),
            end=pl.max("returned"),
            critical_path=(pl.max("critical_path") * SECOND).round().cast(pl.Int64),
        )
        .with_columns(
            makespan=pl.when(_STATE == State.COMPLETED).then(pl.col("end") - pl.col("arrival"))
        )
    )
    return rows.select(
        pl.lit(pl.Series(setup.grid.names)).gather("home").alias("home"),
        "name",
        "arrival",
        "tasks",
        _STATE.replace_strict({s.value: s.label for s in State}, return_dtype=pl.String),
        "makespan",
        "critical_path",
        (_MAKESPAN / pl.col("critical_path")).round(6).alias("ratio"),
        *measured,
    )


def workflow_figures(workflows: pl.DataFrame | None) -> dict[str, Any]:
    """Return the summary's figures. The means cover the measured workflows that completed."""
    if workflows is None:
        return {}
    figures = workflows.filter(IS_MEASURED).select(
        workflows=pl.len(),
        completed_workflows=_MAKESPAN.count(),
        mean_workflow_makespan=(_MAKESPAN.mean() / SECOND).round(6),
        mean_critical_path=(
            pl.col("critical_path").filter(_MAKESPAN.is_not_null()).mean() / SECOND
        ).round(6),
        mean_makespan_ratio=pl.mean("ratio").round(6),
    )
    return figures.row(0, named=True)
