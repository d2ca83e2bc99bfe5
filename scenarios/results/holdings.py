"""Who held what of a site with an agreement, which both the audit and shares.csv ask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.policies.model.nodes.cluster import Numbers
from peergrid.policies.model.shares.agreement import (
    ALL_HOMES,
    BANDWIDTH,
    CPU,
    DISK,
    LENT,
    Agreement,
)
from peergrid.policies.model.shares.syntax import REST
from peergrid.policies.model.timebase import NEVER


@dataclass(frozen=True)
class Promise:
    """An account's share of one resource, or what other homes may borrow. Histories store these."""

    site: int
    resource: str
    whose: str | int  # an account; a home, or ALL_HOMES
    whole: int  # slots or bytes; 0 for bandwidth
    shares: list[float]  # standing, and then in each period
    caps: list[float | None]
    periods: list[tuple[int, int, int]]  # at, duration, every
    listed: list[str]  # the accounts that a rest leaves out

    def covers(self) -> pl.Expr:
        """Over the columns `site`, `home` and `account`."""
        here, home = pl.col("site") == self.site, pl.col("home")
        if isinstance(self.whose, int):
            return here & (home != self.site) & ((home == self.whose) | (self.whose == ALL_HOMES))
        path = pl.col("account").fill_null("") + "/"
        if not self.whose.endswith(REST):
            return here & path.str.starts_with(f"{self.whose}/")
        is_listed = pl.any_horizontal(path.str.starts_with(f"{name}/") for name in self.listed)
        return here & path.str.starts_with(self.whose[:-1]) & ~is_listed

    def period_at(self, times: Numbers) -> Numbers:
        numbers = np.zeros_like(times)
        for number, (at, duration, every) in enumerate(self.periods, 1):
            numbers[(times >= at) & ((times - at) % every < duration)] = number
        return numbers


def promises_of(agreement: Agreement, slots: int) -> Iterator[Promise]:
    periods = [(w.at, w.duration, w.every or NEVER) for w in agreement.periods]
    divisions = {CPU: agreement.cpu, DISK: agreement.disk, BANDWIDTH: agreement.bandwidth}
    for resource, division in divisions.items():
        for account in division.accounts if division else ():
            assert division
            yield Promise(
                agreement.site,
                resource,
                account.name,
                division.whole,
                [allowance.promised for allowance in account.allowances],
                [allowance.cap for allowance in account.allowances],
                periods,
                _siblings(account.name, [other.name for other in division.accounts]),
            )
    for home, most in agreement.lent:
        share = most / max(slots, 1)
        yield Promise(agreement.site, LENT, home, slots, [share], [share], [], [])


def _siblings(name: str, names: Sequence[str]) -> list[str]:
    above = name.rpartition("/")[0]
    return [n for n in names if name.endswith(REST) and n != name and n.rpartition("/")[0] == above]


def held_at(moments: Numbers, holdings: pl.DataFrame, amount: str) -> Numbers:
    """The sum over rows with a `start` and an `end`."""
    start, end, amounts = (holdings[column].to_numpy() for column in ("start", "end", amount))
    return total_by(moments, start, amounts) - total_by(moments, end, amounts)


def total_by(moments: Numbers, times: Numbers, amounts: Numbers) -> Numbers:
    """For each moment, the sum of the amounts whose time has come."""
    order = np.argsort(times, kind="stable")
    return np.append(0, amounts[order].cumsum())[np.searchsorted(times[order], moments, "right")]
