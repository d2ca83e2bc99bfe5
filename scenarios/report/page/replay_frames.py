"""Cuts a run into the frames of its replay, and finds what to show in each.

A frame is a span of time, and not an instant. It shows the mean load over that span, and every
fault that was in force at any time in it. So no outage is too short to be seen.
"""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.policies.model.units import show_time
from peergrid.scenarios.results.stored import StoredRun
from .encodings import unit_for
from .outages import costliest_first
from .time_axis import TimeAxis

# A large grid gets fewer frames, so that the page holds at most about this many loads.
MOST_FRAMES, MOST_LOADS = 120, 12_000
MOVES_IN_A_FRAME = CUTS_IN_A_FRAME = 60
TROUBLES_NAMED = 12  # A line has no room for more.
# A site with several faults shows the state that comes first here.
STATES = DOWN, CUT_OFF, NODES_DOWN, OTHER = "down", "cut off", "nodes down", "other fault"
_STATE_OF_KIND = {
    **dict.fromkeys(["kill", "kill of node", "pause", "leave", "unplanned"], DOWN),
    **dict.fromkeys(["partition", "partition of node"], CUT_OFF),
    "nodes": NODES_DOWN,
}
_SITES_IN_STATE = {
    DOWN: "sites down",
    CUT_OFF: "sites cut off",
    NODES_DOWN: "sites with nodes down",
    OTHER: "other faults",
}
_WASTED = ("lost", "expired", "crashed", "hung", "preempted", "discarded")
Grid = NDArray[np.float64]  # It has a row for each site, and a column for each frame.


class Frames:
    """The frames of one run. In its tables, a site is its index among `names`."""

    def __init__(self, run: StoredRun, names: list[str]) -> None:
        self._run, self._names = run, names
        stays, submits = run.allocations, run.jobs["submit"].to_numpy()
        times = np.concatenate([submits, stays["end"], run.faults["start"].clip(submits.min())])
        axis = TimeAxis(submits.min(), times.max(), stays, submits)
        self._edges = axis.edges(min(MOST_FRAMES, MOST_LOADS // len(names)))
        self.count = len(self._edges) - 1
        last = self._edges.searchsorted(run.faults["end"].to_numpy()) - 1
        self._faults = (
            run.faults.with_columns(first=self._frame_of(run.faults["start"]), last=last)
            .with_columns(
                pl.col("last").clip(pl.col("first"), self.count - 1),
                state=pl.col("kind").replace_strict(_STATE_OF_KIND, default=OTHER),
            )
            .filter(pl.col("end") >= self._edges[0])
        )
        moved = stays.filter(pl.col("home") != pl.col("site"))
        # A job that is suspended or resized has several stays, but has moved only once.
        goes_on = pl.col("outcome").is_in(["suspended", "resized"])
        moved = moved.filter(~goes_on.shift(fill_value=False).over("job", "home"))
        self._moved = moved.select("home", "site", frame=self._frame_of(moved["start"]))

    def loads(self) -> pl.DataFrame:
        """Each site's `use` in per cent, its `queue`, and its `state`, in each frame."""
        run, stays = self._run, self._run.allocations
        cpus = np.array([max(1, run.summary["sites"][name]["cpus"]) for name in self._names])
        use = self._means(stays.with_columns(weight="cpus"), "site") / cpus[:, None]
        until = pl.when(state="stranded").then(self._edges[-1]).otherwise("start")
        waits = run.jobs.select("job", "home", start="queued", end=until, weight=1).drop_nulls()
        # A job does not wait during an attempt that is later lost.
        in_vain = stays.filter(pl.col("outcome").is_in(_WASTED)).join(
            waits, ["job", "home"], "semi"
        )
        queue = self._means(waits, "home") - self._means(in_vain.with_columns(weight=1), "home")
        states = np.full(use.shape, None, object)
        for state in reversed(STATES):
            # A cut between two sites of the map is drawn as a link, and not at its ends.
            is_link = pl.col("other_end").is_in(self._names).fill_null(False)
            states[self._in_force(self._faults.filter(~is_link, state=state))] = state
        sites, frames = np.indices(use.shape)
        return pl.DataFrame(
            {
                "frame": frames.ravel(),
                "n": sites.ravel(),
                "use": (100 * use).round().clip(0, 100).astype(int).ravel(),
                "queue": queue.clip(0).round(1).ravel(),
                "state": pl.Series(states.ravel().tolist(), dtype=pl.String),
            }
        )

    def moves(self) -> pl.DataFrame:
        """How many `jobs` of the home `n` started at the site `n2`, for the busiest pairs."""
        pairs = self._moved.select("frame", n=self._index("home"), n2=self._index("site"))
        counts = pairs.drop_nulls().group_by(pl.all()).len("jobs")
        ordered = counts.sort("frame", -pl.col("jobs").cast(pl.Int64), "n", "n2")
        return ordered.group_by("frame", maintain_order=True).head(MOVES_IN_A_FRAME)

    def cuts(self) -> pl.DataFrame:
        """The links from `n` to `n2` that were cut in each frame."""
        links = self._faults.select(
            "first", "last", n=self._index("site"), n2=self._index("other_end")
        )
        by_frame = _by_frame(links.drop_nulls()).sort("frame", "n", "n2")
        return by_frame.group_by("frame", maintain_order=True).head(CUTS_IN_A_FRAME)

    def captions(self) -> pl.DataFrame:
        """Each frame's time, and what happened in it in the whole grid."""
        is_site = pl.col("site").is_in(list(self._run.summary["sites"])).fill_null(True)
        what = (
            pl.when(kind="cut")
            .then(pl.lit("links cut"))
            .when(is_site)
            .then(pl.col("state").replace_strict(_SITES_IN_STATE))
            .otherwise(pl.format("{} {}", "site", "state"))
        )
        places = _by_frame(
            self._faults.select(
                "first",
                "last",
                "site",
                "other_end",
                what=what,
                is_site=is_site | (pl.col("kind") == "cut"),
            )
        )
        counts = places.group_by("frame", "is_site", "what").len().sort(pl.all())
        troubles: list[list[str]] = [[] for _ in range(self.count)]
        for frame, is_counted, trouble, count in counts.rows():
            troubles[frame].append(f"{trouble}: {count:,}" if is_counted else trouble)
        moved = np.bincount(self._moved["frame"].to_numpy(), minlength=self.count)
        starts, lengths = self._edges[:-1], np.diff(self._edges)
        return pl.DataFrame(
            {
                "frame": range(self.count),
                "time": [
                    f"{_clock(start, length)}, for {show_time(length)}; jobs moved: {jobs:,}"
                    for start, length, jobs in zip(starts, lengths, moved, strict=True)
                ],
                "trouble": [", ".join(own[:TROUBLES_NAMED]) for own in troubles],
            }
        )

    def most_telling(self, loads: pl.DataFrame) -> int:
        """A frame early in the costliest fault, or else the one with most moves or load."""
        if len(self._faults):
            # The fault's first frame still shows the load from before it.
            first, last = costliest_first(self._faults).select("first", "last").row(0)
            return int(min(first + 1, last))
        if len(self._moved):
            return int(np.bincount(self._moved["frame"].to_numpy()).argmax())
        return int(np.bincount(loads["frame"].to_numpy(), loads["use"].to_numpy()).argmax())

    def _frame_of(self, times: pl.Series) -> pl.Series:
        frames = self._edges.searchsorted(times.to_numpy(), "right") - 1
        return pl.Series(frames.clip(0, self.count - 1))

    def _index(self, column: str) -> pl.Expr:
        numbers = range(len(self._names))
        return pl.col(column).replace_strict(
            self._names, numbers, default=None, return_dtype=pl.Int64
        )

    def _means(self, spans: pl.DataFrame, site: str) -> Grid:
        """Return the mean sum of the `weight` of the spans, each from its `start` to its `end`."""
        spans = spans.select("start", "end", "weight", n=self._index(site)).drop_nulls()
        changes, areas = np.zeros((2, len(self._names), self.count))
        for column, sign in (("start", 1), ("end", -1)):
            times = spans[column].clip(self._edges[0], self._edges[-1])
            frames, weights = self._frame_of(times).to_numpy(), sign * spans["weight"].to_numpy()
            cells = spans["n"].to_numpy(), frames
            np.add.at(changes, cells, weights)
            np.add.at(areas, cells, weights * (self._edges[frames + 1] - times.to_numpy()))
        # A change counts for the rest of its own frame, and for the whole of each later frame.
        means: Grid = changes.cumsum(axis=1) - changes + areas / np.diff(self._edges)
        return means

    def _in_force(self, faults: pl.DataFrame) -> NDArray[np.bool_]:
        spans = faults.select("first", "last", n=self._index("site")).drop_nulls()
        changes = np.zeros((len(self._names), self.count + 1), int)
        np.add.at(changes, (spans["n"].to_numpy(), spans["first"].to_numpy()), 1)
        np.add.at(changes, (spans["n"].to_numpy(), spans["last"].to_numpy() + 1), -1)
        return changes.cumsum(axis=1)[:, :-1] > 0


def _by_frame(spans: pl.DataFrame) -> pl.DataFrame:
    """Repeat each distinct row for every `frame` from its `first` to its `last`."""
    frames = pl.int_ranges("first", pl.col("last") + 1)
    return (
        spans.unique().select(pl.exclude("first", "last"), frame=frames).explode("frame").unique()
    )


def _clock(seconds: float, step: float) -> str:
    """Write a time with enough digits to tell it from one that is `step` later."""
    unit, length = unit_for(seconds)
    decimals = max(0, math.ceil(math.log10(length / step)))
    return f"At {seconds / length:,.{decimals}f} {unit}"
