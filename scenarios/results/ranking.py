"""A sweep's answer in words, for the terminal and the page alike."""

from dataclasses import dataclass

from peergrid.scenarios.errors import some
from peergrid.scenarios.units import show_share, show_time
from .rivals import (
    CHANCE,
    CLEAR,
    LOSES_FEWER,
    LOSES_MORE,
    LOSSES,
    LOST,
    MANY_LOST,
    SAME,
    UNTESTED,
    WAIT,
    PairedChange,
    Rivals,
    VariantValues,
    name_of,
)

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
class _Rank:
    """Of one group of rivals."""

    best: list[str]  # several, if their waits are the same
    wait: float
    runner_up: tuple[str, PairedChange] | None
    passed_over: list[str]  # These lose more jobs, so their waits are not ranked.
    has_fixed_jobs: bool


def losses(rivals: Rivals) -> list[str]:
    """Which variants had jobs that never ran. The worst comes first."""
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
    """Lost jobs come before waits, unless they are few and every variant loses as many."""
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
    """The headline comes first. Only rivals are ranked, so never two loads or workloads."""
    if rivals.keys == ["variant"] or not rivals.has(WAIT):
        return []
    if len(rivals.variants) == 1:
        wait = rivals.mean(next(iter(rivals.variants)), WAIT).mean
        return [] if wait is None else [f"The mean wait is {show_time(wait)}."]
    if not (key := rivals.choice):
        return ["These variants are not ranked: they are not rivals for the same jobs."]
    found = {name: _standing(rivals, group) for name, group in rivals.groups(key).items()}
    standings = {name: standing for name, standing in found.items() if standing}
    if not standings:
        return []
    if len(found) == 1:
        (only,) = standings.values()
        return _sentences(rivals, key, only)
    lines = [
        f"With {name}: {' '.join(_sentences(rivals, key, standing))}"
        for name, standing in list(standings.items())[:SETTINGS_SHOWN]
    ]
    if more := len(standings) - len(lines):
        lines.append(f"The tables have {more:,} more.")
    return [_headline(rivals, key, standings, is_whole=len(standings) == len(found)), *lines]


def about_intervals(rivals: Rivals) -> str:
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


def _standing(rivals: Rivals, group: dict[str, VariantValues]) -> _Rank | None:
    """Of those that lose the fewest jobs, over the seeds or windows in which they all ran."""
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


def _headline(rivals: Rivals, key: str, standings: dict[str, _Rank], is_whole: bool) -> str:
    others = " and ".join(other for other in rivals.keys if other != key)
    if not any(standing.runner_up or standing.passed_over for standing in standings.values()):
        return f"{key} makes no difference to the mean wait."
    first = next(iter(standings.values()))
    always = [value for value in first.best if all(value in s.best for s in standings.values())]
    among = " among those that lose the fewest jobs" * any(
        standing.passed_over for standing in standings.values()
    )
    if always:
        each = f"each {others}" if is_whole else f"each {others} that could be compared"
        return f"Jobs wait least with {key} = {' or '.join(always)}{among}, for {each}."
    return f"No {key} has the least wait{among} for every {others}."


def _sentences(rivals: Rivals, key: str, standing: _Rank) -> list[str]:
    wait, best = show_time(standing.wait), " or ".join(standing.best)
    if not standing.runner_up:
        if standing.passed_over:
            return [f"The fewest jobs are lost with {key} = {best}, where the mean wait is {wait}."]
        return [f"{key} makes no difference to the mean wait of {wait}."]
    second, pair = standing.runner_up
    lead = f"The lead over {second} {_LEADS[pair.verdict]}"
    lead += " for these jobs" * (pair.verdict == CLEAR and standing.has_fixed_jobs)
    lead += f": {show_time(pair.change.mean)}"
    if pair.change.interval:
        low, high = pair.change.interval
        lead += f" ± {show_time((high - low) / 2)}, compared {rivals.repeat} by {rivals.repeat}"
        if pair.verdict == CLEAR and low <= 0:
            lead += f", and it leads in all {pair.repeats} {rivals.repeat}s"
    lines = [f"Jobs wait least with {key} = {best}: {wait} on average.", f"{lead}."]
    if standing.passed_over:
        lines.append(f"Not ranked, for losing more jobs: {some(standing.passed_over)}.")
    return lines
