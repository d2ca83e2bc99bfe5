"""The messages that wait for a peer which takes one at a time, each for `grid.service_time`.

They are served in order of arrival, unless the peer is *swamped*: its line is longer than timeouts
allow for. Senders then repeat themselves, and leases lapse. So a repeat takes no second place in
line, and the hand-off's messages are served before new work.
"""

from collections import defaultdict, deque
from collections.abc import Hashable

from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.settings import Settings


class Line:
    def __init__(self, settings: Settings) -> None:
        self._service_time, self._longest_wait = settings.service_time, settings.timeout(0)
        self._free_at = 0
        # By urgency, each sender, its message, and the key under which a later one may replace it.
        self._waiting = defaultdict[int, deque[tuple[int, Message, Hashable]]](deque)
        self._latest: dict[Hashable, Message] = {}

    def join(self, now: int, sender: int, message: Message) -> int | None:
        """When one more message will have been served. None if this took the place of another."""
        subject = message.subject()
        key = None if subject is None else (type(message), sender, subject)
        if key in self._latest:
            self._latest[key] = message
            return None
        self._free_at = max(now, self._free_at) + self._service_time
        is_swamped = self._free_at - now > self._longest_wait
        if key and (is_swamped or message.always_merges):
            self._latest[key] = message
        else:
            key = None
        self._waiting[message.urgency if is_swamped else 0].append((sender, message, key))
        return self._free_at

    def serve(self) -> tuple[int, Message]:
        urgency = max(self._waiting)
        sender, message, key = self._waiting[urgency].popleft()
        if not self._waiting[urgency]:
            del self._waiting[urgency]
        return sender, self._latest.pop(key, message)
