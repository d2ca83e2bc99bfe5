"""Applies the faults that strike whichever sites hold a role, such as a leader.

When such a fault is due, each host looks at its own sites. A site that holds the role gets a
`Struck` record, and an ordinary fault that names it. Results learn from those records who was hit.

A partition or a loss concerns every host, and no news reaches another host in less than the grid's
least latency. So the holders are found that long before the fault begins, and all hosts are told.
The driver lets no host run into the fault until all have looked for holders.
"""

from collections.abc import Iterable, Sequence

from msgspec import structs

from peergrid.peers.event_queue import FAULT
from peergrid.peers.faults import MESSAGE_FAULTS, Fault
from peergrid.peers.network import Cut, RoleStruck
from peergrid.peers.plan import Plan
from peergrid.peers.records import Struck, record_in
from peergrid.policies.model.timebase import NEVER
from .adapters import role_of
from .faulty_runtime import FaultyRuntime
from .runtime import SimulatedRuntime
from .transport import SimulatedTransport

# These phases come before all others. So a host has heard of all the holders when it cuts them off,
# and has done that before any peer sends a message.
_HEAR, _CUT = FAULT - 3, FAULT - 2


def aimed(fault: Fault, holders: Iterable[int], start: int) -> Fault:
    """The ordinary fault that a fault of a role becomes, once its holders are known."""
    end = NEVER if fault.end == NEVER else fault.end + start - fault.start
    return structs.replace(fault, role="", peers=tuple(sorted(holders)), start=start, end=end)


def times_of_news(plan: Plan) -> list[int]:
    """When hosts may tell each other of holders, in the grid's least latency and by no path."""
    notice = plan.grid.topology.least_latency
    faults = (fault for fault in plan.role_faults if fault.kind in MESSAGE_FAULTS)
    return [max(plan.origin, fault.start - notice) for fault in faults]


class RoleFaults:
    """One host's part in the faults that strike roles."""

    def __init__(
        self, plan: Plan, runtimes: Sequence[SimulatedRuntime], transport: SimulatedTransport
    ) -> None:
        self._plan, self._transport, self._events = plan, transport, transport.events
        self._faults = list(plan.role_faults)
        self._runtimes = [runtime for runtime in runtimes if isinstance(runtime, FaultyRuntime)]
        self._network = next((one for one in runtimes if one.id == plan.grid.network), None)
        self._holders: dict[RoleStruck, list[int]] = {}

    def begin(self) -> None:
        for number in range(len(self._faults)):
            self._schedule(number, self._plan.origin)

    def add(self, fault: Fault, now: int) -> None:
        self._faults.append(fault)
        self._schedule(len(self._faults) - 1, now)

    def resume(self, since: int) -> None:
        """Carries on from the journals, after a real death on the `realtime` engine."""
        for runtime in self._runtimes:
            for row in runtime.journal.read().rows:
                if row[1] == Struck.kind and isinstance(struck := record_in(row), Struck):
                    fault = aimed(self._faults[struck.fault], [runtime.id], struck.start)
                    if fault.end >= since:
                        runtime.schedule(fault, since)
        for number, fault in enumerate(self._faults):
            if fault.start >= since:
                self._schedule(number, since)

    def hear(self, holder: int, news: RoleStruck) -> None:
        """Takes the news that a partition or a loss is to strike a site."""
        self._events.add(news.start, _HEAR, holder, news.fault, self._gather, news)

    def _schedule(self, number: int, now: int) -> None:
        fault = self._faults[number]
        time = max(now, fault.start - self._notice(fault))
        # The sender is past every peer, so this follows the instant's other faults and restarts.
        self._events.add(time, FAULT, len(self._plan.grid.names), number, self._strike, number)

    def _notice(self, fault: Fault) -> int:
        """How long before a fault its holders must be known."""
        return self._plan.grid.topology.least_latency if fault.kind in MESSAGE_FAULTS else 0

    def _strike(self, now: int, sender: int, number: int) -> None:
        fault = self._faults[number]
        start = now + self._notice(fault)
        for runtime in self._runtimes:
            if role_of(runtime.peer) == fault.role:
                runtime.note(now, Struck(number, start))
                if fault.kind in MESSAGE_FAULTS:
                    self._tell_every_host(runtime.id, RoleStruck(number, start))
                else:
                    runtime.schedule(aimed(fault, [runtime.id], start), now)

    def _tell_every_host(self, holder: int, news: RoleStruck) -> None:
        """The news is no message of the grid's, so it is not counted, and no fault can lose it."""
        for host, (peer, *_) in enumerate(self._plan.groups):
            if peer in self._transport.receivers:
                self.hear(holder, news)
            else:
                envelope = news.start, holder, 0, peer, news
                self._transport.outgoing.setdefault(host, []).append(envelope)

    def _gather(self, now: int, holder: int, news: RoleStruck) -> None:
        if news not in self._holders:
            self._events.add(now, _CUT, 0, news.fault, self._cut, news)
        self._holders.setdefault(news, []).append(holder)

    def _cut(self, now: int, sender: int, news: RoleStruck) -> None:
        connectivity = self._plan.grid.connectivity
        assert connectivity
        connectivity.add(aimed(self._faults[news.fault], self._holders.pop(news), now))
        if network := self._network:
            self._events.add(now, FAULT, network.id, network.number(), network.deliver, Cut())
