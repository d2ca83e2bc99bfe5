"""Calls a protocol's own checks, in a simulation whose peers are all on one host.

`always` is called after every event. `at_end` is called once the grid has *settled*. A run ends
with its last job, when messages may be under way and sites may be down. So the peers run on until
every fault that ends is over, and then for the plan's stall limit. None of that is in the result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from peergrid.peers.event_queue import EventQueue
from peergrid.peers.grid import Grid
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.own.checks import Sites, breach_of
from .adapters import adapter_in
from .runtime import SimulatedRuntime


class Breach(NamedTuple):
    """A check that did not hold."""

    kind: str  # This has the check and its line, so one bug always gives the same kind.
    text: str


class BreachError(AssertionError):
    """Stops a run at a breach, which is its one argument."""

    def __str__(self) -> str:
        return str(self.args[0].text)


def stop_at(breach: Breach) -> None:
    raise BreachError(breach)


def stated_checks(grid: Grid) -> Sequence[str]:
    """The names of the checks that the grid's protocol has."""
    code = grid.code.get(("policy", grid.settings.policy))
    return code.checks if code else ()


class Checks:
    """Calls the named checks, and tells `on_breach` the first time that each does not hold."""

    def __init__(
        self,
        plan: Plan,
        runtimes: Sequence[SimulatedRuntime],
        names: Sequence[str],
        on_breach: Callable[[Breach], None],
    ) -> None:
        code = plan.grid.own("policy", plan.grid.settings.policy)
        assert code
        self.names = set(names)  # A check is dropped once it has failed.
        self._code, self._runtimes, self._on_breach = code, runtimes, on_breach
        self._sites, self._origin = len(plan.grid.sites), plan.origin

    def run(self, events: EventQueue, budget: int) -> None:
        """Runs events as `EventQueue.run` does, and calls `always` after each."""
        while budget and "always" in self.names and (now := events.next_time) < events.until:
            events.run(1)
            budget -= 1
            # The peers start one after another, and are not a grid until they all have.
            if now > self._origin or all(runtime.peer for runtime in self._runtimes):
                self.call("always", now)
        events.run(budget)

    def call(self, name: str, now: int) -> None:
        code, sites, asked = self._code, self._sites_at(now), self._outboxes()
        found = code.call(None, breach_of, getattr(code.target, name), sites)
        if self._outboxes() != asked:
            raise code.error(None, f"acted through a site in {name}: a check may only look")
        if found:
            message, line = found
            when = f"{now / SECOND:,.6f}".rstrip("0").removesuffix(".")
            text = f"{code.code.label} failed its check at {when} s"
            text += f": {message}{line}" if message else line
            # A sum over the sites may have failed only because some of them are left out.
            if name == "at_end" and (missing := [*sites.down, *sites.paused]):
                text += f", with {len(missing):,} of the sites down or paused"
            self.names.discard(name)
            self._on_breach(Breach(name + line, text))

    def _outboxes(self) -> int:
        """How many things the peers have asked their runtimes to do, and are not yet done."""
        outboxes = (runtime.out for runtime in self._runtimes)
        return sum(len(o.messages) + len(o.timers) + len(o.rows) + bool(o.state) for o in outboxes)

    def _sites_at(self, now: int) -> Sites:
        up: dict[str, Any] = {}
        paused: dict[str, Any] = {}
        services: dict[str, Any] = {}
        down = []
        for runtime in self._runtimes:
            name, peer = self._code.names[runtime.id], runtime.peer
            adapter = adapter_in(peer)
            if peer and adapter and adapter.instance.has_started:
                peer.now = runtime.own_time(now)  # Otherwise it is the time of the last event here.
                if runtime.id < self._sites:
                    (paused if runtime.is_paused else up)[name] = adapter.instance.own
                elif not runtime.is_paused:
                    services[name] = adapter.instance.own
            elif runtime.id < self._sites:
                down.append(name)
        return Sites(now / SECOND, up, paused, tuple(down), services)
