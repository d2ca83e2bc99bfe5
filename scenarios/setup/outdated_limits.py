"""Loosens the limits from Slurm's database that a site's own log contradicts.

The database has only today's limits. A job of the log may have run under other limits, or an
operator may have made an exception for it. It did run, so today's limits must not reject it.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import polars as pl

from peergrid.policies.model.accounting import CAP_KEYS, ROOT
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import some

Keys = dict[str, Any]
_LABELS = ("user", "vo", "qos", "partition")
_MOST_LEVELS = 100


def loosened(keys: Keys, jobs: pl.DataFrame, name: str, notices: list[str]) -> Keys:
    """Return the scheduler keys of a site's files, without the limits that reject its jobs.

    A limit on each job is raised until the largest job fits. A limit on totals is dropped if one
    job alone exceeds it, since nothing shows what the limit was before. That happens, for example,
    to an account that has since been closed.
    """
    if not {"qos", "accounts", "users"} & set(keys) or jobs.is_empty():
        return keys
    keys, changed = deepcopy(keys), dict[str, None]()
    tables = _Tables(keys)
    sizes = jobs.group_by(
        (pl.col(c) if c in jobs.columns else pl.lit(None, pl.String).alias(c) for c in _LABELS),
        maintain_order=True,
    ).agg(
        time=(pl.col("estimate") - column_or("overrun", 0)).max(),
        **{measure: column_or(measure, 0).max() for measure in ("cpus", "gpus", "nodes")},
    )
    for largest in sizes.with_columns(jobs=1).iter_rows(named=True):
        qos, associations = tables.of(*(largest[label] or "" for label in _LABELS))
        for (scope, measure), key in CAP_KEYS.items():
            size = largest[measure]
            for table in _binding(key, scope == "job" or "_per_" in key, qos, associations):
                if table[key] < size:
                    changed[f"{key} of {table['name']}"] = None
                    if scope == "job":
                        table[key] = size if measure == "time" else -int(-size // 1)
                    else:
                        del table[key]
    if changed:
        notices.append(
            f"{name}: these limits are loosened, as jobs that exceed them ran in its log: "
            f"{some(changed)}"
        )
    return keys


def _binding(key: str, is_inherited: bool, qos: list[Keys], others: list[Keys]) -> list[Keys]:
    """Return the tables whose limit applies. docs/simulate/accounts.md has the order."""
    of_qos, of_others = ([table for table in some if key in table] for some in (qos, others))
    return of_qos[:1] or (of_others[:1] if is_inherited else of_others)


class _Tables:
    """Finds the QOS and the associations of a job."""

    def __init__(self, keys: Keys) -> None:
        self._qos = {table["name"]: table for table in keys.get("qos", ())}
        self._accounts = {table["name"]: table for table in keys.get("accounts", ())}
        self._users = {(table["name"], table["account"]): table for table in keys.get("users", ())}
        self._partition_qos = keys.get("partition_qos", {})

    def of(
        self, user: str, account: str, qos: str, partition: str
    ) -> tuple[list[Keys], list[Keys]]:
        own = self._users.get((user, account)) or self._users.get((user, None), {})
        associations = [own, *self._above(account)]
        names = [qos, *(table.get("default_qos") for table in associations), "normal"]
        of_job: Keys = next((self._qos[name] for name in names if name in self._qos), {})
        both = [self._qos.get(self._partition_qos.get(partition), {}), of_job]
        return both[::-1] if of_job.get("over_partition_qos") else both, associations

    def _above(self, account: str) -> Iterator[Keys]:
        for _ in range(_MOST_LEVELS):  # A cycle of accounts is refused later.
            yield (table := self._accounts.get(account, {}))
            if account == ROOT:
                return
            account = table.get("parent") or ROOT
