"""Builds a site's accounts, users, QOS and billing weights from its scheduler keys.

These keys are checked here and not in the schema, because they refer to each other across tables.
For example, a site's user may name a QOS that `[scheduler]` lists. A mistake in the scenario raises
ValueError with the key and the cause, and `rules.site_spec` adds the names of the file and the
site.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

import polars as pl

from peergrid.peers.grid import Grid, SiteSpec
from peergrid.policies.model.accounting import (
    AS_PARENT,
    CAP_KEYS,
    ROOT,
    Accounting,
    Association,
    Cap,
    Qos,
)
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.scheduler.rules import SCORED_ORDERS, TREE_MODES, Amounts
from peergrid.scenarios.errors import some, unknown
from peergrid.scenarios.spec.schema import Scenario
from .expanded import ExpandedSite, Keys

# These convert a cap from the scenario's units, seconds and whole GPUs, to the scheduler's.
UNITS = {"time": SECOND, "gpus": GPU_PARTS}
_MAX_ACCOUNT_DEPTH = 100
_FLAGS = ("usage_factor", "over_partition_qos", "over_partition_time", "open_to_guests")
_REPLACED_KEYS = ("accounts", "users", "qos", "default_qos", "partition_qos", "partition_billing")


def with_accounting(
    keys: Keys, number: int, site: ExpandedSite, scenario: Scenario, machine: Machine
) -> Keys:
    """Return the scheduler keys, with accounts, QOS and billing in the form that `Rules` takes."""
    from_file = site.found_keys
    _check_partitions(keys, from_file, machine)
    stated = scenario.scheduler.stated() | site.table.scheduler.stated()
    weights = {key: w for key, w in keys["weights"].items() if key not in ("qos", "association")}
    return {key: keys[key] for key in keys if key not in (*_REPLACED_KEYS, "gpu_weight")} | {
        "accounting": _accounting(keys, number, from_file),
        "billing": _billing(keys, stated, machine),
        "billing_rule": keys["billing_rule"] or "sum",
        "dampening": keys["dampening"] or 1.0,
        "unnormalized": tuple(keys["unnormalized"] or ()),
        "weights": weights | {"resources": weights["resources"] or {}},
    }


def _accounting(keys: Keys, number: int, from_file: Keys) -> Accounting:
    qos, accounts, users = (keys[key] or [] for key in ("qos", "accounts", "users"))
    _check_distinct("qos", (repr(one["name"]) for one in qos))
    _check_distinct("accounts", (repr(one["name"]) for one in accounts))
    _check_distinct("users", (f"{u['name']!r}" + _in_account(u["account"]) for u in users))
    names, partition_qos = [one["name"] for one in qos], keys["partition_qos"] or {}
    _check_known("default_qos", "QOS", keys["default_qos"], names)
    for partition, name in partition_qos.items():
        # A QOS that only slurm.conf names may be unlisted. That gets a notice, and not an error.
        if name != from_file.get("partition_qos", {}).get(partition):
            _check_known(f"partition_qos.{partition}", "QOS", name, names)
    known = dict.fromkeys([ROOT, *(one["name"] for one in accounts)])
    for key, tables, above in (("accounts", accounts, "parent"), ("users", users, "account")):
        for one in tables:
            _check_known(f"{key}.{one['name']}.{above}", "account", one[above], known)
            _check_known(f"{key}.{one['name']}.default_qos", "QOS", one["default_qos"], names)
    scale = _priority_scale(keys, "qos", qos)
    return Accounting(
        number if qos or accounts or users else 0,  # Sites that list nothing can share their rules.
        tuple(
            Qos(one["name"], _caps(one), scale * (one["priority"] or 0), *map(one.get, _FLAGS))
            for one in qos
        ),
        _associations(keys, _parents_first(accounts), users),
        keys["default_qos"] or "normal",
        tuple(sorted(partition_qos.items())),
    )


def _associations(keys: Keys, accounts: list[Keys], users: list[Keys]) -> tuple[Association, ...]:
    """Build an association for each account and user.

    The `use` that an account states includes the use of everything beneath it, as in Slurm's
    sshare. An association holds only the account's own use, so the rest is subtracted here.
    """
    scale = _priority_scale(keys, "association", [*accounts, *users])

    def association(one: Keys, account: str, user: str, shares: float, use: float) -> Association:
        if one["shares"] is not None:
            shares = AS_PARENT if one["shares"] == "parent" else one["shares"]
        priority = None if one["priority"] is None else scale * one["priority"]
        parent, default_qos = one.get("parent") or ROOT, one["default_qos"] or ""
        return Association(account, user, parent, _caps(one), shares, use, priority, default_qos)

    beneath, found = defaultdict[str, float](float), []
    for one in reversed(users):
        use, shares = one["use"] or 0.0, keys["user_shares"].get(one["name"], 1.0)
        found.append(association(one, one["account"] or "", one["name"], shares, use))
        beneath[one["account"] or ROOT] += use
    for one in reversed(accounts):
        own = max(0.0, (one["use"] or 0) - beneath[one["name"]])
        found.append(association(one, one["name"], "", 1.0, own))
        beneath[one["parent"] or ROOT] += own + beneath[one["name"]]
    return tuple(reversed(found))


def _parents_first(accounts: list[Keys]) -> list[Keys]:
    """Sort the accounts so that each follows its parent, and refuse cycles and deep trees."""
    if not accounts:
        return []
    by_name = {one["name"]: one for one in accounts}
    above = {name: one["parent"] or ROOT for name, one in by_name.items() if name != ROOT}
    try:
        order = list(TopologicalSorter({ROOT: []} | {n: [above[n]] for n in above}).static_order())
    except CycleError as error:
        circle = some(reversed(error.args[1]))
        raise ValueError(f"scheduler.accounts: each is the parent of the last: {circle}") from None
    depths = {ROOT: 0}
    for name in order[1:]:
        depths[name] = depths[above[name]] + 1
        if depths[name] > _MAX_ACCOUNT_DEPTH:
            raise ValueError(
                f"scheduler.accounts.{name}: over the limit of {_MAX_ACCOUNT_DEPTH} levels"
            )
    return [by_name[name] for name in order if name in by_name]


def _caps(table: Keys) -> tuple[Cap, ...]:
    return tuple(
        Cap(scope, measure, round(table[key] * UNITS.get(measure, 1)))
        for (scope, measure), key in CAP_KEYS.items()
        if table.get(key) is not None
    )


def _priority_scale(keys: Keys, term: str, tables: list[Keys]) -> float:
    """Return the factor by which the priorities in these tables are multiplied.

    As in Slurm, each priority is divided by the highest, unless the term is `unnormalized`, and is
    then multiplied by the term's weight.
    """
    weight: float = 1.0 if keys["weights"][term] is None else keys["weights"][term]
    if term in (keys["unnormalized"] or ()):
        return weight
    return weight / (max((one["priority"] or 0.0 for one in tables), default=0.0) or 1.0)


def _billing(keys: Keys, stated: Keys, machine: Machine) -> dict[str, Amounts]:
    """Return the billing weights by partition. The entry "" applies to all other partitions.

    `gpu_weight` is short for a billing table in which a CPU weighs 1 and a GPU weighs `gpu_weight`.
    If the scenario states `gpu_weight`, that value also replaces the GPU weights that come from
    slurm.conf.
    """
    gpu = _usual_gpu_weight(machine) if keys["gpu_weight"] is None else keys["gpu_weight"]
    tables: dict[str, Amounts] = dict(keys["partition_billing"] or {})
    for name in tables.keys() - stated.get("partition_billing", {}).keys():
        if "gpu_weight" in stated:
            others = {key: price for key, price in tables[name].items() if "gpu" not in key}
            tables[name] = others | {"gpu": gpu * (others.get("cpu") or 1)}
    for_others = keys["billing"] or ({"cpu": 1.0, "gpu": gpu} if gpu and machine.gpus else {})
    return tables | {"": for_others} if for_others else tables


def _usual_gpu_weight(machine: Machine) -> float:
    """Return the default billing weight of a GPU: the CPUs of the GPU nodes, per GPU."""
    if not (machine.named_nodes and machine.gpus):
        return 0.0
    kinds = machine.named_nodes.types
    return sum(kind.count * kind.cpus for kind in kinds if kind.gpus) / machine.gpus


def _check_partitions(keys: Keys, from_file: Keys, machine: Machine) -> None:
    """Refuse keys that name a partition which the site does not have.

    Keys that come from slurm.conf are exempt, since the reader of that file may have left some
    partitions out.
    """
    names = [one.name for one in machine.cluster.partitions if one.name] if machine.cluster else []
    for key in ("partition_qos", "partition_billing"):
        for name in keys[key] or ():
            if name not in from_file.get(key, ()):
                _check_known(key, "partition", name, names)


def _check_known(key: str, what: str, name: str | None, known: Collection[str]) -> None:
    if name and name not in known:
        raise ValueError(f"scheduler.{key}: {unknown(what, name, known)}")


def _check_distinct(key: str, names: Iterable[str]) -> None:
    for name, uses in Counter(names).most_common(1):
        if uses > 1:
            raise ValueError(f"scheduler.{key}: {name} is listed {uses} times: keep one")


def _in_account(account: str | None) -> str:
    return f" in account {account!r}" if account else ""


def accounting_notices(jobs: pl.DataFrame, grid: Grid) -> list[str]:
    """Return notices of the QOS, priorities and shares that are stated but have no effect.

    Sites with the same problem share one notice.
    """
    named: dict[int, list[str]] = {}
    if "qos" in jobs.columns:
        named = dict(jobs.group_by("home").agg(pl.col("qos").drop_nulls().unique()).iter_rows())
    sites = defaultdict[str, list[str]](list)
    for number, site in enumerate(grid.sites):
        for remark in _without_effect(site, set(named.get(number, ()))):
            sites[remark].append(site.name)
    return [f"{some(names)}: {remark}" for remark, names in sites.items()]


def _without_effect(site: SiteSpec, named: set[str]) -> Iterator[str]:
    """Yield a remark on each setting that has no effect at this site.

    `named` holds the QOS that the site's jobs ask for.
    """
    rules, accounting = site.rules, site.rules.accounting
    listed = {qos.name for qos in accounting.qos}
    unlisted = named - listed if listed or len(named) > 1 else set()
    if unlisted := unlisted | {name for _, name in accounting.partition_qos} - listed:
        yield (
            "these QOS have no priority or limits of their own, as scheduler.qos does not list "
            f"them: {some(sorted(unlisted))}"
        )
    if (accounting.has_priorities or rules.weights.resources) and rules.order not in SCORED_ORDERS:
        yield 'the priorities of QOS, accounts, users and resources need order = "priority"'
    with_shares = [one for one in accounting.associations if one.shares != 1 or one.use]
    is_weighed = rules.order == "priority" and rules.weights.fairshare
    if with_shares and not (is_weighed or rules.order == "fairshare"):
        yield 'shares and past use need order = "priority", and a weight in weights.fairshare'
    if rules.fairshare not in TREE_MODES and not all(one.user for one in with_shares):
        yield 'the shares and past use of accounts need fairshare = "tree" or "classic"'
