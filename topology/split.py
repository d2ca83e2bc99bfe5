"""Sharing sites out among actors."""

from collections.abc import Sequence


def split(weights: Sequence[int], groups: int) -> list[list[int]]:
    """Cut the sites into runs of about equal weight, none empty.

    Rings, lattices and small worlds number partners closely, so runs keep them together.
    """
    groups = min(groups, len(weights))
    runs: list[list[int]] = [[]]
    total, carried = sum(weights), 0
    for site, weight in enumerate(weights):
        is_full = (2 * carried + weight) * groups > 2 * total * len(runs)
        must_cut = len(weights) - site <= groups - len(runs)
        if runs[-1] and len(runs) < groups and (is_full or must_cut):
            runs.append([])
        runs[-1].append(site)
        carried += weight
    return runs
