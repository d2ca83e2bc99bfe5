"""Infers the outages of a pool: spans in which its use stayed under a ceiling while jobs waited.

A hold delays one job, and an outage delays everyone. So the *witnesses* of an outage are late
starts of several users. Either they come together as the ceiling lifts, or each takes the room
that another job has just left beneath the ceiling. The drain before an outage is found as a
ceiling that falls in stages.
"""

import numpy as np

from .schedule import PATIENCE, Schedule
from .steps import Flags, Floats, Indices, spans

# These are the ceilings that are tried, as shares of the pool.
CEILINGS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
SHORTEST = 1800  # seconds
LEAST_USERS = 3
# At least this share of the late starts during an outage must be its witnesses.
LEAST_SHARE = 2 / 3
_STAGE = 0.1


def infer_outages(schedule: Schedule, is_late: Flags) -> Floats:
    """Return the share of the pool that was up at each step."""
    up, late = np.ones(schedule.steps), np.flatnonzero(is_late)
    if len(late) < LEAST_USERS:
        return up
    use, amounts = _busiest(schedule)
    times, start, users = schedule.times, schedule.start[late], schedule.users[late]
    # The step before the events that led to each start shows what the job was waiting under.
    before = (schedule.just_before[late] - 1).clip(0)
    needed, follows_an_end = use[before] + amounts[late], schedule.follows_an_end[late]
    least_users = min(LEAST_USERS, max(2, len(np.unique(schedule.users))))
    for ceiling in CEILINGS:
        first, last = spans(use[:-1] <= ceiling + 1e-9)
        is_long = times[last] - times[first] >= SHORTEST
        first, last = first[is_long], last[is_long]
        if not len(first):
            continue
        span = first.searchsorted(before, "right") - 1
        after_end = times[start] - times[last[span]]
        is_near = (span >= 0) & (after_end <= min(PATIENCE, 3 * schedule.reaction))
        is_inside = is_near & (after_end < 0)
        is_squeezed = follows_an_end & (needed > ceiling - _STAGE / 2 - 0.05 * (ceiling < 0.95))
        is_witness = is_near & (is_squeezed | ~is_inside)
        witnesses = np.bincount(span[is_witness], minlength=len(first))
        is_outage = witnesses >= LEAST_SHARE * np.bincount(span[is_near], minlength=len(first))
        is_outage &= _distinct(span[is_witness], users[is_witness], len(first)) >= least_users
        # The outage is taken to last only for as long as its witnesses waited.
        since, until = last.copy(), first.copy()
        np.minimum.at(since, span[is_witness], schedule.fits_since[late[is_witness]])
        np.maximum.at(until, span[is_witness], start[is_witness])
        since, until = np.maximum(since, first), np.minimum(until, last)
        is_outage &= times[until] - times[since] >= SHORTEST
        for low, high in zip(since[is_outage], until[is_outage], strict=True):
            up[low:high] = up[low:high].clip(max=max(0, use[low:high].max()))
    return up


def _busiest(schedule: Schedule) -> tuple[Floats, Floats]:
    """Return the use of the pool's busiest supply, and each job's amount, as shares of it."""
    shares = [
        (use / max(supply.capacity, 1), supply.amounts / max(supply.capacity, 1))
        for supply, use in zip(schedule.supplies, schedule.uses, strict=True)
        if supply.is_whole
    ]
    return max(shares, key=lambda pair: pair[0] @ schedule.lengths)


def _distinct(groups: Indices, members: Indices, count: int) -> Indices:
    """Return how many distinct members each group has."""
    numbers = members - members.min(initial=0)
    size = numbers.max(initial=0) + 1
    return np.bincount(np.unique(groups * size + numbers) // size, minlength=count)
