"""The figures about sharing: which sites sent jobs to which, the topology, and the messages."""

import polars as pl

from peergrid.scenarios.results.stored import StoredRun
from .encodings import BLUE, LABEL_ROOM, TIP, bar_labels, names_axis, x_axis
from .figure import INK, Figure
from .site_map import PLACED, site_map

CELLS_ACROSS = 24


def who_sent_to_whom(run: StoredRun) -> Figure:
    figure = Figure("flows", "Who sent jobs to whom", "Jobs that ran away from home.")
    if not run.summary["migrated_job_share"]:
        return figure
    moved = run.jobs.filter(pl.col("home") != pl.col("site"))
    counts = {(home, site): n for home, site, n in moved.group_by("home", "site").len().rows()}
    traffic = dict(pl.concat([moved["home"], moved["site"]]).value_counts().rows())
    active = set(sorted(sorted(traffic), key=lambda name: -traffic[name])[:CELLS_ACROSS])
    names = [name for name in run.summary["sites"] if name in active]
    if len(traffic) > len(names):
        figure.caption += f" These are the {len(names)} sites with the most, of {len(traffic):,}."
    rows = [(home, site, counts.get((home, site), 0)) for home in names for site in names]
    cells = pl.DataFrame(rows, {"home": str, "site": str, "jobs": int}, orient="row")
    most = max([1, *cells["jobs"]])
    tip = "datum.home + ' to ' + datum.site + ': ' + format(datum.jobs, ',') + ' jobs'"
    shades = {
        "field": "jobs",
        "type": "quantitative",
        "scale": {"domain": [0, most], "range": ["#f3f6f9", BLUE], "interpolate": "lab"},
        "legend": {"titleOrient": "left", "gradientLength": 160, "gradientThickness": 10}
        | {"values": [0, most], "format": ",d"},
    }
    boxes = {
        "transform": [{"calculate": tip, "as": "tip"}],
        "mark": {"type": "rect", "stroke": "white"},
        "encoding": {"color": shades} | TIP,
    }
    column = f"(pageWidth - (narrow ? 120 : 180)) / {len(names)}"
    ink = {"expr": f"datum.jobs > {0.6 * most} ? 'white' : '{INK}'"}
    numbers = {
        "transform": [{"filter": f"datum.jobs && {column} > {7 * len(f'{most:,}') + 4}"}],
        "mark": {"type": "text", "color": ink},
        "encoding": {"text": {"field": "jobs", "format": ","}},
    }
    longest = max(map(len, names), default=0)
    is_level = f"{column} > 7 * min({longest}, narrow ? 12 : 22) + 6"
    labels = {
        "labelAngle": {"expr": f"{is_level} ? 0 : 270"},
        "labelAlign": {"expr": f"{is_level} ? 'center' : 'right'"},
        "labelBaseline": {"expr": f"{is_level} ? 'top' : 'middle'"},
        "labelFontSize": {"expr": f"min(11, {column} - 1.5)"},
    }
    encoding = {
        "x": names_axis("site", names, "ran at", (12, 22), **labels),
        "y": names_axis("home", names, "submitted at", (12, 22)),
    }
    height = max(150, 22 * len(names))
    figure.add("", {"height": height, "encoding": encoding, "layer": [boxes, numbers]}, cells=cells)
    return figure


def topology(run: StoredRun) -> Figure:
    figure = Figure("topology", "Topology", "Lines join partners. A site's area shows its CPUs.")
    if len(run.summary["sites"]) == 1:
        return figure
    plan = site_map(run)
    figure.caption += plan.caption
    tip = "datum.site + '\\nCPUs: ' + format(datum.cpus, ',')"
    dots = {
        "transform": [*PLACED, {"calculate": tip, "as": "tip"}],
        "mark": {"type": "circle", "color": BLUE, "opacity": 1, "stroke": "white"},
        "encoding": {"size": {"field": "area", "type": "quantitative", "scale": None}} | TIP,
    }
    figure.add("", plan.chart(dots), sites=plan.sites, links=plan.links)
    return figure


def messages(run: StoredRun) -> Figure:
    counts = sorted(run.summary["messages"].items(), key=lambda kind: -kind[1])
    total = sum(count for _, count in counts)
    caption = f"{total:,} in all, or {total / run.summary['jobs']:.1f} a job."
    figure = Figure("messages", "Messages", caption)
    if not total:
        return figure
    rows = [(kind.replace("_", " "), count, f"{count:,}") for kind, count in counts]
    kinds = pl.DataFrame(rows, ["kind", "messages", "label"], orient="row")
    bars = {
        "transform": [{"calculate": "datum.kind + ': ' + datum.label + ' messages'", "as": "tip"}],
        "mark": {"type": "bar", "color": BLUE, "height": {"band": 0.7}},
        "encoding": TIP,
    }
    encoding = {
        "x": x_axis("messages", "messages sent", LABEL_ROOM, tickMinStep=1),
        "y": names_axis("kind", kinds["kind"].to_list()),
    }
    chart = {"height": 22 * len(rows), "encoding": encoding, "layer": [bars, bar_labels("label")]}
    figure.add("", chart, kinds=kinds)
    return figure
