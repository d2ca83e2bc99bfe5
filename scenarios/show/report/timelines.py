"""Utilization, queues and shares over time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from peergrid.scenarios.results.series import mean_between
from peergrid.scenarios.results.stored import StoredRun
from .figure import COLOURS, RED, Figure, Trace, axis, busiest, rounded, text, unit_for

SPANS, SITES_SHOWN, FAULTS_MARKED = 400, 20, 150
AGREEMENTS_SHOWN, ACCOUNTS_SHOWN = 40, 14


def load_over_time(run: StoredRun) -> tuple[Figure, Figure]:
    about = f"Means over {SPANS} equal spans."
    if len(run.faults):
        about += " Faults are marked in red; point at a mark to see which."
    if len(run.faults) > FAULTS_MARKED:
        about += f" A chart marks at most its {FAULTS_MARKED} longest; faults.csv has all."
    used = Figure("Utilization", f"{about} Jobs that share nodes in time can take it over 100%.")
    queued = Figure("Queue length", f"{about} A job counts at its home until its last start.")
    if run.allocations.is_empty():
        return used, queued
    begin = run.jobs["submit"].to_numpy().min()
    end = max(run.allocations["end"].to_numpy().max(), begin + 1e-3)
    edges, (unit, length) = np.linspace(begin, end, SPANS + 1), unit_for(end - begin)
    stays = run.allocations.select("site", "start", "end", amount="cpus")
    is_open = pl.col("state").is_in(["stranded", "queued", "running"])
    waiting = run.jobs.select(
        site="home", start="queued", end=pl.coalesce("start", pl.when(is_open).then(end)), amount=1
    ).drop_nulls()
    sizes = {name: site["cpus"] for name, site in run.summary["sites"].items()}
    for site in [None, *(busiest(run, SITES_SHOWN) if len(sizes) > 1 else ())]:
        is_here = pl.lit(True) if site is None else pl.col("site") == site
        cpus = sum(sizes.values()) if site is None else sizes[site]
        faults = run.faults.filter(is_here | pl.col("site").is_null())
        marks, shades = _fault_marks(faults, length)
        for figure, holdings, scale, title in (
            (used, stays, cpus and 100 / cpus, "CPUs in use (%)"),
            (queued, waiting, 1, "jobs waiting"),
        ):
            means = (mean_between(edges, holdings.filter(is_here)) * scale).round(4).clip(0)
            step = (edges[1] - edges[0]) / length
            line = {"x0": begin / length + step / 2, "dx": step, "y": rounded(means), "name": ""}
            figure.add(
                site or "all sites",
                [line | {"mode": "lines", "fill": "tozeroy", "line": {"width": 1}}, marks],
                height=260,
                xaxis=axis(f"time ({unit})", range=[begin / length, end / length]),
                yaxis=axis(title, rangemode="nonnegative"),
                yaxis2={"overlaying": "y", "range": [0, 1.04], "visible": False},
                shapes=shades,
                showlegend=False,
            )
    return used, queued


def _fault_marks(faults: pl.DataFrame, length: int) -> tuple[Trace, list[dict[str, Any]]]:
    longest = faults.sort(pl.col("start") - pl.col("end"), maintain_order=True).head(FAULTS_MARKED)
    rows = longest.select("kind", "site", pl.col("start", "end") / length).rows()
    marks = {
        "mode": "markers",
        "x": [start for _, _, start, _ in rows],
        "y": [1] * len(rows),
        "yaxis": "y2",
        "text": [text(f"{kind}: {site or 'all sites'}") for kind, site, _, _ in rows],
        "hoverinfo": "x+text",
        "marker": {"symbol": "triangle-down", "color": RED, "size": 9},
    }
    shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 0}}
    shade |= {"fillcolor": RED, "opacity": 0.12, "layer": "below"}
    return marks, [shade | {"x0": start, "x1": end} for _, _, start, end in rows]


def shares_over_time(run: StoredRun) -> Figure:
    figure = Figure("Shares", "Solid lines are what was delivered, and dotted ones the promise.")
    agreements = list(run.shares.partition_by("site", "resource", as_dict=True).items())
    if len(agreements) > AGREEMENTS_SHOWN:
        figure.caption += f" These are the first {AGREEMENTS_SHOWN}; shares.csv has all."
    for (site, resource), rows in agreements[:AGREEMENTS_SHOWN]:
        unit, length = unit_for(rows.select(pl.max("end") - pl.min("start")).item())
        xaxis, yaxis = axis(f"time ({unit})"), axis("share of the site (%)", rangemode="tozero")
        figure.add(f"{site}: {resource}", _share_lines(rows, length), xaxis=xaxis, yaxis=yaxis)
    return figure


def _share_lines(shares: pl.DataFrame, length: int) -> Iterator[Trace]:
    for number, rows in enumerate(shares.partition_by("account")[:ACCOUNTS_SHOWN]):
        name = text(rows["account"][0] or "").replace("*", "the rest")
        for column, dash in (("delivered", "solid"), ("promised", "dot")):
            yield {
                "name": name,
                "legendgroup": str(number),
                "showlegend": column == "delivered",
                "mode": "lines",
                "x": rounded([*rows["start"] / length, rows["end"][-1] / length], 7),
                "y": rounded([*rows[column] * 100, rows[column][-1] * 100], 3),
                "line": {"shape": "hv", "dash": dash, "color": COLOURS[number % len(COLOURS)]},
            }
