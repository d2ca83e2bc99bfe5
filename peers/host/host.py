"""A host holds some peers, and runs their events up to the time that its engine allows."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from peergrid.peers import codec
from peergrid.peers.faults import WIRE_FAULTS
from peergrid.peers.host.agenda import MESSAGE, Agenda
from peergrid.peers.host.fallible import FallibleStation
from peergrid.peers.host.journal import Journal
from peergrid.peers.host.ledger import Ledger
from peergrid.peers.host.report import Report
from peergrid.peers.host.solitary import SolitaryHost
from peergrid.peers.host.station import Station
from peergrid.peers.host.wire import Wire
from peergrid.peers.plan import Plan

EVENTS_PER_STEP = 50_000  # so that progress shows, and Ctrl-C is heard


class Host:
    def __init__(
        self, plan: Plan, index: int, journal_for: Callable[[int], Journal] | None = None
    ) -> None:
        """Without `journal_for`, only peers that a fault can hit keep a journal."""
        self.agenda = Agenda()
        self.ledger = Ledger()
        self.wire = Wire(plan, self.agenda)
        self._peers = len(plan.grid.names)
        at_risk = {p for fault in plan.faults if fault.kind not in WIRE_FAULTS for p in fault.peers}
        self.stations: list[Station] = []
        for peer in plan.groups[index]:
            parts = (plan, peer, self.agenda, self.wire, self.ledger)
            if journal_for or peer in at_risk:
                journal = journal_for(peer) if journal_for else Journal()
                self.stations.append(FallibleStation(*parts, journal))
            else:
                self.stations.append(Station(*parts))

    def begin(self) -> None:
        for station in self.stations:
            station.begin()

    def step(self, until: int, batches: Sequence[bytes]) -> Report:
        """Take in messages, and run events before `until`; stop sooner if an answer may come."""
        agenda, ledger = self.agenda, self.ledger
        for batch in batches:
            for letter in codec.decode(batch):
                self.accept(letter)
        agenda.until, ledger.killed = until, False
        with _collector_paused():
            agenda.run(EVENTS_PER_STEP)
            history = ledger.take_history()
        outgoing = [
            (host, min(letter[0] for letter in letters), codec.encode(letters))
            for host, letters in self.wire.outgoing.items()
        ]
        self.wire.outgoing.clear()
        return Report.of(ledger, agenda.next_time, outgoing, history)

    def accept(self, letter: codec.Letter | None) -> None:
        if letter and letter[3] in self.wire.receivers and 0 <= letter[1] < self._peers:
            arrival, sender, number, receiver, message = letter
            deliver = self.wire.receivers[receiver]
            self.agenda.add(arrival, MESSAGE, sender, number, deliver, message)
        else:
            self.ledger.malformed += 1


def start_host(plan: Plan, index: int) -> Host | SolitaryHost:
    """A host that is ready to be stepped through virtual time."""
    if plan.is_solitary:
        return SolitaryHost(plan, index)
    host = Host(plan, index)
    host.begin()
    return host


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A step makes many records and no cycles, so collecting during it is time lost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
