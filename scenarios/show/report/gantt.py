"""Which job held which CPUs when."""

import numpy as np
import polars as pl

from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.show.cpu_ranges import lowest_free
from .figure import BLUE, ORANGE, RED, Figure, Trace, axis, rounded, text, unit_for

SITES_SHOWN, STARTS_SHOWN, MOST_BOXES, NAME_LENGTH = 8, 1_000, 2_000, 40
_KINDS = {"own job": BLUE, "guest": ORANGE, "lost or discarded": RED}
_WASTED = ("lost", "expired", "crashed", "hung", "discarded")


def gantt_chart(run: StoredRun) -> Figure:
    figure = Figure(
        "Gantt chart",
        f"A site with over {STARTS_SHOWN:,} starts shows that many from the middle of the run, and "
        f"at most the {MOST_BOXES:,} largest boxes. "
        "CPUs are numbered afterwards, lowest free first.",
    )
    counts = run.allocations["site"].value_counts().sort("count", "site", descending=[True, False])
    for site in counts["site"].head(SITES_SHOWN):
        stays = run.allocations.filter(site=site)
        first = max(0, (len(stays) - STARTS_SHOWN) // 2)
        shown, earlier = stays.slice(first, STARTS_SHOWN), stays.head(first)
        begin, end = shown["start"][0], shown["end"].to_numpy().max()
        if len(later := stays.slice(first + STARTS_SHOWN)) and later["start"][0] > begin:
            end = later["start"][0]
        boxes = _boxes(pl.concat([earlier.filter(pl.col("end") > begin), shown]), begin, end)
        unit, length = unit_for(end - begin)
        cpus = run.summary["sites"].get(site, {}).get("cpus", 0)
        figure.add(
            site,
            (_bars(boxes.filter(kind=kind), kind, length) for kind in _KINDS),
            height=420,
            barmode="overlay",
            showlegend=True,
            xaxis=axis(f"time ({unit})", range=[begin / length, end / length]),
            yaxis=axis("CPU", range=[0, max(cpus, int(np.max(boxes["top"].to_numpy())))]),
        )
    return figure


def _boxes(stays: pl.DataFrame, begin: float, end: float) -> pl.DataFrame:
    places = lowest_free(stays.select("start", "end", "cpus").iter_rows())
    rows, bottoms, tops = zip(
        *((row, *span) for row, ranges in enumerate(places) for span in ranges), strict=True
    )
    own, guest, wasted = map(pl.lit, _KINDS)
    kind = pl.when(pl.col("home") == pl.col("site")).then(own).otherwise(guest)
    boxes = stays[list(rows)].with_columns(
        bottom=pl.Series(bottoms),
        top=pl.Series(tops),
        kind=pl.when(pl.col("outcome").is_in(_WASTED)).then(wasted).otherwise(kind),
    )
    seen = pl.col("end").clip(begin, end) - pl.col("start").clip(begin, end)
    return boxes.top_k(MOST_BOXES, by=seen * (pl.col("top") - pl.col("bottom")))


def _bars(boxes: pl.DataFrame, kind: str, length: int) -> Trace:
    names = boxes.select(pl.format("{}/{}", "home", "job").str.tail(NAME_LENGTH)).to_series()
    return {
        "type": "bar",
        "orientation": "h",
        "name": kind,
        "base": rounded(boxes["start"] / length, 10),
        "x": rounded((boxes["end"] - boxes["start"]) / length),
        "y": boxes["bottom"].to_list(),
        "offset": 0,
        "width": (boxes["top"] - boxes["bottom"]).to_list(),
        "hovertext": list(map(text, names)),
        "hoverinfo": "text",
        "marker": {"color": _KINDS[kind], "line": {"color": "white", "width": 0.3}},
    }
