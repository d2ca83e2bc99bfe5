"""Moves a site off a node that it has lost, and back again.

As in a live grid, the site restarts from a copy of its journal. `journal_copies.py` says on which
node, if any. While the site is on another site's node it is *displaced*, and only hands its jobs to
other sites. The attempts that it was running on the lost node are *unseen*: it cannot tell whether
they still run, so it waits for a lease before it reports them lost. The history records when they
really ended, so the audit would notice if that wait were too short.

Under `grid.failover`, a long outage of a site is such a loss of its node. The move then comes only
after the delay that the key gives, and is called a *takeover*.
"""

from collections.abc import Callable
from contextlib import suppress

from peergrid.peers import records as r
from peergrid.peers.event_queue import FAULT, Item
from peergrid.peers.events import Saved
from peergrid.peers.faults import DISK, LONG_KILL, LONG_SILENCE, NODE_KILL
from peergrid.peers.handoff import AttemptKey, full_wait
from peergrid.peers.journal.copies import Fenced, NoQuorum
from peergrid.peers.outbox import Command, Outbox
from peergrid.peers.ports import open_runs
from peergrid.peers.records import Ended, Ending, Halt
from peergrid.peers.runtime import Runtime
from .journal import MemoryJournal
from .journal_copies import CopiedJournal, Moment, Whereabouts
from .runtime import SimulatedRuntime

_DEATHS = (NODE_KILL, DISK, LONG_KILL)  # These end all that runs on a node.


class Relocation:
    """Moves one site from node to node as faults come and go. Its runtime restarts the peer."""

    def __init__(
        self,
        runtime: SimulatedRuntime,
        history: MemoryJournal,
        go_down: Callable[[int, bool, Halt | None], None],
        come_back: Callable[[int, int], None],
    ) -> None:
        self._runtime, self._history, plan = runtime, history, runtime.plan
        self._go_down, self._come_back = go_down, come_back
        runtime.backend.deliver = self._on_ended
        self._settings = settings = plan.grid.settings
        self._has_failover = settings.failover is not None
        nodes, faults = plan.nodes_of(runtime.id), plan.faults_of_nodes(runtime.id)
        self._where = Whereabouts(
            nodes, settings.replicas, settings.failover or 0, faults, history.read()
        )
        self._journal: CopiedJournal | None = None
        # An earlier incarnation of the site started these attempts.
        self._unseen: set[AttemptKey] = set()
        self._wait: Item | None = None
        # The site stays down until its wait for the unseen attempts is over.
        self._stays_down = False
        # If a node is cut off but not dead, the site's old incarnation lives on there. This holds
        # each such incarnation by its node, with the ends of attempts that it has not yet heard of.
        self._cut_off: dict[int, tuple[Runtime, list[Ended]]] = {}
        self._use_current_journal()

    @property
    def node(self) -> int:
        """The site on whose node this one runs."""
        return self._where.node

    @property
    def is_displaced(self) -> bool:
        return self._where.is_displaced

    @property
    def is_down(self) -> bool:
        return not self._journal

    def schedule(self, since: int) -> None:
        """Schedules the faults that begin or end at `since` or later.

        Earlier faults are replayed at once, so that a restarted process learns where the site's
        copies are.
        """
        runtime, went_down = self._runtime, since
        for time, moment in self._where.moments:
            if time >= since:
                runtime.events.add(
                    time, FAULT, runtime.id, runtime.number(), self._on_moment, moment
                )
                continue
            was_up = not self.is_down
            self._where.follow(time, moment)
            self._use_current_journal()
            if was_up and self.is_down:
                went_down = time
        if self.is_down:
            self._let_runs_lapse(went_down)

    def within_reach(self, commands: list[Command]) -> list[Command]:
        """Leaves out the commands for unseen attempts, which this incarnation cannot reach."""
        return [one for one in commands if (one.job.id, one.attempt) not in self._unseen]

    def _on_ended(self, now: int, sender: int, ended: Ended) -> None:
        """Reports an attempt's end, or its checkpoint.

        Only the incarnation that started an unseen attempt hears of it.
        """
        if (ended.job, ended.attempt) not in self._unseen:
            _tell(self._runtime, now, ended)
        elif self._runtime.id in self._cut_off:
            _, missed = self._cut_off[self._runtime.id]
            missed.append(ended)

    def _on_moment(self, now: int, sender: int, moment: Moment) -> None:
        runtime, backend, where = self._runtime, self._runtime.backend, self._where
        deaths = {fault.peers[0] for fault in moment.beginning if fault.kind in _DEATHS}
        was_displaced = where.is_displaced
        if self._journal:
            self._journal.flush()
        where.change(now, moment)
        for node in [n for n in self._cut_off if n in deaths or not where.nodes.is_away(n)]:
            old, missed = self._cut_off.pop(node)
            if node not in deaths and self._journal:
                _wake_old_incarnation(old, now, missed)
        if self._journal and not where.can_stay(moment):
            self._give_up(now, where.node in deaths, self._why_halted(moment))
        is_back = not self._journal and where.take_over(now)
        if is_back:
            self._use_current_journal()
        if runtime.id in deaths or (is_back and not where.is_displaced):
            backend.lose(now, backend.runs.values())
        if not is_back:
            return
        if self._has_failover and (where.is_displaced or was_displaced):
            runtime.note(now, r.TakenOver(where.node) if where.is_displaced else r.Returned())
        self._wait_for_unseen(now)
        self._stays_down = self._must_stay_down()
        if not self._stays_down:
            self._come_back(now, sender)

    def _why_halted(self, moment: Moment) -> Halt | None:
        """Why the incarnation ends, if the cause is not a kill that is aimed at this site."""
        where, site = self._where, self._runtime.id
        hits = [fault for fault in moment.beginning if fault.peers[0] == where.node]
        if not self._has_failover:
            return None
        if where.is_displaced and hits:
            return Halt.HOST_LOST
        if where.is_displaced and not where.nodes.is_away(site):
            return Halt.MOVING_BACK
        if any(fault.kind != LONG_SILENCE or fault.keep_jobs for fault in hits):
            return None
        return Halt.SILENT if hits else Halt.NO_QUORUM

    def _give_up(self, now: int, is_dead: bool, why: Halt | None) -> None:
        """Ends the current incarnation."""
        runtime, backend, where = self._runtime, self._runtime.backend, self._where
        assert self._journal
        self._journal.is_superseded = True
        if where.nodes.is_away(where.node) and not is_dead and runtime.peer:
            old = Runtime(runtime.id, runtime.events, runtime.journal, runtime.transport, backend)
            old.peer, old.out, old.number = runtime.peer, runtime.out, runtime.number
            self._cut_off[where.node] = old, []
            runtime.out = Outbox(runtime.id)
        where.writer = None
        self._use_current_journal()
        if self._wait:
            runtime.events.cancel(self._wait)
        self._let_runs_lapse(now)
        if not self._stays_down:
            self._go_down(now, not is_dead or where.is_displaced, why)

    def _let_runs_lapse(self, since: int) -> None:
        """From this time on, the site's jobs are unseen, and run for one more lease at most."""
        backend = self._runtime.backend
        for run in backend.runs.values():
            self._unseen.add((run.job, run.attempt))
            backend.shorten(run, since + self._settings.lease)
            backend.freeze_checkpoints(since, run)

    def _use_current_journal(self) -> None:
        where = self._where
        own = where.nodes.own[where.node]
        self._journal = CopiedJournal(where.writer, own, self._history) if where.writer else None
        self._runtime.use_journal(self._journal or self._history)

    def _wait_for_unseen(self, now: int) -> None:
        runtime = self._runtime
        self._unseen |= open_runs(runtime.journal.read().rows).keys()
        if self._has_failover and not self.is_displaced:
            # A site that is back on its own node has just ended whatever still ran there.
            self._report_unseen(now)
        elif self._unseen:
            at = now + full_wait(self._settings.lease)
            runtime.events.expect(at)
            self._wait = runtime.events.add(
                at, FAULT, runtime.id, runtime.number(), self._assume_ends, None
            )

    def _must_stay_down(self) -> bool:
        """Whether the site may not restart until its unseen attempts have stopped.

        A site that restarts gives up the parts of its own split jobs that it was running, and
        assumes that they have stopped.
        """
        if not (self._unseen and self._settings.coallocate):
            return False
        if not self._has_failover:
            return True
        rows = self._runtime.journal.read().rows
        return any(row[1] == r.PartAwarded.kind and row[3:5] in self._unseen for row in rows)

    def _assume_ends(self, now: int, sender: int, _: None) -> None:
        """Reports the unseen attempts as lost, now that a full lease has passed."""
        self._report_unseen(now)
        if self._stays_down:
            self._stays_down = False
            self._come_back(now, sender)

    def _report_unseen(self, now: int) -> None:
        ending = Ending.UNSEEN if self._has_failover else Ending.LOST
        for key in sorted(self._unseen):
            self._unseen.remove(key)
            _tell(self._runtime, now, Ended(*key, ending))


def _tell(runtime: Runtime, now: int, ended: Ended) -> None:
    assert isinstance(runtime.journal, CopiedJournal)
    runtime.journal.save(Saved([ended.row(now, runtime.id)]))
    runtime.deliver(now, runtime.id, ended)


def _wake_old_incarnation(old: Runtime, now: int, missed: list[Ended]) -> None:
    """Lets an incarnation that was cut off try to go on, now that its node is back.

    The journal's copies must refuse its writes, since nothing else stops it.
    """
    with suppress(Fenced, NoQuorum):
        for ended in missed:
            _tell(old, now, ended)
    old.drop_peer()
