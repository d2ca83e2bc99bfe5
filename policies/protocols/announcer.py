"""The pace of a site's news: on change, at most once in a while, and again on a slow refresh."""

from collections.abc import Callable

from peergrid.policies.protocols.intents import Intents, Wake
from peergrid.policies.protocols.interface import GridPolicy
from peergrid.policies.timebase import NEVER

REFRESH_INTERVALS = 72  # repairs a lost message: six hours at the default interval


class Announcer:
    def __init__(
        self, policy: GridPolicy, gap: int, announce: Callable[[int, bool], Intents]
    ) -> None:
        """`announce(now, is_refresh)` sends the news."""
        self._scheduler = policy.site.scheduler
        self._refresh_after = REFRESH_INTERVALS * policy.settings.interval
        self._gap = gap
        self._announce = announce
        self._last = -NEVER
        self._is_due = False

    def changed(self, now: int) -> Intents:
        if self._is_due:
            return ()
        self._is_due = True
        return (Wake(max(now, self._last + self._gap), self._tell),)

    def _tell(self, now: int, _: None) -> Intents:
        self._is_due = False
        if news := list(self._announce(now, False)):
            self._last = now
            yield from news
            yield Wake(now + self._refresh_after, self._refresh)

    def _refresh(self, now: int, _: None) -> Intents:
        self._last = now
        yield from self._announce(now, True)
        # An idle site has nothing more to say, and lets the run end.
        if self._scheduler.idle < self._scheduler.slots:
            yield Wake(now + self._refresh_after, self._refresh)
