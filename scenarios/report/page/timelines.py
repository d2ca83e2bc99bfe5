"""The charts of utilization, queues and delivered shares over time."""

import polars as pl

from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.holdings import mean_between
from peergrid.scenarios.results.stored import StoredRun
from .encodings import (
    BLUE,
    DASH_LEGEND,
    DASHES,
    TIP,
    busiest,
    colours,
    keyed,
    lines,
    number,
    rounded,
    unit_for,
    x_axis,
    y_axis,
    zoom,
)
from .figure import Figure, Spec
from .time_axis import FAULTS_NOTE, TimeAxis

SPANS, SITES_SHOWN = 400, 20
AGREEMENTS_SHOWN, ACCOUNTS_SHOWN = 40, 14
_SHARE_KINDS = ("delivered", "promised")


def load_over_time(run: StoredRun, stays: pl.DataFrame) -> tuple[Figure, Figure, Figure]:
    about = _about(run)
    used = Figure(
        "timeline", "Utilization", f"{about} Jobs that share nodes in time can take it over 100%."
    )
    gpus = Figure("gpus", "GPU utilization", f"{about} A GPU is in use while a job holds it.")
    queued = Figure(
        "queue", "Queue length", f"{about} A job counts at its home until its last start."
    )
    if stays.is_empty():
        return used, gpus, queued
    begin, end = run.jobs["submit"].to_numpy().min(), stays["end"].to_numpy().max()
    is_open = pl.col("state").is_in(["stranded", "queued", "running"])
    waiting = run.jobs.select(
        site="home", start="queued", end=pl.coalesce("start", pl.when(is_open).then(end)), jobs=1
    ).drop_nulls()
    stays, sites = stays.select("site", "start", "end", "cpus", "gpus"), run.summary["sites"]
    for site in [None, *(busiest(run, SITES_SHOWN) if len(sites) > 1 else ())]:
        is_here = pl.lit(True) if site is None else pl.col("site") == site
        held, queue = stays.filter(is_here), waiting.filter(is_here)
        time = TimeAxis(begin, end, held, pl.concat([queue["start"], queue["end"]]))
        faults = run.faults.filter(is_here | pl.col("site").is_null())
        machines = list(sites.values()) if site is None else [sites[site]]
        for figure, rows, column, title, words in (
            (used, held, "cpus", "CPUs in use (%)", "% of CPUs in use"),
            (gpus, held, "gpus", "GPUs in use (%)", "% of GPUs in use"),
            (queued, queue, "jobs", "jobs waiting", " jobs waiting"),
        ):
            size = 100 if figure is queued else sum(machine.get(column, 0) for machine in machines)
            if size:
                means = _means(time, rows.with_columns(amount=column), 100 / size)
                top = max(1 if figure is queued else 100, means["mean"].to_numpy().max())
                y = y_axis("mean", title, {"domain": [0, top], "nice": figure is queued})
                chart, tables = time.chart(y, _area(time, words), faults)
                note = FAULTS_NOTE if "faults" in tables else ""
                figure.add(
                    site or "all sites", chart | {"height": 190}, note, means=means, **tables
                )
    return used, gpus, queued


def _about(run: StoredRun) -> str:
    about = f"Means over about {SPANS} equal spans."
    if len(sites := run.summary["sites"]) > SITES_SHOWN:
        about += f" The {SITES_SHOWN} busiest of {len(sites):,} sites can be chosen."
    if warm_up := len(run.workload.filter(~IS_MEASURED)):
        about += f" The {warm_up:,} jobs of the warm-up are drawn too."
    return about


def _means(time: TimeAxis, holdings: pl.DataFrame, scale: float) -> pl.DataFrame:
    edges = time.edges(SPANS)
    means = (mean_between(edges, holdings).round(9) * scale).clip(0)
    times = {"time": time.in_unit(edges)} if time.is_cut else {}
    return pl.DataFrame({"x": time.places(edges), "mean": rounded([*means, means[-1]], 4)} | times)


def _area(time: TimeAxis, words: str) -> list[Spec]:
    """The layers of a filled line, and of unseen columns that give each span a hover label."""
    area = {"type": "area", "interpolate": "step-after", "color": BLUE, "fillOpacity": 0.3}
    edge = {"type": "line", "interpolate": "step-after", "color": BLUE, "strokeWidth": 1}
    when = number("datum.time" if time.is_cut else "datum.x")
    tip = f"{number('datum.mean')} + '{words}\\nat ' + {when} + ' {time.unit}'"
    columns = {
        "transform": [
            {"filter": "hover"},
            {"window": [{"op": "lead", "field": "x", "as": "x2"}]},
            {"filter": "isValid(datum.x2)"},
            {"calculate": tip, "as": "tip"},
        ],
        "mark": {"type": "rect", "fillOpacity": 0},
        "encoding": {"x2": {"field": "x2"}, "y": {"value": 0}, "y2": {"value": "height"}} | TIP,
    }
    return [{"mark": area}, {"mark": edge, "params": zoom("x")}, columns]


def shares_over_time(run: StoredRun) -> Figure:
    figure = Figure(
        "shares", "Shares", "Solid lines are what was delivered, and dotted ones the promise."
    )
    agreements = list(run.shares.partition_by("site", "resource", as_dict=True).items())
    if len(agreements) > AGREEMENTS_SHOWN:
        figure.caption += f" These are the first {AGREEMENTS_SHOWN}; shares.csv has all."
    for (site, resource), rows in agreements[:AGREEMENTS_SHOWN]:
        unit, length = unit_for(rows.select(pl.max("end") - pl.min("start")).item())
        table = _share_lines(rows, length)
        tip = "datum.account + ': ' + datum.percent + '% ' + datum.kind"
        chart = lines(
            x_axis("time", f"time ({unit})", {"zero": False, "nice": False}),
            y_axis("percent", "share of the site (%)"),
            colours("account", table["account"].unique(maintain_order=True).to_list()),
            f"{tip} + '\\nat ' + {number('datum.time')} + ' {unit}'",
            interpolate="step-after",
        )
        dashes = keyed("kind", _SHARE_KINDS, [DASHES[0], DASHES[2]], **DASH_LEGEND)
        chart["layer"][0]["encoding"] = {"strokeDash": dashes}
        figure.add(f"{site}: {resource}", chart, shares=table)
    return figure


def _share_lines(shares: pl.DataFrame, length: int) -> pl.DataFrame:
    return pl.concat(
        pl.DataFrame(
            {
                "account": (rows["account"][0] or "").replace("*", "the rest"),
                "kind": kind,
                "time": rounded([*rows["start"] / length, rows["end"][-1] / length], 7),
                "percent": rounded([*rows[kind] * 100, rows[kind][-1] * 100], 3),
            },
            schema_overrides={"percent": pl.Float64},
        )
        for rows in shares.partition_by("account")[:ACCOUNTS_SHOWN]
        for kind in _SHARE_KINDS
    )
