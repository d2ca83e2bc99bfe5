"""The report of a sweep or a study: its tables, and a chart of each figure by variant."""

from pathlib import Path
from typing import Any

import polars as pl

from peergrid.scenarios.results.folder import SWEEP_FORMAT
from peergrid.scenarios.results.rivals import (
    LOST,
    RATIOS,
    RESPONSE,
    WAIT,
    WHOLE_WAIT,
    WINDOW_WAIT,
    Rivals,
    about_intervals,
    findings,
    losses,
)
from peergrid.scenarios.results.stored import read_marker, read_stored
from peergrid.scenarios.results.tables import unescape_formulas
from .figure import Figure
from .sweep_charts import growth_figure, variants_view
from .sweep_tables import NUMBERS, further_columns, sweep_tables

_SHOWN = {
    "Lost jobs": {LOST: "jobs lost (%)"},
    "Wait and response": {
        WAIT: "mean wait",
        "p95_wait": "95th percentile of the wait",
        RESPONSE: "mean response",
        **{f"p{n}_wait": f"{n}th percentile of the wait" for n in (90, 95, 99)},
        "max_wait": "longest wait",
        "nawt": "wait over local's (NAWT)",
        "nart": "response over local's (NART)",
        "mean_bounded_slowdown": "mean bounded slowdown",
    },
    "Work done": {
        "completed_share": "jobs completed (%)",
        "utilization": "utilization (%)",
        "makespan": "makespan",
        "mean_workflow_makespan": "mean makespan of a workflow",
        "mean_makespan_ratio": "makespan over critical path",
        "completed_workflows": "workflows completed",
        "wasted_share": "work wasted (%)",
        "replans": "re-plans",
        "mean_recovery": "mean time to recover from a fault",
    },
    "Traffic": {
        "migrated_job_share": "jobs moved (%)",
        "messages": "messages",
        "transfer_share": "transfer time over response (%)",
        "busiest_peer_load": "load of the busiest peer (%)",
    },
}


def content(folder: Path) -> dict[str, Any]:
    about = read_marker(folder, "sweep.json", SWEEP_FORMAT)
    keys = [key for key in about["runs"][0] if key not in ("scenario", "file")]
    shown = _SHOWN | further_columns(about)
    figures = [column for columns in shown.values() for column in columns]

    def read(file: Any) -> pl.DataFrame:
        table = pl.read_csv(file, infer_schema=False)
        numbers = (pl.col(c).cast(pl.Float64) for c in {*figures, *NUMBERS} & set(table.columns))
        return table.with_columns(*numbers, *map(unescape_formulas, [*keys, "seed", "error"]))

    runs = read_stored(folder / "sweep.csv", read)
    if LOST not in runs.columns and "ran_share" in runs.columns:
        runs = _upgraded(runs)
    rivals = Rivals(runs.to_dicts(), keys)
    lost = losses(rivals)
    if len(lost) > 2:
        lost = ["Some variants lost jobs. A wait covers only the jobs that ran."]
    caption = " ".join([about_intervals(rivals), *lost])
    charts = [Figure(title.lower().replace(" ", "_"), title, caption) for title in shown]
    for chart in charts:
        for column, name in shown[chart.title].items():
            if column in runs.columns and runs[column].abs().max():
                chart.views.append(variants_view(rivals, column, name))
    growth = growth_figure(about.get("curves", ()))
    return {
        "doubts": [],  # An older sweep.json lacks these five keys.
        "unsettled": [],
        "fit": [],
        "idle": [],
        "verdict": None,
        **about,
        "losses": losses(rivals),
        "answer": [*findings(rivals), *about.get("remarks", ())],
        "failures": runs.drop_nulls("error").select(*keys, rivals.repeat, "error").rows(),
        "notes": about["notices"],
        "tables": sweep_tables(about, rivals),
        "figures": [chart for chart in (growth, *charts) if chart.views],
    }


def _upgraded(runs: pl.DataFrame) -> pl.DataFrame:
    """Convert the rows of an older sweep.csv to the present columns.

    Its ratios covered only the jobs that no variant lost, so they are kept only where those were
    all the jobs.
    """
    covers_all = pl.col("common_jobs").cast(pl.Float64) == pl.col("jobs")
    return runs.with_columns(
        (1 - pl.col("ran_share")).alias(LOST),
        *(pl.when(covers_all).then(ratio) for ratio in RATIOS if ratio in runs.columns),
        *([pl.col(WAIT).alias(WINDOW_WAIT)] if WHOLE_WAIT in runs.columns else []),
    )
