"""The searches in step functions agree with plain loops."""

import numpy as np
import pytest

from peergrid.scenarios.setup.waiting import steps


@pytest.mark.parametrize("size", [1, 2, 7, 64, 101])
def test_searches_agree_with_loops(size):
    rng = np.random.default_rng(size)
    values, lengths = rng.integers(0, 20, size).astype(float), rng.random(size)
    first, last = np.sort(rng.integers(0, size + 1, (2, 300)), axis=0)
    bounds = rng.choice([*range(-1, 22), np.inf], 300)
    ranges = [range(low, high) for low, high in zip(first, last, strict=True)]
    above = [[n for n in own if values[n] > most] for own, most in zip(ranges, bounds, strict=True)]

    edges = [found[-1] + 1 if found else low for found, low in zip(above, first, strict=True)]
    assert steps.after_last_above(values, first, last, bounds).tolist() == edges
    times = [lengths[found].sum() for found in above]
    assert steps.time_above(values, lengths, first, last, bounds) == pytest.approx(times)
    amounts = rng.random(300)
    covering = [amounts[(first <= n) & (n < last)] for n in range(size)]
    assert steps.total(first, last, amounts, size) == pytest.approx([c.sum() for c in covering])
    assert steps.largest(first, last, amounts, size).tolist() == [max([0, *c]) for c in covering]
