"""The time axis of a chart, on which long idle gaps are cut short and faults are marked."""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from peergrid.policies.model.units import show_time
from .figure import GREY, RED, Trace, axis, text, unit_for

FAULTS_MARKED, MOST_CUTS, TICKS = 150, 100, 6
NEARLY_IDLE = 0.1  # A site is nearly idle while it uses at most this fraction of its peak CPUs.
# Idle gaps are cut only if the time that remains without them is under LITTLE_LEFT of the whole
# axis, and each gap is longer than LONG_GAP of that remaining time.
LONG_GAP, LITTLE_LEFT = 0.05, 0.25
_BAND = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 0}}
AxisValues = NDArray[np.float64]


class TimeAxis:
    """Maps times, in seconds, to places on the axis.

    Places are in the axis's own unit, and match the times up to the first gap that is cut.
    """

    def __init__(
        self, begin: float, end: float, stays: pl.DataFrame, arrivals: ArrayLike = ()
    ) -> None:
        self.begin, self.end = begin, max(end, begin + 1e-3)
        gaps = _long_gaps(self.begin, self.end, stays, arrivals)
        self._knots = np.concatenate([[begin], gaps.ravel(), [self.end]])
        lengths = np.diff(self._knots)
        kept = lengths[::2].sum()
        lengths[1::2] = kept * min(0.03, 0.2 / max(len(gaps), 1))
        self.unit, self._length = unit_for(kept)
        self._places = (begin + np.concatenate([[0], lengths.cumsum()])) / self._length
        self._decimals = 5 - math.floor(math.log10(kept / self._length))
        self.is_cut = bool(len(gaps))

    def places(self, times: ArrayLike) -> AxisValues:
        """Return the places of these times. Times beyond the axis are put at its ends."""
        places: AxisValues = np.interp(np.asarray(times), self._knots, self._places)
        return self.rounded(places)

    def rounded(self, places: AxisValues) -> AxisValues:
        return places.round(self._decimals)

    def edges(self, spans: int) -> AxisValues:
        """Return the times that divide the axis into about `spans` equal spans.

        Each gap that is cut short is one span, however long it is.
        """
        lengths = np.diff(self._places)
        counts = np.maximum(1, np.round(spans * lengths / lengths.sum())).astype(int)
        counts[1::2] = 1
        pieces = zip(self._knots, self._knots[1:], counts + 1, strict=False)
        return np.unique(np.concatenate([np.linspace(*piece) for piece in pieces]))

    def in_unit(self, times: AxisValues) -> list[float]:
        return list(map(float, (times / self._length).round(self._decimals - 2)))

    def drawn(self, faults: pl.DataFrame) -> tuple[Trace, dict[str, Any]]:
        """Return a trace that marks the longest faults, and a layout for this axis.

        The layout shades the faults in red, and the gaps that are cut short in grey.
        """
        within = faults.filter(pl.col("end") >= self.begin, pl.col("start") <= self.end)
        longest = within.sort(pl.col("start") - pl.col("end"), maintain_order=True)
        longest = longest.head(FAULTS_MARKED)
        starts, ends = (self.places(longest[side]).tolist() for side in ("start", "end"))
        marks = {
            "name": "fault",
            "mode": "markers",
            "x": starts,
            "y": [1] * len(longest),
            "yaxis": "y2",
            "text": [self._about(*row) for row in longest["kind", "site", "start", "end"].rows()],
            "hoverinfo": "text",
            "cliponaxis": False,
            "marker": {"symbol": "triangle-down", "color": RED, "size": 9},
        }
        shade = _BAND | {"fillcolor": RED, "opacity": 0.15}
        shapes = [shade | {"x0": x0, "x1": x1} for x0, x1 in zip(starts, ends, strict=True)]
        cut = _BAND | {"fillcolor": GREY, "opacity": 0.3}
        shapes += [cut | {"x0": a, "x1": b} for a, b in self._places[1:-1].reshape(-1, 2).tolist()]
        xaxis = axis(f"time ({self.unit})", range=self._places[[0, -1]].tolist(), zeroline=False)
        if self.is_cut:
            xaxis |= axis(f"time ({self.unit}); grey gaps are cut short", **self._ticks())
        yaxis2 = {"overlaying": "y", "range": [0, 1.02], "visible": False, "fixedrange": True}
        return marks, {"xaxis": xaxis, "yaxis2": yaxis2, "shapes": shapes}

    def _about(self, kind: str, site: str | None, start: float, end: float) -> str:
        when = f"at {start / self._length:,.2f} {self.unit}, for {show_time(end - start)}"
        return f"{kind}: {text(site or 'all sites')}<br>{when}"

    def _ticks(self) -> dict[str, Any]:
        """Choose ticks that lie outside the gaps, and are far enough apart to be read."""
        room = (self._places[-1] - self._places[0]) / TICKS
        step = 10.0 ** math.floor(math.log10(room))
        decimals = max(0, -round(math.log10(step)))
        stretches = [
            np.arange(math.ceil(first / step), math.floor(last / step) + 1) * step
            for first, last in self._knots.reshape(-1, 2) / self._length
        ]
        # The tick at the end of a gap is chosen first, since it shows how long the gap was.
        after = self._knots[2::2] / self._length
        longest_first = np.argsort(self._knots[1:-1:2] - self._knots[2::2])
        ticks: dict[float, str] = {}
        for time in (*after[longest_first], *np.concatenate(stretches)):
            place = float(self.places(time * self._length))
            if all(abs(place - other) >= room for other in ticks):
                ticks[place] = f"{time:,.{decimals}f}"
        return {"tickvals": sorted(ticks), "ticktext": [ticks[place] for place in sorted(ticks)]}


def _long_gaps(begin: float, end: float, stays: pl.DataFrame, arrivals: ArrayLike) -> AxisValues:
    """Return the start and the end of each gap to cut.

    In a gap no job arrives, starts or ends, and hardly any CPUs are in use.
    """
    cpus = stays["cpus"].to_numpy()
    others = np.concatenate([np.asarray(arrivals, float), [begin, end]])
    times = np.concatenate([stays["end"], stays["start"], others]).clip(begin, end)
    order = times.argsort(kind="stable")
    in_use = np.concatenate([-cpus, cpus, np.zeros(len(others))])[order].cumsum()[:-1]
    times = times[order]
    lengths = np.where(in_use <= NEARLY_IDLE * in_use.max(), np.diff(times), 0)
    longest = np.argsort(-lengths, kind="stable")[:MOST_CUTS]
    left = end - begin - lengths[longest].cumsum()
    is_worth = (lengths[longest] > LONG_GAP * left) & (left < LITTLE_LEFT * (end - begin))
    worth = np.flatnonzero(is_worth & (left > 1e-3))
    # Make the fewest cuts that draw the busy times at least half as wide as all the worthwhile cuts
    # would.
    count = np.argmax(left <= 2 * left[worth[-1]]) + 1 if len(worth) else 0
    cuts = np.sort(longest[:count])
    return np.column_stack([times[cuts], times[cuts + 1]])
