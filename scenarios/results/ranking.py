"""A sweep's answer in words, for the terminal and the page alike."""

import statistics
from dataclasses import dataclass

from peergrid.scenarios.units import show_time
from .rivals import CHANCE, CLEAR, UNTESTED, WAIT, PairedChange, Rivals, VariantValues

SETTINGS_SHOWN = 6
_LEADS = {CLEAR: "is clear", CHANCE: "could be chance", UNTESTED: "is untested"}


@dataclass(frozen=True)
class _Rank:
    """Of one group of rivals."""

    best: list[str]  # several, if their waits are the same
    wait: float
    runner_up: tuple[str, PairedChange] | None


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
    where = "" if len(fixed) == len(rivals.variants) else f"In {len(fixed)} variants, "
    cover = "intervals cover only chance in ties, choices and faults"
    return (
        f"Seeds do not vary a log. {where or 'Here, '}all {rivals.repeats} ran the same jobs, so "
        f"{cover if varies else 'there are no intervals'}. For error bars, use --windows 10."
    )


def _standing(rivals: Rivals, group: dict[str, VariantValues]) -> _Rank | None:
    """Over the seeds or windows in which all that ever ran have a wait."""
    waits = {
        value: {
            at: row[WAIT] for at, row in rivals.variants[v].items() if row.get(WAIT) is not None
        }
        for value, v in group.items()
    }
    waits = {value: own for value, own in waits.items() if own}
    if len(waits) < 2 or not (shared := set.intersection(*map(set, waits.values()))):
        return None
    means = {value: statistics.fmean(own[at] for at in shared) for value, own in waits.items()}
    ranked = sorted(means, key=means.__getitem__)
    best = [value for value in ranked if means[value] == means[ranked[0]]]
    others = ranked[len(best) :]
    runner_up = (others[0], rivals.pair(group, others[0], best[0])) if others else None
    return _Rank(best, means[best[0]], runner_up)


def _headline(rivals: Rivals, key: str, standings: dict[str, _Rank], is_whole: bool) -> str:
    others = " and ".join(other for other in rivals.keys if other != key)
    if not any(standing.runner_up for standing in standings.values()):
        return f"{key} makes no difference to the mean wait."
    first = next(iter(standings.values()))
    always = [value for value in first.best if all(value in s.best for s in standings.values())]
    if always:
        each = f"each {others}" if is_whole else f"each {others} that could be compared"
        return f"Jobs wait least with {key} = {' or '.join(always)}, for {each}."
    return f"No {key} has the least wait for every {others}."


def _sentences(rivals: Rivals, key: str, standing: _Rank) -> list[str]:
    wait = show_time(standing.wait)
    if not standing.runner_up:
        return [f"{key} makes no difference to the mean wait of {wait}."]
    second, pair = standing.runner_up
    lead = f"The lead over {second} {_LEADS[pair.verdict]}: {show_time(pair.change.mean)}"
    if pair.verdict != UNTESTED and pair.change.interval:
        low, high = pair.change.interval
        lead += f" ± {show_time((high - low) / 2)}, compared {rivals.repeat} by {rivals.repeat}"
    best = " or ".join(standing.best)
    return [f"Jobs wait least with {key} = {best}: {wait} on average.", f"{lead}."]
