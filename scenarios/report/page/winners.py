"""The report's section on which groups of jobs gain by sharing, and which lose."""

import polars as pl

from peergrid.scenarios.results.changes import (
    NOTICEABLE_SECONDS,
    NOTICEABLE_SHARE,
    changes_table,
)
from peergrid.scenarios.results.stored import StoredRun
from .figure import BLUE, RED, Figure, axis, names_axis, rounded, text, unit_for
from .table import ReportColumn, ReportTable

# Of each kind of group, such as users, this many winners and this many losers are shown.
EXTREMES = 10
_KINDS = ("site", "size", "partition", "account", "user")


class Winners:
    """The changes in waits between the run without sharing and this one, by group of jobs."""

    def __init__(self, run: StoredRun, baseline: pl.DataFrame) -> None:
        wait, sites = run.jobs["start"] - run.jobs["queued"], run.summary["sites"]
        changes = changes_table(run.workload, wait, baseline["wait"], sites).filter(
            pl.col("jobs") > 0
        )
        self.worse_off, self.better_off = (
            changes.filter(by="all")[f"{way}_off_share"].first() for way in ("worse", "better")
        )
        is_at_one_home = pl.col("by").is_in(["site", "size"]).not_()
        label = pl.when(is_at_one_home).then(pl.format("{}/{}", "home", "name")).otherwise("name")
        labelled = changes.with_columns(label=label)
        self._groups = {by: own for by in _KINDS if len(own := labelled.filter(by=by)) > 1}

    def figure(self) -> Figure:
        figure = Figure("Change in mean wait with sharing", "Below zero is a gain.")
        for by, groups in self._groups.items():
            shown = _extremes(groups, by)
            unit, length = unit_for(shown["change"].abs().to_numpy().max())
            bars = {
                "type": "bar",
                "orientation": "h",
                "y": list(map(text, shown["label"])),
                "x": rounded(shown["change"] / length),
                "marker": {"color": [RED if change > 0 else BLUE for change in shown["change"]]},
                "hovertemplate": f"%{{y}}: %{{x:+.3~g}} {unit}<extra></extra>",
            }
            xaxis, yaxis = axis(f"change in mean wait ({unit})"), names_axis(autorange="reversed")
            figure.add(f"by {by}", [bars], 120 + 24 * len(shown), xaxis=xaxis, yaxis=yaxis)
        return figure

    def tables(self) -> list[ReportTable]:
        return [_table(by, groups) for by, groups in self._groups.items()]


def _extremes(groups: pl.DataFrame, by: str) -> pl.DataFrame:
    """The groups whose jobs gain the most time in total, and those whose jobs lose the most."""
    if len(groups) > 2 * EXTREMES:
        ranked = groups.sort(pl.col("change") * pl.col("jobs"), "label")
        groups = pl.concat([ranked.head(EXTREMES), ranked.tail(EXTREMES)])
    return groups if by == "size" else groups.sort("change", "label")


def _table(by: str, groups: pl.DataFrame) -> ReportTable:
    shown = _extremes(groups, by)
    caption = (
        "Of the jobs that ran both ways. A job is worse or better off if its wait changes by over "
        f"{NOTICEABLE_SECONDS} s and over {NOTICEABLE_SHARE:.0%}."
    )
    if len(shown) < len(groups):
        caption += f" Of {len(groups):,}, these gain and lose the most time; changes.csv has all."
    columns = [
        ReportColumn(by.capitalize(), "text", shown["label"].to_list()),
        ReportColumn("Jobs", "count", shown["jobs"].to_list()),
        ReportColumn("Same jobs alone", "time", shown["wait_alone"].to_list()),
        ReportColumn("Same jobs shared", "time", shown["wait"].to_list()),
        ReportColumn("Change", "change", shown["change"].to_list()),
        ReportColumn("Better off", "share", shown["better_off_share"].to_list()),
        ReportColumn("Worse off", "share", shown["worse_off_share"].to_list()),
    ]
    return ReportTable(f"Winners and losers by {by}", caption, columns)
