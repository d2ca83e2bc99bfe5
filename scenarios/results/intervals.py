"""Works out means over seeds or windows, with 95% confidence intervals by Student's t.

A sweep repeats each run either with several seeds, or on several *windows*, which are spans of time
in the logs.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

MOST_DECIMALS = 4
_SHARES = ("_share", "utilization", "_load")
_NOISE = 1e-9  # An error below this share of the mean comes from rounding alone.


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. The mean is None if there are no values."""

    mean: float | None
    interval: tuple[float, float] | None = None  # It is None unless there are values that differ.

    @classmethod
    def of(
        cls,
        values: Iterable[float | None],
        least: float = 0,
        most: float = math.inf,
        weights: Sequence[float] | None = None,
    ) -> "Estimate":
        """Estimate the mean of the values. The interval is cut off at `least` and `most`.

        Without `weights`, each value comes from one seed, and the values are independent. With
        `weights`, each value comes from one window, and the values must be in order of time.
        """
        values = list(values)
        given = zip(values, [1.0] * len(values) if weights is None else weights, strict=True)
        pairs = [(value, weight) for value, weight in given if value is not None and weight]
        known, sizes = [value for value, _ in pairs], [weight for _, weight in pairs]
        if len(known) < 2:
            return cls(known[0] if known else None)
        mean, usual_size = statistics.fmean(known, sizes), statistics.fmean(sizes)
        residuals = np.array([(value - mean) * size / usual_size for value, size in pairs])
        error = float(residuals.std(ddof=1)) / math.sqrt(len(known))
        if error <= _NOISE * abs(mean):
            return cls(mean)
        if weights is not None:
            error *= _widening(residuals)
        margin = t_975(len(known) - 1) * error
        return cls(mean, (max(mean - margin, least), min(mean + margin, max(most, *known))))

    @classmethod
    def of_figure(
        cls, name: str, values: Iterable[float | None], weights: Sequence[float] | None = None
    ) -> "Estimate":
        """Estimate the mean of a figure, and keep its interval within the figure's bounds.

        `name` is the figure's key in summary.json, or its column in sweep.csv.
        """
        may_be_negative = name.startswith("metrics.") or name.endswith("_change") or name == "cost"
        if may_be_negative:
            return cls.of(values, least=-math.inf, weights=weights)
        return cls.of(values, most=1 if name.endswith(_SHARES) else math.inf, weights=weights)

    def show(self, unit: str = "") -> str:
        """Format the estimate with three significant digits, or more if the interval is narrow.

        With the unit `%`, the estimate is taken as a fraction and multiplied by 100.
        """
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


def _widening(residuals: NDArray[np.float64]) -> float:
    """Return the factor by which an interval over windows must be widened.

    A backlog makes each window resemble the one before it, so two windows tell less than two
    independent values would. This is the usual factor for a first-order autoregression.
    """
    count = len(residuals)
    correlation = float(residuals[1:] @ residuals[:-1] / (residuals @ residuals))
    # A short series understates the correlation by about this much.
    correlation += (1 + 3 * correlation) / count
    correlation = min(max(correlation, 0), (count - 1) / (count + 1))
    return math.sqrt((1 + correlation) / (1 - correlation))


def _decimals(size: float, significant: int) -> int:
    wanted = significant - 1 - math.floor(math.log10(size)) if size else 0
    return min(MOST_DECIMALS, max(0, wanted))


@cache
def t_975(freedom: int) -> float:
    """Return the 97.5th percentile of Student's t with that many degrees of freedom."""
    # With t = sqrt(freedom) tan(angle), the density is proportional to cos(angle)^(freedom - 1).
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.append(0, (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum())
    return math.sqrt(freedom) * math.tan(float(np.interp(0.95 * mass[-1], mass, edges)))
