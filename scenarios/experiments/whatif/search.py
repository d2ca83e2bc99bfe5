"""Chooses the values to try, in a search for the least value of a key that meets a target.

The search first finds a *bracket*: one value that misses the target, and a larger one that meets
it. It then narrows the bracket by thirds. If the starting value already meets the target, the
search goes down in steps that are small at first, since an overloaded site is slow to simulate.

Waits do not fall steadily as a site grows. So if a value only just misses the target, a few smaller
values are tried too. The values depend only on the outcomes so far, so every engine tries the same
ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

# A larger value is tried only while the last one cut the figure to below this share.
_STILL_FALLING = 0.99
# A miss is near if its figure is at most `_NEAR` times the limit. Smaller values are then tried,
# until `_MISSES_IN_A_ROW` values in a row have missed.
_NEAR, _MISSES_IN_A_ROW = 1.15, 3
_MOST_TRIALS = 40  # After this many, the search only closes its bracket.
_DIGITS = 3  # A value that need not be whole has this many significant digits.
_LEAST_STEP = 0.01  # This is the smallest step for a value that need not be whole.
_MINUTE, _ROUND_TIMES = 60, (600, 3600)  # A duration of ten minutes or more is whole minutes.


@dataclass(frozen=True)
class Trial:
    """The outcome at one value: the target's figure, and how many jobs did not run.

    `floor` is what the figure would be if jobs waited for nothing but their holds.
    """

    figure: float | None
    not_run: int
    floor: float = 0


class Search:
    """The search under one model of the sites. See finding.py for the models.

    It begins at `start`, and tries the values in `beyond` in turn if that is too little. The caller
    puts the outcome of each value from `next_values` in `trials`. That is None for a value which
    the key cannot take.
    """

    def __init__(
        self,
        limit: float,
        start: float,
        beyond: Sequence[float],
        is_whole: bool,
        is_duration: bool = False,
    ) -> None:
        self._limit, self._start, self._beyond = limit, start, beyond
        self._is_whole, self._is_duration = is_whole, is_duration
        self.trials: dict[float, Trial | None] = {}

    def turns_jobs_away(self, trial: Trial) -> bool:
        """Return whether more jobs failed to run in this trial than in some other trial."""
        return trial.not_run > min(other.not_run for other in self.trials.values() if other)

    def meets(self, value: float) -> bool:
        trial = self.trials[value]
        if trial is None or trial.figure is None:
            return False
        return trial.figure <= self._limit and not self.turns_jobs_away(trial)

    @property
    def found(self) -> float | None:
        return min(filter(self.meets, self.trials), default=None)

    def next_values(self) -> list[float]:
        """Return the values to try next, which may run at once. There are none when it is done."""
        if not self.trials:
            return [self._start]
        if larger := self._larger():
            return larger
        if (found := self.found) is None:
            return []
        if not (below := [value for value in self.trials if value < found]):
            return self._smaller(found)
        return self._between(max(below), found) or self._below_a_near_miss(found)

    def _larger(self) -> list[float]:
        """Return the next of `beyond`, if it might meet the target or let more jobs run."""
        *others, last = (self.trials[value] for value in sorted(self.trials))
        untried = [value for value in self._beyond if value > max(self.trials)][:1]
        if not others or not (last and others[-1]):
            is_enough = self.found is not None and not (last and last.not_run)
            return [] if is_enough else untried
        earlier = others[-1]
        if last.not_run and last.not_run < earlier.not_run:
            return untried
        if self.found is not None or last.floor > self._limit:
            return []
        is_unknown = last.figure is None or earlier.figure is None or last.not_run < earlier.not_run
        is_falling = (last.figure or 0) < _STILL_FALLING * (earlier.figure or 0)
        return untried if is_unknown or is_falling else []

    def _smaller(self, found: float) -> list[float]:
        gap = max(self._start - found, self._start / 32, 0.5 if self._is_whole else _LEAST_STEP)
        return self._new([max(0, self._start - times * gap) for times in (2, 4)], -1, found)

    def _between(self, low: float, high: float) -> list[float]:
        if not self._is_whole and high - low <= _LEAST_STEP * max(high, 1):
            # Users ask for round times, so the least time limit that suits them is often round.
            times = [high // unit * unit for unit in _ROUND_TIMES if self._is_duration]
            return self._new(times, low, high)
        near = max(low - self._start, 1 if self._is_whole else _LEAST_STEP)
        far = high - self._start
        # The answer is more likely to be near the start than near a value that was far too large.
        if far > 8 * near:
            values = [self._start + near * (far / near) ** (n / 3) for n in (1, 2)]
        else:
            values = [low + (high - low) * n / 3 for n in (1, 2)]
        return self._new(values, low, high)

    def _below_a_near_miss(self, found: float) -> list[float]:
        if not self._is_whole or len(self.trials) >= _MOST_TRIALS:
            return []
        miss = self.trials[found - 1]
        if not miss or self.turns_jobs_away(miss) or (miss.figure or 0) > _NEAR * self._limit:
            return []
        return self._new([found - n for n in range(2, _MISSES_IN_A_ROW + 1)], -1, found)

    def _new(self, values: list[float], low: float, high: float) -> list[float]:
        """Round the values, and keep those between the bounds that have not been tried."""
        rounded = set(map(self._rounded, values))
        return sorted(value for value in rounded - set(self.trials) if low < value < high)

    def _rounded(self, value: float) -> float:
        if self._is_duration and value >= _ROUND_TIMES[0]:
            return round(value / _MINUTE) * _MINUTE
        return round(value) if self._is_whole else float(f"{value:.{_DIGITS}g}")
