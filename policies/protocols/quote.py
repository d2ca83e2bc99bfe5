"""What a site expects for one job, which is the content of a bid. Times are microseconds."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct, structs

from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import SECOND
from peergrid.topology.routes import Link, Route


class Quote(Struct, frozen=True, array_like=True, gc=False):
    """A site's forecast for one job. Users' code is shown it as a `Bid`."""

    wait: int  # This is the approximate wait time (AWT).
    response: int  # This is the approximate response time (ART): the wait, the run and transfers.
    utilization: float  # This is the site's current utilization (CRU).
    inward: int  # The transfer of the job's input takes this long.
    added_wait: int  # If the site took this job, the next job would wait about this much longer.
    rank: float = 0.0  # The higher this is, the more the job wants the site.
    # A user's protocol may change fields of its `Bid` other than the three times. These are the
    # names and values of such fields.
    stated: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(
        cls, wait: int, run: int, width: int, idle: int, slots: int, inward: int, outward: int
    ) -> "Quote":
        """The quote for a job that takes `width` of a site's `slots`, of which `idle` are free.

        `inward` and `outward` are the times to transfer its input and output. The input is
        transferred while the job waits.
        """
        response = (wait if wait > inward else inward) + run + outward
        load = round(run * (width / slots))
        utilization = 1 - idle / slots
        return cls(wait, response, utilization, inward, load if load > inward else inward)

    def ranked(self, job: Job, machine: Machine, pace: float) -> "Quote":
        """A copy whose `rank` is the value of the job's rank expression at this machine."""
        forecasts = {"wait": self.wait / SECOND, "transfer": self.inward / SECOND, "pace": pace}
        forecasts["run"] = machine.duration(job, job.estimate) / SECOND
        return structs.replace(self, rank=machine.rank(job, forecasts))


def transfer_rate(route: Route, flows: Mapping[Link, int]) -> float:
    """The bytes a second that a new transfer would get along a route.

    Each link is taken to be shared equally between the new transfer and the transfers that already
    use it, which `flows` counts.
    """
    rate = inf
    for link, bandwidth in route:
        if (share := bandwidth / (flows[link] + 1) if link in flows else bandwidth) < rate:
            rate = share
    return rate


def transfer_times(job: Job, route: Route, flows: Mapping[Link, int]) -> tuple[int, int]:
    """How long the job's input and its output would each take along a route."""
    rate = transfer_rate(route, flows)
    return round(job.input / rate * SECOND), round(job.output / rate * SECOND)
