"""Carries messages to their receivers, through any partitions and loss."""

from collections.abc import Callable, Sequence

from peergrid.peers.codec import Envelope
from peergrid.peers.connectivity import Cuts
from peergrid.peers.event_queue import MESSAGE, Action, EventQueue
from peergrid.peers.faults import Fault
from peergrid.peers.plan import Plan
from peergrid.policies.model.chance import fraction
from peergrid.policies.protocols.message import Message
from .broadcast import Broadcasts
from .counters import Counters


class SimulatedTransport:
    def __init__(self, plan: Plan, events: EventQueue, counters: Counters) -> None:
        self.counters = counters
        self.receivers: dict[int, Action] = {}  # the peers of this host
        self.outgoing: dict[int, list[Envelope]] = {}  # by host
        self.events = events
        self.broadcasts = Broadcasts(events, counters, self.receivers)
        self._seed = plan.grid.seed
        self._topology = plan.grid.topology
        self._network = plan.grid.network
        self._host_of = {peer: host for host, group in enumerate(plan.groups) for peer in group}
        self._connectivity = plan.grid.connectivity

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        self.counters.messages[message.own_kind or type(message)] += len(to)
        if self._connectivity:
            self._send_each(self._connectivity.at(now), now, sender, number, to, message)
            return
        delays, last = self._topology.delays[sender], -1
        together: list[int] = []
        for receiver in to:
            arrival, sequence = now + delays[receiver], number()
            if (receive := self.receivers.get(receiver)) is None:
                self._post(arrival, sender, sequence, receiver, message)
            elif len(to) == 1:
                self.events.add(arrival, MESSAGE, sender, sequence, receive, message)
            elif arrival == last:
                together.append(receiver)
            else:
                together, last = [receiver], arrival
                broadcast = together, message, arrival - now
                self.events.add(
                    arrival, MESSAGE, sender, sequence, self.broadcasts.deliver, broadcast
                )

    def count_malformed(self) -> None:
        self.counters.malformed += 1

    def _send_each(
        self,
        cuts: Cuts,
        now: int,
        sender: int,
        number: Callable[[], int],
        to: Sequence[int],
        message: Message,
    ) -> None:
        delays = self._topology.delays[sender]
        for receiver in to:
            # The network peer stands for the links themselves, so no fault comes in between.
            if not cuts.faults or self._network in (sender, receiver):
                self._post(now + delays[receiver], sender, number(), receiver, message)
            elif (delay := cuts.delay(sender, receiver)) is not None:
                for late in self._copies(cuts.faults, sender, number(), receiver):
                    self._post(now + delay + late, sender, number(), receiver, message)

    def _post(
        self, arrival: int, sender: int, number: int, receiver: int, message: Message
    ) -> None:
        if receive := self.receivers.get(receiver):
            self.events.add(arrival, MESSAGE, sender, number, receive, message)
            return
        envelopes = self.outgoing.setdefault(self._host_of[receiver], [])
        envelopes.append((arrival, sender, number, receiver, message))
        # An answer could be here by then.
        self.events.stop_at(arrival + self._topology.least_latency)

    def _copies(self, faults: list[Fault], sender: int, number: int, receiver: int) -> list[int]:
        """How late each copy of a message is: none if it is lost, two if it is duplicated."""
        copies = [0]
        for index, fault in enumerate(faults):
            is_hit = not fault.peers or sender in fault.peers or receiver in fault.peers
            if fault.kind == "loss" and is_hit:
                identity = (self._seed, sender, number, index)
                if fraction(*identity, "lost") < fault.rate:
                    return []
                if fraction(*identity, "twice") < fault.duplicates:
                    copies.append(0)
                copies = [
                    late + round(fault.delay * fraction(*identity, copy))
                    for copy, late in enumerate(copies)
                ]
        return copies
