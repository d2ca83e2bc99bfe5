"""Means over seeds or windows, with 95% confidence intervals by Student's t."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

MOST_DECIMALS = 4
_SHARES = ("_share", "utilization", "_load")
_NOISE = 1e-9  # of floating point, relative to the mean


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    interval: tuple[float, float] | None = None  # None unless there are values that differ

    @classmethod
    def of(
        cls, values: Iterable[float | None], least: float = 0, most: float = math.inf
    ) -> "Estimate":
        """The interval is cut off at the least and the most that the quantity can be."""
        known = [value for value in values if value is not None]
        if len(known) < 2:
            return cls(known[0] if known else None)
        mean, error = statistics.fmean(known), statistics.stdev(known) / math.sqrt(len(known))
        if error <= _NOISE * abs(mean):
            return cls(mean)
        margin = t_975(len(known) - 1) * error
        return cls(mean, (max(mean - margin, least), min(mean + margin, max(most, *known))))

    @classmethod
    def of_figure(cls, name: str, values: Iterable[float | None]) -> "Estimate":
        """For a key of summary.json, or a column of sweep.csv."""
        if name.startswith("metrics.") or name == "cost":  # these may be negative
            return cls.of(values, least=-math.inf)
        return cls.of(values, most=1 if name.endswith(_SHARES) else math.inf)

    def show(self, unit: str = "") -> str:
        """With three significant digits, or more for a narrow interval. `%` takes a fraction."""
        if self.mean is None:
            return "-"
        factor = 100 if unit == "%" else 1
        mean, low, high = (end * factor for end in (self.mean, *(self.interval or [self.mean] * 2)))
        margin = max(mean - low, high - mean)
        decimals = _decimals(max(abs(mean), margin), 3)
        if not round(margin, MOST_DECIMALS):
            return f"{mean:,.{decimals}f}{unit}"
        digits = f",.{max(decimals, _decimals(margin, 1))}f"
        if math.isclose(mean - low, high - mean, rel_tol=1e-6):
            return f"{mean:{digits}} ± {margin:{digits}}{unit}"
        return f"{mean:{digits}}{unit} ({low:{digits}} to {high:{digits}})"


def _decimals(size: float, significant: int) -> int:
    wanted = significant - 1 - math.floor(math.log10(size)) if size else 0
    return min(MOST_DECIMALS, max(0, wanted))


@cache
def t_975(freedom: int) -> float:
    # With t = sqrt(freedom) tan(angle), the density is proportional to cos(angle)^(freedom - 1).
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.append(0, (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum())
    return math.sqrt(freedom) * math.tan(float(np.interp(0.95 * mass[-1], mass, edges)))
