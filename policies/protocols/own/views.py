"""The jobs, bids and outcomes that users' code is shown.

Sites are names, times are seconds, and sizes are bytes. The internal job uses site numbers and
microseconds instead. A module that needs both classes refers to the internal one as `model.Job`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from peergrid.policies.model import job as model

Seconds = Annotated[float, "seconds"]  # A parameter of this type also takes a value like "5m".


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """What a scheduler knows of a job. It does not include the job's true run time."""

    id: int
    """A number that is unique in the grid. It is not the id that the workload gave the job."""
    home: str
    """The site where the job was submitted."""
    submit: float
    """When the job was submitted or, if it was held, when it became eligible."""
    cpus: int
    """The CPUs that the job asks for."""
    estimate: float
    """How long the job is expected to run at most."""
    memory: int
    """The memory that the job asks for, in all."""
    input: int
    """The size of the job's input."""
    output: int
    """The size of the job's output."""
    user: str
    """The job's user, or empty."""
    account: str
    """The job's VO and then its groups, as in `atlas/higgs`, or empty."""
    queue: str
    """The queue that the job names, or empty."""
    priority: float
    """The priority that the job states, or 0."""
    gpus: float = 0
    """The GPUs that the job asks for. It is a fraction if the job shares a GPU."""
    rank: str = ""
    """The job's expression for how much it wants a site, or empty."""
    bag: str = ""
    """The name of the job's bag, or empty. A bag's jobs have one home, and share its name."""
    parents: tuple[int, ...] = ()
    """The `id` of each job that this one had to wait for."""
    deadline: float | None = None
    """The time by which the job is due, or None."""
    # This is the internal job, with all that it asks for. A site that gets the job in a message
    # needs it to tell whether the job fits.
    whole: model.Job | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Bid:
    """What a site expects for a job that fits it."""

    site: str
    """The site that bids."""
    wait: float
    """How long the job would wait there."""
    response: float
    """The time until the job's result would be home: the wait, the run and the transfers."""
    transfer: float
    """How long the transfer of the job's input would take."""
    utilization: float
    """The share of the site that is in use now, from 0 to 1."""
    cpus: int
    """All the CPUs that the site has."""
    speed: float
    """The site's speed."""
    price: float
    """The mean price of a CPU-second over the forecast run."""
    run: float = 0.0
    """The job's estimate at this site's speed."""
    energy: float | None = None
    """The kWh that the job would add to the site's idle use, or None if it states no watts."""
    carbon: float | None = None
    """The mean grams of carbon for each kWh over the forecast run, or None if not stated."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a job ended. `site`, `wait` and `runtime` are None if no attempt gave a result."""

    state: str
    """The job's final state, as in `jobs.csv`."""
    site: str | None
    """The site of the attempt that gave the result."""
    wait: float | None
    """The time from when the job was eligible until that attempt started."""
    runtime: float | None
    """How long that attempt ran."""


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
