"""The section on why jobs waited in the logs: a chart and tables by site, partition and user."""

import polars as pl

from peergrid.policies.model.units import show_share, show_time
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.waiting_words import WORDS
from .encodings import BLUE, COLOURS, GREY, ORANGE, RED, TIP, colours, names_axis, x_axis
from .figure import Figure, FigureView, view_of
from .table import ReportColumn, ReportTable

GROUPS_SHOWN = 12
_LABELS = {cause: label for cause, (label, _) in WORDS.items()}
_INKS = (BLUE, COLOURS[4], ORANGE, RED, GREY)
_CAPTION = (
    "Found from the recorded schedule, with no simulation. More nodes would shorten only the waits "
    "for a full machine and behind another job. A held job could have started, and the log does "
    "not show why it did not."
)


def waiting_figure(run: StoredRun) -> Figure:
    views = [_view(by, groups.head(GROUPS_SHOWN)) for by, groups in _groups(run).items()]
    return Figure("waiting", "Why jobs waited in the logs", _CAPTION, views)


def waiting_tables(run: StoredRun) -> list[ReportTable]:
    return [_table(by, groups) for by, groups in _groups(run).items()]


def _groups(run: StoredRun) -> dict[str, pl.DataFrame]:
    """Return the groups of each kind that waited at all, with those that waited most first."""
    rows = run.waiting.drop_nulls(list(WORDS))
    is_bare = (pl.col("by") == "site") | (pl.col("home").n_unique() == 1)
    label = pl.when(is_bare).then("name").otherwise(pl.format("{}/{}", "home", "name"))
    kinds = rows.with_columns(label=label).partition_by("by", as_dict=True)
    return {by: own for (by,), own in kinds.items() if by == "site" or len(own) > 1}


def _view(by: str, groups: pl.DataFrame) -> FigureView:
    rows = []
    for group in groups.iter_rows(named=True):
        low, name = 0.0, group["label"]
        for cause, label in _LABELS.items():
            share, mean = group[cause], show_time(group[cause] * group["recorded_wait"])
            tip = f"{name}: {label}\n{show_share(share)} of the waiting, or {mean} for each job"
            rows.append((name, label, round(low, 6), round(low + share, 6), tip))
            low += share
    table = pl.DataFrame(rows, ["group", "cause", "low", "high", "tip"], orient="row")
    encoding = {
        "x": x_axis("low", "share of the recorded waiting", {"domain": [0, 1]}, format=".0%"),
        "x2": {"field": "high"},
        "y": names_axis("group", groups["label"].to_list(), letters=(12, 40)),
        "color": colours("cause", list(_LABELS.values()), _INKS),
    }
    bars = {"type": "bar", "height": {"band": 0.7}}
    chart = {"height": 28 * len(groups), "mark": bars, "encoding": encoding | TIP}
    return view_of(f"by {by}", chart, waiting=table)


def _table(by: str, groups: pl.DataFrame) -> ReportTable:
    shown, caption = groups.head(GROUPS_SHOWN), "Each cause's share of the recorded waiting."
    if len(shown) < len(groups):
        caption += f" Of {len(groups):,}, these waited the most in all; waiting.csv has the rest."
    columns = [
        ReportColumn(by.capitalize(), "text", shown["label"].to_list()),
        ReportColumn("Jobs", "count", shown["jobs"].to_list()),
        ReportColumn("Mean wait, log", "time", shown["recorded_wait"].to_list()),
        *(
            ReportColumn(label.capitalize(), "share", shown[cause].to_list())
            for cause, label in _LABELS.items()
        ),
    ]
    return ReportTable(f"Why jobs waited, by {by}", caption, columns)
