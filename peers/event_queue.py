"""A host's future events, in the one order that every engine shares."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Any

from peergrid.policies.timebase import NEVER, SECOND

PAGE = 20 * SECOND

# The phases of one instant.
FAULT, SUBMIT, FINISH, MESSAGE, SERVE, TIMER = range(6)

Action = Callable[[int, int, Any], None]  # (time, sender, argument)
# [time, phase, sender, sequence, action, argument]. A sender's sequence runs on across its
# incarnations, so it orders by incarnation as well.
Item = list[Any]


class EventQueue:
    """Only the near future is kept in order. Most timers are cancelled before they get there."""

    def __init__(self) -> None:
        self.until = 0  # events before this time may run
        self.active_until = 0  # no real work is known to go on past this
        self._near: list[Item] = []  # a heap of all that is before the horizon
        self._horizon = 0
        self._pages: dict[int, list[Item]] = {}
        self._page_numbers: list[int] = []  # a heap

    def add(
        self, time: int, phase: int, sender: int, sequence: int, action: Action, argument: object
    ) -> Item:
        item = [time, phase, sender, sequence, action, argument]
        if time < self._horizon:
            heappush(self._near, item)
        elif page := self._pages.get(number := time // PAGE):
            page.append(item)
        elif time < NEVER:
            self._pages[number] = [item]
            heappush(self._page_numbers, number)
        return item

    @staticmethod
    def cancel(item: Item) -> None:
        item[4] = item[5] = None

    def expect(self, time: int) -> None:
        if self.active_until < time < NEVER:
            self.active_until = time

    def stop_at(self, time: int) -> None:
        self.until = min(self.until, time)

    def run(self, budget: int) -> None:
        """Run the events before `until`, which they may bring forward, or `budget` of them."""
        near = self._near
        for _ in range(budget):
            if not (near or self._turn_page()) or near[0][0] >= self.until:
                return
            time, _, sender, _, action, argument = heappop(near)
            if action:
                action(time, sender, argument)

    @property
    def next_time(self) -> int:
        near = self._near
        while near and near[0][4] is None:
            heappop(near)
        return near[0][0] if near or self._turn_page() else NEVER

    def _turn_page(self) -> bool:
        """Fill the empty heap, and say whether anything was left to fill it with."""
        near = self._near
        while self._page_numbers and not near:
            number = heappop(self._page_numbers)
            near += [item for item in self._pages.pop(number) if item[4]]
            self._horizon = (number + 1) * PAGE
        heapify(near)
        return bool(near)
