"""What users' code is shown. Sites are names, times seconds, and sizes bytes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from peergrid.policies.model import job as model

Seconds = Annotated[float, "seconds"]  # as the type of a parameter, it also takes "5m"


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """`peergrid.Job`: what a scheduler knows of a job. Its true run time is not among that."""

    id: int  # unique in the grid
    home: str
    submit: float
    cpus: int
    estimate: float
    memory: int
    input: int
    output: int
    user: str
    account: str
    queue: str
    priority: float
    gpus: float = 0  # a fraction for one that it shares
    rank: str = ""  # its expression for how much it wants a site
    # All that it asks for, so that a site which gets it in a message can tell whether it fits.
    whole: model.Job | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Bid:
    """What a site that fits a job expects for it."""

    site: str
    wait: float
    response: float  # the wait, the run at this site's speed, and the transfers
    transfer: float  # of the input
    utilization: float
    cpus: int
    speed: float
    price: float  # of a CPU-second; like carbon, the mean over the forecast run
    run: float = 0.0  # the job's estimate at this site's speed
    energy: float | None = None  # the kWh that the job adds to idling, if the site states watts
    carbon: float | None = None  # grams a kWh, if the site states them


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """`peergrid.Outcome`: how a job ended. The last three are None if no attempt gave a result."""

    state: str
    site: str | None
    wait: float | None  # from when it was eligible to the start of its last attempt
    runtime: float | None  # of that attempt


class JobList(Sequence[Job]):
    """Read-only, and quick to count or search however long a queue is."""

    def __init__(self, jobs: Mapping[int, model.Job], view: Callable[[model.Job], Job]) -> None:
        self._jobs, self._view = jobs, view

    def __len__(self) -> int:
        return len(self._jobs)

    def __contains__(self, job: object) -> bool:
        return isinstance(job, Job) and job.id in self._jobs

    def __iter__(self) -> Iterator[Job]:
        return map(self._view, list(self._jobs.values()))  # a copy, as the loop may place them

    def __getitem__(self, index: Any) -> Any:
        found = list(self._jobs.values())[index]
        return list(map(self._view, found)) if isinstance(index, slice) else self._view(found)

    def __repr__(self) -> str:
        return repr(list(self))
