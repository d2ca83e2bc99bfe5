"""A *host* that runs peers on the wall clock, in a live grid or on the `realtime` engine.

In a live grid, a host has one peer, which runs real commands. On the `realtime` engine, a host's
peers only simulate their jobs. In both cases, the host keeps these rules:

- No message leaves before the journal, and each of its copies, has what the message depends on.
- The copies are checked at intervals, so that a lost one is replaced even if nothing is written.
- A host never waits for another host.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from peergrid.peers.journal.journal_file import JournalFile
from peergrid.policies.model.timebase import NEVER, SECOND
from .system_clocks import steady_time

LONGEST_PAUSE = SECOND
Send = Callable[[int, bytes], None]  # It takes a receiver and a batch of messages.


class HostedPeers(Protocol):
    """What a host needs from the peers that it runs."""

    @property
    def due(self) -> int:
        """When the peers next have something to do, on the clock of `steady_time`."""

    def run_due(self) -> None:
        """Handles what has arrived and what is due, and saves the records that this makes."""

    def take_messages(self) -> Iterable[tuple[int, bytes]]:
        """Returns the batches that are waiting to be sent, each with its receiver."""

    def tidy(self) -> None:
        """Does the work that no message should have to wait for."""

    def copies_answered(self, asked: int) -> None:
        """Tells the peers that the journal's copies have answered a check sent at the time `asked`.

        That shows that no other process had taken the journal over by then.
        """


class Host:
    """Runs peers one step at a time, and sends their messages once their records are safe."""

    def __init__(
        self,
        peers: HostedPeers,
        journal: JournalFile,
        send: Send,
        check_copies_every: int | None,
        steady: Callable[[], int] = steady_time,
    ) -> None:
        self._peers, self._journal, self._send, self._steady = peers, journal, send, steady
        self._check_every = check_copies_every or 0
        self._next_check = 0 if check_copies_every and journal.writer else NEVER

    @property
    def due(self) -> int:
        return min(self._peers.due, self._next_check)

    def step(self) -> None:
        """Does what is due. After an error, such as a full disk, it is safe to call this again."""
        writer, now = self._journal.writer, self._steady()
        if writer and now >= self._next_check:
            writer.replace_lost_copies()
            self._peers.copies_answered(now)
            self._next_check = now + self._check_every
        self._peers.run_due()
        if writer:
            writer.confirm()
        for receiver, batch in self._peers.take_messages():
            self._send(receiver, batch)
        self._peers.tidy()


async def keep_stepping(step: Callable[[], int | None], woken: asyncio.Event) -> None:
    """Calls `step` at the steady time that it returns, or when woken, until it returns None."""
    while (due := step()) is not None:
        pause = min(LONGEST_PAUSE, due - steady_time())
        # With the event cleared, the wait below always yields, so the actor's other calls get a
        # turn.
        woken.clear()
        alarm = asyncio.get_running_loop().call_later(pause / SECOND, woken.set)
        await woken.wait()
        alarm.cancel()
