"""Compares the variants of a sweep, and gives the answer in words for the terminal and the report.

A *variant* is one combination of values of the keys that the sweep varies. Variants are *rivals* if
they run the same jobs and differ in one key. Only rivals are ranked, so two loads or two workloads
never are. A *repeat* is one seed, or one window of time in the logs. Rivals are compared within
each repeat, so that random effects which they share cancel out. A job is *lost* if it was rejected,
stranded or cancelled, or if it failed. A variant that loses more jobs than its rivals is never
ranked by its wait.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from peergrid.policies.model.units import show_share, show_time
from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios.errors import some
from .intervals import Estimate

SweepRow = dict[str, Any]  # This is a row of sweep.csv.
VariantValues = tuple[str, ...]  # These are a variant's values of the varied keys.
POLICY, WORKLOAD = "grid.policy", "workload_digest"
WAIT, RESPONSE, WAIT_CHANGE, LOST = "mean_wait", "mean_response", "wait_change", "lost_share"
WHOLE_WAIT, WINDOW_WAIT = "whole_run_mean_wait", "window_run_mean_wait"
LOSSES = {f"{state}_jobs": state for state in ("rejected", "stranded", "failed", "cancelled")}
RATIOS = {"nawt": WAIT, "nart": RESPONSE}
METRIC = "metrics."  # The column of a protocol's own metric has this before its name.
CLEAR, CHANCE, SAME, UNTESTED = "clear", "could be chance", "no difference", "untested"
LOSES_MORE, LOSES_FEWER = "loses more jobs", "loses fewer jobs"
# A greater difference than this in the share of lost jobs is never put down to chance.
MANY_LOST = 0.01
ALWAYS_AHEAD = 6  # A coin falls the same way this many times in a row with a chance under 5%.
_OF_ALL_JOBS = (LOST, "ran_share", "completed_share")
_OF_JOBS_THAT_RAN = re.compile(
    r"(.*_)?mean_(wait|response|bounded_slowdown|blocked)|wait_change|(.*_job|worse_off)_share"
)
_OF_THE_LOAD = re.compile(r"workload(\..*)?|site|site\..*\.(workload(\..*)?|count)")
# Variants that differ in one of these keys are not rivals. The key `variant` names the variants of
# a study, which may differ in anything.
_NO_CHOICE = ("engine", "actors", "variant")

SETTINGS_SHOWN = 6
COVERAGE = (
    "A variant's wait and response cover all the jobs that ran in it. "
    "A change or a ratio covers the jobs that ran in both variants."
)
_LEADS = {
    CLEAR: "is clear",
    CHANCE: "could be chance",
    SAME: "could be chance",
    UNTESTED: "is untested",
    LOSES_MORE: "comes with fewer lost jobs",
    LOSES_FEWER: "comes with more lost jobs",
}


@dataclass(frozen=True)
class PairedChange:
    """How one variant differs from its rival, compared repeat by repeat."""

    variant: dict[str, str]
    against: str  # This is the rival's value of the one key in which they differ.
    change: Estimate  # This is the change in the mean wait, in seconds.
    repeats: int
    verdict: str
    lost_change: Estimate  # This is the change in the share of jobs that did not run.

    def as_json(self) -> dict[str, Any]:
        low, high = self.change.interval or (None, None)
        means = {"change": self.change.mean, "lost_change": self.lost_change.mean}
        return vars(self) | means | {"low": low, "high": high}


class Rivals:
    """A sweep's rows, arranged by variant and repeat.

    `choice` is the key by which rivals differ. It is the policy if that is varied, and None if no
    varied key makes rivals.
    """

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
        """Return whether a table should have the column.

        The columns of lost jobs and of recovery are shown only if some run has any.
        """
        is_optional = column in (LOST, "mean_recovery")
        return any(row.get(column) for row in self.rows) if is_optional else self.has(column)

    def mean(self, variant: VariantValues, column: str) -> Estimate:
        rows = self.variants[variant].values()
        values = (row.get(column) for row in rows)
        return Estimate.of_figure(column, values, self._weights(variant, column))

    def has_fixed_jobs(self, variant: VariantValues) -> bool:
        """Return whether every seed ran the same jobs.

        Older files have no digest of the workload, so there the waits are compared instead.
        """
        rows = [row for row in self.variants[variant].values() if row.get(WAIT) is not None]
        return len(rows) > 1 and len({row.get(WORKLOAD, row[WAIT]) for row in rows}) == 1

    def groups(self, key: str) -> dict[str, dict[str, VariantValues]]:
        """Group the variants that differ only in this key.

        A group's name lists the values of the other keys. The group maps each value of this key to
        the variant that has it.
        """
        groups: dict[str, dict[str, VariantValues]] = {}
        for variant in self.variants:
            label = dict(zip(self.keys, variant, strict=True))
            own = label.pop(key)
            groups.setdefault(name_of(label), {})[own] = variant
        return groups

    def matches(self) -> Iterator[tuple[dict[str, VariantValues], str, str]]:
        """Yield each comparison to make, as a group of rivals and two values of `choice`.

        The first value is compared against the second. The second is `local` if the group has that
        policy, and otherwise the group's first value.
        """
        for group in self.groups(self.choice).values() if self.choice else ():
            base = BASELINE if self.choice == POLICY and BASELINE in group else next(iter(group))
            yield from ((group, value, base) for value in group if value != base)

    def pairs(self) -> list[PairedChange]:
        """Compare each variant with its rival, over the jobs that ran in both.

        Older files do not record that change, so there the two mean waits are compared instead.
        """
        return [self.pair(*match, in_both=self.has(WAIT_CHANGE)) for match in self.matches()]

    def pair(
        self, group: dict[str, VariantValues], value: str, against: str, in_both: bool = False
    ) -> PairedChange:
        """Compare the variant that has `value` with the variant that has `against`.

        With `in_both`, the change in wait covers only the jobs that ran in both variants.
        """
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
            # A lead is clear only if it also holds in the run of the whole log. Otherwise it could
            # be an effect of where the windows start.
            in_whole = self._change(variant, rival, WHOLE_WAIT)
            ends = [*change.interval, *(in_whole.interval or ())]
            verdict = CHANCE if min(ends) <= 0 <= max(ends) else CLEAR
            # A variant that is ahead in every one of enough repeats has a clear lead, even if the
            # size of the lead is in doubt.
            every = [*known, *filter(None, self._changes(variant, rival, WHOLE_WAIT))]
            if len(known) >= ALWAYS_AHEAD and (min(every) > 0 or max(every) < 0):
                verdict = CLEAR
        elif len(known) > 1 and self.mean(variant, WAIT).interval:
            verdict = CLEAR  # The waits vary, and the change is the same every time.
        label = dict(zip(self.keys, variant, strict=True))
        lost_change = self._change(variant, rival, LOST)
        return PairedChange(label, against, change, len(known), verdict, lost_change)

    def loses_more(self, variant: VariantValues, rival: VariantValues) -> bool:
        """Return whether the variant loses more jobs in every repeat, or many more on average."""
        changes = [change for change in self._changes(variant, rival, LOST) if change is not None]
        if not changes:
            return False
        return min(changes) > 0 or (self._change(variant, rival, LOST).mean or 0) > MANY_LOST

    def _change(self, variant: VariantValues, rival: VariantValues, column: str) -> Estimate:
        changes = self._changes(variant, rival, column)
        most = 1 if column == LOST else math.inf  # A share cannot change by more than the whole.
        return Estimate.of(changes, -most, most, self._weights(variant, column))

    def _changes(
        self, variant: VariantValues, rival: VariantValues, column: str
    ) -> list[float | None]:
        ours, theirs = self.variants[variant], self.variants[rival]
        both = ((ours[repeat].get(column), theirs[repeat].get(column)) for repeat in ours)
        return [None if a is None or b is None else a - b for a, b in both]

    def _weights(self, variant: VariantValues, column: str) -> list[float] | None:
        """Return a weight for each window, or None if the repeats are seeds.

        The weights make the mean over the windows equal to the mean over all their jobs.
        """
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
        # The jobs that a workload model generates also depend on other keys, such as the site's
        # size. So check that the variants really ran the same jobs.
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


@dataclass(frozen=True)
class _Rank:
    """The ranking of one group of rivals."""

    best: list[str]  # This has several values if they tie for the least wait.
    wait: float
    runner_up: tuple[str, PairedChange] | None
    passed_over: list[str]  # These lose more jobs, so their waits are not ranked.
    has_fixed_jobs: bool


def losses(rivals: Rivals) -> list[str]:
    """Return sentences on the variants in which some jobs never ran, with the worst first."""
    shares = {variant: rivals.mean(variant, LOST).mean or 0 for variant in rivals.variants}
    worst = sorted(filter(shares.__getitem__, shares), key=lambda variant: -shares[variant])
    if worst and len(set(shares.values())) == 1:
        subject = "Every variant" if len(shares) > 1 else "The runs"
        return [f"{subject} {_loss(rivals, worst, shares[worst[0]])}."]
    lines = [
        f"{_name(rivals, variant)} {_loss(rivals, [variant], shares[variant])}."
        for variant in worst[:SETTINGS_SHOWN]
    ]
    if more := len(worst) - len(lines):
        lines.append(f"Jobs were lost in {more:,} more of the variants.")
    return lines


def findings(rivals: Rivals) -> list[str]:
    """Return the sentences on lost jobs and on waits.

    Lost jobs come first, unless they are few and every variant loses as many.
    """
    shares = {rivals.mean(variant, LOST).mean or 0 for variant in rivals.variants}
    if len(shares) == 1 and max(shares) <= MANY_LOST:
        return [*answer(rivals), *losses(rivals)]
    return [*losses(rivals), *answer(rivals)]


def _name(rivals: Rivals, variant: VariantValues) -> str:
    if rivals.keys == ["variant"]:
        return f'The variant "{variant[0]}"'
    return name_of(dict(zip(rivals.keys, variant, strict=True)))


def _loss(rivals: Rivals, variants: list[VariantValues], share: float) -> str:
    rows = [row for variant in variants for row in rivals.variants[variant].values()]
    states = [state for column, state in LOSSES.items() if any(row.get(column) for row in rows)]
    how = f", which were {' or '.join(states)}" if states else ""
    return f"lost {show_share(share) if share >= 0.001 else 'under 0.1%'} of the jobs{how}"


def answer(rivals: Rivals) -> list[str]:
    """Return sentences on which variant has the least wait, with the headline first."""
    if rivals.keys == ["variant"] or not rivals.has(WAIT):
        return []
    if len(rivals.variants) == 1:
        wait = rivals.mean(next(iter(rivals.variants)), WAIT).mean
        return [] if wait is None else [f"The mean wait is {show_time(wait)}."]
    if not (key := rivals.choice):
        return ["These variants are not ranked: they are not rivals for the same jobs."]
    found = {name: _rank(rivals, group) for name, group in rivals.groups(key).items()}
    ranks = {name: rank for name, rank in found.items() if rank}
    if not ranks:
        return []
    if len(found) == 1:
        (only,) = ranks.values()
        return _sentences(rivals, key, only)
    lines = [
        f"With {name}: {' '.join(_sentences(rivals, key, rank))}"
        for name, rank in list(ranks.items())[:SETTINGS_SHOWN]
    ]
    if more := len(ranks) - len(lines):
        lines.append(f"The tables have {more:,} more.")
    return [_headline(rivals, key, ranks, is_whole=len(ranks) == len(found)), *lines]


def about_intervals(rivals: Rivals) -> str:
    """Say what the sweep's intervals cover, or why it has none."""
    if rivals.repeats == 1:
        return "One seed: no intervals."
    means = f"Means of {rivals.repeats} {rivals.repeat}s, with 95% intervals."
    fixed = [variant for variant in rivals.variants if rivals.has_fixed_jobs(variant)]
    if not fixed:
        return means
    varies = any(rivals.mean(variant, WAIT).interval for variant in fixed)
    if rivals.keys == ["variant"]:
        return f"{means} Seeds vary only ties, choices and faults here, and not the jobs."
    where = "Here" if len(fixed) == len(rivals.variants) else f"In {len(fixed)} variants"
    same = f"Seeds do not vary a log. {where}, all {rivals.repeats} ran the same jobs"
    if varies:
        return (
            f"{means} {same}, so intervals cover chance in faults, ties and choices. "
            "To see how the jobs matter, use --windows 10."
        )
    return f"{same}, so there are no intervals. For error bars, use --windows 10."


def _rank(rivals: Rivals, group: dict[str, VariantValues]) -> _Rank | None:
    """Rank by mean wait the variants of a group that lose the fewest jobs.

    Only the repeats in which all those variants have a wait are used. Return None if there is
    nothing to compare.
    """
    lost = {value: rivals.mean(variant, LOST).mean for value, variant in group.items()}
    safest = min(group, key=lambda value: 1 if lost[value] is None else lost[value] or 0)
    passed_over = [value for value in group if rivals.loses_more(group[value], group[safest])]
    repeats = {
        value: {at for at, row in rivals.variants[variant].items() if row.get(WAIT) is not None}
        for value, variant in group.items()
        if value not in passed_over
    }
    repeats = {value: own for value, own in repeats.items() if own}
    if not repeats or len(repeats) + len(passed_over) < 2:
        return None
    if not (shared := set.intersection(*repeats.values())):
        return None
    rows = [row for v in repeats for at, row in rivals.variants[group[v]].items() if at in shared]
    alike = Rivals(rows, rivals.keys)
    means = {value: alike.mean(group[value], WAIT).mean or 0 for value in repeats}
    ranked = sorted(means, key=means.__getitem__)
    best = [value for value in ranked if means[value] == means[ranked[0]]]
    others = ranked[len(best) :]
    runner_up = (others[0], rivals.pair(group, others[0], best[0])) if others else None
    return _Rank(best, means[best[0]], runner_up, passed_over, alike.has_fixed_jobs(group[best[0]]))


def _headline(rivals: Rivals, key: str, ranks: dict[str, _Rank], is_whole: bool) -> str:
    others = " and ".join(other for other in rivals.keys if other != key)
    if not any(rank.runner_up or rank.passed_over for rank in ranks.values()):
        return f"{key} makes no difference to the mean wait."
    first = next(iter(ranks.values()))
    always = [value for value in first.best if all(value in s.best for s in ranks.values())]
    some_lose_more = any(rank.passed_over for rank in ranks.values())
    among = " among those that lose the fewest jobs" if some_lose_more else ""
    if always:
        each = f"each {others}" if is_whole else f"each {others} that could be compared"
        return f"Jobs wait least with {key} = {' or '.join(always)}{among}, for {each}."
    return f"No {key} has the least wait{among} for every {others}."


def _sentences(rivals: Rivals, key: str, rank: _Rank) -> list[str]:
    """Say which of a group of rivals waits least, and how sure its lead over the next one is."""
    wait, best = show_time(rank.wait), " or ".join(rank.best)
    if not rank.runner_up:
        if rank.passed_over:
            return [f"The fewest jobs are lost with {key} = {best}, where the mean wait is {wait}."]
        return [f"{key} makes no difference to the mean wait of {wait}."]
    second, pair = rank.runner_up
    lead = f"The lead over {second} {_LEADS[pair.verdict]}"
    if pair.verdict == CLEAR and rank.has_fixed_jobs:
        lead += " for these jobs"
    lead += f": {show_time(pair.change.mean)}"
    if pair.change.interval:
        low, high = pair.change.interval
        lead += f" ± {show_time((high - low) / 2)}, compared {rivals.repeat} by {rivals.repeat}"
        if pair.verdict == CLEAR and low <= 0:
            lead += f", and it leads in all {pair.repeats} {rivals.repeat}s"
    lines = [f"Jobs wait least with {key} = {best}: {wait} on average.", f"{lead}."]
    if rank.passed_over:
        lines.append(f"Not ranked, for losing more jobs: {some(rank.passed_over)}.")
    return lines
