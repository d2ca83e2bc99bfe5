"""The jobs, bids and outcomes that users' code is shown.

Sites are names, times are seconds, and sizes are bytes. Where a module also needs the internal job,
which is in numbers and microseconds, it calls that `model.Job`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from peergrid.policies.model import job as model

Seconds = Annotated[float, "seconds"]  # A parameter of this type also takes a value like "5m".


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """What a scheduler knows of a job. It does not include the job's true run time."""

    id: int  # This is unique in the grid, and is not the id that the workload gave.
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
    gpus: float = 0  # This is a fraction if the job shares a GPU.
    rank: str = ""  # This is the job's expression for how much it wants a site, or empty.
    # This is the internal job, with all that it asks for. A site that gets the job in a message
    # needs it to tell whether the job fits.
    whole: model.Job | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Bid:
    """What a site expects for a job that fits it."""

    site: str
    wait: float
    response: float  # This covers the wait, the run at this site's speed, and the transfers.
    transfer: float  # The transfer of the job's input takes this long.
    utilization: float
    cpus: int
    speed: float
    price: float  # This is the mean price of a CPU-second over the forecast run.
    run: float = 0.0  # This is the job's estimate at this site's speed.
    # If the site states its watts, this is the kWh that the job adds to the site's idle use.
    energy: float | None = None
    # If the site states its carbon, this is the mean of grams a kWh over the forecast run.
    carbon: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a job ended. `site`, `wait` and `runtime` are None if no attempt gave a result."""

    state: str
    site: str | None
    wait: float | None  # This is from when the job was eligible until its last attempt started.
    runtime: float | None  # The last attempt ran for this long.


class JobList(Sequence[Job]):
    """A read-only list of jobs that is quick to count or search, however long it is."""

    def __init__(self, jobs: Mapping[int, model.Job], view: Callable[[model.Job], Job]) -> None:
        self._jobs, self._view = jobs, view

    def __len__(self) -> int:
        return len(self._jobs)

    def __contains__(self, job: object) -> bool:
        return isinstance(job, Job) and job.id in self._jobs

    def __iter__(self) -> Iterator[Job]:
        # The loop runs over a copy, since its body may place the jobs.
        return map(self._view, list(self._jobs.values()))

    def __getitem__(self, index: Any) -> Any:
        found = list(self._jobs.values())[index]
        return list(map(self._view, found)) if isinstance(index, slice) else self._view(found)

    def __repr__(self) -> str:
        return repr(list(self))
