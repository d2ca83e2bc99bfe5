"""Follows a run's records while it goes on, and keeps what `peergrid run --watch` shows.

A job counts in the queue of the site that it was awarded to. Until then it counts at its home.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from peergrid.peers import records as r
from peergrid.peers.faults import NODE_FAULTS, Fault
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import NEVER

# Most faults leave no record, so the plan says when they are in force. This maps each kind of
# fault to the words that the board shows for an affected site.
_STATES = {
    "partition": "cut off",
    "cut": "link cut",
    "loss": "losing messages",
    "jobs": "failing jobs",
    "drain": "draining",
    "leave": "absent",
    "clock": "wrong clock",
    **dict.fromkeys(NODE_FAULTS, "node lost"),
}
NAMES_LISTED = 3


@dataclass
class PeerState:
    """One site or service, as it is now. A service has no slots."""

    name: str
    slots: int
    slots_up: int
    queued: int = 0
    used: int = 0  # This counts the slots that running jobs hold.
    running: dict[int, int] = field(default_factory=dict)  # the slots of each running job
    is_down: bool = False
    is_paused: bool = False
    host: str | None = None  # This names the site that has taken it over.
    faults: Counter[str] = field(default_factory=Counter)

    @property
    def trouble(self) -> str | None:
        """The worst thing that is wrong with the peer, if anything is."""
        if self.is_down or self.is_paused:
            return "down" if self.is_down else "paused"
        if self.host:
            return f"at {self.host}"
        if self.slots_up < self.slots:
            return f"{1 - self.slots_up / self.slots:.0%} down"
        return next((state for state, count in self.faults.items() if count), None)


class Board:
    """The state of every peer at the time `now`."""

    def __init__(self, plan: Plan) -> None:
        slots = [site.machine.slots for site in plan.grid.sites]
        self.sites = len(slots)
        slots += [0] * (len(plan.grid.names) - len(slots))
        self.peers = [PeerState(name, n, n) for name, n in zip(plan.grid.names, slots, strict=True)]
        self.now, self.done, self.lost = plan.origin, 0, 0
        self._waits_at: dict[int, int] = {}
        # These peers had to stop. A `Killed` record follows for each, though nothing killed it.
        self._halted: set[int] = set()
        self._rows: list[r.Row] = []
        self._news: list[tuple[int, str]] = []
        faults = [fault for fault in plan.faults if fault.kind in _STATES]
        changes = [(fault.start, +1, fault) for fault in faults]
        changes += [(fault.end, -1, fault) for fault in faults if fault.end != NEVER]
        # The next change is last in this list.
        self._changes = sorted(changes, key=lambda change: (-change[0], change[1]))
        self._handlers: dict[int, Callable[..., None]] = {
            r.Accepted.kind: self._wait_at_home,
            r.Replaced.kind: self._replace,
            r.Awarded.kind: self._award,
            r.Started.kind: self._start,
            r.Paced.kind: self._pace,
            r.Ended.kind: self._end,
            r.Concluded.kind: self._conclude,
            r.Killed.kind: self._kill,
            r.Restarted.kind: self._restart,
            r.Halted.kind: self._halt,
            r.TakenOver.kind: self._take_over,
            r.Returned.kind: self._return,
            r.Paused.kind: self._pause,
            r.Resumed.kind: self._pause,
            r.Resized.kind: self._resize,
        }

    def add(self, packed: bytes) -> None:
        self._rows += [row for row in r.unpack_rows(packed) if row[1] in self._handlers]

    def advance(self, now: int) -> list[tuple[int, str]]:
        """Apply the records that were added, and return what went wrong or healed, with times."""
        rows, self._rows = self._rows, []
        self.now = max([now, *(row[0] for row in rows)])
        # The processes that run the peers send their records in turns. So the record of a job's
        # start may arrive before the record of its award.
        for row in sorted(rows, key=lambda row: row[0]):
            self._handlers[row[1]](*row)
        while self._changes and self._changes[-1][0] <= now:
            self._change(*self._changes.pop())
        news, self._news = self._news, []
        return sorted(news, key=lambda item: item[0])

    def _queue(self, job: int, site: int | None) -> None:
        if (before := self._waits_at.pop(job, None)) is not None:
            self.peers[before].queued -= 1
        if site is not None:
            self._waits_at[job] = site
            self.peers[site].queued += 1

    def _hold(self, site: int, job: int, slots: int | None) -> None:
        peer = self.peers[site]
        peer.used += (slots or 0) - peer.running.pop(job, 0)
        if slots is not None:
            peer.running[job] = slots

    def _tell(self, time: int, peer: int, text: str) -> None:
        self._news.append((time, f"{self.peers[peer].name} {text}"))

    # Each of these takes the cells of a record's row.

    def _wait_at_home(self, time: int, kind: int, peer: int, job: int, *_: int) -> None:
        self._queue(job, peer)

    def _replace(self, time: int, kind: int, peer: int, job: int, *rest: int) -> None:
        self.lost += rest[-1] in r.REPLANS
        self._queue(job, peer)

    def _award(self, time: int, kind: int, peer: int, job: int, *rest: int) -> None:
        self._queue(job, rest[1])

    def _start(self, time: int, kind: int, peer: int, job: int, *rest: int) -> None:
        self._queue(job, None)
        self._hold(peer, job, rest[1])

    def _pace(self, time: int, kind: int, peer: int, job: int, *rest: int) -> None:
        if job in self.peers[peer].running:
            self._hold(peer, job, rest[1])

    def _end(self, time: int, kind: int, peer: int, job: int, *_: int) -> None:
        self._hold(peer, job, None)

    def _conclude(self, time: int, kind: int, peer: int, job: int, *_: int) -> None:
        self.done += 1
        self._queue(job, None)

    def _kill(self, time: int, kind: int, peer: int, *rest: int) -> None:
        dying = 0 if rest[-1] else len(self.peers[peer].running)
        jobs = f", with {dying:,} running job{'s' * (dying > 1)}" if dying else ""
        self.peers[peer].is_down = True
        self._tell(time, peer, "had to stop" if peer in self._halted else f"was killed{jobs}")
        self._halted.discard(peer)

    def _halt(self, time: int, kind: int, peer: int, *_: int) -> None:
        self._halted.add(peer)

    def _take_over(self, time: int, kind: int, peer: int, job: int, *rest: int) -> None:
        self.peers[peer].host = host = self.peers[rest[1]].name
        self._tell(time, peer, f"was taken over by {host}")

    def _return(self, time: int, kind: int, peer: int, *_: int) -> None:
        self.peers[peer].host = None
        self._tell(time, peer, "is back on its own node")

    def _restart(self, time: int, kind: int, peer: int, *rest: int) -> None:
        # Every peer also restarts when a site joins or leaves, which is no news.
        if self.peers[peer].is_down or rest[-1]:
            self._tell(time, peer, "died, and restarted" if rest[-1] else "restarted")
        self.peers[peer].is_down = False

    def _pause(self, time: int, kind: int, peer: int, *_: int) -> None:
        self.peers[peer].is_paused = kind == r.Paused.kind
        self._tell(time, peer, "was paused" if kind == r.Paused.kind else "resumed")

    def _resize(self, time: int, kind: int, peer: int, *rest: int) -> None:
        site = self.peers[peer]
        site.slots_up = rest[-1]
        self._tell(time, peer, f"has {site.slots_up / max(site.slots, 1):.0%} of its machine up")

    def _change(self, time: int, change: int, fault: Fault) -> None:
        ends = sorted({end for link in fault.links for end in link if end < self.sites})
        peers = [self.peers[peer] for peer in (*fault.peers, *ends)]
        for peer in peers:
            peer.faults[_STATES[fault.kind]] += change
        names = ", ".join(peer.name for peer in peers[:NAMES_LISTED]) or "the grid"
        if len(peers) > NAMES_LISTED:
            names += f" and {len(peers) - NAMES_LISTED:,} more"
        state = _STATES[fault.kind] if change > 0 else f"end of {fault.kind}"
        self._news.append((time, f"{names}: {state}"))
