"""The keys of usage agreements, on a site and under `[vo.NAME]`. docs/simulate/agreements.md has them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from peergrid.policies.model.shares.division import SLAS, parse_shares, show_shares
from .fields import Positive, Table, one_of
from .scheduler import Recurrence, WeeklyWindowTable

RESOURCES = {"cpu": "shares", "disk": "disk_shares", "bandwidth": "bandwidth_shares"}


def _shares(value: Any) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{name}={share}" for name, share in value.items())
    if not isinstance(value, str):
        raise ValueError('should be text, such as "atlas=15.5, cms=10+, ops=5-"')
    return show_shares(parse_shares(value))


SharesText = Annotated[
    str, BeforeValidator(_shares, json_schema_input_type=str | dict[str, float | str])
]


class SharesTable(Table):
    shares: SharesText | None = None
    disk_shares: SharesText | None = None
    bandwidth_shares: SharesText | None = None


class SharePeriod(SharesTable, WeeklyWindowTable):
    pass


class AgreementTable(SharesTable):
    """None is a key that is not set, so that an imported agreement can fill it."""

    sla: Annotated[str, one_of(SLAS)] | None = None
    share_periods: list[SharePeriod] | None = None
    epoch: Recurrence | None = None
    burst: Annotated[Positive, Field(ge=1)] | None = None
