"""The replay of a run on its topology: one chart, whose parameter `frame` chooses the time."""

import math

from peergrid.policies.protocols.registry import protocol_named
from peergrid.scenarios.results.stored import StoredRun
from .encodings import BLUE, COLOURS, DARK, ORANGE, RED, TIP
from .figure import INK, Figure, Spec
from .replay_frames import MOVES_IN_A_FRAME, STATES, Frames
from .site_map import PLACED, site_map

GREEN = COLOURS[2]
NOTE = (
    "Grey lines join partners. A site's area shows its CPUs, and its orange halo the jobs "
    "submitted there that wait. Green arrows are jobs that start away from home. "
    "Dashed red links are cut. The strip below shows the run, with its faults in red."
)
# These are the marks of the states in `STATES`, as paths around a site's dot.
_SHAPES = [
    "M-1,-1L1,1M-1,1L1,-1",
    "square",
    "M0,1.5L-1.4,-0.9L1.4,-0.9Z",
    "M0,-1.4L1.4,0L0,1.4L-1.4,0Z",
]
_PLACES = ["x_narrow", "y_narrow", "x_wide", "y_wide"]
_NOW = {"filter": "datum.frame == frame"}
_TROUBLE_INK = f"datum.trouble ? '#b34700' : '{DARK}'"
_STRIP = 10  # This is the height of the strip of time, in pixels.


def replay(run: StoredRun) -> Figure:
    caption = "Each step shows the means of a span of time, and every fault within that span."
    figure = Figure("replay", "Replay", caption)
    # A policy that pools the sites into one machine leaves nothing to show at each of them.
    if len(run.summary["sites"]) == 1 or protocol_named(run.summary["policy"]).pools_machines:
        return figure
    plan = site_map(run)
    frames = Frames(run, plan.sites["site"].to_list())
    loads, moves = frames.loads(), frames.moves()
    figure.caption += plan.caption
    if moves["frame"].unique_counts().max() == MOVES_IN_A_FRAME:
        figure.caption += f" A step shows the {MOVES_IN_A_FRAME} largest flows of jobs."
    states = [state for state in STATES if state in loads["state"]]
    on_map = plan.chart(
        _queues(max(1, *loads["queue"])),
        _cuts(),
        *_moves(max([2, *moves["jobs"]])),
        _sites(),
        *([_states(states)] if states else []),
    )
    slider = {"input": "range", "min": 0, "max": frames.count - 1, "step": 1, "name": "Time"}
    frame = {"name": "frame", "value": frames.most_telling(loads), "bind": slider}
    chart = {
        "height": on_map.pop("height"),
        "params": [*on_map.pop("params"), frame],
        "layer": [on_map, *_time(frames.count)],
    }
    tables = {"sites": plan.sites.with_row_index("n"), "links": plan.links, "loads": loads}
    figure.add("", chart, NOTE, **tables, moves=moves, cuts=frames.cuts(), frames=frames.captions())
    return figure


def _site(key: str, *fields: str, end: str = "") -> Spec:
    """The transform that adds these columns of the site whose number is in the field `key`."""
    source = {"data": {"name": "sites"}, "key": "n", "fields": list(fields)}
    return {"lookup": key, "from": source, "as": [f"{field}{end}" for field in fields]}


def _at_sites(*more: Spec) -> Spec:
    """The data of a layer that has a mark for each site in the current frame."""
    steps = [_NOW, _site("n", "site", "cpus", "area", *_PLACES), *PLACED, *more]
    return {"data": {"name": "loads"}, "transform": steps}


def _between_sites(table: str, *more: Spec) -> Spec:
    """The data of a layer whose marks go from the site `n` to the site `n2`."""
    ends = [_site("n", "site", *_PLACES), _site("n2", "site", *_PLACES, end="2"), *PLACED]
    ends += [_field(f"{v}2", f"narrow ? datum.{v}_narrow2 : datum.{v}_wide2") for v in "xy"]
    return {"data": {"name": table}, "transform": [_NOW, *ends, *more]}


def _field(name: str, expression: str) -> Spec:
    return {"calculate": expression, "as": name}


_TO_OTHER_END = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
_SITE_TIP = _field(
    "tip",
    "datum.site + (datum.state ? ': ' + datum.state : '') + '\\n' + datum.use + '% of '"
    " + format(datum.cpus, ',') + ' CPUs in use\\njobs waiting: ' + format(datum.queue, ',')",
)


def _sites() -> Spec:
    shades = {
        "field": "use",
        "type": "quantitative",
        "scale": {"domain": [0, 100], "range": ["#f3f6f9", BLUE], "interpolate": "lab"},
        "legend": {"title": "CPUs in use (%)", "titleOrient": "left", "values": [0, 100]}
        | {"gradientLength": 100, "gradientThickness": 10},
    }
    mark = {"type": "circle", "opacity": 1, "stroke": DARK, "strokeWidth": 0.7}
    return _at_sites(_SITE_TIP) | {
        "name": "site",
        "mark": mark | {"size": {"expr": "datum.area"}},
        "encoding": {"fill": shades} | TIP,
    }


def _queues(longest: float) -> Spec:
    width = f"sqrt(datum.area) + 4 + 18 * log(1 + datum.queue) / {math.log1p(longest):.4f}"
    mark = {
        "type": "circle",
        "color": ORANGE,
        "opacity": 1,
        "fillOpacity": 0.45,
        "size": {"expr": f"pow({width}, 2)"},
    }
    return _at_sites({"filter": "datum.queue >= 0.5"}) | {"name": "queue", "mark": mark}


def _states(states: list[str]) -> Spec:
    shapes = {
        "field": "state",
        "type": "nominal",
        "scale": {"domain": states, "range": [_SHAPES[STATES.index(state)] for state in states]},
        "legend": {"title": None, "symbolSize": 90, "columnPadding": 8},
    }
    mark = {"type": "point", "color": RED, "strokeWidth": 2.2, "opacity": 1}
    return _at_sites({"filter": "datum.state"}, _SITE_TIP) | {
        "name": "state",
        "mark": mark | {"size": {"expr": "pow(sqrt(datum.area) + 4, 2)"}},
        "encoding": {"shape": shapes} | TIP,
    }


def _cuts() -> Spec:
    tip = _field("tip", "'The link from ' + datum.site + ' to ' + datum.site2 + ' is cut'")
    mark = {"type": "rule", "color": RED, "strokeWidth": 3, "strokeDash": [5, 4]}
    layer = {"name": "cut", "mark": mark, "encoding": _TO_OTHER_END | TIP}
    return _between_sites("cuts", tip) | layer


def _moves(most: int) -> list[Spec]:
    """A line for each flow of jobs, and an arrowhead two thirds of the way along it."""
    tip = _field(
        "tip",
        "datum.site + ' to ' + datum.site2 + ': ' + datum.jobs + ' job'"
        " + (datum.jobs > 1 ? 's' : '')",
    )
    width = f"(1.2 + 3 * log(datum.jobs) / {math.log(most):.4f})"
    line = {"type": "rule", "color": GREEN, "strokeOpacity": 0.7, "strokeWidth": {"expr": width}}
    across, down = (f"(scale('{v}', datum.{v}2) - scale('{v}', datum.{v}))" for v in "xy")
    head = {
        "type": "point",
        "shape": "triangle-right",
        "filled": True,
        "color": GREEN,
        "opacity": 1,
    }
    head |= {
        "size": {"expr": f"30 + 35 * {width}"},
        "angle": {"expr": f"atan2({down}, {across}) * 180 / PI"},
    }
    along = [_field(v, f"(datum.{v} + 2 * datum.{v}2) / 3") for v in "xy"]
    return [
        _between_sites("moves", tip)
        | {"name": "move", "mark": line, "encoding": _TO_OTHER_END | TIP},
        _between_sites("moves", tip, *along) | {"mark": head, "encoding": TIP},
    ]


def _time(count: int) -> list[Spec]:
    """The strip of frames below the map, and the words about the current frame."""
    left, right = ({"expr": f"width * (datum.frame + {side}) / {count}"} for side in (0, 1))
    top = "height + 12"
    colour = f"datum.trouble ? '{RED}' : '#d0d7de'"
    cell: Spec = {"type": "rect", "x": left, "x2": right, "y": {"expr": top}}
    strip = cell | {"y2": {"expr": f"{top} + {_STRIP}"}, "fill": {"expr": colour}}
    strip |= {"stroke": {"expr": colour}, "strokeWidth": 0.5}
    middle = f"width * (datum.frame + 0.5) / {count}"
    # Vega-Lite 5 would not draw a rule that has no encoding.
    cursor: Spec = {"type": "rect", "color": INK, "x": {"expr": f"{middle} - 1"}}
    cursor |= {"x2": {"expr": f"{middle} + 1"}}
    cursor |= {"y": {"expr": f"{top} - 4"}, "y2": {"expr": f"{top} + {_STRIP + 4}"}}
    frames, now = {"data": {"name": "frames"}}, {"data": {"name": "frames"}, "transform": [_NOW]}
    words = [
        now
        | {
            "name": field,
            "mark": {"type": "text", "align": "left", "x": 0, "fontSize": 12, "color": ink}
            | {"y": {"expr": f"{top} + {_STRIP + down}"}, "limit": {"expr": "pageWidth - 20"}},
            # An empty line would have no height, and the chart would jump as it plays.
            "encoding": {"text": {"value": {"expr": f"datum.{field} || 'no faults'"}}},
        }
        for field, ink, down in (("time", INK, 16), ("trouble", {"expr": _TROUBLE_INK}, 32))
    ]
    # Vega-Lite fails on a layer that has no encoding at all.
    none: Spec = {"encoding": {}}
    return [frames | none | {"mark": strip}, now | none | {"mark": cursor}, *words]
