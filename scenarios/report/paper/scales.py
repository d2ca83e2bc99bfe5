"""Sets up one axis of a figure: where values lie on it, and its limits, ticks and title."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from .labels import LONGEST_NAME, plain, short, title_of, wrapped

Coordinates = NDArray[np.float64]
CHARACTERS_ACROSS = 55
# A line of text, and a character of a slanted label, each need this many inches of height.
_LINE, _SLANTED_CHARACTER = 0.12, 0.045


class AxisScale:
    """One matplotlib axis, set up from the settings of a plotly axis."""

    def __init__(self, axes: Axes, letter: str, settings: dict[str, Any]) -> None:
        self._axes, self._letter, self._settings = axes, letter, settings
        self.names: dict[str, int] = {}
        self.more_height = 0.0  # Long names on the axis need this many more inches.
        self.has_range = "range" in settings
        self.kind = settings.get("type", "linear")
        if self.kind not in ("linear", "log", "category"):
            raise NotImplementedError(f"an axis of type {self.kind} cannot be drawn")
        if self.kind == "log":
            axes.set(**{f"{letter}scale": "log"})
        self.places(settings.get("categoryarray", ()))

    def places(self, values: Iterable[Any]) -> Coordinates:
        """Return the coordinates of these values on the axis.

        None becomes NaN, which leaves a gap. On a logarithmic axis, so does a value of 0 or less.
        """
        if self.kind == "category":
            values = [self.names.setdefault(str(name), len(self.names)) for name in values]
        numbers = np.array(list(values), float)
        return np.where(numbers > 0, numbers, np.nan) if self.kind == "log" else numbers

    def finish(self) -> None:
        """Set the limits, ticks and title. Call it last, since the limits depend on the data."""
        settings, axes, is_x = self._settings, self._axes, self._letter == "x"
        axis = axes.xaxis if is_x else axes.yaxis
        low, high = self._limits(*(axes.get_xlim() if is_x else axes.get_ylim()))
        self._put_ticks(axis, min(low, high), max(low, high))
        is_reversed = settings.get("autorange") == "reversed"
        axes.set(**{f"{self._letter}lim": (high, low) if is_reversed else (low, high)})
        axis.set_label_text(title_of(settings, 80 if is_x else 36))
        axis.grid(settings.get("showgrid", self.kind != "category"))
        if not settings.get("showticklabels", True):
            axis.set_ticks([])
        if not settings.get("visible", True):
            axis.set_visible(False)
            axes.spines["bottom" if is_x else "left"].set_visible(False)
        elif self.kind == "linear" and self._data[0] < 0 < high and settings.get("zeroline", True):
            (axes.axvline if is_x else axes.axhline)(0, color="black", linewidth=0.6)

    @property
    def _data(self) -> Coordinates:
        """The least and the greatest value that is drawn."""
        return self._axes.dataLim.get_points()[:, "xy".index(self._letter)]

    def _limits(self, low: float, high: float) -> tuple[float, float]:
        if (given := self._settings.get("range")) and given[0] != given[1]:
            low, high = (10**end if self.kind == "log" else end for end in given)
        elif self.kind == "category":
            low, high = -0.5, max(len(self.names), 1) - 0.5
        elif self.kind == "linear" and (mode := self._settings.get("rangemode")):
            if mode == "nonnegative" or (mode == "tozero" and self._data[0] >= 0):
                low = 0 if mode == "tozero" else max(low, 0)
                high = high if self._data[1] > 0 else 1
            elif mode == "tozero":
                high = max(high, 0)
        return low, high

    def _put_ticks(self, axis: Axis, low: float, high: float) -> None:
        settings = self._settings
        # matplotlib's own formatters are replaced, since they write mathtext, or move a common
        # factor to a corner of the plot.
        axis.set_major_formatter(FuncFormatter(lambda value, _: self._shown(value)))
        axis.set_minor_formatter(NullFormatter())
        if values := settings.get("tickvals"):
            texts = settings.get("ticktext") or list(map(self._shown, values))
            self._name_ticks(axis, list(self.places(values)), texts)
            axis.set_ticks([], minor=True)
        elif self.kind == "category":
            self._name_ticks(axis, list(self.names.values()), list(self.names))
        elif self.kind == "log" and high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        elif self.kind == "linear":
            is_whole = high - low > 3 or (isinstance(low, int) and isinstance(high, int))
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_whole))

    def _name_ticks(self, axis: Axis, places: list[float], texts: list[Any]) -> None:
        if self._letter == "y":
            labels = [wrapped(short(plain(text), 3 * LONGEST_NAME), LONGEST_NAME) for text in texts]
            more_lines = max((label.count("\n") for label in labels), default=0)
            self.more_height = _LINE * more_lines * len(labels)
            axis.set_ticks(places, labels)
            return
        labels = [short(plain(text)) for text in texts]
        longest = max((len(line) for label in labels for line in label.split("\n")), default=0)
        axis.set_ticks(places, labels)
        if self.names and longest * len(labels) > CHARACTERS_ACROSS:
            self.more_height = _SLANTED_CHARACTER * longest
            for label in axis.get_ticklabels():
                label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")

    def _shown(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        is_share = str(self._settings.get("tickformat")).endswith("%")
        digits = f"{round(value * (100 if is_share else 1), 12) + 0:,.12g}".replace("-", "\u2212")
        return digits + "%" * is_share + plain(self._settings.get("ticksuffix", ""))
