"""Decides when a site sends news of its load, for `receiver` and for the protocols with a hub.

News goes out when the load changes, but never more often than a set gap allows. It is repeated
after a long time, in case the message was lost.
"""

from collections.abc import Callable

from peergrid.policies.model.timebase import NEVER
from .interface import SiteView

# News is repeated after this many times `grid.interval`. By default, that comes to six hours.
REFRESH_INTERVALS = 72


class Announcer:
    """Calls the function `announce(is_refresh)` whenever news may be sent.

    That function sends any news, and returns whether it sent some. `is_refresh` is true if the news
    is being repeated.
    """

    def __init__(self, site: SiteView, gap: int, announce: Callable[[bool], bool]) -> None:
        self._site, self._gap, self._announce = site, gap, announce
        self._refresh_after = REFRESH_INTERVALS * site.settings.interval
        self._last = -NEVER
        self._is_due = False

    def changed(self) -> None:
        """Announce the change as soon as the gap since the last announcement allows."""
        if not self._is_due:
            self._is_due = True
            self._site.wake(max(self._site.now, self._last + self._gap), self._tell, None)

    def _tell(self, _: None) -> None:
        self._is_due = False
        if self._announce(False):
            self._last = self._site.now
            self._site.wake(self._last + self._refresh_after, self._refresh, None)

    def _refresh(self, _: None) -> None:
        site = self._site
        self._last = site.now
        self._announce(True)
        # An idle site sets no further timer, so that the run can end.
        if site.scheduler.idle < site.scheduler.slots:
            site.wake(site.now + self._refresh_after, self._refresh, None)
