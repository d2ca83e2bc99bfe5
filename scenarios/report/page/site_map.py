"""Places the sites on a plane, so that partners are near each other and no two labels collide."""

import math
from dataclasses import dataclass

import networkx as nx
import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.scenarios.results.stored import StoredRun
from .encodings import GREY, LETTER_WIDTH, busiest
from .figure import Spec
from .shortening import shortened

SITES_DRAWN, SITES_LABELLED, EDGES_DRAWN = 300, 120, 3_000
# For a phone and for anything wider: the least width in pixels, and the most letters of a label.
_SCREENS = {"narrow": (340, 12), "wide": (588, 20)}
_LABEL_HEIGHT, _MOST_FILLED, _MOST_PUSHES = 16, 0.4, 400
Places = NDArray[np.float64]


@dataclass(frozen=True)
class SiteMap:
    """The sites and the links between partners, as tables for a chart.

    Each place and label is given twice, in columns that end in `_narrow` and `_wide`. Places are
    fractions of the chart's width and height. `area` is that of a site's dot, in square pixels.
    """

    sites: pl.DataFrame
    links: pl.DataFrame
    heights: tuple[int, int]  # These are the chart's heights, narrow and wide.
    caption: str  # This says what is left out.

    def chart(self, *layers: Spec) -> Spec:
        """A chart of the links, then these layers, and then the labels.

        Its tables must be named `sites` and `links`. A layer whose data has the columns of places
        can use `PLACED` as its transform, which gives it the fields `x` and `y`.
        """
        narrow, wide = self.heights
        # On a wide page the map keeps to the middle, so that it is not stretched out of shape.
        spare = f"max(0, width - {max(_SCREENS['wide'][0], 1.7 * wide)}) / 2"
        across = {"domain": [0, 1], "range": [{"expr": spare}, {"expr": f"width - {spare}"}]}
        place = {"type": "quantitative", "axis": None}
        opacity = min(0.8, max(0.2, 80 / (len(self.links) + 1)))
        links = {
            "data": {"name": "links"},
            "transform": _for_screen("x", "y", "x2", "y2"),
            "mark": {"type": "rule", "color": GREY, "strokeWidth": 0.7, "strokeOpacity": opacity},
            "encoding": {"x2": {"field": "x2"}, "y2": {"field": "y2"}},
        }
        label = {"type": "text", "baseline": "bottom", "dy": {"expr": "-sqrt(datum.area) / 2 - 2"}}
        # The first copy of a label is a white outline, which hides the links behind the second.
        labels = (
            {
                "data": {"name": "sites"},
                "transform": [*_for_screen("x", "y", "label"), {"filter": "datum.label"}],
                "name": "outline" if look else "label",
                "mark": label | look,
                "encoding": {"text": {"field": "label"}},
            }
            for look in ({"stroke": "white", "strokeWidth": 3, "strokeJoin": "round"}, {})
        )
        return {
            "height": wide,
            "params": [{"name": "height", "expr": f"narrow ? {narrow} : {wide}"}],
            "encoding": {
                "x": place | {"field": "x", "scale": across},
                "y": place | {"field": "y", "scale": {"domain": [0, 1]}},
            },
            "layer": [links, *layers, *labels],
        }


def _for_screen(*fields: str) -> list[Spec]:
    return [{"calculate": f"narrow ? datum.{f}_narrow : datum.{f}_wide", "as": f} for f in fields]


PLACED = _for_screen("x", "y")


def site_map(run: StoredRun) -> SiteMap:
    sites, graph, caption = run.summary["sites"], _part_to_draw(run), ""
    names, edges = list(graph), list(graph.edges)
    if len(names) < len(sites):
        caption += f" These are {len(names)} of the {len(sites):,} sites, around the busiest."
    is_complete = all(s["partners"] == "all" for s in sites.values()) or nx.density(graph) == 1
    if len(edges) > EDGES_DRAWN or (is_complete and not edges):
        caption += " There are too many partners to draw."
        edges = []
    if not (is_labelled := len(names) <= SITES_LABELLED):
        caption += " Point at a site to see its name."
    if is_complete and not edges:  # So many dots would overlap on a circle, so they go in rows.
        across = math.ceil(math.sqrt(len(names)))
        layout = {name: np.array([n % across, -(n // across)]) for n, name in enumerate(names)}
    else:
        layout = nx.circular_layout(graph) if is_complete else _by_distance(graph)
    places = np.array([layout[name] for name in names], float)
    cpus = np.array([sites[name]["cpus"] for name in names])
    widest = 30 if len(names) <= 12 else 14 if is_labelled else 10
    diameters = (widest * np.sqrt(cpus / max(cpus.max(), 1))).clip(5)
    table = pl.DataFrame({"site": names, "cpus": cpus, "area": (diameters**2).round()})
    heights = []
    for screen, (width, letters) in _SCREENS.items():
        labels = shortened(names, letters) if is_labelled else [""] * len(names)
        label_widths = np.array([(LETTER_WIDTH + 0.5) * len(label) for label in labels])
        boxes = np.column_stack([label_widths.clip(diameters), diameters]) + 4
        boxes[:, 1] += _LABEL_HEIGHT * is_labelled
        least = 90 if len(names) <= 2 else 280 if len(names) <= 12 else 0.8 * width
        height = round(max(least, boxes.prod(axis=1).sum() / _MOST_FILLED / width))
        centres = _apart(places, boxes, np.array([width, height]))
        centres[:, 1] -= _LABEL_HEIGHT * is_labelled / 2  # A dot is below the middle of its box.
        x, y = (centres / [width, height]).round(4).T
        columns = {"x": x, "y": y, "label": labels}
        table = table.with_columns(pl.Series(f"{key}_{screen}", columns[key]) for key in columns)
        heights.append(height)
    row = {name: place for place, name in enumerate(names)}
    at = table.select("^[xy]_.*$")
    starts, ends = (at[[row[edge[end]] for edge in edges], :] for end in (0, 1))
    links = starts.hstack(ends.rename(lambda column: column.replace("_", "2_")))
    return SiteMap(table, links, (heights[0], heights[1]), caption)


def _by_distance(graph: "nx.Graph[str]") -> dict[str, Places]:
    """Lay the sites out so that their distances are near their numbers of hops.

    This is stress majorization. It begins from each site's distances to two pairs of sites that are
    far apart. Unlike a layout by springs, it unfolds rings and meshes.
    """
    hops = nx.floyd_warshall_numpy(graph)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    west = hops[hops[0].argmax()]
    east = hops[west.argmax()]
    north = hops[np.minimum(west, east).argmax()]
    south = hops[north.argmax()]
    places = np.column_stack([west - east, south - north]) / 2
    places += np.random.default_rng(1).normal(0, 0.05, places.shape)
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    points = places[:, 0] + 1j * places[:, 1]
    for _ in range(60):
        away = points[:, None] - points
        wanted = points + hops * away / np.abs(away).clip(1e-9)
        points = (weights * wanted).sum(axis=1) / weights.sum(axis=1)
    return dict(zip(graph, np.column_stack([points.real, points.imag]), strict=True))


def _apart(places: Places, boxes: Places, size: Places) -> Places:
    """Stretch the places over an area of this size, and push apart the boxes that then overlap."""
    low, high = boxes / 2, size - boxes / 2
    spread = np.ptp(places, axis=0)
    is_flat = spread < 0.1 * spread.max()
    shares = np.where(is_flat, 0.5, (places - places.min(axis=0)) / spread.clip(1e-9))
    centres: Places = low.max(axis=0) + shares * (size - boxes.max(axis=0))
    if len(places) > SITES_LABELLED:
        return centres
    reach, shaking = (boxes[:, None] + boxes) / 2, np.random.default_rng(1)
    for _ in range(_MOST_PUSHES):
        away = (centres[:, None] - centres) / reach
        depth = (1 - np.abs(away).max(axis=2)).clip(0)
        np.fill_diagonal(depth, 0)
        if not depth.any():
            break
        directions = away / np.linalg.norm(away, axis=2, keepdims=True).clip(1e-9)
        pushes = (directions * reach * (depth + 0.05 * (depth > 0))[..., None]).sum(axis=1) / 2
        # A little shaking frees boxes that are stuck in a row, or in the very same place.
        pushes += shaking.normal(0, 1, centres.shape) * depth.any(axis=1)[:, None]
        centres = (centres + pushes).clip(low, high)
    return centres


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
