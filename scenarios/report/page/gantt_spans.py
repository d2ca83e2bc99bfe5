"""Chooses the spans of each site's schedule that the Gantt chart draws, and makes their boxes.

A page cannot hold every job of a long run, so the number of boxes is limited.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

import polars as pl

from peergrid.scenarios.report.cpu_ranges import lowest_free

STARTS_IN_A_SPAN, BOXES_FOR_A_START = 1_000, 3
# These bound the page's size. The first spans of all sites together hold at most FIRST_STARTS
# starts. More spans are added while the page has at most MOST_ITEMS boxes and jobs.
FIRST_STARTS, MOST_ITEMS = 20_000, 90_000


@dataclass(frozen=True)
class GanttSpan:
    """One site's schedule between two times, as boxes to draw."""

    site: str
    is_first: bool  # The chart shows this span first when its site is chosen.
    begin: float
    end: float
    boxes: pl.DataFrame  # Each row is one range of the CPUs of a stay, from `bottom` to `top`.
    carried: int  # This many of the stays started in an earlier span.
    faults: pl.DataFrame
    note: str


def spans_to_draw(stays: pl.DataFrame, sites: list[str], faults: pl.DataFrame) -> list[GanttSpan]:
    """Return one span for each site, and then more from each in turn while the page has room."""
    size, end = min(STARTS_IN_A_SPAN, FIRST_STARTS // len(sites)), stays["end"].to_numpy().max()
    faults = faults.filter(pl.col("start") <= end).with_columns(last=pl.col("end").clip(0, end))
    by_site = stays.filter(pl.col("site").is_in(sites)).partition_by("site", as_dict=True)
    each = [
        _spans(by_site[site,], faults.filter(pl.col("site").fill_null(site) == site), size)
        for site in sites
    ]
    spans, items = [], 0
    for span in filter(None, chain.from_iterable(zip_longest(*each))):
        items += len(span.boxes) + span.boxes["stay"].n_unique()
        if items > MOST_ITEMS and not span.is_first:
            break
        spans.append(span)
    return spans


def _spans(stays: pl.DataFrame, faults: pl.DataFrame, size: int) -> Iterator[GanttSpan]:
    """Yield one site's spans, each of `size` starts.

    The first is the span in which the longest fault begins, or the middle span if there are no
    faults. The others follow in order of their distance from it.
    """
    starts, middle = stays["start"], (len(stays) - 1) // 2
    if len(faults):
        longest = faults.sort(pl.col("start") - pl.col("last"), "start")["start"][0]
        middle = max(0, starts.search_sorted(longest, "right") - 1)
    usual = middle - middle % size
    for first in sorted(range(0, len(stays), size), key=lambda first: abs(first - usual)):
        own, after = stays.slice(first, size), first + size
        begin = starts[first] if first else min([starts[0], *faults["start"].head(1)])
        running = pl.concat([stays.head(first).filter(pl.col("end") > begin), own])
        if after < len(stays):
            end = starts[after] if starts[after] > begin else own["end"].to_numpy().max()
        else:
            end = pl.concat([running["end"], faults["last"]]).to_numpy().max()
        boxes, notes = _boxes(running, own["stay"][0], begin, end), []
        if len(own) < len(stays):
            notes.append(f"Starts {first + 1:,} to {first + len(own):,} of {len(stays):,} here.")
        if len(boxes) > (most := BOXES_FOR_A_START * size):
            notes.append(f"The {len(boxes) - most:,} smallest boxes are left out.")
        site, shown = stays["site"][0], boxes.head(most)
        carried = shown["stay"].n_unique() - len(own)
        yield GanttSpan(site, first == usual, begin, end, shown, carried, faults, " ".join(notes))


def _boxes(stays: pl.DataFrame, first_own: int, begin: float, end: float) -> pl.DataFrame:
    """Return the boxes of these stays, with those that matter most first.

    The largest box of each stay that starts in the span comes first, so that each such stay is
    drawn. The other boxes follow, from the largest to the smallest.
    """
    places = lowest_free(stays.select("start", "end", "cpus").iter_rows())
    rows, bottoms, tops = zip(
        *((row, *span) for row, ranges in enumerate(places) for span in ranges), strict=True
    )
    boxes = stays[list(rows)].with_columns(bottom=pl.Series(bottoms), top=pl.Series(tops))
    seen = pl.col("end").clip(begin, end) - pl.col("start").clip(begin, end)
    by_area = boxes.sort(seen * (pl.col("bottom") - pl.col("top")), maintain_order=True)
    is_needed = pl.col("stay").is_first_distinct() & (pl.col("stay") >= first_own)
    return by_area.sort(~is_needed, maintain_order=True)
