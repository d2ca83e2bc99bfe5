"""Puts what recurs at a site, such as a nightly reservation, in step with its log's local time."""

from peergrid.policies.model.timebase import DAY, from_seconds
from peergrid.policies.scheduler.rules import Window
from .expanded import ExpandedSite


def cycle_age(every: int, site: ExpandedSite) -> int:
    """How long before time zero a cycle counts from: midnight if it is daily, or else Monday's."""
    age = from_seconds(site.time_of_week or 0)
    return age if DAY % every else age % DAY


def in_local_time(window: Window, site: ExpandedSite) -> Window:
    """A window that does not recur stays on the scenario's clock, as faults do."""
    if not window.every or site.time_of_week is None:
        return window
    at = window.at - cycle_age(window.every, site)
    if window.at < window.every or at < 0:
        # The log opens in the midst of the site's life, so last night's window may still be open.
        at = (at + window.duration - 1) % window.every - window.duration + 1
    return Window(at, window.duration, window.every)
