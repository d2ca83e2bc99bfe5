"""What a site's `workload` can be."""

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
    PlainSerializer(lambda gpus: gpus),  # which keeps a whole number from being written as 2.0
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
    """All but the first apply to jobs that do not state their own."""

    warm_up: Duration | None = None
    memory: fields.Size | None = None
    disk: fields.Size | None = None
    input: fields.Size | None = None
    output: fields.Size | None = None
    requires: fields.Labels = Field(default_factory=dict)
    requirements: fields.Expression | None = None
    rank: fields.Expression | None = None
    user: Name | None = None
    vo: Name | None = None
    group: Name | None = None
    queue: Name | None = None
    qos: Name | None = None
    priority: fields.Number | None = None
    preemptible: bool | None = None
    not_before: Duration | None = None
    min_cpus: Several | None = None
    max_cpus: Several | None = None
    gpus: _Gpus | None = None
    gpu_shards: Count | None = None
    gpu_type: Annotated[Name, AfterValidator(str.lower)] | None = None
    partition: Annotated[Name, _joined(",")] | None = None
    features: _Features | None = None
    exclusive: bool | None = None


class ReadingKeys(Table):
    """For every log under `[workload]`, or for one site's own."""

    split: str | None = None
    timezone: str | None = None
    columns: dict[str, str] | None = None
    overruns: Annotated[str, one_of(["stop", "run"])] | None = None
    align: bool | None = None


class LogFile(Source, ReadingKeys):
    file: fields.File
    vos: dict[Name, _GroupNames] | None = None


class Model(Source):
    vos: _VoWeights | None = None


class Lublin(Model):
    model: Literal["lublin"]
    duration: Period | None = None
    load: Annotated[Positive, Field(le=1000)] | None = None
    jobs: Jobs | None = None
    mean_work: Annotated[float, Field(gt=0, le=1e12)] | None = None
    nodes: Several | None = None
    estimates: Annotated[str, one_of(["exact", "inflated"])] = "exact"
    daily_cycle: bool | None = None
    users: Annotated[Several, Field(le=10**6)] | None = None
    urgent: Fraction | None = None

    @model_validator(mode="after")
    def _is_determined(self) -> Self:
        if self.duration is None and self.jobs is None:
            raise ValueError("the lublin model needs a duration, or a number of jobs")
        if None not in (self.duration, self.jobs, self.load):
            raise ValueError("duration and jobs already fix the load: leave out one of the three")
        return self


class Bag(Model):
    model: Literal["bag"]
    jobs: Jobs
    runtime: Period
    cpus: Several = 1
    estimate: Period | None = None
    at: Duration = 0
    chained: bool = False
    deadline: Duration | None = None
    budget: fields.Money | None = None


def _as_table(workload: Any) -> Any:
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
