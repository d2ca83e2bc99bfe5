"""Lets the hosts of a run exchange their messages directly, with no part for the driver.

Each actor has a channel to every other, and together these are the *mesh*. Each actor runs
`windows.drive` for itself. When its own host has run through a window, it sends the report to all
the others, each with the messages that are for that one. All actors so see the same reports, and
work out the same next windows. The driver gets only the records.

No actor keeps what it has sent. If one dies, the driver starts them all again.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from msgspec import Struct, msgpack, structs

from peergrid.peers.critical_path import SECONDS_PER_EXCHANGE, CriticalPath
from peergrid.peers.outcome import Traffic
from peergrid.peers.simulation.counters import StepReport
from peergrid.peers.simulation.windows import Step, drive
from . import channel
from .stepped_host import Stepped, SteppedHost

# A core that has gone to sleep can take a millisecond to wake, which is much of a window. So an
# actor with a core to itself stays awake for this long while it waits.
SECONDS_AWAKE = 0.02
_encode = msgpack.Encoder().encode
_decode_stepped = msgpack.Decoder(Stepped).decode
# The driver tells an actor where each of the actors listens, and whether it has a core to itself.
_decode_briefing = msgpack.Decoder(tuple[list[tuple[str, int]], bool]).decode


class Finished(Struct, array_like=True, tag=True):
    """The last that an actor tells the driver of a run that has ended."""

    end: int
    traffic: Traffic
    history: bytes
    path: CriticalPath


class CutOff(Struct, array_like=True, tag=True):
    """The last that an actor tells the driver if it cannot reach another actor."""

    cause: str


def run_in_mesh(host: SteppedHost, driver: channel.Channel, address: str, key: bytes) -> None:
    """Tells the driver this actor's port, hears those of the others, and runs to the end."""
    with ExitStack() as stack:
        listener = stack.enter_context(channel.listen((address, 0)))
        driver.send_bytes(_encode(listener.getsockname()[1]))
        endpoints, has_core = _decode_briefing(driver.recv_bytes())
        mesh = _Mesh(host, driver, has_core)
        if not has_core and hasattr(os, "SCHED_BATCH"):
            # Otherwise each message that arrives would interrupt another actor's step.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            # Each actor calls those before it, and is called by those after it.
            for other, endpoint in enumerate(endpoints[: host.index]):
                mesh.links[other] = link = stack.enter_context(channel.connect(endpoint, key))
                link.send_bytes(_encode(host.index))
            for link in channel.accept(listener, key, count=len(endpoints) - host.index - 1):
                mesh.links[msgpack.decode(stack.enter_context(link).recv_bytes())] = link
            end = drive(host.plan, mesh, lambda _: None, lambda _: None).end
            for link in mesh.links.values():
                link.flush()
            last: Finished | CutOff = Finished(end, *host.finish(), mesh.path)
        except (EOFError, OSError) as error:
            last = CutOff(str(error) or "the other end has closed")
    driver.send_bytes(_encode(last))


class _Mesh:
    """The `Hosts` as one actor sees them: its own host, and a channel to each of the others."""

    def __init__(self, host: SteppedHost, driver: channel.Channel, has_core: bool) -> None:
        self._host, self._driver, self._has_core = host, driver, has_core
        self.links: dict[int, channel.Channel] = {}
        self.path = CriticalPath()

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        own = None
        for index, until, batches in steps:
            if index == self._host.index:
                self._publish(own := self._host.step(until, batches))
        answers = [
            own if own and index == self._host.index else self._receive(index)
            for index, _, _ in steps
        ]
        self.path.add([answer.seconds for answer in answers], len(steps) * SECONDS_PER_EXCHANGE)
        return [answer.report for answer in answers]

    def traffic(self) -> list[Traffic]:
        """Returns nothing, since each actor sends its own counts to the driver."""
        return []

    def _receive(self, index: int) -> Stepped:
        if self._has_core:
            self.links[index].poll(SECONDS_AWAKE)
        return _decode_stepped(self.links[index].recv_bytes())

    def _publish(self, stepped: Stepped) -> None:
        """Sends a report to the other actors, and any records in it to the driver."""
        report = stepped.report
        # Every actor must know when each batch arrives, but only its receiver needs its contents.
        arrivals = [(host, arrival, b"") for host, arrival, _ in report.batches]
        places = {host: place for place, (host, _, _) in enumerate(arrivals)}
        shown = structs.replace(report, history=b"", trace=b"")
        for other, link in self.links.items():
            shown.batches = arrivals.copy()
            if (place := places.get(other)) is not None:
                shown.batches[place] = report.batches[place]
            link.post_bytes(_encode(Stepped(shown, stepped.seconds)))
        if report.history or report.trace:
            records = structs.replace(report, batches=[])
            self._driver.send_bytes(_encode(Stepped(records, stepped.seconds)))
