"""The time axis of a chart, on which long idle gaps are cut short and faults are marked."""

import math
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from peergrid.policies.model.units import show_time
from .encodings import GREY, RED, TIP, literal, unit_for, x_axis
from .figure import NARROW, Spec

MOST_CUTS, TICKS = 100, 5
FAULTS_NAMED = 6
# Faults that begin close together share a mark, so that marks never overlap. This gives, for pages
# from each width in pixels, the most marks that fit.
MARKS_ACROSS = {0: 22, NARROW: 40, 1000: 75}
STRIP = 20  # The marks of faults have this many pixels to themselves, above the data.
NEARLY_IDLE = 0.1  # A site is nearly idle while it uses at most this fraction of its peak CPUs.
# Idle gaps are cut only if the time that remains without them is under LITTLE_LEFT of the whole
# axis, and each gap is longer than LONG_GAP of that remaining time.
LONG_GAP, LITTLE_LEFT = 0.05, 0.25
FAULTS_NOTE = "Red bands are faults. A triangle marks where one begins, or several in a row."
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

    def chart(
        self, y: Spec, layers: list[Spec], faults: pl.DataFrame
    ) -> tuple[Spec, dict[str, pl.DataFrame]]:
        """Return a chart of these layers over time, and the tables that the axis adds to it.

        The layers' field `x` is a place on this axis. Gaps that are cut short are shaded in grey,
        and the times of faults in red. Faults also have marks in a strip of their own, in which
        nothing can hide them.
        """
        faults = faults.filter(pl.col("end") >= self.begin, pl.col("start") <= self.end)
        title = f"time ({self.unit})" + "; grey gaps are cut short" * self.is_cut
        scale = {"domain": self._places[[0, -1]].tolist(), "nice": False, "zero": False}
        x = x_axis("x", title, scale, **(self._ticks() if self.is_cut else {}))
        if len(faults):
            y = y | {"scale": y["scale"] | {"range": [{"expr": "height"}, STRIP]}}
        under, over, tables = [], [], {}
        if self.is_cut:
            tables["gaps"] = pl.DataFrame(
                self._places[1:-1].reshape(-1, 2), ["x", "x2"], orient="row"
            )
            under.append(_bands("gaps", color=GREY, opacity=0.3))
        if len(faults):
            tables |= {"outages": self._outages(faults), "faults": self._marks(faults)}
            under.append(_bands("outages", color=RED, opacity=0.1, y=STRIP, y2={"expr": "height"}))
            over = [_bands("outages", color=RED, y=STRIP - 7, y2=STRIP - 3), _fault_marks()]
        own = {"encoding": {"x": x, "y": y}, "layer": layers}
        return {"layer": [*under, own, *over]}, tables

    def _outages(self, faults: pl.DataFrame) -> pl.DataFrame:
        """The stretches of the axis in which there is any fault. They do not overlap."""
        spans = pl.DataFrame({"x": self.places(faults["start"]), "x2": self.places(faults["end"])})
        unseen = (self._places[-1] - self._places[0]) / 2000
        is_new = (pl.col("x") > pl.col("x2").cum_max().shift() + unseen).fill_null(True)
        stretches = spans.sort("x").group_by(stretch=is_new.cum_sum(), maintain_order=True)
        return stretches.agg(pl.min("x"), pl.max("x2")).drop("stretch")

    def _marks(self, faults: pl.DataFrame) -> pl.DataFrame:
        """The marks of faults with their hover labels, for each range of the page's width."""
        faults = faults.sort("start", maintain_order=True).select("kind", "site", "start", "end")
        places, marks = self.places(faults["start"]), []
        for widths in pairwise([*MARKS_ACROSS, 10**6]):
            room, first = np.ptp(self._places) / MARKS_ACROSS[widths[0]], 0
            while first < len(faults):
                count = max(1, int(places.searchsorted(places[first] + room)) - first)
                named = faults.slice(first, min(count, FAULTS_NAMED)).rows()
                lines = [self._about(*fault) for fault in named]
                if count > FAULTS_NAMED:
                    lines.append(f"and {count - FAULTS_NAMED:,} more")
                marks.append((places[first], "\n".join(lines), *widths))
                first += count
        return pl.DataFrame(marks, ["x", "tip", "from_width", "to_width"], orient="row")

    def _about(self, kind: str, site: str | None, start: float, end: float) -> str:
        when = f"at {start / self._length:,.2f} {self.unit}, for {show_time(end - start)}"
        return f"{kind}: {site or 'all sites'}, {when}"

    def _ticks(self) -> Spec:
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
        places = sorted(ticks)
        labels = f"{literal([ticks[place] for place in places])}[indexof({places}, datum.value)]"
        return {"values": places, "labelExpr": labels, "tickCount": len(places) + 1}


def _fault_marks() -> Spec:
    """The layer of triangles. They are not clipped, so one at the axis's very end stays whole."""
    mark = {"type": "point", "shape": "triangle-down", "filled": True, "size": 90, "color": RED}
    zoomed = {
        "x": {"expr": "clamp(scale('x', datum.x), 0, width)"},
        "opacity": {"expr": "inrange(datum.x, domain('x')) ? 1 : 0"},
    }
    return {
        "name": "fault",
        "data": {"name": "faults"},
        "transform": [{"filter": "datum.from_width <= pageWidth && pageWidth < datum.to_width"}],
        "mark": mark | zoomed | {"y": 6, "clip": False},
        "encoding": TIP,
    }


def _bands(table: str, **look: object) -> Spec:
    ends = {"x": {"field": "x", "type": "quantitative"}, "x2": {"field": "x2"}}
    return {"data": {"name": table}, "mark": {"type": "rect", **look}, "encoding": ends}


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
