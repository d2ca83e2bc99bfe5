"""Carries messages to their receivers, through any partitions and loss."""

from bisect import insort
from collections.abc import Callable, Sequence

from peergrid.peers.codec import Envelope
from peergrid.peers.event_queue import MESSAGE, Action, EventQueue
from peergrid.peers.faults import MESSAGE_FAULTS, Fault
from peergrid.peers.plan import Plan
from peergrid.policies.chance import fraction
from peergrid.policies.message import Message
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
        faults = [fault for fault in plan.faults if fault.kind in MESSAGE_FAULTS]
        self._coming = sorted(faults, key=lambda fault: -fault.start)
        self._active: list[Fault] = []
        self._may_go_astray = bool(faults)

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        self.counters.messages[message.own_kind or type(message)] += len(to)
        if self._may_go_astray:
            self._send_each(now, sender, number, to, message)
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

    def add_fault(self, fault: Fault) -> None:
        insort(self._coming, fault, key=lambda fault: -fault.start)
        self._may_go_astray = True

    def count_malformed(self) -> None:
        self.counters.malformed += 1

    def _send_each(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        faults, delays = self._faults_at(now), self._topology.delays[sender]
        for receiver in to:
            is_exposed = faults and self._network not in (sender, receiver)
            for late in self._copies(faults, sender, number(), receiver) if is_exposed else (0,):
                self._post(now + delays[receiver] + late, sender, number(), receiver, message)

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

    def _faults_at(self, now: int) -> list[Fault]:
        while self._coming and self._coming[-1].start <= now:
            self._active.append(self._coming.pop())
        self._active = [fault for fault in self._active if now < fault.end]
        return self._active

    def _copies(self, faults: list[Fault], sender: int, number: int, receiver: int) -> list[int]:
        """How late each copy of a message is: none if it is lost, two if it is duplicated."""
        copies = [0]
        for index, fault in enumerate(faults):
            from_inside, to_inside = sender in fault.peers, receiver in fault.peers
            if fault.kind == "partition":
                if from_inside != to_inside and (from_inside or not fault.one_way):
                    return []
            elif from_inside or to_inside or not fault.peers:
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
