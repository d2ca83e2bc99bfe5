"""A site routes events among its home, its runner, its local scheduler and its grid policy."""

from collections.abc import Mapping, Sequence

from peergrid.peers.events import Boot, Cancelled, Ended, Resized, Submitted
from peergrid.peers.grid import Grid
from peergrid.peers.handoff import (
    AttemptResult,
    Grant,
    GrantRequest,
    Handover,
    Recalling,
    Receipt,
    Refusal,
)
from peergrid.peers.network import NetworkRestarted, Transferred
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.peers.records import NOBODY
from peergrid.peers.site.held import WAITING
from peergrid.peers.site.home import Home
from peergrid.peers.site.parts import SpreadingHome
from peergrid.peers.site.recovery import recover
from peergrid.peers.site.runner import Runner
from peergrid.policies.job import Job
from peergrid.policies.protocols.quote import Quote, transfer_times
from peergrid.policies.protocols.registry import create_protocol
from peergrid.policies.protocols.status import Demand, Status


class Site(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.partners: Sequence[int] = grid.topology.partners(self.id)
        self.knows_all_partners = True
        self.scheduler = grid.scheduler_for(self.id)
        self.runner: Runner = Runner(
            grid, out, incarnation, self.scheduler, lambda *ending: self.home.settle(*ending)
        )
        kind_of_home = SpreadingHome if grid.settings.coallocate else Home
        self.home = kind_of_home(grid, out, self._place, self.runner.admit_own, self._recall)
        self.protocol = create_protocol(self)
        self._changes_seen = 0
        self.handlers |= {
            Submitted: self._on_submitted,
            Cancelled: lambda host, cancelled: self.home.cancel(cancelled.job),
            Refusal: self.home.on_refusal,
            GrantRequest: self.home.on_grant_request,
            AttemptResult: self.home.on_result,
            Handover: self.runner.on_handover,
            Grant: self.runner.on_grant,
            Recalling: self.runner.on_recall,
            Receipt: self.runner.on_receipt,
            Ended: self.runner.on_ended,
            Resized: lambda host, resized: self.runner.resize(resized.slots),
            Transferred: self.runner.on_transferred,
            NetworkRestarted: lambda network, _: self.runner.transfers.resend(),
        }
        self.handlers |= self.protocol.handlers

    def handle(self, now: int, sender: int, event: object) -> None:
        self.now = self.out.now = now
        runner, scheduler = self.runner, self.scheduler
        if now >= runner.next_lapse:
            runner.expire_waiting()
        self.handlers[type(event)](sender, event)
        reached = runner.placeholders.reached
        while scheduler.needs_pass or scheduler.changes != self._changes_seen or reached:
            if scheduler.needs_pass:
                runner.start_jobs()
            while reached:
                self.protocol.reached(reached.pop(0))
            self._changes_seen = scheduler.changes
            self.protocol.load_changed()

    def boot(self, sender: int, boot: Boot) -> None:
        self.protocol.start(restarted=self.incarnation > 0)
        recover(self.home, self.runner, boot)

    def needs(self, job: int) -> bool:
        return (
            job in self.home.owned
            or job in self.runner.held
            or job in self.home.dependencies.completed
        )

    def quote(self, job: Job) -> Quote | None:
        scheduler = self.scheduler
        entry = scheduler.offer(job, self.now)
        if entry is None:
            return None
        wait = self.runner.wait(entry)
        route = self.route(job, self.id)
        inward, outward = (
            transfer_times(job, route, self.runner.transfers.flows) if route else (0, 0)
        )
        share, utilization = entry.width / scheduler.slots, 1 - scheduler.idle / scheduler.slots
        quote = Quote.of(wait, entry.duration, share, utilization, inward, outward)
        if job.terms and job.terms.rank:
            return quote.ranked(job, scheduler.machine, scheduler.pace)
        return quote

    def runner_of(self, job: int, if_recallable: bool = False) -> int | None:
        owned, held = self.home.owned.get(job), self.runner.held.get(job)
        if not owned or owned.runner == NOBODY:
            return None
        is_fixed = owned.recalls >= self.settings.max_hops or (held and held.stage not in WAITING)
        return None if if_recallable and is_fixed else owned.runner

    def demand(self) -> tuple[Demand, ...]:
        return self.runner.demand()

    def status(self, job: Job | None = None) -> Status:
        now, scheduler, machine = self.now, self.scheduler, self.scheduler.machine
        profile = scheduler.free_after_queue(now, job)
        memory = (machine.memory_per_node or 0) * machine.nodes
        return Status(
            self.id,
            now,
            machine,
            scheduler.slots,
            tuple(profile.times),
            tuple(profile.free),
            self.runner.memory_in_use() / memory if memory else 0.0,
            tuple(self.runner.transfers.flows.items()),
            scheduler.pace,
        )

    def award(
        self, job: Job, site: int, max_wait: int | None = None, bids: Sequence[tuple[int, int]] = ()
    ) -> None:
        self.home.award(job, site, max_wait, bids)

    def award_parts(self, job: Job, parts: Mapping[int, Job]) -> None:
        assert isinstance(self.home, SpreadingHome)
        self.home.award_parts(job.id, parts)

    def revise(self, job: Job) -> None:
        self.home.revise(job)

    def recall(self, job: int, even_if_running: bool = False) -> None:
        owned = self.home.owned[job]
        self._recall(owned.runner, Recalling(job, owned.attempt, even_if_running))

    def give_up(self, job: Job) -> None:
        self.protocol.fits_nowhere(job)

    def reject(self, job: Job, offers: Sequence[tuple[int, int]] = ()) -> None:
        self.home.reject(job, offers)

    def reserve(self, job: Job, is_counted: bool, inward: int, expires: int, hold: int = 0) -> None:
        self.runner.placeholders.reserve(job, is_counted, inward, expires, hold)

    def unreserve(self, job: int) -> None:
        self.runner.placeholders.remove(job)

    def _on_submitted(self, sender: int, submitted: Submitted) -> None:
        for job in submitted.jobs:
            self.home.accept(job)

    def _place(self, job: Job, avoid: int | None) -> None:
        self.protocol.place(job, avoid)

    def _recall(self, runner: int, recall: Recalling) -> None:
        if runner == self.id:
            self.runner.on_recall(self.id, recall)
        else:
            self.out.send(runner, recall)
