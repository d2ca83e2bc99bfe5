"""Carries messages to their receivers, through any partitions and loss.

One event for all the peers of a host that get a message in the same instant.

Most such messages are *questions*, as a call for bids is: answering changes nothing, and the asker
acts only on the last answer. Where nothing can fail, answers therefore need no outbox, and return
in one event, in the place of the last. Each is still made, numbered and counted as a message.
tests/peers/simulation/test_same_bytes.py holds this equal to peers on hosts of their own.
"""

from collections.abc import Callable, Sequence

from peergrid.peers.codec import Envelope
from peergrid.peers.event_queue import MESSAGE, Action, EventQueue
from peergrid.peers.faults import Cuts, Fault
from peergrid.peers.plan import Plan
from peergrid.peers.runtime import Runtime
from peergrid.policies.model.chance import fraction
from peergrid.policies.protocols.message import Message
from .counters import Counters

Broadcast = tuple[list[int], Message, int]  # its receivers, and how long it took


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


class Broadcasts:
    def __init__(
        self, events: EventQueue, counters: Counters, receivers: dict[int, Action]
    ) -> None:
        self.unfailing: dict[int, Runtime] = {}  # all of the host's, or none
        self._events, self._counts, self._receivers = events, counters.messages, receivers

    def deliver(self, now: int, sender: int, broadcast: Broadcast) -> None:
        (receivers, message, delay), kind = broadcast, type(broadcast[1])
        answers, counts, unfailing = [], self._counts, self.unfailing
        for receiver in receivers:
            runtime = unfailing.get(receiver)
            peer = None if runtime is None else runtime.peer
            if runtime is not None and peer and (answer_to := peer.questions.get(kind)):
                peer.now = runtime.out.now = now
                answer = answer_to(message)
                counts[type(answer)] += 1
                answers.append((receiver, runtime.number(), answer))
            else:
                self._receivers[receiver](now, sender, message)
        if answers:
            answers.sort()
            last, sequence, _ = answers[len(answers) - 1]
            self._events.add(now + delay, MESSAGE, last, sequence, self._return, (sender, answers))

    def _return(
        self, now: int, last: int, returning: tuple[int, list[tuple[int, int, Message]]]
    ) -> None:
        runtime, answers = self.unfailing[returning[0]], returning[1]
        assert runtime.peer
        handlers, final = runtime.peer.handlers, answers.pop()[2]
        for sender, _, answer in answers:
            handlers[type(answer)](sender, answer)
        runtime.deliver(now, last, final)
