"""A site's calendar: its advance reservations, its periods, and when owners use their nodes."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from random import Random

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.chance import digest
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.shares.agreement import Agreement
from peergrid.policies.model.timebase import NEVER, WEEK
from .rules import SCORED_ORDERS, Owners, PriorityPeriod, Reservation, Rules, Window


def next_edge(rules: Rules, agreement: Agreement | None, now: int) -> int | None:
    """When the calendar next calls for a *pass*, in which the scheduler goes through its queue.

    An extra pass can start a job that the previous pass did not, even if nothing has changed. So a
    part of the calendar that has no effect must not cause a pass, or it would change the schedule.
    """
    parts: list[Reservation | PriorityPeriod | Owners] = [*rules.recurring_reservations]
    if rules.order in SCORED_ORDERS:
        parts += [period for period in rules.periods if period.priority]
    if rules.owners and rules.owners.chance:
        parts.append(rules.owners)
    edge = min((part.window.next_edge(now) for part in parts), default=NEVER)
    if (place := bisect_right(rules.single_edges, now)) < len(rules.single_edges):
        edge = min(edge, rules.single_edges[place])
    edge = min(edge, agreement.next_edge(now)) if agreement else edge
    return edge if edge < NEVER else None


def may_lapse(rules: Rules, machine: Machine) -> bool:
    """Whether the calendar could leave no time to run a job that the site has admitted."""
    is_certain = rules.owners is not None and rules.owners.chance == 1
    recurs = any(reservation.window.every for reservation in rules.reservations)
    has_periods = bool(machine.agreement and machine.agreement.periods)
    return has_periods or (recurs and (is_certain or machine.named_nodes is not None))


def steady_from(reservations: Sequence[Reservation], periods: Sequence[Window] = ()) -> int:
    """The time after which each week is like the last. Windows repeat within a week."""
    windows = (*periods, *(reservation.window for reservation in reservations))
    return max((window.at + window.duration for window in windows), default=0)


def unreserved(reservations: Sequence[Reservation], slots: int, since: int, until: int) -> Profile:
    """The slots that the reservations leave over time, within that span."""
    profile = Profile((since, NEVER), (slots,))
    for reservation in reservations:
        for start, end in reservation.window.spans(since, until):
            profile.add(max(start, since), end, -reservation.slots)
    return profile


def overlap(windows: Sequence[Window]) -> bool:
    """Whether any two of the windows are ever in force at once."""
    each = [Reservation("", window, 1) for window in windows]
    since = min((window.at for window in windows), default=0)
    return min(unreserved(each, 1, since, steady_from(each) + WEEK).free) < 0


def gaps(reservations: Sequence[Reservation], slots: int) -> tuple[tuple[int, int], ...]:
    """Return the gaps between recurring reservations.

    Each gap is a number of slots, and the longest time for which that many stay free.
    """
    since = steady_from(reservations)
    until = since + 2 * WEEK
    profile = unreserved(reservations, slots, since, until)
    ends = [min(time, until) for time in profile.times[1:]]
    steps = list(zip(profile.times, ends, profile.free, strict=False))
    longest = {}
    for width in set(profile.free):
        stretch = longest[width] = 0
        for start, end, free in steps:
            stretch = stretch + max(0, end - start) if free >= width else 0
            longest[width] = max(longest[width], stretch)
    return tuple(sorted((w, NEVER if time > WEEK else time) for w, time in longest.items()))


def reclaimed(owners: Owners | None, seed: int, now: int) -> tuple[int, int]:
    """How many nodes their owners are using, and until when."""
    span = owners and owners.window.span_at(now)
    return (_present(owners, digest(seed, span[0])), span[1]) if owners and span else (0, now)


@lru_cache(maxsize=1024)
def _present(owners: Owners, seed: int) -> int:
    random = Random(seed)
    return sum(random.random() < owners.chance for _ in range(owners.nodes))
