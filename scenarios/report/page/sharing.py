"""The figures about sharing: which sites sent jobs to which, the topology, and the messages."""

import networkx as nx
import polars as pl

from peergrid.scenarios.results.stored import StoredRun
from .figure import BLUE, GREY, Figure, Trace, axis, busiest, names_axis, rounded, text

CELLS_ACROSS, SITES_DRAWN, SITES_LABELLED, EDGES_DRAWN = 24, 300, 30, 3_000


def who_sent_to_whom(run: StoredRun) -> Figure:
    figure = Figure("Who sent jobs to whom", "Jobs that ran away from home.")
    if not run.summary["migrated_job_share"]:
        return figure
    moved = run.jobs.filter(pl.col("home") != pl.col("site"))
    counts = {(home, site): n for home, site, n in moved.group_by("home", "site").len().rows()}
    traffic = dict(pl.concat([moved["home"], moved["site"]]).value_counts().rows())
    active = set(sorted(sorted(traffic), key=lambda name: -traffic[name])[:CELLS_ACROSS])
    names = [name for name in run.summary["sites"] if name in active]
    if len(traffic) > len(names):
        figure.caption += f" These are the {len(names)} sites with the most, of {len(traffic):,}."
    cells = {
        "type": "heatmap",
        "x": list(map(text, names)),
        "y": list(map(text, names)),
        "z": [[counts.get((home, site), 0) for site in names] for home in names],
        "colorscale": [[0, "#f6f8fa"], [1, BLUE]],
        "colorbar": {"title": {"text": "jobs"}, "thickness": 12},
        "texttemplate": "%{z:,}" if len(names) <= CELLS_ACROSS // 2 else None,
        "hovertemplate": "%{y} to %{x}: %{z:,} jobs<extra></extra>",
    }
    xaxis = names_axis("ran at", showgrid=False)
    yaxis = names_axis("submitted at", autorange="reversed", showgrid=False)
    figure.add("", [cells], height=max(280, 140 + 22 * len(names)), xaxis=xaxis, yaxis=yaxis)
    return figure


def topology(run: StoredRun) -> Figure:
    sites = run.summary["sites"]
    figure = Figure("Topology", "Lines join partners. A site's area shows its CPUs.")
    if len(sites) == 1:
        return figure
    graph = _part_to_draw(run)
    names = list(graph)
    if len(names) < len(sites):
        figure.caption += (
            f" These are {len(names)} of the {len(sites):,} sites, around the busiest."
        )
    is_complete = all(s["partners"] == "all" for s in sites.values()) or nx.density(graph) == 1
    places = (
        nx.circular_layout(graph)
        if is_complete
        else nx.spring_layout(graph, iterations=200, seed=1)
    )
    edges = list(graph.edges)
    if len(edges) > EDGES_DRAWN or (is_complete and not edges):
        figure.caption += " There are too many partners to draw."
        edges = []
    x, y = ([at for a, b in edges for at in (places[a][i], places[b][i], None)] for i in (0, 1))
    lines: Trace = {"mode": "lines", "x": rounded(x, 3), "y": rounded(y, 3), "hoverinfo": "skip"}
    largest = max(max(sites[name]["cpus"] for name in names), 1)
    widest = 36 if len(names) <= SITES_LABELLED else 12
    dots = {
        "mode": "markers+text" if len(names) <= SITES_LABELLED else "markers",
        "x": rounded(places[name][0] for name in names),
        "y": rounded(places[name][1] for name in names),
        "text": list(map(text, names)),
        "textposition": "top center",
        "cliponaxis": False,
        "hovertext": [f"{text(name)}<br>CPUs: {sites[name]['cpus']:,}" for name in names],
        "hoverinfo": "text",
        "marker": {
            "size": rounded(max(4, widest * (sites[n]["cpus"] / largest) ** 0.5) for n in names),
            "color": BLUE,
            "opacity": 1,
        },
    }
    traces: list[Trace] = [lines | {"line": {"color": GREY, "width": 0.7}}, dots]
    yaxis = {"visible": False, "scaleanchor": "x"}
    height = 200 if len(names) == 2 else 400
    figure.add("", traces, height, xaxis={"visible": False}, yaxis=yaxis, showlegend=False)
    return figure


def _part_to_draw(run: StoredRun) -> "nx.Graph[str]":
    """Return the graph of partners. A large grid is cut to the sites nearest its busiest one."""
    sites = run.summary["sites"]
    partners: dict[str, list[str]] = {
        name: [] if s["partners"] == "all" else s["partners"] for name, s in sites.items()
    }
    names = list(sites)
    if len(names) > SITES_DRAWN:
        near = busiest(run, 1)
        for name in near:
            if len(near) < SITES_DRAWN:
                near += [partner for partner in partners[name] if partner not in near]
        names = list(dict.fromkeys(near + names))[:SITES_DRAWN]
    graph: nx.Graph[str] = nx.Graph()
    graph.add_nodes_from(names)
    graph.add_edges_from((a, b) for a in names for b in partners[a] if b in graph)
    return graph


def messages(run: StoredRun) -> Figure:
    counts = dict(sorted(run.summary["messages"].items(), key=lambda kind: kind[1]))
    total = sum(counts.values())
    figure = Figure("Messages", f"{total:,} in all, or {total / run.summary['jobs']:.1f} a job.")
    if total:
        kinds = [kind.replace("_", " ") for kind in counts]
        bars = {"type": "bar", "orientation": "h", "x": list(counts.values()), "y": kinds}
        bars["hovertemplate"] = "%{y}: %{x:,} messages<extra></extra>"
        xaxis = axis("messages sent")
        figure.add("", [bars], 110 + 24 * len(counts), xaxis=xaxis, yaxis=names_axis())
    return figure
