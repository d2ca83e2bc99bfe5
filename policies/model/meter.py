"""The power that a site's nodes draw, and the site's carbon intensity and price over time.

A `Meter` may hold a year of values. So it is kept apart from `Machine`, which travels in messages.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from peergrid.policies.model.nodes.cluster import Numbers
from .job import Job
from .machine import Machine
from .timebase import HOUR, NEVER

# This is one kilowatt-hour in watt-microseconds.
KWH = 1000 * HOUR
Reals = NDArray[np.float64]


class Watts(NamedTuple):
    """The power that one node draws when it is idle, and when it is fully busy.

    Between those two, the power rises in proportion to the share of the node that is in use.
    """

    idle: float
    busy: float


@dataclass(frozen=True, eq=False)
class StepSeries:
    """A value that changes in steps over time.

    Each value holds until the time of the next. The first and the last values hold beyond the ends.
    """

    times: Numbers
    values: Reals
    # The file that the series was read from has data for this span of time.
    covers: tuple[int, int] = (-NEVER, NEVER)
    # This is the name of that file.
    name: str = ""
    # If the file has dates, this is the date at time zero, in seconds since 1970.
    zero: float | None = None
    # If the series repeats, it begins again after this long.
    period: int = 0

    @classmethod
    def constant(cls, value: float) -> "StepSeries":
        return cls(np.zeros(1, np.int64), np.array([value], float))

    def integral(self, start: ArrayLike, end: ArrayLike) -> Reals:
        """The values summed over each span, in value-microseconds.

        For a span within one step, the result is the value times the length, which loses no
        precision.
        """
        start, end = np.asarray(start), np.asarray(end)
        if not self.period:
            return self._integral(start, end)
        zero = self.times[0]
        before, since = divmod(start - zero, self.period)
        rounds, until = divmod(end - zero, self.period)
        each = self._integral(zero, zero + self.period)
        total: Reals = self._integral(zero + since, zero + until) + (rounds - before) * each
        return total

    def mean(self, start: int, end: int) -> float:
        if self.period:
            back = (start - int(self.times[0])) // self.period * self.period
            start, end = start - back, end - back
        is_one_round = not self.period or end <= self.times[0] + self.period
        if is_one_round and (step := self._step(start)) == self._step(max(start, end - 1)):
            return float(self.values[step])
        return float(self.integral(start, end)) / (end - start)

    def _integral(self, start: Numbers, end: Numbers) -> Reals:
        times, values = self.times, self.values
        first, last = self._step(start), self._step(end)
        whole = self._totals[last] - self._totals[first]
        across = whole + values[last] * (end - times[last]) - values[first] * (start - times[first])
        return np.where(first == last, values[first] * (end - start), across)

    def _step(self, times: ArrayLike) -> Numbers:
        return self.times[1:].searchsorted(np.asarray(times), "right")

    @cached_property
    def _totals(self) -> Reals:
        return np.append(0, (self.values[:-1] * np.diff(self.times)).cumsum())


@dataclass(frozen=True)
class Meter:
    """One site's power, carbon and varying price."""

    # This has an entry for each node type. A site without node types has one entry.
    watts: tuple[Watts, ...] = ()
    # Carbon is in grams for each kilowatt-hour.
    carbon: StepSeries | None = None
    # This is the price of a CPU-second, if that varies. A fixed price is in the `Machine`.
    price: StepSeries | None = None

    def outlook(self, machine: Machine, job: Job, start: int, run: int) -> dict[str, Any]:
        """Return the `energy`, `carbon` and `price` of a `Bid`, for a run from `start`."""
        return {
            "energy": self._energy(machine, job, run),
            "carbon": self.carbon.mean(start, start + run) if self.carbon else None,
            "price": self.price.mean(start, start + run) if self.price else machine.price,
        }

    def _energy(self, machine: Machine, job: Job, run: int) -> float | None:
        """Return the kWh that the job would use beyond what its nodes use when idle.

        The job is taken to run on the type of node that the scheduler would choose first.
        """
        if not self.watts:
            return None
        fit = machine.fit(job)
        if not (fit and machine.cluster):
            idle, busy = self.watts[0]
            return (busy - idle) * job.request.cpus / machine.cpus_per_node * run / KWH
        cluster, watts = machine.cluster, 0.0
        for shape, part in zip(fit.shapes, job.request.components or [job.request], strict=True):
            number = min(shape.ranges, key=lambda nodes: nodes.rank).kind
            kind, (idle, busy) = cluster.types[number], self.watts[number]
            watts += (busy - idle) * max(part.cpus / kind.cpus, part.gpu_amount / (kind.gpus or 1))
        return watts * run / KWH
