"""A live peer's clock: an event queue whose actions get the wall time at which they really run."""

from collections.abc import Callable

from peergrid.peers.event_queue import Action, EventQueue, Item
from .store import LiveState


class WallClock(EventQueue):
    def __init__(self, state: LiveState, read: Callable[[], int]) -> None:
        super().__init__()
        self._state, self._read = state, read

    def now(self, at_least: int = 0) -> int:
        """Never earlier than anything that this peer has seen, whatever the clocks do."""
        self._state.clock = max(self._state.clock + 1, self._read(), at_least)
        return self._state.clock

    def add(
        self, time: int, phase: int, sender: int, sequence: int, action: Action, argument: object
    ) -> Item:
        def late(due: int, sender: int, argument: object) -> None:
            action(self.now(), sender, argument)

        return super().add(time, phase, sender, sequence, late, argument)
