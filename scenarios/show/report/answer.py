"""Who waits how long, against running alone and against what the logs recorded."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.units import show_time
from .figure import BLUE, GREY, ORANGE, Figure, axis, busiest, names_axis, rounded, text, unit_for

ROWS_SHOWN, BARS_SHOWN, POINTS = 100, 20, 120
NOTICEABLE_SECONDS, NOTICEABLE_SHARE = 1, 0.01


@dataclass(frozen=True)
class Means:
    """In seconds, of the jobs that ran both with sharing and alone."""

    name: str
    wait: float | None = None
    alone: float | None = None
    recorded: float | None = None
    tail: float | None = None  # the 95th percentile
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
    def __init__(self, run: StoredRun, baseline: pl.DataFrame | None) -> None:
        self._run = run
        nothing = pl.lit(None, pl.Float64)
        ran = run.jobs.select(
            "home",
            wait=pl.col("start") - pl.col("queued"),
            alone=nothing if baseline is None else baseline["wait"],
            recorded=run.workload["wait"] if "wait" in run.workload.columns else nothing,
        )
        self.is_compared = baseline is not None
        has_run, ran_alone = pl.col("wait").is_not_null(), pl.col("alone").is_not_null()
        self.only_shared = len(ran.filter(has_run & ~ran_alone)) * self.is_compared
        self.only_alone = len(ran.filter(~has_run & ran_alone))
        self._jobs = ran.filter(has_run & (ran_alone | (not self.is_compared)))
        self.has_recorded = bool(self._jobs["recorded"].count())
        figures = [
            *(pl.mean(column) for column in ("wait", "alone", "recorded")),
            pl.col("wait").quantile(0.95).alias("tail"),
            pl.col("alone").quantile(0.95).alias("tail_alone"),
        ]
        self.jobs = len(self._jobs)
        self.overall = Means("", *self._jobs.select(figures).row(0))
        found = {row[0]: Means(*row) for row in self._jobs.group_by("home").agg(figures).rows()}
        self.sites = {name: found.get(name, Means(name)) for name in run.summary["sites"]}
        self.rows = [self.sites[name] for name in busiest(run, ROWS_SHOWN)]
        series = (
            ("recorded", "recorded in the log", ORANGE),
            ("alone", "simulated alone (local)", GREY),
            ("wait", f"under {text(run.summary['policy'])}", BLUE),
        )
        self._series = [one for one in series if self._jobs[one[0]].count()]

    def that(self, verdict: str) -> list[str]:
        """The sites that gain, or lose, most first."""
        sites = [site for site in self.sites.values() if site.verdict == verdict]
        sites.sort(key=lambda site: -abs((site.wait or 0) - (site.alone or 0)))
        return [site.name for site in sites]

    def by_site(self) -> Figure:
        figure = Figure("Mean wait by site", "Of the jobs that were submitted at each site.")
        sites = [self.sites[name] for name in busiest(self._run, BARS_SHOWN)]
        means = {column: [getattr(s, column) for s in sites] for column, _, _ in self._series}
        if not means:
            return figure
        unit, length = unit_for(max(value or 0 for values in means.values() for value in values))
        bars = (
            {
                "type": "bar",
                "name": label,
                "x": [text(site.name) for site in sites],
                "y": rounded(value and value / length for value in means[column]),
                "marker": {"color": colour},
                "text": list(map(show_time, means[column])) if len(sites) <= 8 else None,
                "textposition": "outside",
                "cliponaxis": False,
            }
            for column, label, colour in self._series
        )
        yaxis = axis(f"mean wait ({unit})", rangemode="nonnegative")
        figure.add("", bars, xaxis=names_axis(), yaxis=yaxis, showlegend=True)
        return figure

    def distribution(self) -> Figure:
        figure = Figure("Distribution of waits", "A higher curve means shorter waits.")
        homes = busiest(self._run, BARS_SHOWN) if len(self.sites) > 1 else []
        views = [("all sites", self._jobs), *((h, self._jobs.filter(home=h)) for h in homes)]
        for name, jobs in (view for view in views if len(view[1])):
            longest = jobs.drop("home").max_horizontal().to_numpy().max()
            limits = np.geomspace(1 if longest > 100 else 0.01, max(longest, 1) * 1.01, POINTS)
            curves = (
                {
                    "name": label,
                    "mode": "lines",
                    "x": rounded(limits),
                    "y": rounded(100 * waits.searchsorted(limits, "right") / len(waits)),
                    "line": {"color": colour},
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
