"""A live peer's clock: an event queue whose actions get the time at which they really run.

It reads the wall clock once, and then follows the machine's steady clock. So no step of the wall
clock can lengthen a lease, or shorten the wait for one.

Records and messages carry *stamps*, which work like a Lamport clock: a peer's stamps are never
earlier than any that it has seen. That keeps causes before their effects in the history, even where
two machines' clocks disagree.
"""

from collections.abc import Callable

from peergrid.peers.event_queue import Action, EventQueue, Item
from peergrid.peers.live.requests import LiveState
from peergrid.policies.model.timebase import NEVER


class LiveClock(EventQueue):
    """The peer's time and its timers. Each call of `now` returns a later time than the last."""

    def __init__(
        self, state: LiveState, epoch: int, steady: Callable[[], int], wall: Callable[[], int]
    ) -> None:
        super().__init__()
        self._state, self.steady, self._wall = state, steady, wall
        self._now = max(state.clock, wall() - epoch)
        self._lead = self._now - steady()
        self._stamp_lead = 0

    def now(self) -> int:
        self._now = max(self._now + 1, self.steady() + self._lead)
        self._state.clock = self.stamp(self._now)
        return self._now

    def stamp(self, time: int) -> int:
        """Returns the stamp for one of this peer's own times."""
        return time + self._stamp_lead

    def hear(self, stamp: int, now: int) -> None:
        """Notes a stamp that arrived at `now`, so that this peer's next stamps are not below it."""
        self._stamp_lead = max(self._stamp_lead, stamp - now)

    def catch_up(self) -> None:
        """Moves the peer's time forward until it agrees with its stamps.

        This is needed before a boot, because the peer then reads stamps from its journal as times
        of its own. No timer may be pending during this call.
        """
        self._lead, self._stamp_lead = self._lead + self._stamp_lead, 0

    def as_steady(self, time: int) -> int:
        """Converts the peer's time to steady time."""
        return time - self._lead if time < NEVER else NEVER

    def at_steady(self, steady: int) -> int:
        """Converts steady time to the peer's time."""
        return steady + self._lead

    def at_wall(self, wall: int) -> int:
        """Converts a wall time in the past to the peer's time."""
        return self.now() - max(0, self._wall() - wall)

    def add(
        self, time: int, phase: int, sender: int, sequence: int, action: Action, argument: object
    ) -> Item:
        def late(due: int, sender: int, argument: object) -> None:
            action(self.now(), sender, argument)

        return super().add(time, phase, sender, sequence, late, argument)
