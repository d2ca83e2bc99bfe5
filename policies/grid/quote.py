"""What a site expects for a job: the content of a bid."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from policies.job import Job
from policies.timebase import from_seconds

Link = tuple[int, int]


class Quote(Struct, frozen=True, array_like=True, gc=False):
    wait: int  # AWT
    response: int  # ART
    utilization: float  # CRU
    inward: int  # the input transfer
    burden: int  # about how much later the next job would be if this one came

    @classmethod
    def of(
        cls, wait: int, run: int, share: float, utilization: float, inward: int, outward: int
    ) -> "Quote":
        """`share` is the part of the machine that the job takes; the last two are transfers."""
        response = max(wait, inward) + run + outward
        return cls(wait, response, utilization, inward, max(round(run * share), inward))


def transfer_times(
    job: Job, route: Iterable[tuple[Link, float]], flows: Mapping[Link, int]
) -> tuple[int, int]:
    """For input and output, taking each link's rate as its bandwidth over known flows + 1."""
    rate = min([bandwidth / (flows.get(link, 0) + 1) for link, bandwidth in route])
    return from_seconds(job.input / rate), from_seconds(job.output / rate)
