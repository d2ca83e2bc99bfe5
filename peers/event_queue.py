"""A host's future events, in the one order that every engine shares.

Events run in order of time, then phase, then sender, then the sender's sequence number. None of
these depends on which host a peer is on, so a run gives the same result on any number of hosts.
"""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Any

from peergrid.policies.model.timebase import NEVER, SECOND

PAGE = 20 * SECOND  # Far-off events are filed, unsorted, in pages of this much time.

# Events of the same instant run in this order of phases.
FAULT, SUBMIT, FINISH, MESSAGE, SERVE, TIMER = range(6)

Action = Callable[[int, int, Any], None]  # It takes the time, the sender and an argument.


class Item:
    """One event in the queue. A cancelled event stays there, with no action."""

    __slots__ = ("action", "argument", "phase", "sender", "sequence", "time")

    time: int
    phase: int
    sender: int
    sequence: int  # It goes on counting when the sender restarts.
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
    """A priority queue of events, which serves as the clock of a runtime.

    Most timers are cancelled long before they are due, so sorting them would be wasted work. Only
    the events before a *horizon* are kept in a heap. Later ones wait in pages, and a page is sorted
    when the heap runs empty.
    """

    def __init__(self) -> None:
        self.until = 0  # Only events before this time may run.
        self.active_until = 0  # No real work is known to go on past this time.
        self._near: list[Item] = []  # a heap of the events before the horizon
        self._page, self._horizon = PAGE, 0
        self._pages: dict[int, list[Item]] = {}
        self._page_numbers: list[int] = []  # a heap of the pages' keys

    def add(
        self, time: int, phase: int, sender: int, sequence: int, action: Action, argument: object
    ) -> Item:
        """Arranges the call `action(time, sender, argument)`, unless the time is NEVER."""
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
        """Notes that work goes on until this time, so that a silence is not a stall."""
        if self.active_until < time < NEVER:
            self.active_until = time

    def stop_at(self, time: int) -> None:
        """Brings `until` forward to this time. An event may call this during `run`."""
        self.until = min(self.until, time)

    def run(self, budget: int) -> None:
        """Runs the events before `until`, but no more than `budget` of them."""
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
        """Fills the empty heap from the next page. Returns False if no event is left."""
        near = self._near
        while self._page_numbers and not near:
            number = heappop(self._page_numbers)
            for item in self._pages.pop(number):
                if item.action is not None:
                    near.append(item)
            self._horizon = (number + 1) * self._page
        heapify(near)
        return bool(near)
