"""Replaces the dates in a scenario's keys by times on the scenario's clock.

A date is read in the time zone of a log, and stands for the same moment as it does in that log.
A site's keys and faults use that site's log, if it has dates. Any other key uses the first log that
covers the date, or else the log that is nearest to the date.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.fault import FaultSpec
from peergrid.scenarios.spec.fields import Table
from peergrid.scenarios.spec.moments import Date
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from .clock import cycle_age
from .expanded import ExpandedSite

_Table = TypeVar("_Table", bound=Table)
# The dates in these keys may be later than the end of the log.
_ENDS = ("until", "calibrated_until", "end", "deadline")


def with_dates_placed(
    scenario: Scenario, sites: Sequence[ExpandedSite], notices: list[str]
) -> Scenario:
    """Return the scenario with a time in place of each date.

    The logs of all the `sites` must already count their times from the same time zero.
    """
    try:
        placed = _placed(scenario, "", [site for site in sites if site.dates], notices)
    except ValueError as error:
        raise InputError(f"{scenario.source}: {error}") from None
    if (until := placed.workload.until) is not None and until <= (placed.workload.from_ or 0):
        raise InputError(f"{scenario.source}: workload: until must be later than from")
    return placed


def _placed(table: _Table, path: str, dated: list[ExpandedSite], notices: list[str]) -> _Table:
    """Return the table with its dates placed, or the very same table if it has none."""
    if isinstance(table, SiteTable | FaultSpec):
        names = table.targets if isinstance(table, FaultSpec) else [table.name]
        dated = [site for site in dated if site.name in names or site.table.name in names] or dated
    changes: dict[str, Any] = {}
    for key in sorted(table.model_fields_set):
        value, inner = getattr(table, key), path + key.rstrip("_")
        if isinstance(value, Date):
            changes |= _times(table, key, inner, dated, notices)
        elif isinstance(value, Table):
            if (placed := _placed(value, f"{inner}.", dated, notices)) is not value:
                changes[key] = placed
        elif isinstance(value, list) and value and isinstance(value[0], Table):
            labels = (getattr(one, "name", None) or n for n, one in enumerate(value, 1))
            each = [
                _placed(one, f"{inner}.{label}.", dated, notices)
                for one, label in zip(value, labels, strict=True)
            ]
            if any(new is not old for new, old in zip(each, value, strict=True)):
                changes[key] = each
    return table.model_copy(update=changes) if changes else table


def _times(
    table: Table, key: str, path: str, dated: list[ExpandedSite], notices: list[str]
) -> dict[str, float]:
    """Return the new values for the table's keys, with a time in place of the date in `key`.

    If a span begins before time zero, it is cut to begin at zero, and its `duration` is shortened.
    """
    date: Date = getattr(table, key)
    logs = [(site, site.dates) for site in dated if site.dates]
    if not logs:
        raise ValueError(
            f"{path}: {date.text} is a date, but no simulated log has dates: "
            'write the time since time zero, such as "30d"'
        )
    site, log = min(logs, key=lambda pair: pair[1].distance(pair[1].time_of(date)))
    time = log.time_of(date)
    if every := getattr(table, "every", None):
        # The start of a recurring span is counted from local midnight if `every` divides a day.
        # Otherwise it is counted from the start of Monday.
        time += cycle_age(from_seconds(every), site) / SECOND
        return {key: time % every if time < 0 else time}
    duration = getattr(table, "duration", None) or 0
    spans = some(dict.fromkeys(f"{site.name} from {log}" for site, log in logs))
    outside = f"{path}: {date.text} is outside the log, which has jobs at {spans}"
    if time > log.last and key in _ENDS:
        if time > log.last + 86_400 and key != "deadline":
            notices.append(outside)
    elif time < 0 and (key in ("from_", "not_before") or time + duration > 0):
        if time < -86_400:
            notices.append(outside)
        return {key: 0.0} | ({"duration": duration + time} if duration else {})
    elif time < 0 or time > log.last or (time == 0 and key in _ENDS):
        raise ValueError(outside)
    return {key: time}
