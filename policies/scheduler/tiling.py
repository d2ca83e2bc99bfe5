"""Repacks waiting jobs and running jobs, so that fewer nodes stand idle.

The scheduler's key `tiling` turns on both kinds of repacking.
"""

from collections.abc import Collection, Sequence

from peergrid.policies.kernel.entry import Entry

# One pass tries to combine no more than this many waiting jobs.
MAX_TILES = 100


def best_fitting(tiles: Sequence[Entry], room: int) -> list[Entry]:
    """Return the jobs that together fill the most of `room`. Ties go to the earliest jobs."""
    sums = [1]  # Bit w of sums[n] is set if the widths of some of the last n jobs add up to w.
    for entry in reversed(tiles):
        sums.append((sums[-1] | sums[-1] << entry.width) & ((2 << room) - 1))
    goal, chosen = sums.pop().bit_length() - 1, []
    for entry in tiles:
        rest, without_it = sums.pop(), goal - entry.width
        if without_it >= 0 and rest >> without_it & 1:
            goal = without_it
            chosen.append(entry)
    return chosen


def repack_layers(running: Collection[Entry], layers: int, slots: int) -> None:
    """Move running jobs among the layers of time sharing, if that empties a layer."""
    movable = [entry for entry in running if entry.lane < layers]
    used = [sum(entry.width for entry in running if entry not in movable)] + [0] * (layers - 1)
    lanes = {}
    for entry in sorted(movable, key=lambda entry: -entry.width):
        lane = next((n for n in range(layers) if used[n] + entry.width <= slots), None)
        if lane is None:
            return
        used[lane] += entry.width
        lanes[entry] = lane
    if len(set(lanes.values())) < len({entry.lane for entry in movable}):
        for entry, lane in lanes.items():
            entry.lane = lane
