"""sweep.csv: a row for each run, with figures that make variants comparable."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios.read.spec.loading import as_document
from peergrid.scenarios.results.folder import SWEEP_FILES, SWEEP_FORMAT, replacing
from peergrid.scenarios.results.rivals import METRIC, POLICY, WORKLOAD, SweepRow
from peergrid.scenarios.results.tables import defused
from .by_site import site_columns
from .settling import settledness
from .sweep import SweepRun

_RUN_FIGURES = (
    "wall_seconds",
    "cpu_seconds",
    "actor_calls",
    "real_kills",
    "simulated_kills",
    "unplanned_deaths",
)


def compare(runs: Sequence[SweepRun]) -> list[SweepRow]:
    """The `common_` means cover the jobs that ran in every run of the same workload and seed."""
    ran_in_all: dict[tuple[int, str], pl.Series] = {}
    for run in runs:
        if run.trial:
            key, ran = (run.scenario.seed, run.trial.workload), run.trial.jobs["wait"].is_not_null()
            ran_in_all[key] = ran_in_all.get(key, ran) & ran
    rows = []
    for run in runs:
        row: SweepRow = {**run.variant.label, "seed": run.scenario.seed}
        if run.window:
            workload = run.scenario.workload
            row |= {"window": run.window, "from": workload.from_, "until": workload.until}
        if run.trial:
            common = run.trial.jobs.filter(ran_in_all[run.scenario.seed, run.trial.workload])
            row |= _numbers(run.trial.summary) | {
                "common_jobs": len(common),
                "common_mean_wait": common["wait"].mean(),
                "common_mean_response": common["response"].mean(),
            }
        rows.append(row)
    alone = _runs_under_local(runs)
    for row, own in zip(rows, alone, strict=True) if set(alone) != {None} else ():
        base = {} if own is None else rows[own]
        for ratio, mean in (("nawt", "common_mean_wait"), ("nart", "common_mean_response")):
            is_known = base.get(mean) and row.get(mean) is not None
            row[ratio] = row[mean] / base[mean] if is_known else None
    for run, row, own in zip(runs, rows, alone, strict=True):
        if run.trial:
            row[WORKLOAD] = f"w{run.trial.workload[:12]}"  # no reader takes that for a number
            row |= settledness(run) if run.window else {}
            row |= site_columns(run.trial, None if own is None else runs[own].trial)
        row["error"] = run.error
    return rows


def runs_table(rows: Sequence[SweepRow]) -> pl.DataFrame:
    table = pl.DataFrame(rows, infer_schema_length=None)
    return table.select(pl.exclude("error"), pl.col("error").cast(pl.String))


def write_sweep(
    out: Path, runs: Sequence[SweepRun], rows: Sequence[SweepRow], more: SweepRow, report: bool
) -> None:
    table = runs_table(rows)
    described = [
        {**run.variant.label, "scenario": as_document(run.scenario), "file": run.path.name}
        for run in runs
        if run.path
    ]
    summaries = (run.trial.summary for run in runs if run.trial)
    if units := {name: unit for s in summaries for name, unit in s.get("metric_units", {}).items()}:
        more = more | {"metric_units": units}
    with replacing(out, SWEEP_FILES) as draft:
        text = [name for name, kind in table.schema.items() if kind == pl.String]
        table.with_columns(map(defused, text)).write_csv(draft / "sweep.csv")
        about = json.dumps({"format": SWEEP_FORMAT, **more, "runs": described}, indent=1)
        (draft / "sweep.json").write_text(about + "\n", encoding="utf-8")
        if report:
            from peergrid.scenarios.show.report.writing import write_report

            write_report(draft)


def _numbers(summary: dict[str, Any]) -> SweepRow:
    figures = {
        key: value
        for key, value in summary.items()
        if key != "format" and (value is None or isinstance(value, int | float))
    }
    figures["messages"] = sum(summary["messages"].values())
    figures |= {METRIC + name: number for name, number in summary.get("metrics", {}).items()}
    return figures | {key: summary["run"][key] for key in _RUN_FIGURES}


def _runs_under_local(runs: Sequence[SweepRun]) -> list[int | None]:
    """For each run, the number of the `local` run that is the same in all else."""

    def all_else(run: SweepRun) -> tuple[object, ...]:
        others = (value for key, value in run.variant.label.items() if key != POLICY)
        return (run.scenario.seed, run.window, *others)

    is_local = [run.variant.label.get(POLICY) == BASELINE for run in runs]
    local = {all_else(run): number for number, run in enumerate(runs) if is_local[number]}
    return [local.get(all_else(run)) for run in runs]
