"""A site routes events among its home, its runner, its local scheduler and its grid policy."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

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
from peergrid.peers.outbox import Await, Outbox
from peergrid.peers.peer import Peer
from peergrid.peers.records import NOBODY
from peergrid.peers.services.network import NetworkRestarted, Transferred
from peergrid.peers.site.held import WAITING
from peergrid.peers.site.home import Home
from peergrid.peers.site.parts import SpreadingHome
from peergrid.peers.site.recovery import recover
from peergrid.peers.site.runner import Runner
from peergrid.policies.job import Job
from peergrid.policies.protocols.intents import (
    Award,
    AwardParts,
    Expect,
    Intent,
    Intents,
    Recall,
    Refuse,
    Reject,
    Reserve,
    Revise,
    Send,
    Unreserve,
    Wake,
)
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.protocols.registry import create_policy
from peergrid.policies.protocols.status import Demand, Status
from peergrid.topology.routes import Route


class Site(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.grid_size = len(grid.sites)
        self.partners = grid.topology.partners(self.id)
        self.knows_all_partners = True
        self.scheduler = grid.scheduler_for(self.id)
        self.runner: Runner = Runner(
            grid, out, incarnation, self.scheduler, lambda *ending: self.home.settle(*ending)
        )
        kind_of_home = SpreadingHome if grid.settings.coallocate else Home
        self.home = kind_of_home(grid, out, self._place, self.runner.admit_own, self._recall)
        own = grid.own("policy", grid.settings.policy)
        self.policy = create_policy(self, grid.settings, self.random, own)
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
        for kind, handler in self.policy.handlers.items():
            self.handlers[kind] = partial(self._on_policy_message, handler)

    def handle(self, now: int, sender: int, event: object) -> None:
        self.out.now = now
        runner, scheduler = self.runner, self.scheduler
        if now >= runner.next_lapse:
            runner.expire_waiting()
        self.handlers[type(event)](sender, event)
        reached = runner.placeholders.reached
        while scheduler.needs_pass or scheduler.changes != self._changes_seen or reached:
            if scheduler.needs_pass:
                runner.start_jobs()
            while reached:
                self._carry_out(self.policy.reached(now, reached.pop(0)))
            self._changes_seen = scheduler.changes
            if intents := self.policy.load_changed(now):
                self._carry_out(intents)

    def boot(self, sender: int, boot: Boot) -> None:
        self._carry_out(self.policy.start(self.out.now, restarted=self.incarnation > 0))
        recover(self.home, self.runner, boot)

    def needs(self, job: int) -> bool:
        return (
            job in self.home.owned
            or job in self.runner.held
            or job in self.home.dependencies.completed
        )

    def quote(self, job: Job, now: int) -> Quote | None:
        scheduler = self.scheduler
        entry = scheduler.offer(job, now)
        if entry is None:
            return None
        wait = self.runner.wait(entry)
        inward, outward = self.runner.transfers.estimate(job)
        share, utilization = entry.width / scheduler.slots, 1 - scheduler.idle / scheduler.slots
        quote = Quote.of(wait, entry.duration, share, utilization, inward, outward)
        if job.terms and job.terms.rank:
            return quote.ranked(job, scheduler.machine, scheduler.pace)
        return quote

    def recallable_from(self, job: int) -> int | None:
        owned, held = self.home.owned.get(job), self.runner.held.get(job)
        if not owned or owned.runner == NOBODY or owned.recalls >= self.grid.settings.max_hops:
            return None
        return None if held and held.stage not in WAITING else owned.runner

    def runner_of(self, job: int) -> int | None:
        owned = self.home.owned.get(job)
        return owned.runner if owned and owned.runner != NOBODY else None

    def demand(self) -> tuple[Demand, ...]:
        return self.runner.demand()

    def route(self, job: Job, site: int) -> Route:
        return self.grid.forecast_route(job, site, self.out.now)

    def status(self, now: int, job: Job | None = None) -> Status:
        scheduler, machine = self.scheduler, self.scheduler.machine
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

    def service(self, role: str) -> int:
        service = self.grid.first(role)
        assert service is not None
        return service

    def supervisor(self) -> int:
        supervisor = self.grid.supervisor(self.id)
        assert supervisor is not None
        return supervisor

    def latency(self, peer: int) -> int:
        return self.grid.topology.delay(self.id, peer)

    def _on_submitted(self, sender: int, submitted: Submitted) -> None:
        for job in submitted.jobs:
            self.home.accept(job)

    def _place(self, job: Job, avoid: int | None) -> None:
        self._carry_out(self.policy.place(self.out.now, job, avoid))

    def _on_policy_message(
        self, handler: Callable[[int, int, Any], Intents], sender: int, message: object
    ) -> None:
        if intents := handler(self.out.now, sender, message):
            self._carry_out(intents)

    def _on_policy_timer(self, timer: tuple[Callable[[int, Any], Intents], Hashable]) -> None:
        action, argument = timer
        self._carry_out(action(self.out.now, argument))

    def _carry_out(self, intents: Intents) -> None:
        for intent in intents:
            if type(intent) is Send:
                self.out.messages.append((intent.to, intent.message))
            elif type(intent) is Award:
                self.home.award(intent)
            elif type(intent) is Wake:
                self.out.wake(intent.at, self._on_policy_timer, (intent.action, intent.argument))
            else:
                self._carry_out_rarer(intent)

    def _carry_out_rarer(self, intent: Intent) -> None:
        match intent:
            case Reserve():
                self.runner.placeholders.reserve(intent)
            case Unreserve(job):
                self.runner.placeholders.remove(job)
            case Recall(job, even_if_running):
                owned = self.home.owned[job]
                self._recall(owned.runner, Recalling(job, owned.attempt, even_if_running))
            case Reject(unfit):
                self._carry_out(self.policy.fits_nowhere(self.out.now, unfit))
            case Refuse(refused, offers):
                self.home.reject(refused, offers)
            case Revise(revised):
                self.home.revise(revised)
            case AwardParts(whole, parts):
                assert isinstance(self.home, SpreadingHome)
                self.home.award_parts(whole.id, parts)
            case Expect(time):
                self.out.commands.append(Await(time))

    def _recall(self, runner: int, recall: Recalling) -> None:
        if runner == self.id:
            self.runner.on_recall(self.id, recall)
        else:
            self.out.send(runner, recall)
