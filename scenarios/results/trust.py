"""Judges how far a result can be trusted, by how well the model fits the logs.

A site's *fit* compares its waits when it is simulated alone, under `local`, with the waits that its
log recorded. `fit_of` gives it a verdict, by the rules in docs/concepts/trust.md. `add_trust` takes
the worst verdict of any site as that of the result, and gives the likely causes in words.
"""

from collections.abc import Iterator
from math import inf
from typing import Any

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import SECONDS, show_share, show_time
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.errors import some
from peergrid.scenarios.readers.workloads.log import peak_cpus
from peergrid.scenarios.setup.eligibility import as_logged
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.schema import SiteTable
from peergrid.scenarios.spec.workload import LogFile
from .changes import size_class
from .waiting import add_recorded_waiting, shown_by_log

SITES_EXPLAINED = 3
# A site may be too large if its stated size is over this many times its log's peak use.
SIZE_MARGIN = 1.2

GOOD, ROUGH, POOR, UNKNOWN = "good", "rough", "poor", "unknown"
# A fit can be good if the simulated and recorded waits differ by at most the factor CLOSE. It is
# poor if they differ by more than the factor FAR_OFF.
CLOSE, FAR_OFF = 1.25, 2
# A difference in wait is ignored if it is under this many seconds and under this share of the mean
# run time. A real scheduler's cycle can cause that much delay.
SLACK_SECONDS, SLACK_OF_RUN_TIME = 60, 0.05
LARGE_GROUP = 0.1  # A group is large if it has this share of a site's jobs.
# A fit is poor if the model leaves out over this share of the jobs that ran in the log.
MOST_LEFT_OUT = 0.05
WEEK = SECONDS["w"]
_SIDES = ("recorded", "simulated")
_FIGURES = [
    pl.len().alias("jobs"),
    *(pl.mean(side).alias(f"{side}_wait") for side in _SIDES),
    *(pl.median(side).alias(f"{side}_median") for side in _SIDES),
    *(pl.quantile(side, 0.9, "linear").alias(f"{side}_p90") for side in _SIDES),
]


def add_trust(
    summary: dict[str, Any], setup: Setup, alone: pl.Series | None, is_shared: bool
) -> None:
    """Add `trust` to the summary, and each site's `fit` and `recorded_waiting`.

    `alone` has each job's wait under `local`, or is None if that was not run.
    """
    add_recorded_waiting(summary, setup)
    sites, by_home = summary["sites"], _logged(setup, alone)
    waits = setup.jobs.select("home", wait=pl.lit(alone, pl.Float64))
    means = dict(waits.group_by("home").agg(pl.mean("wait").round(6)).rows())
    for home, (name, site) in enumerate(sites.items()):
        site["fit"] = unknown_fit(means.get(home))
        if name in by_home and alone is None:
            site["fit"] = unknown_fit(recorded=by_home[name]["recorded"].mean())
        elif name in by_home:
            site["fit"] = fit_of(by_home[name])
    verdicts = {name: site["fit"]["verdict"] for name, site in sites.items()}
    worst = next((v for v in (POOR, ROUGH, GOOD) if v in verdicts.values()), UNKNOWN)
    named = sorted((n for n in sites if verdicts[n] == worst), key=lambda n: -sites[n]["jobs"])
    doubts = setup.diagnostics.doubts if is_shared else setup.diagnostics.doubts_of_waits
    causes = [
        f"{name}: {cause}"
        for name in (named[:SITES_EXPLAINED] if worst in (POOR, ROUGH) else ())
        for cause in _causes(
            sites[name], by_home[name], setup.tables[name], shown_by_log(summary, setup, name)
        )
    ]
    subject = "gain" if is_shared and alone is not None else "waits"
    if worst == UNKNOWN:
        headline = _why_unknown(setup, bool(by_home))
    else:
        headline = _headline(worst, subject, named, sites[named[0]]["fit"])
        if unchecked := [n for n in sites if verdicts[n] == UNKNOWN and sites[n]["jobs"]]:
            headline += f" No recorded waits check {some(unchecked)}."
    if doubts and worst != POOR:
        worst, headline = POOR, f"The {subject} cannot be trusted: {doubts[0]}."
        doubts = doubts[1:]
    summary["trust"] = {"verdict": worst, "headline": headline, "causes": [*doubts, *causes]}


def _logged(setup: Setup, alone: pl.Series | None) -> dict[str, pl.DataFrame]:
    """Return the jobs on which each site's fit is judged, by the site's name.

    Jobs that a site was calibrated on are left out, since they would flatter its fit.
    """
    if "wait" not in setup.jobs.columns:
        return {}
    names = setup.grid.names
    tuned = pl.Series([setup.tables[site.name].calibrated_until or 0 for site in setup.grid.sites])
    jobs = as_logged(setup.jobs).select(
        *("home", "cpus", "^(partition|is_measured|held)$"),
        pl.col("submit", "runtime") / SECOND,
        recorded="wait",
        simulated=pl.lit(alone, pl.Float64),
    )
    is_unseen = pl.col("submit") >= tuned.gather(jobs["home"])
    jobs = jobs.filter(pl.col("recorded") >= 0, IS_MEASURED, is_unseen)
    return {names[home]: own for (home,), own in jobs.group_by("home")}


def _why_unknown(setup: Setup, has_recorded_waits: bool) -> str:
    if has_recorded_waits:
        return "The model was not checked against the logs: that takes a run under local."
    if not any(isinstance(table.workload, LogFile) for table in setup.scenario.site):
        return ""
    if setup.scenario.workload.scale != 1 or setup.scenario.workload.growth:
        return "The model is unchecked: the logs' waits are those of another load."
    if "part_of" in setup.jobs.columns:
        return "The model is unchecked: the logs' waits are those of jobs that were not split."
    return "The model is unchecked: there are no recorded waits to compare it with."


def _headline(verdict: str, subject: str, names: list[str], fit: dict[str, Any]) -> str:
    opening = {
        GOOD: "The fit to the logs is good",
        ROUGH: f"The fit to the logs is rough, so take the {subject} as a guide only",
        POOR: f"The {subject} cannot be trusted, as the fit to the logs is poor",
    }[verdict]
    simulated, recorded = (show_time(fit[f"{side}_wait"]) for side in ("simulated", "recorded"))
    first = f"alone, jobs of {names[0]} wait {simulated} in the model and {recorded} in its log"
    if not fit["jobs"]:
        first = f"no job of {names[0]} can run there"
    others = f" It is {verdict} at {some(names[1:])} too." if names[1:] else ""
    return f"{opening}: {first}.{others}"


def _causes(
    site: dict[str, Any], jobs: pl.DataFrame, table: SiteTable, shown: list[str]
) -> Iterator[str]:
    """Yield the causes of a bad fit, with the likeliest first.

    Each cause is something that the log shows, or that the model lacks. `shown` describes the
    holds, limits and outages that made the log's jobs wait.
    """
    fit, is_inferred = site["fit"], not (table.nodes or table.node_types or table.hardware)
    if fit["left_out_share"] > MOST_LEFT_OUT:
        share = show_share(fit["left_out_share"])
        yield f"{share} of the jobs that ran in its log do not run here: jobs.csv has the reasons"
    if not fit["jobs"]:
        return
    is_too_short = fit["simulated_wait"] < fit["recorded_wait"]
    yield from shown
    if is_inferred:
        yield "its hardware comes from its log alone: give it hardware or node_types"
    else:
        yield from _wrong_size(site["cpus"], jobs, is_too_short)
    yield from _group_at_fault(fit)
    if shown:
        return
    lacks = "the real scheduler's priorities and backfilling may differ"
    if is_too_short:
        lacks = "limits for each user, priorities and down time may be missing"
    yield lacks + (": try peergrid calibrate" if table.calibrated_until is None else "")
    if is_too_short and "held" not in jobs.columns:
        yield "its log shows no holds or dependencies, so any such time counts there as wait"


def _wrong_size(cpus: int, jobs: pl.DataFrame, is_too_short: bool) -> Iterator[str]:
    peak = peak_cpus(jobs.rename({"recorded": "wait"}))[0]
    if is_too_short and cpus > SIZE_MARGIN * peak:
        yield f"it has {cpus:,} CPUs, and its log never used over {peak:,} at once: check its size"
    elif not is_too_short and cpus < peak:
        yield f"it has {cpus:,} CPUs, and its log used {peak:,} at once: check its size"


def _group_at_fault(fit: dict[str, Any]) -> Iterator[str]:
    """Name any small group of jobs that accounts for most of the difference from the log."""

    def difference(figures: dict[str, Any]) -> float:
        return float(figures["jobs"] * (figures["recorded_wait"] - figures["simulated_wait"]))

    for key, words in (("partition", "partition {}"), ("week", "week {}"), ("size", "jobs of {}")):
        for group in fit.get(f"by_{key}", ()) if difference(fit) else ():
            if group["jobs"] < fit["jobs"] / 4 and difference(group) / difference(fit) > 0.5:
                yield f"most of the difference is in {words.format(group[key])}"


def fit_of(jobs: pl.DataFrame) -> dict[str, Any]:
    """Compare one site's simulated and recorded waits, and give a verdict.

    The jobs have the columns `submit`, `cpus`, `runtime`, `recorded` and `simulated`, and perhaps
    `partition`. Times are seconds, and `simulated` is null for a job that did not run.
    """
    logged = jobs.drop_nulls("recorded")
    if logged.is_empty():
        return unknown_fit(jobs["simulated"].mean())
    both = logged.drop_nulls("simulated")
    fit = both.select(_FIGURES).row(0, named=True)
    fit["left_out_share"] = 1 - len(both) / len(logged)
    groups = {"size": size_class(), "week": (pl.col("submit") // WEEK).cast(pl.Int64) + 1}
    if "partition" in both.columns and both["partition"].count():
        groups["partition"] = pl.col("partition").fill_null("none")
    for name, key in groups.items():
        fit[f"by_{name}"] = both.group_by(key.alias(name)).agg(_FIGURES).sort(name).to_dicts()
    slack = min(SLACK_SECONDS, SLACK_OF_RUN_TIME * logged["runtime"].to_numpy().mean())
    return {"verdict": _verdict(fit, slack), **fit}


def unknown_fit(simulated: object = None, recorded: object = None) -> dict[str, Any]:
    """Return the fit of a site that lacks recorded or simulated waits.

    The fit still has the mean of the recorded or the simulated waits, if either is known.
    """
    return {"verdict": UNKNOWN, "recorded_wait": recorded, "simulated_wait": simulated}


def factor(figures: dict[str, Any], which: str, slack: float = 0) -> float:
    """Return the ratio of the larger to the smaller of a recorded and a simulated figure.

    `which` names the figure, such as "wait". The ratio is 1 if the two differ by no more than
    `slack`.
    """
    low, high = sorted(figures[f"{side}_{which}"] for side in _SIDES)
    if high - low <= slack:
        return 1
    return high / low if low else inf


def _verdict(fit: dict[str, Any], slack: float) -> str:
    if fit["left_out_share"] > MOST_LEFT_OUT:
        return POOR
    worst = max(factor(fit, "wait", slack), factor(fit, "p90", slack))
    if worst > FAR_OFF:
        return POOR
    # Errors in different groups of jobs can cancel in the mean.
    groups = (*fit["by_size"], *fit.get("by_partition", ()), *fit["by_week"], fit)
    large = (group for group in groups if group["jobs"] >= LARGE_GROUP * fit["jobs"])
    others = [factor(fit, "median", slack), *(factor(group, "wait", slack) for group in large)]
    return GOOD if worst <= CLOSE and max(others) <= FAR_OFF else ROUGH
