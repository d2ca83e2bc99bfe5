"""The simulated transport, with a log of what is sent, and fates that a test gives to messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from peergrid.peers.event_queue import EventQueue
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import Counters
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.transport import SimulatedTransport
from peergrid.policies.protocols.message import Message


@dataclass
class Sending:
    time: int
    sender: int
    receiver: int
    message: Message
    records_before: int  # in the whole run
    copies: int = 0


@dataclass
class Fate:
    applies: Callable[[Sending], bool]
    delays: Sequence[int]  # of each copy that arrives
    times: float


class ScriptedTransport(SimulatedTransport):
    def __init__(self, plan: Plan, events: EventQueue, counters: Counters) -> None:
        super().__init__(plan, events, counters)
        self.sent: list[Sending] = []
        self.fates: list[Fate] = []
        self.records_taken = 0  # from the counters, by earlier steps

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        records = self.records_taken + len(self.counters.history)
        for receiver in to:
            self.sent.append(Sending(now, sender, receiver, message, records))
            super().send(now, sender, number, (receiver,), message)

    def _post(
        self, arrival: int, sender: int, number: int, receiver: int, message: Message
    ) -> None:
        sending = self.sent[-1]
        if fate := next((f for f in self.fates if f.times > 0 and f.applies(sending)), None):
            fate.times -= 1
        for delay in fate.delays if fate else (0,):
            sending.copies += 1
            super()._post(arrival + delay, sender, number, receiver, message)


class ScriptedHost(Host):
    transport_type = ScriptedTransport
    transport: ScriptedTransport
