"""Searches in a step function, for all the jobs of a log at once.

A step function is an array with a value for each span between two successive events. A range of
steps includes its first and excludes its last. Each search makes a logarithmic number of passes
over whole arrays, so its cost does not depend on how long the jobs waited.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]


def total(first: Indices, last: Indices, amounts: Floats, steps: int) -> Floats:
    """Return, for each step, the sum of the amounts whose ranges cover it."""
    changes = np.bincount(first, amounts, steps + 1) - np.bincount(last, amounts, steps + 1)
    return changes[:steps].cumsum(dtype=float)


def largest(first: Indices, last: Indices, amounts: Floats, steps: int) -> Floats:
    """Return, for each step, the largest of the amounts whose ranges cover it, or else 0."""
    # Two blocks of the same power of two cover any range. Blocks are halved down to single steps.
    powers, result = np.frexp(np.maximum(last - first, 0))[1] - 1, np.zeros(steps)
    for power in range(powers.max(initial=-1), -1, -1):
        size, own = 1 << power, np.flatnonzero(powers == power)
        result[size:] = np.maximum(result[size:], result[:-size])
        np.maximum.at(result, first[own], amounts[own])
        np.maximum.at(result, last[own] - size, amounts[own])
    return result


def after_last_above(values: Floats, first: Indices, last: Indices, bounds: Floats) -> Indices:
    """Find the last step of each range whose value is above that range's bound.

    Return the step after it, or the range's first step if there is no such step.
    """
    maxima = [values]
    while len(below := maxima[-1]) > 1:
        maxima.append(np.maximum(below[:-1:2], below[1::2]))
    # Each search skips ever larger blocks until one has a value above its bound, and then descends.
    edge, searching, stopped = last.copy(), np.flatnonzero(last > first), []
    for power, blocks in enumerate(maxima):
        at = edge[searching] >> power
        is_odd = (at & 1).astype(bool)
        is_above = is_odd & (blocks[at - 1] > bounds[searching])
        edge[searching[is_odd & ~is_above]] -= 1 << power
        stopped.append(searching[is_above])
        searching = searching[~is_above & (edge[searching] > first[searching])]
    for power in range(len(maxima) - 2, -1, -1):
        searching = np.concatenate([searching, stopped[power + 1]])
        is_below = maxima[power][(edge[searching] >> power) - 1] <= bounds[searching]
        edge[searching[is_below]] -= 1 << power
    return np.maximum(edge, first)


def time_above(
    values: Floats, lengths: Floats, first: Indices, last: Indices, bounds: Floats
) -> Floats:
    """For each range, return the total length of its steps whose values are above its bound."""
    # This is a wavelet matrix. Each pass sorts the steps by one more bit of their values' ranks.
    result, asked = np.zeros(len(first)), np.flatnonzero(last > first)
    levels, wanted = np.unique(bounds[asked], return_inverse=True)
    ranks, first, last = levels.searchsorted(values).astype(np.int32), first[asked], last[asked]
    found = np.zeros(len(asked))
    for bit in range(len(levels).bit_length() - 1, -1, -1):
        is_set, follows_ones = (ranks & (1 << bit)) > 0, (wanted & (1 << bit)) > 0
        ones, zeros = np.flatnonzero(is_set), np.flatnonzero(~is_set)
        ones_before, time = running(is_set).astype(np.intp), running(lengths[ones])
        low, high = ones_before[first], ones_before[last]
        found += (time[high] - time[low]) * ~follows_ones
        first = np.where(follows_ones, len(zeros) + low, first - low)
        last = np.where(follows_ones, len(zeros) + high, last - high)
        order = np.concatenate([zeros, ones])
        ranks, lengths = ranks[order], lengths[order]
    result[asked] = found
    return result


def crossings(first: Indices, last: Indices, points: Indices) -> tuple[Indices, Indices]:
    """Pair each range with each of the sorted `points` that lie in it.

    Return two arrays, which have the index of the range and the index of the point for each pair.
    """
    low = points.searchsorted(first)
    counts = (points.searchsorted(last) - low).clip(0)
    ranges = np.repeat(np.arange(len(first)), counts)
    return ranges, np.arange(len(ranges)) + (low + counts - counts.cumsum())[ranges]


def running(values: Floats | Flags) -> Floats:
    """Return the sum of the values before each step, and then the sum of them all."""
    sums = np.zeros(len(values) + 1)
    np.cumsum(values, out=sums[1:])
    return sums


def spans(flags: Flags) -> tuple[Indices, Indices]:
    """Return the ranges of steps in which the flag is set."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]
