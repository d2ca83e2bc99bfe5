"""The report's main answer: how long jobs wait with sharing, without it, and in the logs."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.idle_sites import sites_without_jobs
from peergrid.scenarios.results.stored import StoredRun
from .encodings import (
    BLUE,
    GREY,
    LABEL_ROOM,
    ORANGE,
    TIP,
    as_logarithmic,
    bar_labels,
    busiest,
    colours,
    lines,
    literal,
    names_axis,
    rounded,
    unit_for,
    x_axis,
    y_axis,
)
from .figure import Figure, Spec

BARS_SHOWN, POINTS = 20, 120
# A group's mean wait counts as the same unless it changes by at least both of these amounts.
# In results/changes.py, the wait of a single job must change by more before it counts.
NOTICEABLE_SECONDS, NOTICEABLE_SHARE = 1, 0.01
_TICKS = {0.01: "10 ms", 0.1: "0.1 s", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min"}
_TICKS |= {3600: "1 h", 6 * 3600: "6 h", 86400: "1 d", 7 * 86400: "7 d"}
_FIGURES = (
    pl.mean("wait", "alone"),
    pl.col("wait").quantile(0.95, "linear").alias("tail"),
    pl.col("alone").quantile(0.95, "linear").alias("tail_alone"),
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
    leave it out. `sites` and `of_all` count such a job in the run where it ran, as summary.json
    and the terminal's output do.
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
            ("wait", f"under {run.summary['policy']}", BLUE),
        )
        self._series = [one for one in series if self._jobs[one[0]].count()]

    def that(self, verdict: str) -> list[str]:
        """The sites with this verdict, "gains" or "loses", with the largest change first."""
        sites = [site for site in self.paired.values() if site.verdict == verdict]
        sites.sort(key=lambda site: -abs((site.wait or 0) - (site.alone or 0)))
        return [site.name for site in sites]

    def by_site(self) -> Figure:
        figure = Figure(
            "waits", "Mean wait by site", "Of the jobs that were submitted at each site."
        )
        names, sites = busiest(self._run, BARS_SHOWN), self._run.summary["sites"]
        figure.caption += self._limit()
        means = {
            "recorded": [sites[name].get("recorded_wait") for name in names],
            "alone": [self.sites[name].alone for name in names],
            "wait": [self.sites[name].wait for name in names],
        }
        if not self._series:
            return figure
        bars = [
            (name, label, wait)
            for column, label, _ in self._series
            for name, wait in zip(names, means[column], strict=True)
            if wait is not None
        ]
        inks = {label: ink for _, label, ink in self._series}
        chart, table = wait_bars("site", names, inks, bars, "mean wait")
        figure.add("", chart, waits=table)
        return figure

    def _colours(self) -> Spec:
        _, labels, inks = zip(*self._series, strict=True)
        return colours("series", labels, inks)

    def _limit(self) -> str:
        count = len(self.sites)
        if count <= BARS_SHOWN:
            return ""
        return f" These are the {BARS_SHOWN} busiest of {count:,} sites."

    def distribution(self) -> Figure:
        figure = Figure(
            "distribution", "Distribution of waits", "A higher curve means shorter waits."
        )
        figure.caption += self._limit()
        homes = busiest(self._run, BARS_SHOWN) if len(self.sites) > 1 else []
        views = [("all sites", self._jobs), *((h, self._jobs.filter(home=h)) for h in homes)]
        for name, jobs in views:
            if (longest := jobs.select(pl.max_horizontal(pl.exclude("home")).max()).item()) is None:
                continue
            limits = np.geomspace(1 if longest > 100 else 0.01, max(longest, 1) * 1.01, POINTS)
            curves = pl.concat(
                pl.DataFrame(
                    {
                        "series": label,
                        "seconds": rounded(limits, 4),
                        "percent": (100 * waits.searchsorted(limits, "right") / len(waits)).round(
                            2
                        ),
                        "label": list(map(show_time, limits)),
                    }
                )
                for column, label, _ in self._series
                if len(waits := jobs[column].drop_nulls().sort().to_numpy())
            )
            ticks = {"values": list(_TICKS), "labelOverlap": "greedy"}
            marks = f"{literal(list(_TICKS.values()))}[indexof({list(_TICKS)}, datum.value)]"
            scale = {"type": "log", "nice": False}
            x = x_axis(
                "seconds", as_logarithmic("wait"), scale, labelExpr=marks, tickCount=20, **ticks
            )
            y = y_axis("percent", "jobs that waited no longer (%)", {"domain": [0, 101]})
            tip = "format(datum.percent, '.1f') + '% of jobs waited ' + datum.label"
            tip += " + ' or less\\n' + datum.series"
            figure.add(name, lines(x, y, self._colours(), tip), curves=curves)
        return figure


def wait_bars(
    field: str,
    names: list[str],
    inks: dict[str, str],
    bars: list[tuple[str, str, float]],
    title: str,
) -> tuple[Spec, pl.DataFrame]:
    """Return a chart with a group of bars for each name, and its data.

    Each bar is a name, a series and a wait in seconds. `inks` has the colour of each series. The
    names are in the data's column `field`.
    """
    longest = max((wait for _, _, wait in bars), default=0)
    unit, length = unit_for(longest)
    rows = [(name, series, wait / length, show_time(wait)) for name, series, wait in bars]
    schema = {field: str, "series": str, "wait": float, "label": str}
    table = pl.DataFrame(rows, schema, orient="row").with_columns(pl.col("wait").round(6))
    tip = f"datum.{field} + ': ' + datum.label + '\\n' + datum.series"
    layer = {
        "transform": [{"calculate": tip, "as": "tip"}],
        "mark": "bar",
        "encoding": {"color": colours("series", list(inks), list(inks.values()))} | TIP,
    }
    # A wait too short to notice must not fill the chart.
    scale = {"domain": [0, max(longest, NOTICEABLE_SECONDS) / length], "nice": False} | LABEL_ROOM
    encoding = {
        "x": x_axis("wait", f"{title} ({unit})", scale),
        "y": names_axis(field, names),
        "yOffset": {"field": "series", "scale": {"domain": list(inks)}},
    }
    height = len(names) * (8 + 16 * len(inks))
    return {"height": height, "encoding": encoding, "layer": [layer, bar_labels("label")]}, table


def _by_home(run: StoredRun, jobs: pl.DataFrame) -> dict[str, Means]:
    found = {row[0]: Means(*row) for row in jobs.group_by("home").agg(_FIGURES).rows()}
    return {name: found.get(name, Means(name)) for name in run.summary["sites"]}
