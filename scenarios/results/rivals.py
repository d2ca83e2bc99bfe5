"""Which variants of a sweep are rivals, and how they differ within each seed or window."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from peergrid.policies.protocols.registry import BASELINE
from .intervals import Estimate

SweepRow = dict[str, Any]  # of sweep.csv
VariantValues = tuple[str, ...]  # of the varied keys
POLICY, WORKLOAD = "grid.policy", "workload_digest"
WAIT, RESPONSE, WAIT_CHANGE, LOST = "mean_wait", "mean_response", "wait_change", "lost_share"
WHOLE_WAIT, WINDOW_WAIT = "whole_run_mean_wait", "window_run_mean_wait"
LOSSES = {f"{state}_jobs": state for state in ("rejected", "stranded", "failed", "cancelled")}
RATIOS = {"nawt": WAIT, "nart": RESPONSE}
METRIC = "metrics."  # before the name of a protocol's own, as a column
CLEAR, CHANCE, SAME, UNTESTED = "clear", "could be chance", "no difference", "untested"
LOSES_MORE, LOSES_FEWER = "loses more jobs", "loses fewer jobs"
MANY_LOST = 0.01  # A difference in the share of lost jobs that is never put down to chance.
ALWAYS_AHEAD = 6  # A coin falls the same way this many times in a row with a chance under 5%.
_OF_ALL_JOBS = (LOST, "ran_share", "completed_share")
_OF_JOBS_THAT_RAN = re.compile(
    r"(.*_)?mean_(wait|response|bounded_slowdown|blocked)|wait_change|(.*_job|worse_off)_share"
)
_OF_THE_LOAD = re.compile(r"workload(\..*)?|site|site\..*\.(workload(\..*)?|count)")
_NO_CHOICE = ("engine", "actors", "variant")  # a study's variants need not be rivals


@dataclass(frozen=True)
class PairedChange:
    variant: dict[str, str]
    against: str  # its rival's value of the one key in which they differ
    change: Estimate  # of the mean wait, in seconds
    repeats: int
    verdict: str
    lost_change: Estimate  # of the share of jobs that did not run

    def as_json(self) -> dict[str, Any]:
        low, high = self.change.interval or (None, None)
        means = {"change": self.change.mean, "lost_change": self.lost_change.mean}
        return vars(self) | means | {"low": low, "high": high}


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

    def shows(self, column: str) -> bool:
        """Tables have a column of lost jobs only where there are some."""
        return any(row.get(LOST) for row in self.rows) if column == LOST else self.has(column)

    def mean(self, variant: VariantValues, column: str) -> Estimate:
        rows = self.variants[variant].values()
        values = (row.get(column) for row in rows)
        return Estimate.of_figure(column, values, self._weights(variant, column))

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

    def matches(self) -> Iterator[tuple[dict[str, VariantValues], str, str]]:
        """Each variant's group and value, with the value of its rival: `local`, or the first."""
        for group in self.groups(self.choice).values() if self.choice else ():
            base = BASELINE if self.choice == POLICY and BASELINE in group else next(iter(group))
            yield from ((group, value, base) for value in group if value != base)

    def pairs(self) -> list[PairedChange]:
        """The changes cover the jobs that ran in both, which older files do not record."""
        return [self.pair(*match, in_both=self.has(WAIT_CHANGE)) for match in self.matches()]

    def pair(
        self, group: dict[str, VariantValues], value: str, against: str, in_both: bool = False
    ) -> PairedChange:
        variant, rival = group[value], group[against]
        changes = self._changes(variant, rival, WAIT)
        if in_both:
            changes = [row.get(WAIT_CHANGE) for row in self.variants[variant].values()]
        known = [change for change in changes if change is not None]
        weights = self._weights(variant, WAIT)
        change, verdict = Estimate.of(changes, least=-math.inf, weights=weights), UNTESTED
        if self.loses_more(variant, rival):
            verdict = LOSES_MORE
        elif self.loses_more(rival, variant):
            verdict = LOSES_FEWER
        elif known and not any(known):
            verdict = SAME
        elif change.interval:
            # A lead must not be the work of where the windows start.
            in_whole = self._change(variant, rival, WHOLE_WAIT)
            ends = [*change.interval, *(in_whole.interval or ())]
            verdict = CHANCE if min(ends) <= 0 <= max(ends) else CLEAR
            # The size of a lead can be in doubt where its direction is not.
            every = [*known, *filter(None, self._changes(variant, rival, WHOLE_WAIT))]
            if len(known) >= ALWAYS_AHEAD and (min(every) > 0 or max(every) < 0):
                verdict = CLEAR
        elif len(known) > 1 and self.mean(variant, WAIT).interval:
            verdict = CLEAR  # The waits vary, and the change is the same every time.
        label = dict(zip(self.keys, variant, strict=True))
        lost_change = self._change(variant, rival, LOST)
        return PairedChange(label, against, change, len(known), verdict, lost_change)

    def loses_more(self, variant: VariantValues, rival: VariantValues) -> bool:
        """Whether it loses more jobs in every seed or window, or many more in all."""
        changes = [change for change in self._changes(variant, rival, LOST) if change is not None]
        if not changes:
            return False
        return min(changes) > 0 or (self._change(variant, rival, LOST).mean or 0) > MANY_LOST

    def _change(self, variant: VariantValues, rival: VariantValues, column: str) -> Estimate:
        changes = self._changes(variant, rival, column)
        return Estimate.of(changes, least=-math.inf, weights=self._weights(variant, column))

    def _changes(
        self, variant: VariantValues, rival: VariantValues, column: str
    ) -> list[float | None]:
        ours, theirs = self.variants[variant], self.variants[rival]
        both = ((ours[repeat].get(column), theirs[repeat].get(column)) for repeat in ours)
        return [None if a is None or b is None else a - b for a, b in both]

    def _weights(self, variant: VariantValues, column: str) -> list[float] | None:
        """Windows are weighted so that a mean over them is the mean over all their jobs."""
        if self.repeat != "window":
            return None
        rows = self.variants[variant].values()
        if column in RATIOS:
            alone = tuple(
                BASELINE if key == POLICY else value
                for key, value in zip(self.keys, variant, strict=True)
            )
            bases = self.variants[alone].values()
            return [_jobs_that_ran(row) * (row.get(RATIOS[column]) or 0) for row in bases]
        if column in _OF_ALL_JOBS:
            return [row.get("jobs") or 0 for row in rows]
        if _OF_JOBS_THAT_RAN.fullmatch(column):
            return [_jobs_that_ran(row) for row in rows]
        return [1.0] * len(rows)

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


def _jobs_that_ran(row: SweepRow) -> float:
    return float((row.get("jobs") or 0) * (row.get("ran_share") or 0))


def name_of(label: dict[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in label.items())
