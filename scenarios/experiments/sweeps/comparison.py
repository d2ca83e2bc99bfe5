"""Makes sweep.csv, which has a row for each run, with figures that make variants comparable.

A run's own means cover all the jobs that ran in it. A comparison of two runs covers only the jobs
that ran in both. So if one variant loses jobs, comparisons between other variants do not change.

A window is *settled* if its warm-up was long enough: its jobs wait about as long as they do in the
whole run, which goes through all the windows. A window that is not settled takes its waits from the
whole run. Running the window again with a longer warm-up would be a worse check. It would cost
more, and would miss a backlog that is older than both warm-ups.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios.results.changes import EXCHANGES, WORSE_OFF
from peergrid.scenarios.results.energy import ENERGY_FIGURES
from peergrid.scenarios.results.folder import SWEEP_FILES, SWEEP_FORMAT, replacing
from peergrid.scenarios.results.inputs import saved_document
from peergrid.scenarios.results.rivals import (
    LOSSES,
    LOST,
    MANY_LOST,
    METRIC,
    POLICY,
    RATIOS,
    WAIT_CHANGE,
    WHOLE_WAIT,
    WINDOW_WAIT,
    WORKLOAD,
    Rivals,
    SweepRow,
)
from peergrid.scenarios.results.summary import wait_percentiles
from peergrid.scenarios.results.tables import escape_formulas
from peergrid.scenarios.setup.own_code import CodeByKey
from .sweep import SweepRun
from .trial import Trial

_RUN_FIGURES = (
    "wall_seconds",
    "cpu_seconds",
    "actor_calls",
    "real_kills",
    "simulated_kills",
    "unplanned_deaths",
)

# A grid with more sites than this gets no columns for each site, as a spreadsheet cannot hold them.
MOST_SITES = 1000

# A settled window's mean wait is within this share of its jobs' mean wait in the whole run.
TOLERANCE = 0.1
# A smaller difference in mean wait is ignored, as it comes from message timing and not from queues.
LEAST_SECONDS = 1


def compare(runs: Sequence[SweepRun]) -> list[SweepRow]:
    """Return a row of sweep.csv for each run. A failed run's row has its error and no figures."""
    trials, under_local = list(map(settled_trial, runs)), _runs_under_local(runs)
    rows = []
    for run, trial, local in zip(runs, trials, under_local, strict=True):
        row: SweepRow = {**run.variant.label, "seed": run.scenario.seed}
        if run.window:
            workload = run.scenario.workload
            row |= {"window": run.window, "from": workload.from_, "until": workload.until}
        if trial:
            alone = None if local is None else trials[local]
            row |= _losses(trial.summary) | _numbers(trial.summary) | _against_local(trial, alone)
            # The letter keeps spreadsheets from reading the digest as a number.
            row[WORKLOAD] = f"w{trial.workload[:12]}"
            row |= settledness(run) if run.window else {}
            row |= site_columns(trial, alone)
        rows.append(row | {"error": run.error})
    _add_wait_changes(Rivals(rows, list(runs[0].variant.label)), trials)
    return rows


def _losses(summary: dict[str, Any]) -> SweepRow:
    """The share of the jobs that were lost, and how many were lost in each way."""
    counts = {column: summary["states"].get(state, 0) for column, state in LOSSES.items()}
    return {LOST: round(1 - summary["ran_share"], 12), **counts}


def _numbers(summary: dict[str, Any]) -> SweepRow:
    """Every number of a run's summary, as a flat row."""
    figures = {
        key: value
        for key, value in summary.items()
        if key != "format" and (value is None or isinstance(value, int | float))
    }
    figures["messages"] = sum(summary["messages"].values())
    if own_bytes := summary.get("own_message_bytes"):
        figures["own_message_bytes"] = sum(own_bytes.values())
    figures |= {METRIC + name: number for name, number in summary.get("metrics", {}).items()}
    figures |= {key: summary["run"][key] for key in _RUN_FIGURES}
    speedups = summary["run"].get("estimate", {}).get("speedup", {})
    return figures | {f"speedup_on_{cores}": speedup for cores, speedup in speedups.items()}


def _runs_under_local(runs: Sequence[SweepRun]) -> list[int | None]:
    """For each run, the index of the run that differs only in using the policy `local`, if any."""

    def all_else(run: SweepRun) -> tuple[object, ...]:
        others = (value for key, value in run.variant.label.items() if key != POLICY)
        return (run.scenario.seed, run.window, *others)

    is_local = [run.variant.label.get(POLICY) == BASELINE for run in runs]
    local = {all_else(run): number for number, run in enumerate(runs) if is_local[number]}
    return [local.get(all_else(run)) for run in runs]


def _against_local(trial: Trial, alone: Trial | None) -> SweepRow:
    """Compare the mean wait and response with those of `alone`, which is the run under `local`.

    The means cover only the jobs that ran in both runs. Without `alone`, there are no ratios.
    """
    ours, theirs = _in_both(trial, alone or trial)
    means = {"mean_wait": pl.mean("wait"), "mean_response": pl.mean("response")}
    own, base = (jobs.select(**means).row(0, named=True) for jobs in (ours, theirs))
    columns = {"common_jobs": ours["wait"].count()} | {f"common_{key}": own[key] for key in means}
    if alone:
        for ratio, key in RATIOS.items():
            columns[ratio] = own[key] / base[key] if base[key] and own[key] is not None else None
    return columns


def _in_both(trial: Trial, other: Trial) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each run's rows for the jobs that ran in both runs.

    If the runs have different workloads, their jobs cannot be matched, so all rows are returned.
    """
    if trial.workload != other.workload:
        return trial.jobs, other.jobs
    ran = trial.jobs["wait"].is_not_null() & other.jobs["wait"].is_not_null()
    return trial.jobs.filter(ran), other.jobs.filter(ran)


def _add_wait_changes(rivals: Rivals, trials: Sequence[Trial | None]) -> None:
    """Add to each row the mean change in its jobs' waits, against its rival's run.

    A rival is a variant that runs the same jobs and differs in one key.
    """
    trial_of = {id(row): trial for row, trial in zip(rivals.rows, trials, strict=True)}
    for group, value, against in rivals.matches():
        for repeat, row in rivals.variants[group[value]].items():
            trial, rival = trial_of[id(row)], trial_of[id(rivals.variants[group[against]][repeat])]
            if trial and rival:
                ours, theirs = _in_both(trial, rival)
                row[WAIT_CHANGE] = (ours["wait"] - theirs["wait"]).mean()


def site_columns(trial: Trial, alone: Trial | None) -> dict[str, Any]:
    """Each site's columns: its wait, what sharing did to it, and what it lent and borrowed.

    `alone` is the run under `local`, if there is one. Changes cover the jobs that ran in both.
    """
    sites = trial.summary["sites"]
    columns: dict[str, Any] = {}
    changes: dict[int, list[float]] = {}
    is_paired = alone is not None and alone.workload == trial.workload
    if alone and is_paired:
        jobs = trial.jobs.select("wait", alone=alone.jobs["wait"], home=trial.homes).drop_nulls()
        figures = {"change": (pl.col("wait") - pl.col("alone")).mean(), "worse": WORSE_OFF.mean()}
        changes = {home: row for home, *row in jobs.group_by("home").agg(**figures).rows()}
        columns["worse_off_share"] = jobs.select(WORSE_OFF.mean()).item()
    if len(sites) > MOST_SITES:
        return columns
    for home, (name, site) in enumerate(sites.items()):
        own = {"mean_wait": site["mean_wait"]}
        if is_paired:
            change, worse = changes.get(home, (None, None))
            own |= {"wait_change": change and round(change, 6), "worse_off_share": worse}
        own |= {key: site[key] for key in (*EXCHANGES, *ENERGY_FIGURES) if key in site}
        columns |= {f"sites.{name}.{key}": value for key, value in own.items()}
    return columns


def settledness(run: SweepRun) -> dict[str, Any]:
    """The columns that say whether a window is settled. They are null if either run failed."""
    if not (run.trial and run.whole and run.whole.trial):
        return {WINDOW_WAIT: None, WHOLE_WAIT: None, "is_settled": None}
    jobs = _in_whole(run, run.whole.trial)
    own, whole = run.trial.summary["mean_wait"], jobs.select(pl.mean("wait")).item()
    if own is None or whole is None:
        is_settled = own == whole
    else:
        is_settled = abs(own - whole) <= max(TOLERANCE * whole, LEAST_SECONDS)
    # The two runs must also lose about as many jobs. For example, a central scheduler that died for
    # good in an earlier window strands this window's jobs only in the whole run.
    lost_more = abs(jobs["wait"].null_count() - run.trial.jobs["wait"].null_count())
    is_settled &= lost_more <= MANY_LOST * len(jobs)
    return {WINDOW_WAIT: own, WHOLE_WAIT: whole, "is_settled": is_settled}


def settled_trial(run: SweepRun) -> Trial | None:
    """Return the run's trial, with job times from the whole run if its window is not settled."""
    if not (run.trial and run.whole and run.whole.trial) or settledness(run)["is_settled"]:
        return run.trial
    jobs, summary = _in_whole(run, run.whole.trial), run.trial.summary
    figures = jobs.select(
        ran_share=pl.col("wait").is_not_null().mean(),
        mean_wait=pl.mean("wait"),
        **wait_percentiles(pl.col("wait")),
        max_wait=pl.max("wait"),
        mean_response=pl.mean("response"),
    ).row(0, named=True)
    waits = dict(jobs.group_by("home").agg(pl.mean("wait")).rows())
    counts = dict(jobs["home"].value_counts().rows())
    sites = {
        name: site | {"jobs": counts.get(home, 0), "mean_wait": waits.get(home)}
        for home, (name, site) in enumerate(summary["sites"].items())
    }
    same_jobs = run.trial.workload if len(jobs) == len(run.trial.jobs) else run.whole.trial.workload
    return Trial(summary | figures | {"sites": sites}, same_jobs, jobs.drop("home"))


def _in_whole(run: SweepRun, whole: Trial) -> pl.DataFrame:
    """The rows of the whole run for the jobs that were submitted within the run's window."""
    span = run.scenario.workload
    is_within = pl.col("submit").is_between(span.from_, span.until, closed="left")
    return whole.jobs.with_columns(home=whole.homes).filter(is_within)


def runs_table(rows: Sequence[SweepRow]) -> pl.DataFrame:
    """The rows as a table, with `error` as its last column."""
    table = pl.DataFrame(rows, infer_schema_length=None)
    return table.select(pl.exclude("error"), pl.col("error").cast(pl.String))


def write_sweep(
    out: Path,
    runs: Sequence[SweepRun],
    code: Sequence[CodeByKey],
    rows: Sequence[SweepRow],
    more: SweepRow,
) -> None:
    """Write sweep.csv, and sweep.json with each run's scenario and the keys of `more`.

    `code` has each run's classes and functions from memory, as they were when it ran.
    """
    table = runs_table(rows)
    summaries = (run.trial.summary for run in runs if run.trial)
    if units := {name: unit for s in summaries for name, unit in s.get("metric_units", {}).items()}:
        more = more | {"metric_units": units}
    with replacing(out, SWEEP_FILES) as draft:
        described = [
            {
                **run.variant.label,
                "scenario": saved_document(run.scenario, own, out),
                "file": run.path.name,
            }
            for run, own in zip(runs, code, strict=True)
            if run.path
        ]
        text = [name for name, kind in table.schema.items() if kind == pl.String]
        table.with_columns(map(escape_formulas, text)).write_csv(draft / "sweep.csv")
        about = json.dumps({"format": SWEEP_FORMAT, **more, "runs": described}, indent=1)
        (draft / "sweep.json").write_text(about + "\n", encoding="utf-8")
