"""Infers the outages of a pool: spans in which its use stayed under a ceiling while jobs waited.

A hold delays one job, and an outage delays everyone. So an outage needs *witnesses*, which are jobs
of several users. A job is a witness in any of these cases:

- It started late, just as the ceiling lifted.
- It started late, in the room that another job had just left beneath the ceiling.
- It fitted and was waiting when the ceiling lifted, and its start after that was not late.

The drain before an outage is found as a ceiling that falls in stages.
"""

import numpy as np

from .schedule import PATIENCE, Schedule
from .steps import Flags, Floats, Indices, crossings, spans, total

# These are the ceilings that are tried, as shares of the pool.
CEILINGS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
SHORTEST = 1800  # seconds
LEAST_USERS = 3
# An outage needs this many witnesses for each late start during it that it does not explain.
ODDS = 2
# A job that stays on hold after a ceiling has lifted counts as this many unexplained late starts.
_AGAINST_A_LIFT = 5


def planned_drains(schedule: Schedule) -> Flags:
    """Return the steps at which a job that fitted could not have ended before a stated outage."""
    jobs, outages = crossings(schedule.submit + 1, schedule.start, schedule.planned)
    begins = schedule.planned[outages]
    is_barred = np.zeros(len(jobs), bool)
    for use, busy, bounds in zip(schedule.uses, schedule.busy, schedule.bounds, strict=True):
        is_barred |= (use[begins] > bounds[jobs]) & (busy[begins] <= bounds[jobs])
    jobs, begins = jobs[is_barred], begins[is_barred]
    since = schedule.step_at(schedule.times[begins] - schedule.estimates[jobs]) - 1
    first = np.maximum(since, schedule.submit[jobs])
    return total(first, begins, np.ones(len(jobs)), schedule.steps) > 0


def infer_outages(schedule: Schedule, is_late: Flags, ready: Indices, has_blocker: Flags) -> Floats:
    """Return the share of the pool that was up at each step, as far as the log alone shows.

    `ready` has the step from which each job was under no cap.
    """
    up, late = np.ones(schedule.steps), np.flatnonzero(is_late)
    if not len(late):
        return up
    use, amounts = schedule.busiest
    times, start = schedule.times, schedule.start[late]
    waiters = np.flatnonzero(schedule.started - times[ready] >= PATIENCE)
    # The use that a job waited under is that of the step before the events that led to its start.
    before = (schedule.just_before[late] - 1).clip(0)
    needed, follows_an_end = use[before] + amounts[late], schedule.follows_an_end[late]
    least_users = min(LEAST_USERS, max(2, len(np.unique(schedule.users))))
    for ceiling, lower in zip(CEILINGS, (0, *CEILINGS), strict=False):
        first, last = spans(use[:-1] <= ceiling + 1e-9)
        is_long = times[last] - times[first] >= SHORTEST
        first, last = first[is_long], last[is_long]
        if not (count := len(first)):
            continue
        span = first.searchsorted(before, "right") - 1
        after_end = times[start] - times[last[span]]
        is_near = (span >= 0) & (after_end <= min(PATIENCE, 3 * schedule.reaction))
        is_lifted = is_near & (after_end >= 0)
        is_witness = is_lifted | (is_near & follows_an_end & (needed > lower))
        jobs, of = late[is_witness], span[is_witness]
        against = np.bincount(span[is_near & ~is_witness], minlength=count)
        # The outage is taken to last only for as long as those jobs fitted.
        since, until = last.copy(), first.copy()
        np.minimum.at(since, of, schedule.fits_since[jobs])
        np.maximum.at(until, of, schedule.start[jobs])
        since, until = np.maximum(since, first), np.minimum(until, last)
        is_long = times[until] - times[since] >= SHORTEST
        is_outage = is_long & _is_shown(of, schedule.users[jobs], against, least_users)

        # The first job to start may fill the machine, so that the others are never late.
        lifts = np.unique(span[is_lifted])
        lifts = lifts[(is_long & ~is_outage & ~has_blocker[last - 1])[lifts]]
        stayed, at = crossings(ready[waiters] + 1, schedule.just_before[waiters], last[lifts])
        stayed, at = waiters[stayed], lifts[at]
        against += _AGAINST_A_LIFT * np.bincount(at[is_late[stayed]], minlength=count)
        jobs, of = np.append(jobs, stayed[~is_late[stayed]]), np.append(of, at[~is_late[stayed]])
        is_outage |= is_long & _is_shown(of, schedule.users[jobs], against, least_users)
        for low, high in zip(since[is_outage], until[is_outage], strict=True):
            up[low:high] = up[low:high].clip(max=max(0, use[low:high].max()))
    return up


def _is_shown(spans: Indices, users: Indices, against: Indices, least_users: int) -> Flags:
    """Return which spans have enough witnesses, given the span and the user of each witness."""
    witnesses = np.bincount(spans, minlength=len(against))
    numbers = users - users.min(initial=0)
    size = numbers.max(initial=0) + 1
    distinct = np.bincount(np.unique(spans * size + numbers) // size, minlength=len(against))
    return np.logical_and(distinct >= least_users, witnesses >= ODDS * against)
