"""The Gantt chart, which shows which job had which of a site's CPUs at each time."""

from typing import Any

import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.stored import StoredRun
from .figure import BLUE, ORANGE, RED, Figure, FigureView, Trace, axis, unit_for, view_of
from .gantt_spans import GanttSpan, spans_to_draw
from .time_axis import TimeAxis

SITES_SHOWN, SITES_NAMED, NAME_LENGTH, NODES_LENGTH = 300, 8, 120, 40
_KINDS = {"own job": BLUE, "guest": ORANGE, "lost or discarded": RED}
_WASTED = ("lost", "expired", "crashed", "hung", "discarded")


def gantt_chart(run: StoredRun, stays: pl.DataFrame) -> Figure:
    figure = Figure("Gantt chart", "CPUs are numbered afterwards, lowest free first.")
    if stays.is_empty():
        return figure
    counts = stays["site"].value_counts().sort("count", "site", descending=[True, False])
    hit = set(run.faults["site"])
    sites = sorted(counts["site"].head(SITES_SHOWN), key=lambda site: site not in hit)
    spans = spans_to_draw(stays.with_row_index("stay"), sites, run.faults)
    drawn = pl.concat(span.boxes for span in spans).unique("stay")
    labels = _labels(run, drawn)
    further = sorted(spans[len(sites) :], key=lambda span: (span.site, span.begin))
    figure.views = [_view(run, span, labels) for span in spans[: len(sites)]]
    figure.further = [_view(run, span, labels) for span in further]
    if len(run.faults):
        figure.caption += " Faults are shaded in red."
    if len(drawn) < len(stays):
        figure.caption += (
            f" This page holds {len(drawn):,} of {len(stays):,} starts; allocations.csv has all."
        )
    if len(sites) < len(counts):
        figure.caption += f" These are the {len(sites)} sites with the most, of {len(counts):,}."
    used = set(counts["site"])
    unused = [name for name in run.summary["sites"] if name not in used]
    # Under the policy `ideal`, jobs run at one pooled site that is not among the scenario's sites.
    if unused and used <= set(run.summary["sites"]):
        more = f" and {len(unused) - SITES_NAMED:,} more" if unused[SITES_NAMED:] else ""
        figure.caption += f" Nothing ran at {', '.join(unused[:SITES_NAMED])}{more}."
    return figure


def _labels(run: StoredRun, stays: pl.DataFrame) -> dict[int, list[str]]:
    """Return the hover text of each stay: its job's name and wait, its length, and what it held.

    A stay is an unbroken time that a job spends on the same slots.
    """
    jobs = run.jobs.select(
        "home",
        "job",
        "finish",
        wait=pl.col("start") - pl.col("queued"),
        is_measured=run.workload.select(IS_MEASURED).to_series(),
    ).join(stays, ["home", "job"], "semi")
    # Logs reuse ids, so a stay is matched to the job with its id that finished nearest to its end.
    stays = stays.sort("end").join_asof(
        jobs.drop_nulls("finish").sort("finish"),
        left_on="end",
        right_on="finish",
        by=["home", "job"],
        strategy="nearest",
        check_sortedness=False,
    )
    return {
        stay["stay"]: [
            f"{stay['home']}/{stay['job']}"[-NAME_LENGTH:],
            "" if stay["wait"] is None else show_time(stay["wait"]),
            show_time(stay["end"] - stay["start"]),
            _held(stay),
        ]
        for stay in stays.iter_rows(named=True)
    }


def _held(stay: dict[str, Any]) -> str:
    amounts = {"CPU": stay["cpus"], "GPU": stay["gpus"], "node": stay["nodes"]}
    held = ", ".join(
        f"{round(amount, 2):,.10g} {name}{'s' * (amount != 1)}"
        for name, amount in amounts.items()
        if amount
    )
    if nodes := stay["node_list"]:
        held += f" ({nodes[:NODES_LENGTH]}{'…' * (len(nodes) > NODES_LENGTH)})"
    if stay["outcome"] != "completed":
        held += f"; {stay['outcome']}"
    return held + "; warm-up" * (stay["is_measured"] is False)


def _view(run: StoredRun, span: GanttSpan, labels: dict[int, list[str]]) -> FigureView:
    own, guest, wasted = map(pl.lit, _KINDS)
    kind = pl.when(pl.col("home") == pl.col("site")).then(own).otherwise(guest)
    boxes = span.boxes.with_columns(
        kind=pl.when(pl.col("outcome").is_in(_WASTED)).then(wasted).otherwise(kind),
        label=pl.col("stay").rank("dense") - 1,
    )
    time = TimeAxis(span.begin, span.end, boxes.unique("stay"))
    marks, layout = time.drawn(span.faults)
    cpus = run.summary["sites"].get(span.site, {}).get("cpus", 0)
    unit, length = unit_for(span.end - span.begin)
    when = f"{span.begin / length:,.1f} to {span.end / length:,.1f} {unit}"
    view = view_of(
        span.site if span.is_first else f"{span.site}, {when}",
        [*(_bars(boxes.filter(kind=kind), kind, time) for kind in _KINDS), marks],
        height=420,
        barmode="overlay",
        showlegend=True,
        yaxis=axis("CPU", range=[0, max(cpus, int(boxes["top"].to_numpy().max()))]),
        **layout,
    )
    jobs = [labels[stay] for stay in boxes["stay"].unique().sort()]
    return view | {"jobs": jobs, "carried": span.carried, "note": span.note}


def _bars(boxes: pl.DataFrame, kind: str, time: TimeAxis) -> Trace:
    starts, ends = time.places(boxes["start"]), time.places(boxes["end"])
    return {
        "type": "bar",
        "orientation": "h",
        "name": kind,
        "base": starts.tolist(),
        "x": time.rounded(ends - starts).tolist(),
        "y": boxes["bottom"].to_list(),
        "offset": 0,
        "width": (boxes["top"] - boxes["bottom"]).to_list(),
        "customdata": boxes["label"].to_list(),  # These are indexes into the view's list `jobs`.
        "hoverinfo": "text",
        "marker": {"color": _KINDS[kind], "line": {"color": "white", "width": 0.3}},
    }
