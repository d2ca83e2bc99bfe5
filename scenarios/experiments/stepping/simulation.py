"""`peergrid.Simulation`: an inline run that stops at a time, or at a decision."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from peergrid.peers.records import Concluded, Started, unpack_rows
from peergrid.peers.simulation.stepped import HaltingHost, HaltingRuntime
from peergrid.peers.site.site import Site
from peergrid.peers.site.state import QUEUED, RUNNING, UNPLACED
from peergrid.policies.model import job as model
from peergrid.policies.model.timebase import NEVER, SECOND, from_seconds
from peergrid.policies.model.units import duration
from peergrid.policies.protocols.own.code import PolicyError, Presenter
from peergrid.policies.protocols.own.views import Bid, Job
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.errors import InputError, RunError, unknown
from peergrid.scenarios.experiments.instances import instance_in
from peergrid.scenarios.result import Result
from peergrid.scenarios.results.holds import has_holds
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.running import Options, finish_run, policy_failure, prepare, result_of_run
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario


@dataclass(frozen=True, slots=True)
class Decision:
    """A job needs a site, and two or more have bid."""

    time: float
    job: Job
    bids: tuple[Bid, ...]  # home's first, if it has one; then in the scenario's order


@dataclass(frozen=True, slots=True)
class SiteSnapshot:
    """A site that has been killed knows nothing, and shows no jobs, until it restarts."""

    name: str
    is_up: bool
    cpus: int
    free_cpus: int = 0
    waiting: tuple[Job, ...] = ()  # in order of arrival
    running: tuple[Job, ...] = ()
    unplaced: tuple[Job, ...] = ()  # submitted here, and without a site yet


class Simulation:
    """Times are seconds, as in jobs.csv, or text such as "2h". See docs/extend/stepping.md."""

    def __init__(self, scenario: Scenario | Setup, *, seed: int | None = None) -> None:
        self._began = time.perf_counter(), time.process_time()
        if isinstance(scenario, Scenario):
            seeded = scenario if seed is None else revise(scenario, {"seed": seed})
            scenario = prepare(seeded, Options("inline"))
        self._setup, self._grid = scenario, scenario.plan.grid
        self._views = Presenter(self._grid.peer_names)
        self._recorder = Recorder(scenario)
        self._host = HaltingHost(scenario.plan, self._keep)
        self._now, self._is_broken = 0, False
        self._halted: HaltingRuntime | None = None
        self._decision: Decision | None = None
        self._result: Result | None = None
        since = pl.when(IS_MEASURED).then("submit")
        self._counted_until: list[int | None] = scenario.jobs.select(since).to_series().to_list()
        self._total_wait = 0
        self._held = _held_jobs(scenario)  # until each first starts
        self._ended: dict[int, int] = {}

    @property
    def now(self) -> float:
        return self._now / SECOND

    @property
    def is_over(self) -> bool:
        return self._host.outcome is not None

    @property
    def decision(self) -> Decision | None:
        """The one that is open. Going on without `choose` leaves it to the protocol."""
        return self._decision

    @property
    def sites(self) -> dict[str, SiteSnapshot]:
        runtimes = self._host.runtimes[: len(self._grid.sites)]
        return {self._grid.names[one.id]: snapshot_of(one, self._views) for one in runtimes}

    @property
    def total_wait(self) -> float:
        """Of the measured jobs that started, from when each was eligible to its latest start."""
        return self._total_wait / SECOND

    def __getitem__(self, name: str) -> Any:
        """That site's or service's current instance of the user's class."""
        if name not in (numbers := self._views.numbers):
            raise InputError(unknown("site or service", name, numbers))
        return instance_in(self._host.runtimes[numbers[name]].peer, name)

    def advance(self, until: float | str) -> None:
        """Run all that happens up to and at a time. The protocol makes the decisions."""
        self._run(self._instant(until), stops_to_decide=False)

    def next_decision(self, until: float | str | None = None) -> Decision | None:
        """Run to the next decision. None if that time, or the run's end, comes first."""
        self._run(NEVER if until is None else self._instant(until), stops_to_decide=True)
        return self._decision

    def choose(self, site: str | Bid | None) -> None:
        """Answer the open decision with a bidder, or leave it to the protocol with None."""
        if not (self._decision and self._halted):
            raise InputError("no decision is open: call next_decision() first")
        if site is not None:
            name = site.site if isinstance(site, Bid) else site
            if name not in (bidders := [bid.site for bid in self._decision.bids]):
                raise InputError(unknown("bidder", name, bidders))
            self._halted.winner = self._grid.names.index(name)
        self._decision = None

    def finish(self, *, out: str | os.PathLike[str] | None = None, report: bool = True) -> Result:
        """Run to the end, leaving decisions to the protocol, and audit the run as `run` does."""
        self._run(NEVER, stops_to_decide=False)
        if self._result is None:
            assert self._host.outcome
            outcome, began = self._host.outcome, self._began
            self._result = result_of_run(self._setup, self._recorder, outcome, "inline", began)
        return finish_run(self._result, out, report)

    def _instant(self, until: float | str) -> int:
        try:
            instant = from_seconds(min(duration(str(until)), NEVER / SECOND))
        except ValueError as error:
            raise InputError(f"until: {error}") from None
        if instant < self._now:
            raise InputError(f"until: {until} is in the past: the time is {self.now} s")
        return instant

    def _run(self, until: int, stops_to_decide: bool) -> None:
        self._decision = None
        with self._unbroken():
            while (halted := self._host.run(until + 1)) and not stops_to_decide:
                pass
        self._halted, outcome = halted, self._host.outcome
        if halted:
            self._now, self._decision = halted.out.now, decision_at(halted, self._views)
        else:
            self._now = max(self._now, min(until, outcome.end if outcome else NEVER))

    @contextmanager
    def _unbroken(self) -> Iterator[None]:
        """An error or Ctrl-C leaves an event half done, after which no result could be trusted."""
        if self._is_broken:
            raise RunError("this simulation failed or was interrupted: make a new one")
        self._is_broken = True
        try:
            yield
        except PolicyError as error:
            raise policy_failure(self._setup, error) from error
        self._is_broken = False

    def _keep(self, packed: bytes) -> None:
        self._recorder(packed)
        for now, kind, _, job, _, _, _ in unpack_rows(packed):
            if kind == Concluded.kind and self._held:
                self._ended[job] = now
            elif kind == Started.kind and (since := self._counted_until[job]) is not None:
                if held := self._held.pop(job, None):
                    parents = (held.terms or model.PLAIN).after
                    since = min(now, held.eligible_at(self._ended[parent] for parent in parents))
                self._total_wait += now - since
                self._counted_until[job] = now

    def __repr__(self) -> str:
        return f"<Simulation at {self.now} s{', which is over' if self.is_over else ''}>"


def _held_jobs(setup: Setup) -> dict[int, model.Job]:
    """By id, those with parents or a `not_before`."""
    if not has_holds(setup.jobs):
        return {}
    plan = setup.plan
    return {
        job.id: job
        for home, submissions in plan.submissions.items()
        for job in submissions.jobs(home, plan.grid.sites[home].machine.speed)
        if job.terms and (job.terms.after or job.terms.not_before)
    }


def decision_at(runtime: HaltingRuntime, views: Presenter) -> Decision:
    assert runtime.open_auction
    bidding, auction = runtime.open_auction.bidding, runtime.open_auction.auction
    sites = sorted(auction.quotes, key=lambda site: (site != runtime.id, site))
    job, now = auction.job, bidding.now
    bids = (
        views.bid(job, now, s, auction.quotes[s], bidding.awarded_since(auction, s)) for s in sites
    )
    return Decision(now / SECOND, views.job(job), tuple(bids))


def snapshot_of(runtime: HaltingRuntime, views: Presenter) -> SiteSnapshot:
    spec, site = runtime.plan.grid.sites[runtime.id], runtime.peer
    name, machine = spec.name, spec.machine
    if not isinstance(site, Site):  # it is dead, or has yet to start
        is_up = not runtime.outages
        return SiteSnapshot(name, is_up, machine.cpus, machine.cpus if is_up else 0)
    attempts, owned = site.state.attempts.values(), site.state.owned.values()
    return SiteSnapshot(
        name,
        True,
        machine.cpus,
        site.scheduler.idle * machine.cpus_per_slot,
        waiting=tuple(views.job(one.job) for one in attempts if one.stage is QUEUED),
        running=tuple(views.job(one.job) for one in attempts if one.stage is RUNNING),
        unplaced=tuple(views.job(one.job) for one in owned if one.stage is UNPLACED),
    )
