"""A scheduler's `accounts`, `users`, `qos` and billing weights. docs/simulate/accounts.md explains them."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from peergrid.policies.model.accounting import ROOT
from peergrid.scenarios import units
from peergrid.scenarios.errors import unknown
from . import fields
from .fields import Count, Name, Period, Table

_RESOURCES = ("cpu", "memory", "gpu", "node")
_MOST_SHARES = 2**32
_NotNegative = Annotated[fields.Number, Field(ge=0)]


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
