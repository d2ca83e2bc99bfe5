"""A host's future events, in the one order that every engine shares."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from policies.timebase import NEVER

# The phases of one instant.
FAULT, SUBMIT, FINISH, MESSAGE, SERVE, TIMER = range(6)

Action = Callable[[int, int, Any], None]  # (time, sender, argument)
# [time, phase, sender, sequence, action, argument]. A sender's sequence runs on across its
# lives, so it orders by life as well.
Item = list[Any]


class Agenda:
    def __init__(self) -> None:
        self.heap: list[Item] = []
        self.until = 0  # events before this time may run

    def add(
        self, time: int, phase: int, sender: int, sequence: int, action: Action, argument: object
    ) -> Item:
        item = [time, phase, sender, sequence, action, argument]
        heappush(self.heap, item)
        return item

    @staticmethod
    def cancel(item: Item) -> None:
        item[4] = item[5] = None

    def stop_at(self, time: int) -> None:
        self.until = min(self.until, time)

    def run(self, budget: int) -> None:
        """Run the events before `until`, which they may bring forward, or `budget` of them."""
        heap = self.heap
        for _ in range(budget):
            if not heap or heap[0][0] >= self.until:
                return
            time, _, sender, _, action, argument = heappop(heap)
            if action:
                action(time, sender, argument)

    @property
    def next_time(self) -> int:
        heap = self.heap
        while heap and heap[0][4] is None:
            heappop(heap)
        return heap[0][0] if heap else NEVER
