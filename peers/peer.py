"""A peer is a state machine: time and an event go in, and its outbox fills."""

from collections.abc import Callable
from random import Random
from typing import Any

from peergrid.peers.events import Boot, Timer
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.policies.chance import digest


class Peer:
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        self.id = out.peer
        self.incarnation = incarnation
        self.grid = grid
        self.out = out
        self.random = Random(digest(grid.seed, grid.names[self.id], incarnation))
        # By type of event: handler(sender, event).
        self.handlers: dict[type, Callable[[int, Any], None]] = {
            Timer: self._ring,
            Boot: self.boot,
        }

    def handle(self, now: int, sender: int, event: object) -> None:
        self.out.now = now
        self.handlers[type(event)](sender, event)

    def boot(self, sender: int, boot: Boot) -> None:
        """Begin an incarnation."""

    @property
    def busy_until(self) -> int:
        """A time until which the peer has real work under way, which retries are not."""
        return 0

    def needs(self, job: int) -> bool:
        """Whether the journal must keep this job's records."""
        return False

    def _ring(self, sender: int, timer: Timer) -> None:
        timer.action(timer.argument)
