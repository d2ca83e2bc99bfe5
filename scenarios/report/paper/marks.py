"""Draws the shapes and annotations of a figure's layout, such as the shading of an outage."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Transform, blended_transform_factory

from .labels import colour, plain
from .traces import DASHES, POINTS_A_PIXEL, SMALL_TEXT, Panel


def put_shape(panel: Panel, shape: dict[str, Any]) -> Artist:
    (x0, x1), (y0, y1), transform = _placed(panel, shape, ("0", "1"))
    line = shape.get("line", {})
    ink = colour(line.get("color", "#444444"))
    look = {
        "transform": transform,
        "alpha": shape.get("opacity"),
        "linewidth": line.get("width", 2) * POINTS_A_PIXEL,
        "linestyle": DASHES[line.get("dash", "solid")],
        "zorder": 0.8 if shape.get("layer") == "below" else 2.5,
    }
    if shape["type"] == "line":
        return panel.axes.add_artist(Line2D([x0, x1], [y0, y1], color=ink, **look))
    if shape["type"] != "rect":
        raise NotImplementedError(f"a shape of type {shape['type']} cannot be drawn")
    look |= {"facecolor": colour(shape.get("fillcolor", "none")), "edgecolor": ink}
    return panel.axes.add_artist(Rectangle((x0, y0), x1 - x0, y1 - y0, **look))


def put_annotation(panel: Panel, note: dict[str, Any]) -> None:
    (x,), (y,), transform = _placed(panel, note, ("",))
    panel.axes.text(
        x,
        y,
        plain(note["text"]),
        transform=transform,
        horizontalalignment=note.get("xanchor", "center"),
        verticalalignment=note.get("yanchor", "middle").replace("middle", "center"),
        fontsize=SMALL_TEXT,
    )


def _placed(
    panel: Panel, mark: dict[str, Any], ends: tuple[str, ...]
) -> tuple[list[float], list[float], Transform]:
    """Return a mark's x and y coordinates, and the transform that places them.

    A coordinate is either a value on its axis or a fraction of the plot's size.
    """
    places, transforms = [], []
    for letter, scale in (("x", panel.x), ("y", panel.y)):
        values = [mark[letter + end] for end in ends]
        is_fraction = mark.get(f"{letter}ref", letter).endswith(("paper", "domain"))
        places.append(list(scale.places(values)) if isinstance(values[0], str) else values)
        transforms.append(panel.axes.transAxes if is_fraction else panel.axes.transData)
    return places[0], places[1], blended_transform_factory(*transforms)
