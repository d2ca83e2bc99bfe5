"""Which variants of a sweep are rivals, and how they differ within each seed or window."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from peergrid.policies.protocols.registry import BASELINE
from .intervals import Estimate

SweepRow = dict[str, Any]  # of sweep.csv
VariantValues = tuple[str, ...]  # of the varied keys
POLICY, WORKLOAD = "grid.policy", "workload_digest"
WAIT, WHOLE_WAIT = "common_mean_wait", "whole_run_mean_wait"
METRIC = "metrics."  # before the name of a protocol's own, as a column
CLEAR, CHANCE, SAME, UNTESTED = "clear", "could be chance", "no difference", "untested"
_OF_THE_LOAD = re.compile(r"workload(\..*)?|site|site\..*\.(workload(\..*)?|count)")
_NO_CHOICE = ("engine", "actors", "variant")  # a study's variants need not be rivals


@dataclass(frozen=True)
class PairedChange:
    variant: dict[str, str]
    against: str  # its rival's value of the one key in which they differ
    change: Estimate  # of the mean wait, in seconds
    repeats: int
    verdict: str

    def as_json(self) -> dict[str, Any]:
        low, high = self.change.interval or (None, None)
        return vars(self) | {"change": self.change.mean, "low": low, "high": high}


class Rivals:
    """Rivals run the same jobs, and differ only in `choice`: the policy, if that is varied."""

    def __init__(self, rows: Sequence[SweepRow], keys: Sequence[str]) -> None:
        self.rows, self.keys = rows, keys
        self.repeat = "window" if "window" in rows[0] else "seed"
        self.repeats = len({row[self.repeat] for row in rows})
        self.variants: dict[VariantValues, dict[Any, SweepRow]] = {}
        for row in rows:
            self.variants.setdefault(tuple(row[key] for key in keys), {})[row[self.repeat]] = row
        choices = sorted(filter(self._is_a_choice, keys), key=lambda key: key != POLICY)
        self.choice = choices[0] if choices else None

    def has(self, column: str) -> bool:
        return any(column in row for row in self.rows)

    def mean(self, variant: VariantValues, column: str) -> Estimate:
        rows = self.variants[variant].values()
        return Estimate.of_figure(column, (row.get(column) for row in rows))

    def has_fixed_jobs(self, variant: VariantValues) -> bool:
        """Whether every seed ran the same jobs. Older files tell only by their waits."""
        rows = [row for row in self.variants[variant].values() if row.get(WAIT) is not None]
        return len(rows) > 1 and len({row.get(WORKLOAD, row[WAIT]) for row in rows}) == 1

    def groups(self, key: str) -> dict[str, dict[str, VariantValues]]:
        """By a name for all their other values, the variants that differ only in this key."""
        groups: dict[str, dict[str, VariantValues]] = {}
        for variant in self.variants:
            label = dict(zip(self.keys, variant, strict=True))
            own = label.pop(key)
            groups.setdefault(name_of(label), {})[own] = variant
        return groups

    def pairs(self) -> list[PairedChange]:
        """Each variant against its rival under `local`, or else its first."""
        pairs = []
        for group in self.groups(self.choice).values() if self.choice else ():
            base = BASELINE if self.choice == POLICY and BASELINE in group else next(iter(group))
            pairs += [self.pair(group, value, base) for value in group if value != base]
        return pairs

    def pair(self, group: dict[str, VariantValues], value: str, against: str) -> PairedChange:
        changes = self._changes(group[value], group[against], WAIT)
        change, verdict = Estimate.of(changes, least=-math.inf), UNTESTED
        if changes and not any(changes):
            verdict = SAME
        elif change.interval and not any(self.has_fixed_jobs(group[v]) for v in (value, against)):
            # A lead must not be the work of windows that are not settled.
            in_whole = self._changes(group[value], group[against], WHOLE_WAIT)
            ends = [*change.interval, *(Estimate.of(in_whole, least=-math.inf).interval or ())]
            verdict = CHANCE if min(ends) <= 0 <= max(ends) else CLEAR
        label = dict(zip(self.keys, group[value], strict=True))
        return PairedChange(label, against, change, len(changes), verdict)

    def _changes(self, variant: VariantValues, rival: VariantValues, column: str) -> list[float]:
        ours, theirs = self.variants[variant], self.variants[rival]
        both = ((ours[repeat].get(column), theirs[repeat].get(column)) for repeat in ours)
        return [a - b for a, b in both if a is not None and b is not None]

    def _is_a_choice(self, key: str) -> bool:
        if key in _NO_CHOICE or _OF_THE_LOAD.fullmatch(key):
            return False
        # A model's jobs also follow other keys, such as its site's size.
        return all(
            len(group) > 1 and self._run_the_same_jobs(list(group.values()))
            for group in self.groups(key).values()
        )

    def _run_the_same_jobs(self, variants: Sequence[VariantValues]) -> bool:
        for repeat in self.variants[variants[0]]:
            rows = (self.variants[variant][repeat] for variant in variants)
            if len({row.get(WORKLOAD, row.get("jobs")) for row in rows} - {None}) > 1:
                return False
        return True


def name_of(label: dict[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in label.items())
