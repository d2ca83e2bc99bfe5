"""Counts the drawn grids in which the breakdown of the recorded waiting names the hidden cause.

    python tests/benchmarks/named_causes.py FOLDER [FIRST_SEED] [GRIDS] [HIDDEN]

The grids are kept in FOLDER. Holds, caps or outages are named if their share is the largest of
`held`, `limit` and `outage`. Priorities or nothing are named if those three are near zero together.
"""

import sys
from collections import Counter

import polars as pl
from drawn_grids import drawn_grid

import peergrid
from peergrid.scenarios.results.waiting import waiting_table
from peergrid.scenarios.setup.setup import set_up

NAMES = {"holds": "held", "caps": "limit", "outages": "outage"}
NEAR_ZERO = 0.03


def main(folder, first=1000, count=40, hidden=None):
    tried, named = Counter(), Counter()
    for seed in range(int(first), int(first) + int(count)):
        grid = drawn_grid(seed, folder, hidden)
        sites = waiting_table(set_up(peergrid.load(grid.scenario))).filter(by="site")
        waited = pl.col("jobs") * pl.col("recorded_wait")
        means = (pl.col(name).dot(waited) / waited.sum() for name in NAMES.values())
        shares = sites.select(means).row(0, named=True)
        if own := NAMES.get(grid.hidden):
            is_named = all(shares[own] > share for name, share in shares.items() if name != own)
        else:
            is_named = sum(shares.values()) < NEAR_ZERO
        tried[grid.hidden] += 1
        named[grid.hidden] += is_named
        figures = "  ".join(f"{name} {share:5.1%}" for name, share in shares.items())
        print(
            f"{seed:5} {grid.hidden:10} {figures}  {'' if is_named else f'MISSED {grid.details}'}"
        )
    for cause, grids in tried.items():
        print(f"{cause}: {named[cause]} of {grids}")


if __name__ == "__main__":
    main(*sys.argv[1:])
