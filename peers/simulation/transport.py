"""The simulated transport, which carries messages through any partitions and loss.

A message to a peer of the same host becomes an event at once. One to another host waits in
`outgoing` until the step ends. Whether a message is lost, repeated or delayed follows from a digest
of its sender and sequence number, so it does not depend on the hosts either.
"""

from collections.abc import Callable, Sequence

from peergrid.peers.codec import Envelope
from peergrid.peers.event_queue import MESSAGE, Action, EventQueue
from peergrid.peers.faults import Fault
from peergrid.peers.plan import Plan
from peergrid.peers.runtime import Runtime
from peergrid.policies.model.chance import fraction
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.own.messages import UserMessage
from .counters import Counters
from .trace import Fate, Trace

# A broadcast is its receivers, its message, and how long that took to arrive.
Broadcast = tuple[list[int], Message, int]


class SimulatedTransport:
    """The one transport that all the peers of a host share."""

    def __init__(self, plan: Plan, events: EventQueue, counters: Counters) -> None:
        self.counters = counters
        self.receivers: dict[int, Action] = {}  # how to deliver to each peer of this host
        self.trace = Trace() if plan.traces else None
        # These peers note in the trace what becomes of each message, and so are given its number.
        self.traced_receivers: dict[int, Action] = {}
        self.outgoing: dict[int, list[Envelope]] = {}  # by the host that they go to
        self.events = events
        self.broadcasts = Broadcasts(events, counters, self.receivers, self.trace)
        self._seed = plan.grid.seed
        self._topology = plan.grid.topology
        self._network = plan.grid.network
        self._host_of = {peer: host for host, group in enumerate(plan.groups) for peer in group}
        self._lookaheads = plan.lookaheads
        self._connectivity = plan.grid.connectivity

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        """Sends a message. Successive receivers that get it at one time share an event."""
        if isinstance(message, UserMessage):
            self.counters.messages[message.own_kind] += len(to)
            self.counters.own_bytes[message.own_kind] += len(to) * len(message.content)
        else:
            self.counters.messages[type(message)] += len(to)
        if self._connectivity or self.traced_receivers:
            self._send_each(now, sender, number, to, message)
            return
        delays, last = self._topology.delays[sender], -1
        together: list[int] = []
        for receiver in to:
            arrival, sequence = now + delays[receiver], number()
            if self.trace is not None:
                self.trace.sent(now, sender, sequence, receiver, arrival, message)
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

    def schedule(
        self, arrival: int, sender: int, number: int, receiver: int, message: Message
    ) -> bool:
        """Schedules a message's arrival. Returns False if the receiver is not on this host."""
        if receive := self.traced_receivers.get(receiver):
            self.events.add(arrival, MESSAGE, sender, number, receive, (number, message))
        elif receive := self.receivers.get(receiver):
            self.events.add(arrival, MESSAGE, sender, number, receive, message)
        return receive is not None

    def count_malformed(self) -> None:
        self.counters.malformed += 1

    def _send_each(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        """Sends to each receiver separately, since faults may treat each differently."""
        cuts = self._connectivity.at(now) if self._connectivity else None
        delays, trace = self._topology.delays[sender], self.trace
        for receiver in to:
            # The network peer stands for the links themselves, so no fault comes in between.
            if cuts is None or not cuts.faults or self._network in (sender, receiver):
                delay, copies = delays[receiver], [0]
            elif (open_delay := cuts.delay(sender, receiver)) is None:
                if trace is not None:
                    trace.sent(now, sender, -1, receiver, now, message, Fate.CUT_OFF)
                continue
            else:
                delay = open_delay
                copies = self._extra_delays(cuts.losses, sender, number(), receiver)
            for index, late in enumerate(copies):
                arrival, sequence = now + delay + late, number()
                if trace is not None:
                    fate = Fate.DUPLICATED if index else Fate.DELIVERED
                    trace.sent(now, sender, sequence, receiver, arrival, message, fate)
                self._post(arrival, sender, sequence, receiver, message)
            if trace is not None and not copies:
                trace.sent(now, sender, -1, receiver, now, message, Fate.LOST)

    def _post(
        self, arrival: int, sender: int, number: int, receiver: int, message: Message
    ) -> None:
        if self.schedule(arrival, sender, number, receiver, message):
            return
        host = self._host_of[receiver]
        self.outgoing.setdefault(host, []).append((arrival, sender, number, receiver, message))
        if arrival >= self.events.until:
            return
        if self.counters.open:
            # This host must not run past the time at which an answer could arrive.
            self.events.stop_at(arrival + self._lookaheads[self._host_of[sender]].delays[host])
        else:
            # The message may close the run's last job, and the run would then end this soon.
            self.events.stop_at(arrival + self._topology.least_latency)

    def _extra_delays(
        self, losses: list[tuple[int, Fault]], sender: int, number: int, receiver: int
    ) -> list[int]:
        """How late each copy of a message is.

        A lost message has no copy, and a repeated one has two.
        """
        copies = [0]
        for index, fault in losses:
            if not fault.peers or sender in fault.peers or receiver in fault.peers:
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
    """Delivers a message to many peers of one host in a single event, for speed.

    Most such messages are *questions*, such as a call for bids. To answer one changes nothing, and
    the asker acts only when it has the last answer. So where nothing can fail, the answers skip the
    outbox, and return in one event, at the place in the order that the last of them would have had.

    Each answer is still made, numbered, counted and traced as a message. A test checks that the
    result is the same as when every peer is on a host of its own.
    """

    def __init__(
        self,
        events: EventQueue,
        counters: Counters,
        receivers: dict[int, Action],
        trace: Trace | None,
    ) -> None:
        # These are all the host's runtimes if nothing can fail, and otherwise none.
        self.runtimes: dict[int, Runtime] = {}
        self._events, self._counts, self._receivers = events, counters.messages, receivers
        self._trace = trace

    def deliver(self, now: int, sender: int, broadcast: Broadcast) -> None:
        (receivers, message, delay), kind = broadcast, type(broadcast[1])
        answers, counts, runtimes = [], self._counts, self.runtimes
        for receiver in receivers:
            runtime = runtimes.get(receiver)
            peer = None if runtime is None else runtime.peer
            if runtime is not None and peer and (answer_to := peer.questions.get(kind)):
                peer.now = runtime.out.now = now
                answer = answer_to(message)
                counts[type(answer)] += 1
                number = runtime.number()
                answers.append((receiver, number, answer))
                if self._trace is not None:
                    self._trace.sent(now, receiver, number, sender, now + delay, answer)
            else:
                self._receivers[receiver](now, sender, message)
        if answers:
            answers.sort()
            last, sequence, _ = answers[len(answers) - 1]
            self._events.add(now + delay, MESSAGE, last, sequence, self._return, (sender, answers))

    def _return(
        self, now: int, last: int, returning: tuple[int, list[tuple[int, int, Message]]]
    ) -> None:
        runtime, answers = self.runtimes[returning[0]], returning[1]
        assert runtime.peer
        handlers, final = runtime.peer.handlers, answers.pop()[2]
        for sender, _, answer in answers:
            handlers[type(answer)](sender, answer)
        runtime.deliver(now, last, final)
