"""The report's main answer: how long jobs wait with sharing, without it, and in the logs."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.idle_sites import sites_without_jobs
from peergrid.scenarios.results.stored import StoredRun
from .figure import BLUE, GREY, ORANGE, Figure, axis, busiest, names_axis, rounded, text, unit_for

BARS_SHOWN, POINTS = 20, 120
# A group's mean wait counts as the same unless it changes by at least both of these. They are
# finer than the bounds of changes.py, which judge single jobs.
NOTICEABLE_SECONDS, NOTICEABLE_SHARE = 1, 0.01
_FIGURES = (
    pl.mean("wait", "alone"),
    pl.col("wait").quantile(0.95).alias("tail"),
    pl.col("alone").quantile(0.95).alias("tail_alone"),
)


@dataclass(frozen=True)
class Means:
    """The mean wait and its 95th percentile (the tail) for a group of jobs, shared and alone."""

    name: str
    wait: float | None = None
    alone: float | None = None
    tail: float | None = None
    tail_alone: float | None = None

    @property
    def verdict(self) -> str:
        if self.wait is None or self.alone is None:
            return ""
        if abs(self.wait - self.alone) < max(NOTICEABLE_SECONDS, NOTICEABLE_SHARE * self.alone):
            return "same"
        return "gains" if self.wait < self.alone else "loses"

    @property
    def change(self) -> float | None:
        return None if self.wait is None or self.alone is None else self.wait - self.alone


class Waits:
    """The waits of a run's measured jobs, beside those of the run without sharing.

    A job that ran in only one of the two runs would skew a comparison, so `overall` and `paired`
    leave it out. `sites` takes each run's figures over all the jobs that ran in that run, as
    summary.json and the terminal do.
    """

    def __init__(self, run: StoredRun, baseline: pl.DataFrame | None) -> None:
        self._run = run
        self.without_jobs = sites_without_jobs(run.summary)
        nothing = pl.lit(None, pl.Float64)
        wait = pl.col("start") - pl.col("queued")
        self._jobs = run.jobs.select(
            "home",
            wait=wait,
            alone=nothing if baseline is None else baseline["wait"],
            recorded=pl.when(wait.is_not_null()).then("recorded_wait"),
        ).filter(run.workload.select(IS_MEASURED).to_series())
        self.is_compared = baseline is not None
        has_run, ran_alone = pl.col("wait").is_not_null(), pl.col("alone").is_not_null()
        self.only_shared = len(self._jobs.filter(has_run & ~ran_alone)) if self.is_compared else 0
        self.only_alone = len(self._jobs.filter(~has_run & ran_alone))
        both = self._jobs.filter(has_run & (ran_alone | (not self.is_compared)))
        self.jobs = len(both)
        self.overall = Means("", *both.select(_FIGURES).row(0))
        self.of_all = Means("", *self._jobs.select(_FIGURES).row(0))
        self.paired, self.sites = _by_home(run, both), _by_home(run, self._jobs)
        series = (
            ("recorded", "recorded in the log", ORANGE),
            ("alone", "simulated alone (local)", GREY),
            ("wait", f"under {text(run.summary['policy'])}", BLUE),
        )
        self._series = [one for one in series if self._jobs[one[0]].count()]

    def that(self, verdict: str) -> list[str]:
        """The sites with this verdict, "gains" or "loses", with the largest change first."""
        sites = [site for site in self.paired.values() if site.verdict == verdict]
        sites.sort(key=lambda site: -abs((site.wait or 0) - (site.alone or 0)))
        return [site.name for site in sites]

    def by_site(self) -> Figure:
        figure = Figure("Mean wait by site", "Of the jobs that were submitted at each site.")
        names, sites = busiest(self._run, BARS_SHOWN), self._run.summary["sites"]
        figure.caption += self._limit()
        means = {
            "recorded": [sites[name].get("recorded_wait") for name in names],
            "alone": [self.sites[name].alone for name in names],
            "wait": [self.sites[name].wait for name in names],
        }
        if not self._series:
            return figure
        unit, length = unit_for(max(value or 0 for values in means.values() for value in values))
        bars = (
            {
                "type": "bar",
                "orientation": "h",
                "name": label,
                "y": list(map(text, names)),
                "x": rounded(value and value / length for value in means[column]),
                "marker": {"color": colour},
                "text": list(map(show_time, means[column])),
                "textposition": "outside",
                "constraintext": "none",
                "cliponaxis": False,
                "hovertemplate": "%{y}: %{text}<br>%{fullData.name}<extra></extra>",
            }
            for column, label, colour in self._series
        )
        figure.add(
            "",
            bars,
            height=130 + len(names) * (10 + 15 * len(self._series)),
            xaxis=axis(f"mean wait ({unit})", rangemode="nonnegative"),
            yaxis=names_axis(autorange="reversed"),
            showlegend=True,
        )
        return figure

    def _limit(self) -> str:
        count = len(self.sites)
        if count <= BARS_SHOWN:
            return ""
        return f" These are the {BARS_SHOWN} busiest of {count:,} sites."

    def distribution(self) -> Figure:
        figure = Figure("Distribution of waits", "A higher curve means shorter waits.")
        figure.caption += self._limit()
        homes = busiest(self._run, BARS_SHOWN) if len(self.sites) > 1 else []
        views = [("all sites", self._jobs), *((h, self._jobs.filter(home=h)) for h in homes)]
        for name, jobs in views:
            if (longest := jobs.select(pl.max_horizontal(pl.exclude("home")).max()).item()) is None:
                continue
            limits = np.geomspace(1 if longest > 100 else 0.01, max(longest, 1) * 1.01, POINTS)
            curves = (
                {
                    "name": label,
                    "mode": "lines",
                    "x": rounded(limits),
                    "y": rounded(100 * waits.searchsorted(limits, "right") / len(waits)),
                    "line": {"color": colour},
                    "text": list(map(show_time, limits)),
                    "hovertemplate": "%{y:.1f}% of jobs waited %{text} or less<br>"
                    "%{fullData.name}<extra></extra>",
                }
                for column, label, colour in self._series
                if len(waits := jobs[column].drop_nulls().sort().to_numpy())
            )
            ticks = [0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400]
            marks = ["10 ms", "0.1 s", "1 s", "10 s", "1 min", "10 min", "1 h", "6 h", "1 d", "7 d"]
            xaxis = axis("wait", type="log", tickvals=ticks, ticktext=marks)
            yaxis = axis("jobs that waited no longer (%)", range=[0, 101])
            figure.add(name, curves, xaxis=xaxis, yaxis=yaxis, showlegend=True)
        return figure


def _by_home(run: StoredRun, jobs: pl.DataFrame) -> dict[str, Means]:
    found = {row[0]: Means(*row) for row in jobs.group_by("home").agg(_FIGURES).rows()}
    return {name: found.get(name, Means(name)) for name in run.summary["sites"]}
