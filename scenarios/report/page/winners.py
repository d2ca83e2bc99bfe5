"""The report's section on which groups of jobs gain, and which lose, by sharing or a what-if."""

import polars as pl

from peergrid.scenarios.results.changes import (
    NOTICEABLE_SECONDS,
    NOTICEABLE_SHARE,
    changes_table,
)
from peergrid.scenarios.results.stored import StoredRun
from .answer import Means
from .encodings import BLUE, GREY, RED, TIP, bar_labels, colours, names_axis, unit_for, x_axis
from .figure import Figure, FigureView, view_of
from .table import ReportColumn, ReportTable, show_change

# Of each kind of group, such as users, this many winners and this many losers are shown.
EXTREMES = 10
_VERDICTS = {"gains": "shorter waits", "loses": "longer waits", "same": "about the same"}
_KINDS = ("site", "size", "partition", "account", "user")


class Winners:
    """The changes in waits between two runs, by group of jobs.

    `changes` is what `changes_table` returns. `title` is the figure's, and `runs` has the headings
    of the first and the second run's waits.
    """

    def __init__(self, changes: pl.DataFrame, title: str, runs: tuple[str, str]) -> None:
        self._title, self._runs = title, runs
        changes = changes.filter(pl.col("jobs") > 0)
        self.worse_off, self.better_off = (
            changes.filter(by="all")[f"{way}_off_share"].first() for way in ("worse", "better")
        )
        is_at_one_home = pl.col("by").is_in(["site", "size"]).not_()
        label = pl.when(is_at_one_home).then(pl.format("{}/{}", "home", "name")).otherwise("name")
        labelled = changes.with_columns(label=label)
        self._groups = {by: own for by in _KINDS if len(own := labelled.filter(by=by)) > 1}

    @classmethod
    def by_sharing(cls, run: StoredRun, baseline: pl.DataFrame) -> "Winners":
        wait, sites = run.jobs["start"] - run.jobs["queued"], run.summary["sites"]
        changes = changes_table(run.workload, wait, baseline["wait"], sites)
        runs = "Same jobs alone", "Same jobs shared"
        return cls(changes, "Change in mean wait with sharing", runs)

    def figure(self) -> Figure:
        views = [_view(by, _extremes(groups, by)) for by, groups in self._groups.items()]
        caption = "Of the jobs that ran both ways. Below zero is a gain."
        return Figure("changes", self._title, caption, views)

    def tables(self) -> list[ReportTable]:
        return [_table(by, groups, self._runs) for by, groups in self._groups.items()]


def _view(by: str, groups: pl.DataFrame) -> FigureView:
    # The axis spans at least a change that matters, so that a trifle is never a long bar.
    least = max(NOTICEABLE_SECONDS, NOTICEABLE_SHARE * groups["wait_alone"].to_numpy().max())
    low, high = min(0, *groups["change"]), max(0, *groups["change"])
    if max(-low, high) < least:
        low, high = -least, least
    unit, length = unit_for(max(-low, high))
    rows = [
        (name, round(change / length, 6), show_change(change), _VERDICTS[verdict])
        for name, change, wait, alone in groups["label", "change", "wait", "wait_alone"].rows()
        for verdict in [Means(name, wait, alone).verdict]
    ]
    table = pl.DataFrame(rows, ["group", "change", "label", "verdict"], orient="row")
    bars = {
        "transform": [{"calculate": "datum.group + ': ' + datum.label", "as": "tip"}],
        "mark": {"type": "bar", "height": {"band": 0.7}},
        "encoding": {"color": colours("verdict", list(_VERDICTS.values()), (BLUE, RED, GREY))}
        | TIP,
    }
    # The range leaves room for the labels at the ends of the bars.
    room = {"range": [68 if low < 0 else 0, {"expr": "width - 60"}]}
    scale = {"domain": [low / length, high / length], "nice": False} | room
    encoding = {
        "x": x_axis("change", f"change in mean wait ({unit})", scale),
        "y": names_axis("group", table["group"].to_list(), letters=(16, 40)),
    }
    layers = [bars, bar_labels("label", is_left="datum.change < 0")]
    chart = {"height": 24 * len(table), "encoding": encoding, "layer": layers}
    return view_of(f"by {by}", chart, changes=table)


def _extremes(groups: pl.DataFrame, by: str) -> pl.DataFrame:
    """The groups whose jobs gain the most time in total, and those whose jobs lose the most."""
    if len(groups) > 2 * EXTREMES:
        ranked = groups.sort(pl.col("change") * pl.col("jobs"), "label")
        groups = pl.concat([ranked.head(EXTREMES), ranked.tail(EXTREMES)])
    return groups if by == "size" else groups.sort("change", "label")


def _table(by: str, groups: pl.DataFrame, runs: tuple[str, str]) -> ReportTable:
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
        ReportColumn(runs[0], "time", shown["wait_alone"].to_list()),
        ReportColumn(runs[1], "time", shown["wait"].to_list()),
        ReportColumn("Change", "change", shown["change"].to_list()),
        ReportColumn("Better off", "share", shown["better_off_share"].to_list()),
        ReportColumn("Worse off", "share", shown["worse_off_share"].to_list()),
    ]
    return ReportTable(f"Winners and losers by {by}", caption, columns)
