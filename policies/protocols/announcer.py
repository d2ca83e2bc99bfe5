"""The pace of a site's news: on change, at most once in a while, and again on a slow refresh."""

from collections.abc import Callable

from peergrid.policies.model.timebase import NEVER
from .interface import SiteView

REFRESH_INTERVALS = 72  # repairs a lost message: six hours at the default interval


class Announcer:
    def __init__(self, site: SiteView, gap: int, announce: Callable[[bool], bool]) -> None:
        """`announce(is_refresh)` sends the news, and says whether there was any."""
        self._site, self._gap, self._announce = site, gap, announce
        self._refresh_after = REFRESH_INTERVALS * site.settings.interval
        self._last = -NEVER
        self._is_due = False

    def changed(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._site.wake(max(self._site.now, self._last + self._gap), self._tell, None)

    def _tell(self, _: None) -> None:
        self._is_due = False
        if self._announce(False):
            self._last = self._site.now
            self._site.wake(self._last + self._refresh_after, self._refresh, None)

    def _refresh(self, _: None) -> None:
        site, self._last = self._site, self._site.now
        self._announce(True)
        # An idle site has nothing more to say, and lets the run end.
        if site.scheduler.idle < site.scheduler.slots:
            site.wake(site.now + self._refresh_after, self._refresh, None)
