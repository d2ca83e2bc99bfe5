"""Turns the QOS and associations in Slurm's database into a scenario's scheduler keys.

sacctmgr prints the limits that an association inherits as if they were its own. That does no harm,
since such a limit applies to each user or job alike. Limits on totals are not inherited.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import Any

from peergrid.policies.model import units
from peergrid.policies.model.accounting import CAP_KEYS, ROOT
from peergrid.scenarios.errors import InputError, some
from .inventory import Inventory, Stanza
from .slurm_tables import ASSOCIATIONS, QOS, SHARES, SlurmTable

Keys = dict[str, Any]

_RESOURCES = {"cpu": "cpus", "gres/gpu": "gpus", "node": "nodes"}
# These columns list resources. The resource's name fills the {} in each scheduler key.
_OF_RESOURCES = {
    "maxtres": "max_{}",
    "grptres": "max_running_{}",
    "maxtrespu": "max_running_{}_per_user",
    "maxtrespa": "max_running_{}_per_account",
}
_COUNTS = {
    "priority": "priority",
    "grpjobs": "max_running",
    "maxjobs": "max_running_per_user",
    "maxjobspu": "max_running_per_user",
    "maxjobspa": "max_running_per_account",
    "maxcpus": "max_cpus",
    "maxnodes": "max_nodes",
    "grpcpus": "max_running_cpus",
    "grpnodes": "max_running_nodes",
    "maxcpuspu": "max_running_cpus_per_user",
    "maxnodespu": "max_running_nodes_per_user",
}
_FLAGS = {"overpartqos": "over_partition_qos", "partitiontimelimit": "over_partition_time"}
# A job that DenyOnLimit refused is not in the log, and the simulator refuses such jobs anyway.
_HARMLESS_FLAGS = ("denyonlimit",)
_NAMES = ("name", "account", "user", "parentname", "partition", "defaultqos")
_NUMBERS = ("maxwall", "usagefactor", "share", "rawshares", "rawusage")
_USED = {*_OF_RESOURCES, *_COUNTS, *_NAMES, *_NUMBERS}
_AFFECTS_SCHEDULING = re.compile(r"(grp|max|min).*|preempt|usagethres|limitfactor")
_LIMITS = set(CAP_KEYS.values())
_MOST = 10**9  # Slurm shows a limit that is not set as a larger number in some columns.
_AS_PARENT = ("parent", str(2**31 - 1))


@dataclass
class Accounts:
    """What was read from Slurm's tables of QOS, associations and shares.

    `keys` has the scheduler keys. `use` has the usage that sshare shows for each user in each
    account. `ignored` names the settings that the simulator does not model.
    """

    keys: Keys = field(default_factory=dict)
    use: dict[tuple[str, str], float] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def accounts_of(tables: Sequence[SlurmTable], inventory: Inventory) -> Accounts:
    """Reads the tables of QOS, associations and shares. Where they disagree, the later one wins."""
    found = Accounts()
    qos, accounts = defaultdict[str, Keys](dict), defaultdict[str, Keys](dict)
    users = defaultdict[tuple[str, str], Keys](dict)
    for table in tables:
        if table.kind == QOS:
            table.check_whole([*_USED, "flags"])
            for row in table.rows():
                if name := row.text("name"):
                    qos[name] |= _limits(row, found.ignored) | _of_qos(row, found.ignored)
        elif table.kind in (ASSOCIATIONS, SHARES):
            _read_associations(table, accounts, users, found)
    for account in [*(keys.get("parent") for keys in accounts.values()), *(a for _, a in users)]:
        if account:
            accounts.setdefault(account, {})
    everyone = [*qos.values(), *accounts.values(), *users.values()]
    # If the tables do not describe a default QOS, it is added without limits or a priority.
    for name in [keys["default_qos"] for keys in everyone if "default_qos" in keys]:
        qos.setdefault(name, {})
    if not _enforces_limits(inventory) and any(_LIMITS & set(keys) for keys in everyone):
        found.remarks.append(
            "the limits of QOS and associations are left out, as AccountingStorageEnforce "
            "does not have Slurm enforce them"
        )
        for keys in everyone:
            for key in _LIMITS & set(keys):
                del keys[key]
    lists = {
        "qos": [{"name": name} | keys for name, keys in qos.items()],
        "accounts": [{"name": name} | keys for name, keys in accounts.items()],
        "users": [{"name": u, "account": a or None} | keys for (u, a), keys in users.items()],
    }
    found.keys = {key: listed for key, listed in lists.items() if listed}
    if inventory.settings.text("priorityusageresetperiod"):
        found.use = {}  # The use at the log's start cannot be worked out across a reset.
    found.ignored = list(dict.fromkeys(found.ignored))
    return found


def _enforces_limits(inventory: Inventory) -> bool:
    """Without the cluster's configuration, limits that someone has set are taken to be enforced."""
    words = set(map(str.lower, inventory.settings.words("accountingstorageenforce")))
    return not inventory.is_configured or bool(words & {"limits", "safe", "all", "2"})


def _limits(row: Stanza, ignored: list[str]) -> Keys:
    """Returns a row's limits and priority, and adds those that are not modelled to `ignored`."""
    keys: Keys = {key: row.count(name, -1) for name, key in _COUNTS.items() if name in row}
    for name, key in _OF_RESOURCES.items():
        for resource, value in row.options(name).items():
            if resource not in _RESOURCES:
                ignored.append(f"{value.key} in {row[name].key}")
            elif value.text != "-1":
                try:
                    amount = units.size(value.text, units.SLURM_COUNT)
                except ValueError:
                    raise row[name].error("should be like cpu=64,gres/gpu=4") from None
                keys[key.format(_RESOURCES[resource])] = round(amount)
    keys = {key: n for key, n in keys.items() if n >= 0 and (n <= _MOST or key == "priority")}
    if seconds := row.seconds("maxwall"):
        keys["max_time"] = seconds
    ignored += [
        value.key
        for name, value in row.items()
        if name not in _USED and _AFFECTS_SCHEDULING.fullmatch(name) and row.text(name)
    ]
    return keys


def _of_qos(row: Stanza, ignored: list[str]) -> Keys:
    flags = {flag.lower(): flag for flag in row.words("flags")}
    ignored += [f"Flags={flags[f]}" for f in flags if f not in (*_FLAGS, *_HARMLESS_FLAGS)]
    keys: Keys = {key: True for flag, key in _FLAGS.items() if flag in flags}
    return keys | ({"usage_factor": row.number("usagefactor")} if row.text("usagefactor") else {})


def _read_associations(
    table: SlurmTable,
    accounts: dict[str, Keys],
    users: dict[tuple[str, str], Keys],
    found: Accounts,
) -> None:
    table.check_whole(_USED)
    header, path = table.sheet.header, table.sheet.path
    if "account" not in header and table.kind == SHARES:
        raise InputError(f"{path}: this sshare output has no Account. Run: sshare -a -P")
    by_partition = defaultdict[tuple[str, str], dict[str, Keys]](dict)
    use, seen = defaultdict[tuple[str, str], set[tuple[str, float]]](set), set[str]()
    for row, parent in _with_parents(table):
        account, user = row.text("account").lower(), row.text("user")
        # No limits are read from sshare. Its FairShare is a computed factor, not a number of
        # shares, and its GrpTRESMins only repeats the association's limit.
        keys = {} if table.kind == SHARES else _limits(row, found.ignored)
        keys |= _shares(row, "rawshares" if table.kind == SHARES else "share")
        keys |= {"default_qos": qos} if (qos := row.text("defaultqos")) else {}
        if any(key.endswith("_per_account") for key in keys):
            raise InputError(f"{path}: an association has no limits for each account, as QOS do")
        if user:
            by_partition[user, account].setdefault(row.text("partition"), keys)
            # Without the column Partition, a user's rows for several partitions look alike.
            use[user, account].add((row.text("partition"), row.number("rawusage")))
        elif account and not ("user" not in header and account in seen):
            # Without the column User, the rows after an account's first are those of its users.
            seen.add(account)
            accounts[account] |= keys | ({"parent": parent} if parent and account != ROOT else {})
    for association, rows in by_partition.items():
        users[association] |= _for_all_partitions(rows, found.ignored)
    if "rawusage" in header:
        totals = ((whose, fsum(amount for _, amount in rows)) for whose, rows in use.items())
        found.use = {whose: total for whose, total in totals if total}
    if "/" in "".join(accounts):
        names = some(name for name in accounts if "/" in name)
        raise InputError(f"{path}: an account's name cannot have a '/' in it: rename {names}")


def _with_parents(table: SlurmTable) -> Iterator[tuple[Stanza, str]]:
    """Yields each row with its account's parent, from a column or else from the indentation."""
    rows = list(table.rows())
    by_id = {row.text("id"): row.text("account") for row in rows if row.text("id")}
    above: list[tuple[int, str]] = []
    for row, depth in zip(rows, table.depths, strict=True):
        parent = row.text("parentname") or by_id.get(row.text("parentid"), "")
        if not row.text("user"):
            above = [(level, name) for level, name in above if level < depth]
            parent = parent or (above[-1][1] if above else "")
            above.append((depth, row.text("account")))
        yield row, "" if parent == row.text("account") else parent.lower()


def _shares(row: Stanza, name: str) -> Keys:
    if not row.text(name):
        return {}
    return {"shares": "parent" if row.text(name).lower() in _AS_PARENT else row.count(name, 1)}


def _for_all_partitions(rows: dict[str, Keys], ignored: list[str]) -> Keys:
    """Returns the keys of a user in one account, who may have an association for each partition.

    The simulator has one association for each user and account. It uses the association that names
    no partition, if there is one. Otherwise it keeps the first association's shares, and the keys
    on which all the associations agree. It then drops limits on running jobs if there are several
    associations, because Slurm counts each association's jobs separately.
    """
    first = rows.get("") or next(iter(rows.values()))
    kept = first
    if len(rows) > 1 and "" not in rows:
        kept = {
            key: value
            for key, value in first.items()
            if key == "shares"
            or ("running" not in key and all(keys.get(key) == value for keys in rows.values()))
        }
    if any(keys != kept for keys in rows.values()):
        ignored.append("associations for one partition")
    return kept
