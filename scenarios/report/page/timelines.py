"""The charts of utilization, queues and delivered shares over time."""

from collections.abc import Iterator

import polars as pl

from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.holdings import mean_between
from peergrid.scenarios.results.stored import StoredRun
from .figure import COLOURS, Figure, Trace, axis, busiest, rounded, text, unit_for
from .time_axis import FAULTS_MARKED, TimeAxis

SPANS, SITES_SHOWN = 400, 20
AGREEMENTS_SHOWN, ACCOUNTS_SHOWN = 40, 14


def load_over_time(run: StoredRun, stays: pl.DataFrame) -> tuple[Figure, Figure, Figure]:
    about = _about(run)
    used = Figure("Utilization", f"{about} Jobs that share nodes in time can take it over 100%.")
    gpus = Figure("GPU utilization", f"{about} A GPU is in use while a job holds it.")
    queued = Figure("Queue length", f"{about} A job counts at its home until its last start.")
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
        marks, layout = time.drawn(run.faults.filter(is_here | pl.col("site").is_null()))
        machines = list(sites.values()) if site is None else [sites[site]]
        for figure, rows, column, title, words in (
            (used, held, "cpus", "CPUs in use (%)", "% of CPUs in use"),
            (gpus, held, "gpus", "GPUs in use (%)", "% of GPUs in use"),
            (queued, queue, "jobs", "jobs waiting", " jobs waiting"),
        ):
            size = 100 if figure is queued else sum(machine.get(column, 0) for machine in machines)
            if size:
                line = _line(time, rows.with_columns(amount=column), 100 / size, words)
                yaxis, name = axis(title, rangemode="nonnegative"), site or "all sites"
                figure.add(name, [line, marks], 260, yaxis=yaxis, showlegend=False, **layout)
    return used, gpus, queued


def _about(run: StoredRun) -> str:
    about = f"Means over about {SPANS} equal spans."
    if len(sites := run.summary["sites"]) > SITES_SHOWN:
        about += f" The {SITES_SHOWN} busiest of {len(sites):,} sites can be chosen."
    if warm_up := len(run.workload.filter(~IS_MEASURED)):
        about += f" The {warm_up:,} jobs of the warm-up are drawn too."
    if len(run.faults):
        about += " Faults are marked in red; point at a mark to see which."
    if len(run.faults) > FAULTS_MARKED:
        about += f" A chart marks at most its {FAULTS_MARKED} longest; faults.csv has all."
    return about


def _line(time: TimeAxis, holdings: pl.DataFrame, scale: float, words: str) -> Trace:
    edges = time.edges(SPANS)
    means = (mean_between(edges, holdings).round(9) * scale).clip(0)
    line = {
        "name": "",
        "mode": "lines",
        "x": time.places(edges).tolist(),
        "y": rounded([*means, means[-1]], 4),
        "fill": "tozeroy",
        "line": {"width": 1, "shape": "hv"},
    }
    when = "customdata" if time.is_cut else "x"
    label = f"%{{y}}{words}<br>at %{{{when}:,.6~r}} {time.unit}<extra></extra>"
    times = {"customdata": time.in_unit(edges)} if time.is_cut else {}
    return line | times | {"hovertemplate": label}


def shares_over_time(run: StoredRun) -> Figure:
    figure = Figure("Shares", "Solid lines are what was delivered, and dotted ones the promise.")
    agreements = list(run.shares.partition_by("site", "resource", as_dict=True).items())
    if len(agreements) > AGREEMENTS_SHOWN:
        figure.caption += f" These are the first {AGREEMENTS_SHOWN}; shares.csv has all."
    for (site, resource), rows in agreements[:AGREEMENTS_SHOWN]:
        unit, length = unit_for(rows.select(pl.max("end") - pl.min("start")).item())
        xaxis, yaxis = axis(f"time ({unit})"), axis("share of the site (%)", rangemode="tozero")
        figure.add(
            f"{site}: {resource}", _share_lines(rows, unit, length), xaxis=xaxis, yaxis=yaxis
        )
    return figure


def _share_lines(shares: pl.DataFrame, unit: str, length: int) -> Iterator[Trace]:
    for number, rows in enumerate(shares.partition_by("account")[:ACCOUNTS_SHOWN]):
        name = text(rows["account"][0] or "").replace("*", "the rest")
        for column, dash in (("delivered", "solid"), ("promised", "dot")):
            yield {
                "name": name,
                "legendgroup": str(number),
                "showlegend": column == "delivered",
                "hovertemplate": f"%{{fullData.name}}: %{{y}}% {column}<br>"
                f"at %{{x}} {unit}<extra></extra>",
                "mode": "lines",
                "x": rounded([*rows["start"] / length, rows["end"][-1] / length], 7),
                "y": rounded([*rows[column] * 100, rows[column][-1] * 100], 3),
                "line": {"shape": "hv", "dash": dash, "color": COLOURS[number % len(COLOURS)]},
            }
