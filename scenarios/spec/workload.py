"""The keys of a site's `workload`, which is a log, the Lublin model, or a bag of equal jobs."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    model_validator,
)

from peergrid.scenarios.errors import unknown
from . import fields
from .fields import (
    Count,
    Duration,
    Fraction,
    Name,
    Period,
    Positive,
    Several,
    Table,
    features,
    one_of,
)
from .moments import Moment

_GroupName = str | int
Jobs = Annotated[Count, Field(le=fields.MAX_JOBS)]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_weights(value: Any) -> Any:
    return dict.fromkeys(map(str, value), 1) if isinstance(value, list) else value


def _joined(separator: str) -> BeforeValidator:
    def join(value: Any) -> Any:
        return separator.join(map(str, value)) if isinstance(value, list) else value

    return BeforeValidator(join, json_schema_input_type=str | list[str])


def _whole_or_part(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("write a whole number, or a fraction of one GPU")
    return gpus if gpus % 1 else int(gpus)


_Gpus = Annotated[
    fields.Number,
    Field(ge=0, le=10**9),
    AfterValidator(_whole_or_part),
    PlainSerializer(lambda gpus: gpus),  # This keeps a whole number from being written as 2.0.
]
_Features = Annotated[Name, AfterValidator(features), _joined("&")]
_GroupNames = Annotated[
    list[Name], BeforeValidator(_as_list, json_schema_input_type=_GroupName | list[_GroupName])
]
_VoWeights = Annotated[
    dict[Name, Positive],
    BeforeValidator(_as_weights, json_schema_input_type=list[Name] | dict[Name, Positive]),
]


class Source(Table):
    """The keys that every workload has.

    Each key except `warm_up` is a default, for the jobs that state no value of their own.
    """

    warm_up: Duration | None = None
    """Overrides `workload.warm_up` for this site."""
    memory: fields.Size | None = None
    """A job's memory, over all its nodes."""
    disk: fields.Size | None = None
    """The disk space that a job needs."""
    input: fields.Size | None = None
    """The size of a job's input."""
    output: fields.Size | None = None
    """The size of a job's output."""
    requires: fields.Labels = Field(default_factory=dict)
    """The attributes that a site must have to run a job, such as `{ os = "linux" }`."""
    requirements: fields.Expression | None = None
    """An expression that a site must satisfy to run a job, such as `site.gpus >= 2`."""
    rank: fields.Expression | None = None
    """An expression that gives each site a score. A job goes to the sites with the highest
    score."""
    user: Name | None = None
    """A job's user."""
    vo: Name | None = None
    """A job's virtual organization (VO), which Slurm calls its account."""
    group: Name | None = None
    """A job's group within its VO. It may be a path, such as `higgs/fits`."""
    queue: Name | None = None
    """The queue or the reservation that a job asks for."""
    qos: Name | None = None
    """The quality of service that a job asks for."""
    priority: fields.Number | None = None
    """A job's own static priority."""
    preemptible: bool | None = None
    """Whether a job may be preempted. By default, it may."""
    not_before: Moment | None = None
    """A job's home site holds the job back until this time."""
    min_cpus: Several | None = None
    """The fewest CPUs to which a job can shrink."""
    max_cpus: Several | None = None
    """The most CPUs to which a job can grow."""
    gpus: _Gpus | None = None
    """A job's GPUs, over all its nodes: a whole number, or a fraction of one GPU."""
    gpu_shards: Count | None = None
    """The shards of GPUs that a job asks for."""
    gpu_type: Annotated[Name, AfterValidator(str.lower)] | None = None
    """The type of GPU that a job needs. With commas, any of those types will do."""
    partition: Annotated[Name, _joined(",")] | None = None
    """The partition that a job asks for, or several of which any will do."""
    features: _Features | None = None
    """The features that a job's nodes must have, such as `"ib&(a|b)"`."""
    exclusive: bool | None = None
    """Whether a job takes whole nodes."""


class ReadingKeys(Table):
    """How logs are read. Write these keys under `[workload]` to apply them to every log, or in one
    site's workload."""

    split: str | None = None
    """A column of the log. Each value in that column becomes a site of its own."""
    timezone: str | None = None
    """The time zone of dates that have no zone of their own, such as `"Europe/Stockholm"`. By
    default, it is UTC."""
    columns: dict[str, str] | None = None
    """Maps the names of peergrid's columns to the headings in a job table, as in
    `{ estimate = "Limit in minutes" }`. An empty heading leaves that column out."""
    overruns: Annotated[str, one_of(["stop", "run"])] | None = None
    """Whether jobs that outlast their estimates `stop` there or `run` on. By default they stop,
    unless their file shows that they ran on."""
    align: bool | None = None
    """Whether logs are moved by whole weeks so that they begin together. By default, logs with
    dates are moved if one log ends more than a day before another begins."""


class LogFile(Source, ReadingKeys):
    """Jobs from a log or a table. Keys such as `memory` give a value to the jobs that state none.
    See docs/simulate/workloads.md."""

    file: fields.File
    """The log, the job table, or a folder that `peergrid collect` wrote."""
    vos: dict[Name, _GroupNames] | None = None
    """For each virtual organization (VO), the log's groups that belong to it:
    `{ atlas = [1, 4], cms = 7 }`."""
    copies: Annotated[Jobs, Field(ge=1)] | None = None
    """How many copies of the file's workflow arrive. Without `every` or `mean_gap`, they all arrive
    at once. See docs/simulate/workflows.md."""
    duration: Period | None = None
    """For how long copies of the file's workflow arrive, in place of a number of `copies`."""
    every: Period | None = None
    """The fixed time between two copies."""
    mean_gap: Period | None = None
    """The mean time between two copies, which then arrive at random."""
    mix: Annotated[list[fields.File], Field(min_length=1)] | None = None
    """More files of workflows. Each copy is then of `file` or of one of these, with equal
    chances."""

    @property
    def files(self) -> list[Path]:
        return [self.file, *(self.mix or ())]

    @property
    def is_stream(self) -> bool:
        return bool(self.copies or self.duration)

    @model_validator(mode="after")
    def _stream_is_determined(self) -> Self:
        if self.copies and self.duration:
            raise ValueError("give copies or duration, and not both")
        if self.every and self.mean_gap:
            raise ValueError("give every for fixed gaps or mean_gap for random ones, and not both")
        gap = "every" if self.every else "mean_gap" if self.mean_gap else None
        if (gap or self.mix) and not self.is_stream:
            raise ValueError(f"{gap or 'mix'} needs a number of copies, or a duration")
        if self.duration and not gap:
            raise ValueError("duration needs the time between copies: every, or mean_gap")
        if (self.copies or 0) * (self.every or self.mean_gap or 0) > fields.MAX_SECONDS:
            raise ValueError(f"the copies would arrive over more than {fields.MAX_SECONDS:g} s")
        return self


class Model(Source):
    """The keys of every workload that is drawn from a model."""

    vos: _VoWeights | None = None
    """The virtual organizations (VOs) from which each job's VO is drawn at random. Give a list, or
    a table of weights such as `{ atlas = 3, cms = 1 }`. One user's jobs stay in one VO."""


class Lublin(Model):
    """Jobs from the model of Lublin and Feitelson. Give `duration` or `jobs`, and at most two of
    `duration`, `jobs` and `load`."""

    model: Literal["lublin"]
    """Selects this model."""
    duration: Period | None = None
    """The span of time in which jobs are submitted."""
    load: Annotated[Positive, Field(le=1000)] | None = None
    """The jobs' work divided by the site's capacity. It scales only the gaps between
    submissions."""
    jobs: Jobs | None = None
    """How many jobs are drawn."""
    mean_work: Annotated[float, Field(gt=0, le=1e12)] | None = None
    """The mean CPU-seconds of a job. Run times are scaled to it."""
    nodes: Several | None = None
    """The number of nodes for which the jobs' sizes and the `load` are worked out. By default, it
    is the site's number of nodes."""
    estimates: Annotated[str, one_of(["exact", "inflated"])] = "exact"
    """Whether a job's estimate is its `exact` run time, or is `inflated` to between 1 and 5 times
    that."""
    daily_cycle: bool | None = None
    """Overrides `workload.daily_cycle` for this site."""
    users: Annotated[Several, Field(le=10**6)] | None = None
    """How many users there are, named `u1` and up. User number n submits jobs in proportion to 1 /
    n."""
    urgent: Fraction | None = None
    """The share of jobs that get a priority of 10."""

    @model_validator(mode="after")
    def _is_determined(self) -> Self:
        if self.duration is None and self.jobs is None:
            raise ValueError("the lublin model needs a duration, or a number of jobs")
        if None not in (self.duration, self.jobs, self.load):
            raise ValueError("duration and jobs already fix the load: leave out one of the three")
        return self


class Bag(Model):
    """A number of equal jobs, which are submitted together."""

    model: Literal["bag"]
    """Selects this model."""
    jobs: Jobs
    """How many jobs there are."""
    runtime: Period
    """Each job's run time."""
    cpus: Several = 1
    """Each job's CPUs."""
    estimate: Period | None = None
    """Each job's time limit. By default, it is the run time."""
    at: Moment = 0
    """When the jobs are submitted."""
    chained: bool = False
    """Whether each job waits for the one before it."""
    deadline: Moment | None = None
    """The time by which the whole bag is to be done."""
    budget: fields.Money | None = None
    """The most that the whole bag may cost."""


def _as_table(workload: Any) -> Any:
    """Expands a bare file name to a table, and refuses a workload that is of no known kind."""
    if isinstance(workload, str | Path):
        return {"file": workload}
    if isinstance(workload, dict) and "file" not in workload:
        if "model" not in workload:
            raise ValueError('needs file = "..." or model = "lublin" or "bag"')
        if workload["model"] not in ("lublin", "bag"):
            raise ValueError(unknown("model", workload["model"], ["lublin", "bag"]))
    elif not isinstance(workload, dict | Source):
        raise ValueError('should be a file name, or a table such as { model = "lublin", ... }')
    return workload


def _tag(workload: Any) -> str:
    table = workload if isinstance(workload, dict) else vars(workload)
    return "<file>" if "file" in table else f"<{table['model']}>"


Workload = Annotated[
    Annotated[LogFile, Tag("<file>")]
    | Annotated[Lublin, Tag("<lublin>")]
    | Annotated[Bag, Tag("<bag>")],
    Discriminator(_tag),
    BeforeValidator(_as_table, json_schema_input_type=str | LogFile | Lublin | Bag),
]
