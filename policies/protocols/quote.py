"""What a site expects for a job: the content of a bid."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct, structs

from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import SECOND
from peergrid.topology.routes import Link, Route


class Quote(Struct, frozen=True, array_like=True, gc=False):
    wait: int  # the approximate wait time (AWT)
    response: int  # the approximate response time (ART)
    utilization: float  # the current utilization (CRU)
    inward: int  # the input transfer
    added_wait: int  # about how much later the next job would be if this one came
    rank: float = 0.0  # how much the job wants the site
    stated: tuple[tuple[str, float], ...] = ()  # what else a user's protocol changed in its bid

    @classmethod
    def of(
        cls, wait: int, run: int, width: int, idle: int, slots: int, inward: int, outward: int
    ) -> "Quote":
        """For a job that takes `width` of the `slots`. The last two are its transfers."""
        response = (wait if wait > inward else inward) + run + outward
        load, utilization = round(run * (width / slots)), 1 - idle / slots
        return cls(wait, response, utilization, inward, load if load > inward else inward)

    def ranked(self, job: Job, machine: Machine, pace: float) -> "Quote":
        forecasts = {"wait": self.wait / SECOND, "transfer": self.inward / SECOND, "pace": pace}
        forecasts["run"] = machine.duration(job, job.estimate) / SECOND
        return structs.replace(self, rank=machine.rank(job, forecasts))


def transfer_rate(route: Route, flows: Mapping[Link, int]) -> float:
    """In bytes a second, taking each link's rate as its bandwidth over known flows + 1."""
    rate = inf
    for link, bandwidth in route:
        if (share := bandwidth / (flows[link] + 1) if link in flows else bandwidth) < rate:
            rate = share
    return rate


def transfer_times(job: Job, route: Route, flows: Mapping[Link, int]) -> tuple[int, int]:
    """For input and output."""
    rate = transfer_rate(route, flows)
    return round(job.input / rate * SECOND), round(job.output / rate * SECOND)
