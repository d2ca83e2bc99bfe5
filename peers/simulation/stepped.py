"""A host that a script runs bit by bit, and that can halt to let the script choose a job's site.

When an auction needs a winner, the runtime halts in the middle of an event. The outbox stays as it
is, and the rest of that event is the very next thing to run. So no kill, cancel or message can come
between the bids and the choice, and a halt leaves no trace in the run.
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

_FIRST = FAULT - 1  # a phase before all others


class HaltingRuntime(FaultyRuntime):
    """A runtime that stops its host when the protocol raises `OpenAuction`."""

    open_auction: OpenAuction | None = None
    winner: int | None = None  # The script sets this. None leaves the choice to the protocol.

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
        """Whether an auction is open whose job still needs a site. It may have been cancelled."""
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
        """Even isolated sites get whole peers, since the shortcut for them keeps no common time."""
        settings = structs.replace(plan.grid.settings, is_stepped=True)
        plan = replace(plan, grid=replace(plan.grid, settings=settings))
        self._host = host = Host(plan, 0, runtime=HaltingRuntime)
        host.begin()
        self.runtimes = [one for one in host.runtimes if isinstance(one, HaltingRuntime)]
        self.outcome: Outcome | None = None
        self._rounds = rounds(plan, self, keep, lambda done: None)
        self._until, self._has_arrived = 0, False

    def run(self, until: int) -> HaltingRuntime | None:
        """Runs the events before a time. If a site has a choice sooner, returns its runtime."""
        self._until, self._has_arrived = until, False
        while not (self.outcome or self._has_arrived):
            self.outcome = next(self._rounds)
            for runtime in self.runtimes:
                if runtime.open_auction and runtime.has_choice:
                    return runtime
        return None

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        # One idle round more lets the driver see whether the run is over.
        self._has_arrived = self._host.events.next_time >= self._until
        return [self._host.step(min(until, self._until), batches) for _, until, batches in steps]

    def traffic(self) -> list[Traffic]:
        return [self._host.counters.traffic()]
