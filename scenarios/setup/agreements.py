"""Builds a site's usage agreement: what each VO is promised, and what other sites may borrow.

A VO is a virtual organization, which Slurm calls an account. The shares come from the site's own
keys, from its WS-Agreement file, and from the `[vo]` tables in which each VO divides its share
among its groups.
"""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from peergrid.policies.model.machine import Machine
from peergrid.policies.model.shares.agreement import ALL_HOMES, Agreement
from peergrid.policies.model.shares.division import REST, Division, Shares, parse_shares
from peergrid.policies.model.timebase import from_seconds
from peergrid.policies.scheduler.calendar import overlap
from peergrid.policies.scheduler.rules import Window
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.agreement import RESOURCES, AgreementTable, SharesTable
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from .clock import cycle_age, in_local_time
from .expanded import ExpandedSite, SiteNames

EPOCH_SECONDS, BURST = 86_400, 2.0


def agreement_table(table: SiteTable) -> AgreementTable:
    """Return the site's agreement keys. The scenario overrides the site's WS-Agreement file."""
    if table.agreement is None:
        return table
    from peergrid.scenarios.readers.ws_agreement import read_agreement

    own = {key: value for key, value in table if key in AgreementTable.model_fields and value}
    return read_agreement(table.agreement).model_copy(update=own)


def has_shares(terms: AgreementTable) -> bool:
    return bool(terms.share_periods or any(getattr(terms, key) for key in RESOURCES.values()))


def build_agreement(
    number: int, site: ExpandedSite, machine: Machine, scenario: Scenario, names: SiteNames
) -> Agreement | None:
    """Return the site's agreement, or None if it states neither shares nor `lend`."""
    table = site.table
    terms, key = agreement_table(table), f"site.{table.name}"
    if not (table.lend or has_shares(terms)):
        return None
    sla = terms.sla or "none"
    stated = (
        Window(from_seconds(p.at), from_seconds(p.duration), from_seconds(p.every or 0) or None)
        for p in terms.share_periods or ()
    )
    periods = tuple(in_local_time(window, site) for window in stated)
    epoch = from_seconds(terms.epoch or EPOCH_SECONDS) if sla == "commitment" else 0
    try:
        if overlap(periods):
            raise ValueError("share_periods: two of them overlap")
        cpu, disk, bandwidth = (_by_period(k, terms, scenario.vo) for k in RESOURCES.values())
        if disk and machine.disk is None:
            raise ValueError("disk_shares: give the site a disk to share")
    except ValueError as error:
        raise InputError(f"{scenario.source}: {key}.{error}") from None
    lent = {
        home: Division(machine.slots, ()).amount(share)
        for name, share in (table.lend or {}).items()
        for home in ([ALL_HOMES] if name == REST else names.find(name, f"{key}.lend"))
    }
    return Agreement(
        number,
        sla,
        Division.of(machine.slots, cpu, sla, terms.burst or BURST) if cpu else None,
        Division.of(machine.disk or 0, disk, "fixed") if disk else None,
        Division.of(0, bandwidth, "fixed") if bandwidth else None,
        periods,
        epoch if cpu else 0,
        tuple(lent.items()),
        cycle_age(epoch, site) % epoch if epoch else 0,
    )


def _by_period(key: str, terms: AgreementTable, vos: Mapping[str, SharesTable]) -> list[Shares]:
    """Return the usual shares of one resource, followed by its shares in each period.

    The list is empty if the resource has no shares.
    """
    own = parse_shares(getattr(terms, key) or "")
    inner = {
        f"{vo}/{name}": share
        for vo, table in vos.items()
        if vo in own
        for name, share in parse_shares(getattr(table, key) or "").items()
    }
    usual = own | {name: share for name, share in inner.items() if name not in own}
    for name in usual:
        if (parent := name.rpartition("/")[0]) and parent not in usual:
            raise ValueError(f"{key}: {name!r} is a share of {parent!r}, which has none")
    changes = [parse_shares(getattr(period, key) or "") for period in terms.share_periods or ()]
    if missing := [name for change in changes for name in change if name not in usual]:
        name = missing[0]
        raise ValueError(
            f"share_periods: {name!r} needs a share for other times too: add {name}=0 to {key}"
        )
    return [usual, *(usual | change for change in changes)] if usual else []


def agreement_notices(
    jobs: pl.DataFrame, scenario: Scenario, machines: Sequence[Machine]
) -> Iterator[str]:
    """Yield notices of shares and keys that have no effect, since they are probably mistakes."""
    paths = jobs.get_column("account", default=pl.Series()).drop_nulls().unique()
    used = {path.rsplit("/", up)[0] for path in paths for up in range(path.count("/") + 1)}
    agreements = filter(None, (machine.agreement for machine in machines))
    divisions = {d for a in agreements for d in (a.cpu, a.disk, a.bandwidth) if d}
    named = {account.name for division in divisions for account in division.accounts}
    if idle := sorted(name for name in named - used if not name.endswith(REST)):
        yield f"no job belongs to these, which have shares: {some(idle)}"
    if unlisted := sorted(scenario.vo.keys() - named):
        yield f"no site has a share for these VOs, so theirs divide nothing: {some(unlisted)}"
    enforcing = (site for site in scenario.site if site.sla not in (None, "none"))
    if bare := [site.name for site in enforcing if not (site.shares or site.agreement)]:
        yield f"sla does nothing without shares, at: {some(bare)}"
