"""One host in the calling process, which runs only as far as it is asked to."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from peergrid.peers.plan import Plan
from .counters import StepReport, Traffic
from .halting_runtime import HaltingRuntime
from .host import Host
from .outcome import Keep, Outcome
from .windows import Step, rounds


class HaltingHost:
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
        """Run the events before a time. Return sooner, with the site, if one has a choice."""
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
