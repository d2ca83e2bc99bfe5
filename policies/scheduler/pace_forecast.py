"""How fast work really goes at a site, forecast from the jobs that have left it."""

from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean, median

MEMORY = 16  # jobs
_METHODS: tuple[Callable[[Sequence[float]], float], ...] = (fmean, median, lambda seen: seen[-1])


class PaceForecast:
    """As in the Network Weather Service, the method with the least error so far is believed."""

    def __init__(self) -> None:
        self.pace = 1.0  # work done over the time that it took
        self.has_begun = False  # It need hear of no job until one has been slowed.
        self._seen: deque[float] = deque(maxlen=MEMORY)
        self._guesses = [self.pace] * len(_METHODS)
        self._errors = [0.0] * len(_METHODS)

    def observe(self, pace: float) -> None:
        self.has_begun = True
        self._errors = [e + abs(g - pace) for e, g in zip(self._errors, self._guesses, strict=True)]
        self._seen.append(pace)
        self._guesses = [method(self._seen) for method in _METHODS]
        self.pace = max(self._guesses[self._errors.index(min(self._errors))], 1e-3)
