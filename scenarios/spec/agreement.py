"""The keys of usage agreements, which are written in a site's table or under `[vo.NAME]`.

A VO is a virtual organization, which Slurm calls an account. docs/simulate/agreements.md explains
how the keys work together.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from peergrid.policies.model.shares.division import SLAS, parse_shares, show_shares
from .fields import Positive, Table, one_of
from .scheduler import Recurrence, WeeklyWindowTable

RESOURCES = {"cpu": "shares", "disk": "disk_shares", "bandwidth": "bandwidth_shares"}


def _shares(value: Any) -> str:
    """Checks shares that are given as text or as a table, and writes them in one standard form."""
    if isinstance(value, dict):
        value = ", ".join(f"{name}={share}" for name, share in value.items())
    if not isinstance(value, str):
        raise ValueError('should be text, such as "atlas=15.5, cms=10+, ops=5-"')
    return show_shares(parse_shares(value))


SharesText = Annotated[
    str, BeforeValidator(_shares, json_schema_input_type=str | dict[str, float | str])
]


class SharesTable(Table):
    """How nodes, disk space and bandwidth are divided among accounts. See
    docs/simulate/agreements.md."""

    shares: SharesText | None = None
    """Each account's percentage of the nodes, such as `"atlas=30, cms=50+, ops=5-"`. A plain number
    is a target, one with `+` is a floor, and one with `-` is a ceiling. Accounts that are not
    listed share the rest."""
    disk_shares: SharesText | None = None
    """Each account's quota, as a percentage of the site's `disk`."""
    bandwidth_shares: SharesText | None = None
    """Each account's cap, as a percentage of a link's bandwidth. The cap holds on each link that a
    transfer to or from the site crosses."""


class SharePeriod(SharesTable, WeeklyWindowTable):
    """Shares that replace the site's own at stated times. Periods may not overlap, and `every` must
    divide a week."""


class AgreementTable(SharesTable):
    """A site's terms of use. A key that is not set is None, so that the site's `agreement` file can
    supply its value."""

    sla: Annotated[str, one_of(SLAS)] | None = None
    """How `shares` are enforced. Under `none`, the default, they only affect the jobs' priorities.
    Under `fixed` they are caps. Under `extensible` an account may also use idle nodes. Under
    `commitment` an account may exceed its share in bursts."""
    share_periods: list[SharePeriod] | None = None
    """Shares that replace the site's usual shares at stated times."""
    epoch: Recurrence | None = None
    """Under `commitment`, the period over which an account's use is added up. In each such period,
    the account may use no more than its share. The default is one day."""
    burst: Annotated[Positive, Field(ge=1)] | None = None
    """Under `commitment`, how many times its share an account may hold at once. By default, it is
    2."""
