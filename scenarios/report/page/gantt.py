"""The Gantt chart, which shows which job had which of a site's CPUs at each time."""

from typing import Any

import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.stored import StoredRun
from .encodings import BLUE, DARK, ORANGE, TIP, colours, literal, unit_for, y_axis, zoom
from .figure import Figure, FigureView, Spec, view_of
from .gantt_spans import GanttSpan, spans_to_draw
from .time_axis import FAULTS_NOTE, TimeAxis

SITES_SHOWN, SITES_NAMED, NAME_LENGTH, NODES_LENGTH = 300, 8, 120, 40
# Red is kept for faults, whose bands would otherwise hide the work that they cost.
_KINDS = {"own job": BLUE, "guest": ORANGE, "lost or discarded": DARK}
_WASTED = ("lost", "expired", "crashed", "hung", "discarded")


def gantt_chart(run: StoredRun, stays: pl.DataFrame) -> Figure:
    figure = Figure("gantt", "Gantt chart", "CPUs are numbered afterwards, lowest free first.")
    if stays.is_empty():
        return figure
    counts = stays["site"].value_counts().sort("count", "site", descending=[True, False])
    hit = set(run.faults["site"])
    sites = sorted(counts["site"].head(SITES_SHOWN), key=lambda site: site not in hit)
    stays = stays.with_row_index("stay")
    spans = spans_to_draw(stays, sites, run.faults)
    drawn = pl.concat(span.boxes for span in spans).unique("stay")
    labels = _labels(run, stays, drawn)
    further = sorted(spans[len(sites) :], key=lambda span: (span.site, span.begin))
    figure.views = [_view(run, span, labels) for span in spans[: len(sites)]]
    figure.further = [_view(run, span, labels) for span in further]
    figure.search = {"absent": _absent_namesakes(run, drawn)}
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


def _absent_namesakes(run: StoredRun, drawn: pl.DataFrame) -> list[dict[str, Any]]:
    """List the jobs that the page lacks although it has another site's job with the same id.

    A search for the bare id can then name them. Ids that the same homes lack are listed together.
    """
    jobs = run.jobs.select("home", "job").join(drawn, "job", "semi")
    absent = jobs.join(drawn, ["home", "job"], "anti").unique().sort("job", "home")
    by_id = absent.group_by("job", maintain_order=True).agg(
        count=pl.len(), homes=pl.col("home").head(SITES_NAMED)
    )
    return by_id.group_by("count", "homes", maintain_order=True).agg(ids="job").to_dicts()


def _labels(run: StoredRun, stays: pl.DataFrame, drawn: pl.DataFrame) -> dict[int, list[str]]:
    """Return the hover text of each drawn stay: its job's name, its times, and what it held.

    A stay is an unbroken time that a job spends on the same slots.
    """
    stays = _with_jobs(run, stays.join(drawn, ["home", "job"], "semi"))
    start, of_job = pl.col("start"), ("home", "job", "row")
    is_again = (start > start.min().over(of_job)) & (start >= pl.col("end").min().over(of_job))
    stays = stays.with_columns(is_again=is_again).join(drawn, "stay", "semi")
    return {
        stay["stay"]: [f"{stay['home']}/{stay['job']}"[-NAME_LENGTH:], _times(stay), _held(stay)]
        for stay in stays.iter_rows(named=True)
    }


def _with_jobs(run: StoredRun, stays: pl.DataFrame) -> pl.DataFrame:
    """Add to each stay its job's `row` in jobs.csv, `queued` and `is_measured`.

    Logs reuse ids. So a stay belongs to the job with its id that finished nearest to its end, if
    that job was queued in time. Otherwise it belongs to the last such job that was queued.
    """
    is_measured = run.workload.select(IS_MEASURED).to_series()
    jobs = run.jobs.select("home", "job", "queued", "finish", is_measured=is_measured)
    jobs = jobs.with_row_index("row")
    namesakes = jobs.join(stays, ["home", "job"], "semi")
    same: dict[str, Any] = {"by": ["home", "job"], "check_sortedness": False}
    finished = namesakes.drop_nulls("finish").sort("finish").drop("is_measured")
    queued = (
        namesakes.drop_nulls("queued").sort("queued").select("home", "job", "queued", last="row")
    )
    stays = stays.sort("end").join_asof(
        finished, left_on="end", right_on="finish", strategy="nearest", **same
    )
    stays = stays.with_columns(row=pl.when(pl.col("queued") <= pl.col("start")).then("row"))
    stays = stays.drop("queued").sort("start")
    stays = stays.join_asof(queued, left_on="start", right_on="queued", **same).drop("queued")
    stays = stays.with_columns(row=pl.coalesce("row", "last"))
    return stays.join(jobs.select("row", "queued", "is_measured"), "row", "left")


def _times(stay: dict[str, Any]) -> str:
    """Say when this stay began. The wait in jobs.csv is only that of the job's last attempt."""
    ran = f"ran {show_time(stay['end'] - stay['start'])}"
    if stay["queued"] is None:
        return ran
    wait = show_time(stay["start"] - stay["queued"])
    if stay["is_again"]:
        return f"started again {wait} after it was queued, {ran}"
    return f"waited {wait}, {ran}"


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
    own, guest, wasted = map(pl.lit, range(len(_KINDS)))
    kind = pl.when(pl.col("home") == pl.col("site")).then(own).otherwise(guest)
    time = TimeAxis(span.begin, span.end, span.boxes.unique("stay"))
    boxes = span.boxes.select(
        "bottom",
        "top",
        x=time.places(span.boxes["start"]),
        x2=time.places(span.boxes["end"]),
        kind=pl.when(pl.col("outcome").is_in(_WASTED)).then(wasted).otherwise(kind),
        job=pl.col("stay").rank("dense") - 1,
    )
    rows = [labels[stay] for stay in span.boxes["stay"].unique().sort()]
    jobs = pl.DataFrame(rows, ["name", "times", "held"], orient="row").with_row_index("job")
    jobs = jobs.with_columns(carried=(pl.col("job") < span.carried).cast(pl.Int8))
    cpus = max(run.summary["sites"].get(span.site, {}).get("cpus", 0), *boxes["top"])
    y = y_axis("bottom", "CPU", {"domain": [0, cpus], "nice": False}, tickCount=min(cpus, 5))
    chart, tables = time.chart(y, _layers(), span.faults)
    chart |= {"height": 340, "params": [{"name": "found", "value": -1}]}
    unit, length = unit_for(span.end - span.begin)
    when = f"{span.begin / length:,.1f} to {span.end / length:,.1f} {unit}"
    name = span.site if span.is_first else f"{span.site}, {when}"
    note = f"{span.note} {FAULTS_NOTE * ('faults' in tables)}".strip()
    return view_of(name, chart, note, boxes=boxes, jobs=jobs, **tables)


def _layers() -> list[Spec]:
    """The boxes, and an outline and an arrow for the job that the parameter `found` numbers."""
    corners = {"x2": {"field": "x2"}, "y2": {"field": "top"}}
    labels = {"data": {"name": "jobs"}, "key": "job", "fields": ["name", "times", "held"]}
    # A white edge would hide a box that is hardly wider than the edge itself.
    is_large = "scale('x', datum.x2) - scale('x', datum.x) > 2"
    is_large += " && scale('y', datum.bottom) - scale('y', datum.top) > 2"
    edge = {"stroke": "white", "strokeWidth": {"expr": f"{is_large} ? 0.5 : 0"}}
    boxes = {
        "transform": [
            {"lookup": "job", "from": labels},
            {"calculate": "datum.name + '\\n' + datum.times + '\\n' + datum.held", "as": "tip"},
            {"calculate": f"{literal(list(_KINDS))}[datum.kind]", "as": "legend"},
        ],
        "params": zoom("x", "y"),
        "mark": {"type": "rect"} | edge,
        "encoding": {"color": colours("legend", list(_KINDS), list(_KINDS.values()))}
        | corners
        | TIP,
    }
    is_found = {"filter": "datum.job == found"}
    outline = {"type": "rect", "filled": False, "stroke": "black", "strokeWidth": 2}
    middle = [
        {"window": [{"op": "row_number", "as": "place"}]},
        {"filter": "datum.place == 1"},
        {"calculate": "(datum.x + datum.x2) / 2", "as": "x"},
        {"calculate": "(datum.bottom + datum.top) / 2", "as": "bottom"},
    ]
    # The arrow's tip is at the job. It comes from whichever side has the most room.
    angle = "(scale('x', datum.x) > width / 2 ? 1 : -1)"
    angle += " * (scale('y', datum.bottom) > height / 2 ? 135 : 45)"
    arrow = {"type": "point", "shape": "M0,0L.5,.8H.17V2H-.17V.8H-.5Z", "size": 900, "opacity": 1}
    arrow |= {"fill": "black", "stroke": "white", "strokeWidth": 1, "angle": {"expr": angle}}
    return [
        boxes,
        {"transform": [is_found], "mark": outline, "encoding": corners},
        {"name": "arrow", "transform": [is_found, *middle], "mark": arrow},
    ]
