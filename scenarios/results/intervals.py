"""Means over seeds, with 95% confidence intervals by Student's t."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    margin: float | None  # None with fewer than two values

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Estimate":
        known = [value for value in values if value is not None]
        if len(known) < 2:
            return cls(known[0] if known else None, None)
        error = statistics.stdev(known) / math.sqrt(len(known))
        return cls(statistics.fmean(known), t_975(len(known) - 1) * error)

    def show(self, unit: str = "") -> str:
        """With three significant digits. The unit `%` takes a fraction."""
        if self.mean is None:
            return "-"
        factor = 100 if unit == "%" else 1
        size = max(abs(self.mean), self.margin or 0) * factor
        decimals = min(4, max(0, 2 - math.floor(math.log10(size)))) if size else 0
        figures = (self.mean,) if self.margin is None else (self.mean, self.margin)
        return " ± ".join(f"{figure * factor:,.{decimals}f}" for figure in figures) + unit


def t_975(freedom: int) -> float:
    # With t = sqrt(freedom) tan(angle), the density is proportional to cos(angle)^(freedom - 1).
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.append(0, (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum())
    return math.sqrt(freedom) * math.tan(float(np.interp(0.95 * mass[-1], mass, edges)))
