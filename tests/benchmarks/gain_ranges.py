"""The stated range of the gain from sharing, against the true gain of drawn grids."""

from statistics import median
from tempfile import TemporaryDirectory

from drawn_grids import CAUSES, NOTHING, drawn_grid
from measure import judge

import peergrid
from peergrid.scenarios.running import add_baseline

FIRST_SEED = 1000  # The method was developed on lower seeds.
NEAR = 0.05


def gain_ranges():
    with TemporaryDirectory() as folder:
        seeds = range(FIRST_SEED, FIRST_SEED + 50)
        hiding = [judged(drawn_grid(seed, folder)) for seed in seeds[:40]]
        plain = [judged(drawn_grid(seed, folder, NOTHING)) for seed in seeds[40:]]
    show_totals(hiding + plain)
    judge("ranges within 5 points, of 40", sum(one["miss"] <= NEAR for one in hiding), at_least=36)
    judge("widest with nothing hidden", 100 * max(one["width"] for one in plain), at_most=10)


def judged(grid):
    result = peergrid.run(peergrid.load(grid.scenario), engine="inline")
    add_baseline(result)
    summary, true = result.summary, grid.true_gain
    low, high = summary["gain"]["low"], summary["gain"]["high"]
    plain = 1 - summary["mean_wait"] / summary["baseline"]["mean_wait"]
    miss = max(0, low - true, true - high)
    print(
        f"  {grid.folder.name}: true {true:.1%}, plain {plain:.1%}, range {low:.1%} to {high:.1%}"
        + (", MISSED" if miss > NEAR else ""),
        flush=True,
    )
    return {"hidden": grid.hidden, "miss": miss, "width": high - low, "plain": abs(plain - true)}


def show_totals(grids):
    groups = {name: [name] for name in (*CAUSES, NOTHING)} | {"any cause": CAUSES}
    for name, causes in groups.items():
        if own := [one for one in grids if one["hidden"] in causes]:
            near, plain = (sum(one[key] <= NEAR for one in own) for key in ("miss", "plain"))
            print(
                f"{name}: of {len(own)}, the range is within 5 points in {near} and the plain "
                f"model in {plain}; median width {100 * median(o['width'] for o in own):.0f} points"
            )
