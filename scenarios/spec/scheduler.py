"""A scheduler's `accounts`, `users`, `qos` and billing weights. docs/simulate/accounts.md explains them."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from peergrid.policies.model import units
from peergrid.policies.model.accounting import ROOT
from peergrid.policies.model.timebase import WEEK, from_seconds
from peergrid.policies.scheduler.order import ORDERS
from peergrid.policies.scheduler.rules import BACKFILLS, BID_DEPTH, FAIRSHARE_MODES, SCORED_ORDERS
from peergrid.scenarios.errors import unknown
from . import fields, presets
from .fields import (
    Count,
    Duration,
    Fraction,
    Name,
    Period,
    Positive,
    Several,
    Table,
    one_of,
)
from .own import built_in_or_own

_RESOURCES = ("cpu", "memory", "gpu", "node")
_MOST_SHARES = 2**32
_NotNegative = Annotated[fields.Number, Field(ge=0)]

ORDER_NAMES = (*ORDERS, *SCORED_ORDERS)
Recurrence = Annotated[Duration, Field(ge=60)]


def _by_resource(weights: dict[str, float]) -> dict[str, float]:
    """Types of GPU are in lower case everywhere."""
    for name in weights:
        is_typed = name.lower().startswith("gpu:") and name[4:].strip()
        if name.lower() not in _RESOURCES and not is_typed:
            raise ValueError(unknown("resource", name, [*_RESOURCES, "gpu:TYPE"]))
    return {name.lower(): weight for name, weight in weights.items()}


def _shares(value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value != "parent" and not (is_number and 0 <= value <= _MOST_SHARES):
        raise ValueError(f'should be a number from 0 to {_MOST_SHARES:,}, or "parent"')
    return value


def _account_name(name: str) -> str:
    if "/" in name:
        raise ValueError(f"{name!r}: give the account's own name, and the one above as its parent")
    return name


ResourceWeights = Annotated[dict[str, fields.Number], AfterValidator(_by_resource)]
Prices = Annotated[dict[str, _NotNegative], AfterValidator(_by_resource)]
_Shares = Annotated[float | Literal["parent"], BeforeValidator(_shares)]
_AccountName = Annotated[Name, AfterValidator(_account_name)]
_CpuTime = Annotated[
    float,
    BeforeValidator(units.duration),
    Field(ge=0, le=1e20),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0, "examples": ["5000h"]}),
]


class _LimitsTable(Table):
    name: Name
    priority: _NotNegative | None = None
    max_time: Period | None = None
    max_cpus: Count | None = None
    max_gpus: Count | None = None
    max_nodes: Count | None = None
    max_running: Count | None = None
    max_running_cpus: Count | None = None
    max_running_gpus: Count | None = None
    max_running_nodes: Count | None = None
    max_running_per_user: Count | None = None
    max_running_cpus_per_user: Count | None = None
    max_running_gpus_per_user: Count | None = None
    max_running_nodes_per_user: Count | None = None


class QosTable(_LimitsTable):
    max_running_per_account: Count | None = None
    max_running_cpus_per_account: Count | None = None
    max_running_gpus_per_account: Count | None = None
    max_running_nodes_per_account: Count | None = None
    usage_factor: _NotNegative = 1.0
    over_partition_qos: bool = False
    over_partition_time: bool = False
    open_to_guests: bool = False


class _AssociationTable(_LimitsTable):
    shares: _Shares | None = None
    use: _CpuTime | None = None
    default_qos: Name | None = None


class AccountTable(_AssociationTable):
    name: _AccountName
    parent: _AccountName | None = None

    @model_validator(mode="after")
    def _root_is_on_top(self) -> Self:
        if self.name == ROOT and self.parent:
            raise ValueError(f"{ROOT} is above all other accounts, so it has no parent")
        return self


class UserTable(_AssociationTable):
    account: _AccountName | None = None


class WindowTable(Table):
    at: Duration = 0
    duration: Period
    every: Recurrence | None = None

    @model_validator(mode="after")
    def _has_gaps(self) -> Self:
        if self.every and self.duration >= self.every:
            raise ValueError("duration must be shorter than every")
        return self


class WeeklyWindowTable(WindowTable):
    @model_validator(mode="after")
    def _repeats_weekly(self) -> Self:
        if self.every and WEEK % from_seconds(self.every):
            raise ValueError("every must divide a week, as 6h, 1d and 7d do")
        return self


class ReservationTable(WeeklyWindowTable):
    name: Name | None = None
    nodes: Several | None = None
    node_names: Name | None = None

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.nodes and self.node_names:
            raise ValueError("give nodes or node_names, not both")
        return self


class PeriodTable(WindowTable):
    every: Recurrence = 86_400
    priority: fields.Number
    queue: Name | None = None
    max_time: Period | None = None


class OwnersTable(WindowTable):
    every: Recurrence = 86_400
    nodes: Annotated[Several, Field(le=10**6)] | None = None
    chance: Fraction = 1.0
    guests: Annotated[str, one_of(["suspend", "migrate", "stay"])] = "suspend"
    guest_speed: Annotated[Fraction, Field(ge=0.001)] = 0.1


class QueueTable(Table):
    name: Name
    max_cpus: Several | None = None
    max_time: Period | None = None
    max_running: Several | None = None
    max_running_per_user: Several | None = None
    priority: fields.Number = 0
    preemptible: bool = True


class WeightsTable(Table):
    static: fields.Number = 1
    age: fields.Number = 0
    size: fields.Number = 0
    expansion: fields.Number = 0
    fairshare: fields.Number = 0
    shares: fields.Number = 1
    qos: fields.Number | None = None
    association: fields.Number | None = None
    resources: ResourceWeights | None = None


class SchedulerTable(Table):
    preset: Annotated[str, one_of(presets.SCHEDULERS)] = "none"
    order: Annotated[str, built_in_or_own("order", ORDER_NAMES)] = "fcfs"
    backfill: Annotated[str, one_of(BACKFILLS)] = "easy"
    depth: Several = 1
    bid_depth: Several = BID_DEPTH
    window: Period | None = None
    backfill_interval: Duration = 0
    reserve_whole_nodes: bool = False
    allocate: Annotated[str, one_of(["nodes", "cpus"])] | None = None
    ageing: Duration | None = None
    predict: bool = False
    weights: WeightsTable = WeightsTable()
    max_age: Period | None = None
    user_priority: dict[str, fields.Number] = Field(default_factory=dict)
    queues: list[QueueTable] = Field(default_factory=list)
    periods: list[PeriodTable] = Field(default_factory=list)
    fairshare: Annotated[str, one_of(FAIRSHARE_MODES)] = "decay"
    half_life: Period = 86_400
    gpu_weight: Annotated[fields.Number, Field(ge=0)] | None = None
    user_shares: dict[str, Positive] = Field(default_factory=dict)
    preempt: Annotated[str, one_of(["none", "requeue", "suspend"])] = "none"
    checkpoint: Duration | None = None
    protected_nodes: Count = 0
    reservations: list[ReservationTable] = Field(default_factory=list)
    sharing: Annotated[str, one_of(["space", "dedicated", "gang", "independent"])] = "space"
    tiling: bool = False
    slots: Annotated[Several, Field(le=64)] = 2
    quantum: Period = 60
    switch_cost: Duration = 0
    skew: Duration = 0
    parallel_slowdown: Annotated[Positive, Field(ge=1, le=1000)] = 2.0
    owners: OwnersTable | None = None
    # These are None until they are set, so that a stored scenario names only those that it uses.
    lookahead: Several | None = None
    lookahead_per_user: Several | None = None
    accounts: list[AccountTable] | None = None
    users: list[UserTable] | None = None
    qos: list[QosTable] | None = None
    default_qos: Name | None = None
    partition_qos: dict[Name, Name] | None = None
    dampening: Positive | None = None
    billing: Prices | None = None
    partition_billing: dict[Name, Prices] | None = None
    billing_rule: Annotated[str, one_of(["sum", "max", "max-plus-gpus"])] | None = None
    unnormalized: list[Annotated[str, one_of(["qos", "association", "resources"])]] | None = None

    _as_given: dict[str, Any] = PrivateAttr(default_factory=dict)

    def stated(self) -> dict[str, Any]:
        """Only what the user wrote: no default, and nothing that its preset brings."""
        given, weights = self._as_given, self._as_given.get("weights", ())
        keys = {k: v for k, v in self.model_dump(exclude_none=True).items() if k in given}
        own = self.weights.model_dump(include=set(weights), exclude_none=True)
        return keys | ({"weights": own} if weights else {})

    @model_validator(mode="wrap")
    @classmethod
    def _with_preset(cls, table: Any, check: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(table, dict):
            return check(table)
        checked = check(presets.under(presets.SCHEDULERS.get(str(table.get("preset")), {}), table))
        checked._as_given = table
        return checked

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        names = [*(queue.name for queue in self.queues), *(r.name for r in self.reservations)]
        for name, uses in Counter(filter(None, names)).items():
            if uses > 1:
                raise ValueError(f"{uses} queues or reservations are named {name!r}: rename one")
        return self


class SchedulerOverrides(SchedulerTable):
    """Only the keys that were set count."""

    @model_serializer(mode="wrap")
    def _as_set(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}
