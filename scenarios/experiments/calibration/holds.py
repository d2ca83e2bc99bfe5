"""Learns a site's key `holds`, which delays jobs to add the waiting that other settings miss.

The recorded schedule shows which jobs were held, and for how long. Jobs are put in classes by their
width and estimate. Each class records what share of its jobs were held, and the lengths of their
holds. The lengths are then scaled to match the waiting that is missing. They cannot be used as they
are, because a job that is released must still queue, and a hold cannot be seen while the machine is
full.
"""

from collections.abc import Callable, Iterator
from math import ceil, isqrt, log

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import MINUTE, SECOND
from peergrid.scenarios.results.trust import CLOSE, SLACK_SECONDS
from peergrid.scenarios.setup.expanded import Keys
from peergrid.scenarios.setup.waiting.sites import LogEdges, explain_sites
from .samples import IS_CHECKED, IS_TUNED, Sample, as_known_at
from .search import Search
from .subject import HOLDS, Subject

FEWEST_HELD = 10  # Fewer held jobs than this are no pattern.
HELD_IN_A_CLASS = 50  # Classes are few enough to have about this many held jobs each.
MOST_BANDS = 4  # There are at most this many bands of width, and of estimate in each of those.
LENGTHS = 10  # A class lists at most this many lengths.
MOST_STRETCH = 3  # Holds are never made more than this many times as long as those in the log.


def with_holds(subject: Subject, search: Search, keys: Keys, tell: Callable[[str], None]) -> Keys:
    """Return the keys with holds added, if waiting is missing and holds pass the check."""
    sample, starts = search.large, search.replay(keys).starts
    if HOLDS in subject.stated or starts is None:
        return keys
    recorded, simulated = sample.mean_waits(starts, IS_TUNED)
    if recorded <= max(CLOSE * simulated, simulated + SLACK_SECONDS):
        return keys
    tell("holds: the simulated waits are too short, so looking for held jobs in the log")
    jobs = _with_inferred_holds(subject, keys, sample)
    if (jobs.filter(IS_TUNED)["hold"] > 0).sum() < FEWEST_HELD:
        tell("holds: the log shows too few to learn from")
        return keys

    tried = keys | {HOLDS: hold_classes(jobs.filter(IS_TUNED), recorded - simulated)}
    held_starts = search.replay(tried).starts
    if held_starts is None or not _helps(
        sample.mean_waits(held_starts, IS_CHECKED), sample.mean_waits(starts, IS_CHECKED)
    ):
        tell("holds: not kept, as they do not help the jobs set aside for checking")
        return keys

    # A few long holds account for much of the mean, so the classes are learnt again from all the
    # jobs. Holds also shorten the queue, so their lengths are corrected by the trial's error.
    recorded, simulated = sample.mean_waits(held_starts, pl.col("is_scored"))
    drawn = subject.jobs_under(tried, sample).filter("is_scored")["counted_hold"].to_numpy().mean()
    if (missing := drawn / SECOND + recorded - simulated) <= 0:
        return tried
    return keys | {HOLDS: hold_classes(jobs.filter("is_scored"), missing)}


def _with_inferred_holds(subject: Subject, keys: Keys, sample: Sample) -> pl.DataFrame:
    """Return the sample's jobs that had started by its end, with their `hold` in seconds.

    Time in an outage counts as a hold too. So does time at a limit, unless the settings already
    have that limit. As with a hold, more nodes would not have shortened such time.
    """
    jobs, plan = as_known_at(sample.jobs, sample.until), subject.plan(keys, sample)
    found = explain_sites(plan.grid, jobs, LogEdges(), plan.faults)
    if not found:
        return jobs.with_columns(hold=0.0)
    causes = found[subject.number].jobs
    is_unexplained = causes["held_until"] > causes["stated_until"]
    hold = (causes["held"] + causes["limit"]) * is_unexplained + causes["outage"]
    # A shorter delay is only the time that a real scheduler takes to act.
    return jobs.with_columns(hold=hold * (hold >= SLACK_SECONDS)).drop_nulls("hold")


def _helps(after: tuple[float, float], before: tuple[float, float]) -> bool:
    """Whether a simulated mean wait has come closer to the recorded one."""
    off = [abs(log((simulated + 1) / (recorded + 1))) for recorded, simulated in (after, before)]
    return off[0] < off[1]


def hold_classes(jobs: pl.DataFrame, mean: float) -> list[Keys]:
    """Describe the jobs' holds as the tables of the key `holds`.

    The column `hold` is in seconds, and is 0 for a job that was not held. The lengths are scaled so
    that the mean hold over all the jobs is `mean`, as far as `MOST_STRETCH` allows.
    """
    stretch = min(MOST_STRETCH, mean / jobs["hold"].to_numpy().mean())
    bands = min(MOST_BANDS, max(1, isqrt(int((jobs["hold"] > 0).sum()) // HELD_IN_A_CLASS)))
    jobs = jobs.with_columns(minutes=(pl.col("estimate") / MINUTE).ceil().cast(pl.Int64))
    classes = []
    for cpus, of_width in _bands(jobs, "cpus", bands):
        for minutes, members in _bands(of_width, "minutes", bands):
            held = np.sort(members["hold"].filter(members["hold"] > 0).to_numpy()) * stretch
            # Each length is the mean of an equal part of the holds. That preserves the overall
            # mean, which quantiles would not.
            parts = np.array_split(held, min(LENGTHS, len(held))) if len(held) else [np.zeros(1)]
            table = {
                "max_cpus": cpus,
                "max_estimate": minutes
                and (f"{minutes}m" if minutes % 60 else f"{minutes // 60}h"),
                "share": f"{_rounded(100 * len(held) / len(members))}%",
                "lengths": [_duration(part.mean()) for part in parts],
            }
            classes.append({key: value for key, value in table.items() if value})
    return classes


def _bands(jobs: pl.DataFrame, column: str, most: int) -> Iterator[tuple[int | None, pl.DataFrame]]:
    """Split the jobs into bands by a column, and yield each band's upper bound and its jobs.

    The last band's bound is None. The bands have about equal weights. Half of a band's weight is
    its share of the jobs, and half is its share of the held time. The few wide or long jobs that
    are held longest therefore get bands of their own.
    """
    jobs = jobs.sort(column, maintain_order=True)
    values, holds = jobs[column].to_numpy(), jobs["hold"].to_numpy()
    weight = np.cumsum(holds + holds.mean() + 1)
    bounds = values[np.searchsorted(weight, weight[-1] * np.arange(1, most) / most)]
    # A bound at the greatest value would split nothing off, so it moves to the value below.
    lesser = values[values < values[-1]]
    for bound in np.unique(bounds.clip(max=lesser[-1])) if len(lesser) else ():
        yield int(bound), jobs.filter(pl.col(column) <= bound)
        jobs = jobs.filter(pl.col(column) > bound)
    yield None, jobs


def _duration(seconds: float) -> str:
    if seconds < 100 * 60:
        return f"{_rounded(seconds / 60)}m" if seconds >= 60 else f"{ceil(seconds)}s"
    return f"{_rounded(seconds / 3600)}h"


def _rounded(number: float) -> str:
    """Write the number with two significant digits, and no exponent."""
    return np.format_float_positional(number, precision=2, fractional=False, trim="-")
