"""Lets a user's script run a simulation in small steps, and choose the site for each job.

When the bids for a job are in, the runtime halts in the middle of handling that event. The peer's
outbox stays as it is, and the rest of the event is the very next thing to run. So no kill,
cancellation or message can come between the bids and the choice, and a halt leaves no trace in the
run.
"""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from peergrid.peers.event_queue import FAULT
from peergrid.peers.events import Timer
from peergrid.peers.outcome import Keep, Outcome, Traffic
from peergrid.peers.plan import Plan
from peergrid.peers.site.site import Site
from peergrid.policies.protocols.bidding import OpenAuction
from .counters import StepReport
from .faulty_runtime import FaultyRuntime
from .host import Host
from .windows import Step, rounds

_FIRST = FAULT - 1  # An event in this phase runs before all other events of the same instant.


class HaltingRuntime(FaultyRuntime):
    """A runtime that stops its host when the protocol raises `OpenAuction`."""

    open_auction: OpenAuction | None = None
    # The script sets this to the site that it chooses. None leaves the choice to the protocol.
    winner: int | None = None

    def deliver(self, now: int, sender: int, event: object, commit: bool = True) -> None:
        try:
            super().deliver(now, sender, event)
        except OpenAuction as halt:
            self.open_auction, self.winner = halt.with_traceback(None), None
            # A peer that was catching up after a pause must keep the rest of its backlog for later.
            self._pauses += 1
            self.events.add(now, _FIRST, self.id, 0, self._go_on, None)
            self.events.stop_at(now)

    @property
    def has_choice(self) -> bool:
        """Whether an auction is open and its job still needs a site. A cancelled job does not."""
        halt, peer = self.open_auction, self.peer
        return bool(halt and isinstance(peer, Site) and halt.auction.job.id in peer.state.owned)

    def _go_on(self, now: int, sender: int, _: None) -> None:
        halt, self.open_auction = self.open_auction, None
        assert halt
        backlog, self._backlog = self._backlog, []
        self._pauses -= 1
        self.deliver(now, sender, Timer(halt.settle, self.winner))
        self._catch_up(now, backlog)


class HaltingHost:
    """One host in the calling process, which runs only as far as it is asked to."""

    def __init__(self, plan: Plan, keep: Keep) -> None:
        """Builds an ordinary `Host`, even for sites that never talk to each other.

        The faster `IsolatedHost` runs such sites one after another, so it cannot stop them all at
        the same simulated time.
        """
        settings = structs.replace(plan.grid.settings, is_stepped=True)
        plan = replace(plan, grid=replace(plan.grid, settings=settings))
        self._host = host = Host(plan, 0, runtime=HaltingRuntime)
        host.begin()
        self.runtimes = [one for one in host.runtimes if isinstance(one, HaltingRuntime)]
        self.outcome: Outcome | None = None
        self._rounds = rounds(plan, self, keep, lambda done: None)
        self._until, self._has_arrived = 0, False

    def run(self, until: int) -> HaltingRuntime | None:
        """Runs the events that are due before `until`, and returns None.

        If a job needs a choice of site sooner, this stops there and returns its home's runtime.
        """
        self._until, self._has_arrived = until, False
        while not (self.outcome or self._has_arrived):
            self.outcome = next(self._rounds)
            for runtime in self.runtimes:
                if runtime.open_auction and runtime.has_choice:
                    return runtime
        return None

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        # The host counts as having reached `_until` only after a round in which it had nothing to
        # do. That extra round lets the driver see whether the run is over.
        self._has_arrived = self._host.events.next_time >= self._until
        return [self._host.step(min(until, self._until), batches) for _, until, batches in steps]

    def traffic(self) -> list[Traffic]:
        return [self._host.counters.traffic()]
