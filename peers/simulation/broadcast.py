"""One event for all the peers of a host that get a message in the same instant.

Most such messages are *questions*, as a call for bids is: answering changes nothing, and the asker
acts only on the last answer. Where nothing can fail, answers therefore need no outbox, and return
in one event, in the place of the last. Each is still made, numbered and counted as a message.
tests/peers/simulation/test_same_bytes.py holds this equal to peers on hosts of their own.
"""

from peergrid.peers.event_queue import MESSAGE, Action, EventQueue
from peergrid.peers.runtime import Runtime
from peergrid.policies.protocols.message import Message
from .counters import Counters

Broadcast = tuple[list[int], Message, int]  # its receivers, and how long it took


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
