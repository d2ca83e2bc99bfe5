"""A host's future events, in the one order that every engine shares."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Any

from peergrid.policies.model.timebase import NEVER, SECOND

PAGE = 20 * SECOND

# The phases of one instant.
FAULT, SUBMIT, FINISH, MESSAGE, SERVE, TIMER = range(6)

Action = Callable[[int, int, Any], None]  # (time, sender, argument)


class Item:
    """An event in the queue. Once it is cancelled, it has no action."""

    __slots__ = ("action", "argument", "phase", "sender", "sequence", "time")

    time: int
    phase: int
    sender: int
    sequence: int  # it runs on across the sender's incarnations, so it orders by those as well
    action: Action | None
    argument: Any

    def __lt__(self, other: "Item") -> bool:
        return _is_before(self, other)


def _is_before(one: Item, other: Item) -> bool:
    if one.time != other.time:
        return one.time < other.time
    if one.phase != other.phase:
        return one.phase < other.phase
    if one.sender != other.sender:
        return one.sender < other.sender
    return one.sequence < other.sequence


class EventQueue:
    """Only the near future is kept in order. Most timers are cancelled before they get there."""

    def __init__(self) -> None:
        self.until = 0  # events before this time may run
        self.active_until = 0  # no real work is known to go on past this
        self._near: list[Item] = []  # a heap of all that is before the horizon
        self._page, self._horizon = PAGE, 0
        self._pages: dict[int, list[Item]] = {}
        self._page_numbers: list[int] = []  # a heap

    def add(
        self, time: int, phase: int, sender: int, sequence: int, action: Action, argument: object
    ) -> Item:
        """Call `action(now, sender, argument)` then. The three between them settle ties."""
        item = Item.__new__(Item)
        item.time = time if time < NEVER else NEVER
        item.phase, item.sender, item.sequence = phase, sender, sequence
        item.action, item.argument = action, argument
        if item.time == NEVER:
            return item
        if item.time < self._horizon:
            heappush(self._near, item)
        elif page := self._pages.get(number := item.time // self._page):
            page.append(item)
        else:
            self._pages[number] = [item]
            heappush(self._page_numbers, number)
        return item

    def cancel(self, item: Item) -> None:
        item.action = item.argument = None

    def expect(self, time: int) -> None:
        """Nothing happening until then is not a stall."""
        if self.active_until < time < NEVER:
            self.active_until = time

    def stop_at(self, time: int) -> None:
        self.until = min(self.until, time)

    def run(self, budget: int) -> None:
        """Run the events before `until`, which they may bring forward, or `budget` of them."""
        near = self._near
        for _ in range(budget):
            if not (near or self._turn_page()) or near[0].time >= self.until:
                return
            item = heappop(near)
            if item.action is not None:
                item.action(item.time, item.sender, item.argument)

    @property
    def next_time(self) -> int:
        near = self._near
        while near and near[0].action is None:
            heappop(near)
        return near[0].time if near or self._turn_page() else NEVER

    def _turn_page(self) -> bool:
        """Fill the empty heap, and say whether anything was left to fill it with."""
        near = self._near
        while self._page_numbers and not near:
            number = heappop(self._page_numbers)
            for item in self._pages.pop(number):
                if item.action is not None:
                    near.append(item)
            self._horizon = (number + 1) * self._page
        heapify(near)
        return bool(near)
