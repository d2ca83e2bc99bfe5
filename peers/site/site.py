"""The site as a whole, which passes each event to the right one of its four components.

`Home` owns the jobs that were submitted here, and `Runner` runs the jobs that were placed here. The
scheduler decides when those start, and the protocol decides where the site's own jobs go.

After each event, the site lets its scheduler and its protocol react until neither has more to do.
After a restart, it rebuilds its state from its records, and picks up what was under way.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from peergrid.peers import handoff
from peergrid.peers.events import Boot, NodesChanged, ParentsCancelled, Revised, Submitted, Woke
from peergrid.peers.grid import Grid
from peergrid.peers.network import NetworkRestarted, Transferred
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Handler, Peer
from peergrid.peers.records import (
    NOBODY,
    CancelRequested,
    CheckpointSaved,
    DiskFreed,
    Ended,
    Ending,
    Released,
)
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.interface import HomeView, PlaceholdersView
from peergrid.policies.protocols.quote import Quote, transfer_rate
from peergrid.policies.protocols.registry import create_protocol
from peergrid.policies.protocols.status import Demand, Status
from peergrid.policies.scheduler.delegated import BatchStatus, DelegatedScheduler
from .home import Home
from .runner import Runner
from .state import ENDED, QUEUED, RUNNING, UNPLACED, Attempt, SiteState


class Site(Peer):
    """A peer that accepts and runs jobs. Its protocol sees it as a `SiteView`."""

    __slots__ = (
        "_changes_seen",
        "_home",
        "_reached",
        "deferred",
        "home",
        "knows_all_partners",
        "partners",
        "placeholders",
        "protocol",
        "runner",
        "scheduler",
        "state",
    )

    _home: Home
    runner: Runner

    shared_handlers: ClassVar[Mapping[type, Callable[["Site"], Handler]]] = {
        Submitted: lambda site: site._on_submitted,
        CancelRequested: lambda site: site._home.on_cancel,
        Revised: lambda site: site._home.on_revised,
        ParentsCancelled: lambda site: site._home.dependencies.on_parents_cancelled,
        handoff.Refusal: lambda site: site._home.on_refusal,
        handoff.GrantRequest: lambda site: site._home.on_grant_request,
        handoff.AttemptResult: lambda site: site._home.on_result,
        handoff.Checkpoint: lambda site: site._home.on_checkpoint,
        handoff.Handover: lambda site: site.runner.on_handover,
        handoff.Grant: lambda site: site.runner.on_grant,
        handoff.Recall: lambda site: site.runner.on_recall,
        handoff.Inquiry: lambda site: site.runner.on_inquiry,
        handoff.Receipt: lambda site: site.runner.on_receipt,
        Woke: lambda site: site._on_woke,
        CheckpointSaved: lambda site: site.runner.on_checkpoint_saved,
        Ended: lambda site: site.runner.on_ended,
        NodesChanged: lambda site: site._on_nodes_changed,
        Transferred: lambda site: site.runner.on_transferred,
        NetworkRestarted: lambda site: site._on_network_restarted,
    }

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.partners: Sequence[int] = grid.topology.partners(self.id)
        self.knows_all_partners = True
        self.deferred: list[Callable[[], None]] = []
        self.state = SiteState(out)
        self.scheduler = grid.scheduler_for(self.id)
        self.runner = runner = Runner(grid, self.state, incarnation, self.scheduler)
        self.protocol = create_protocol(self)
        self._home = home = Home(grid, self.state, runner, self.protocol)
        self.home: HomeView = home
        self.placeholders: PlaceholdersView = runner.placeholders
        self.questions = self.protocol.questions
        runner.settle_own = home.settle
        self._changes_seen, self._reached = 0, runner.placeholders.reached
        self.handlers |= self.protocol.handlers
        if isinstance(scheduler := self.scheduler, DelegatedScheduler):
            self.handlers[BatchStatus] = lambda _, batch_status: scheduler.hear(batch_status)

    def handle(self, now: int, sender: int, event: object) -> None:
        """Handles any deadlines that have passed, then the event, and then all that it causes."""
        self.now = self.out.now = now
        runner, scheduler = self.runner, self.scheduler
        if now >= runner.next_overrun:
            runner.prolong_overruns()
        if now >= runner.next_lapse and type(event) is not Woke:
            runner.expire_waiting()
        kind = type(event)
        (self.handlers.get(kind) or self.shared_handlers[kind](self))(sender, event)
        reached, deferred = self._reached, self.deferred
        while (
            scheduler.needs_pass or scheduler.changes != self._changes_seen or reached or deferred
        ):
            if deferred:
                for action in deferred:  # An action may add more to the list.
                    action()
                deferred.clear()
                continue
            if scheduler.needs_pass:
                runner.start_jobs()
            while reached:
                self.protocol.reached(reached.pop(0))
            self._changes_seen = scheduler.changes
            self.protocol.load_changed()

    def boot(self, sender: int, boot: Boot) -> None:
        self.saved_state = boot.saved.state
        if self.incarnation and self._home.spending:
            self._home.spending.restart()
        self.protocol.start(restarted=self.incarnation > 0)
        recover(self.state, self._home, self.runner, boot)

    def needs(self, job: int) -> bool:
        return job in self.state.owned or job in self.state.attempts or job in self.state.parents

    def kept_back(self, job: int) -> Job | None:
        """Returns the job if it was submitted here and may not be placed yet, and otherwise None.

        Such a job waits for the jobs that it depends on, for its earliest start time, or for its
        user to release it.
        """
        waiting = self._home.dependencies.waiting.get(job)
        return waiting[0] if waiting else None

    def validate(self) -> None:
        owned, attempts, runner = self.state.owned, self.state.attempts, self.runner
        unplaced = {job for job, one in owned.items() if one.stage is UNPLACED}
        assert unplaced == {job for job, one in owned.items() if not one.awards}, "stages"
        assert self._home.dependencies.waiting.keys() <= unplaced, "dependencies"
        here = {
            (job, number)
            for job, one in owned.items()
            for number, award in one.awards.items()
            if award.runner == self.id
        }
        leased = runner.leases.validate()
        assert here | set(leased) == {(job, one.number) for job, one in attempts.items()}, (
            "attempts"
        )
        queued = [one for one in attempts.values() if one.stage is QUEUED and one.entry]
        assert list(self.waiting().values()) == [
            one.job for one in attempts.values() if one.stage is QUEUED
        ], "the waiting jobs"
        deadlines = (leased.get((one.job.id, one.number), one.deadline) for one in queued)
        assert all(runner.next_lapse <= deadline for deadline in deadlines), "the next lapse"
        waiting = {one.entry for one in queued}
        waiting |= {e for e in runner.placeholders.entries.values() if e.end is None}
        assert self.scheduler.validate() == waiting, "the queue"
        assert all(attempts[job].stage is not RUNNING for job in runner.transfers.moving), (
            "transfers"
        )
        assert not runner.quota or runner.quota.recount(), "the disk in use"

    # Protocols call the methods below, which `SiteView` explains.

    @property
    def is_displaced(self) -> bool:
        return self.grid.displaced == self.id

    def quote(self, job: Job) -> Quote | None:
        scheduler = self.scheduler
        if (entry := scheduler.offer(job, self.now)) is None:
            return None
        wait, inward, outward = self.runner.wait(entry), 0, 0
        if (job.input or job.output) and job.home != self.id:
            rate = self.runner.transfers.rates.get(job.home) or self._transfer_rate(job)
            inward, outward = round(job.input / rate * SECOND), round(job.output / rate * SECOND)
        quote = Quote.of(
            wait, entry.duration, entry.width, scheduler.idle, scheduler.slots, inward, outward
        )
        if job.terms and job.terms.rank:
            return quote.ranked(job, scheduler.machine, scheduler.pace)
        return quote

    def status(self, job: Job | None = None) -> Status:
        scheduler, machine = self.scheduler, self.scheduler.machine
        free, nodes = scheduler.free_after_queue(self.now, job)
        running = (
            attempt.job.request
            for attempt in self.state.attempts.values()
            if attempt.stage is RUNNING
        )
        return Status(
            site=self.id,
            as_of=self.now,
            machine=machine,
            slots=scheduler.slots,
            times=tuple(free.times),
            free=tuple(free.free),
            memory_use=machine.memory_use(running),
            flows=tuple(self.runner.transfers.flows.items()),
            pace=scheduler.pace,
            nodes=nodes.packed() if nodes else b"",
            down=scheduler.down,
        )

    def demand(self) -> tuple[Demand, ...]:
        here = self.state.attempts.values()
        return Demand.of(
            attempt.entry for attempt in here if attempt.entry and attempt.stage is not ENDED
        )

    def waiting(self) -> Mapping[int, Job]:
        state = self.state
        if state.queue is None:  # A protocol that polls asks far more often than the queue changes.
            here = state.attempts.items()
            state.queue = {job: attempt.job for job, attempt in here if attempt.stage is QUEUED}
        return state.queue

    def running(self) -> list[tuple[Entry, int]]:
        here = self.state.attempts.values()
        return [
            (attempt.entry, attempt.paces[0][0])
            for attempt in here
            if attempt.stage is RUNNING and attempt.entry
        ]

    def holds(self, job: int) -> bool:
        return job in self.state.attempts

    def has_started(self, job: int) -> bool:
        return job in self.state.attempts and bool(self.state.attempts[job].paces)

    def owns(self, job: int) -> bool:
        return job in self.state.owned

    def bounces(self, job: int) -> int:
        return self.state.owned[job].bounces if job in self.state.owned else 0

    def runner_of(self, job: int, if_recallable: bool = False) -> int | None:
        owned, attempt = self.state.owned.get(job), self.state.attempts.get(job)
        if not owned or owned.runner == NOBODY:
            return None
        is_fixed = owned.recalls >= self.settings.max_hops or (
            attempt and attempt.stage is not QUEUED
        )
        return None if if_recallable and is_fixed else owned.runner

    def give_up(self, job: Job) -> None:
        self.protocol.fits_nowhere(job)

    def _transfer_rate(self, job: Job) -> float:
        transfers = self.runner.transfers
        rate = transfer_rate(self.route(job, self.id), transfers.flows)
        # Under an agreement the rate depends on the account and the time, so it is not cached.
        if not self.scheduler.machine.agreement:
            transfers.rates[job.home] = rate
        return rate

    def _on_woke(self, sender: int, woke: Woke) -> None:
        self._home.on_woke()
        self.runner.on_woke()

    def _on_nodes_changed(self, sender: int, nodes: NodesChanged) -> None:
        self.runner.resize(nodes)

    def _on_network_restarted(self, sender: int, restarted: NetworkRestarted) -> None:
        self.runner.transfers.resend()

    def _on_submitted(self, sender: int, submitted: Submitted) -> None:
        for job in submitted.jobs:
            self._home.accept(job)


def recover(state: SiteState, home: Home, runner: Runner, boot: Boot) -> None:
    """Rebuilds a site from its journal, and picks up what was under way.

    The runner's attempts go back into the scheduler first. Only then does the home place any job,
    since until then the site would seem emptier than it is.
    """
    state.replay(boot.saved)
    runner.is_recovering = runner.grid.is_live
    if use := boot.saved.use:
        ran = (
            attempt
            for attempt in state.attempts.values()
            if attempt.paces and attempt.ended > use.since
        )
        runner.scheduler.restore(
            use, [(attempt.job, attempt.paces[-1][1], attempt.ended) for attempt in ran]
        )
    unplaced = [owned.job for owned in state.owned.values() if owned.stage is UNPLACED]
    kept = []
    for job, attempt in state.attempts.items():
        if job not in state.owned or state.owned[job].runner != NOBODY:
            kept.append(attempt)
            continue
        # This site has one part of its own job, which is split across sites. A restart of the job's
        # home makes all the parts void.
        if attempt.stage is RUNNING:
            runner.stop(attempt)
        if attempt.has_disk:
            state.record(DiskFreed(job, attempt.number))
    if runner.quota:
        runner.quota.recount()
    for attempt in kept:
        _restore(state, runner, attempt)
    ended = [attempt for attempt in kept if attempt.ending]
    # Only now is the machine's true state known, so only now may anything be placed.
    if boot.nodes:
        runner.resize(boot.nodes)
    home.resume(unplaced, boot.leases_end)
    for attempt in ended:
        runner.wrap_up(attempt)
    runner.is_recovering = False


def _restore(state: SiteState, runner: Runner, attempt: Attempt) -> None:
    """Puts an attempt back in the scheduler, and asks for a new grant if it needs one."""
    job, now, scheduler = attempt.job, state.out.now, runner.scheduler
    is_own = job.home == state.out.peer
    if attempt.stage is QUEUED and not scheduler.machine.can_run(job):
        # A live site may come back smaller than it was.
        state.record(Released(job.id, attempt.number, Ending.RETURNED))
    if attempt.stage is RUNNING:  # Only the peer died, and the backend still has the job.
        attempt.entry = scheduler.adopt(job, attempt.paces, attempt.shares, now)
        # A real job may be running past its planned end, because it has no time limit or because
        # its machine has slept.
        if runner.grid.is_live:
            runner.allow_overrun(attempt.entry)
            runner.prolong_overruns()
    elif attempt.stage is QUEUED and is_own and not runner.quota:
        attempt.entry = scheduler.admit(job, now)
    elif attempt.stage is QUEUED:
        attempt.could_start = now
        runner.admit_blocked(attempt)
        return
    if not is_own:
        runner.leases.add(attempt)
