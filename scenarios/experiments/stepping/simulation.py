"""`peergrid.Simulation`: an inline run that stops at a given time, or when a site must be chosen.

Stopping never changes a run: if every decision is left to the protocol, the result is that of an
ordinary inline run. The caller sees only copies, with sites by name and times in seconds, and never
a job's true run time.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
from msgspec import structs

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
from peergrid.scenarios.results.findings import audited_findings, closed_history
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.running import Options, finish_run, policy_failure, prepare, result_of
from peergrid.scenarios.setup.eligibility import has_holds
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.loading import Loadable, as_scenario


@dataclass(frozen=True, slots=True)
class Decision:
    """A job that needs a site, and for which two or more sites have bid.

    `time` is in seconds. `bids` has the bid of the job's home first, if home has bid, and then the
    others in the order of the scenario's sites.
    """

    time: float
    job: Job
    bids: tuple[Bid, ...]


@dataclass(frozen=True, slots=True)
class SiteSnapshot:
    """A copy of one site's state at one moment.

    `waiting` has the jobs in its queue, in order of arrival, and `running` has those on its nodes.
    `unplaced` has the jobs that were submitted here and have no site yet. A site that has been
    killed shows no jobs until it restarts.
    """

    name: str
    is_up: bool
    cpus: int
    free_cpus: int = 0
    waiting: tuple[Job, ...] = ()
    running: tuple[Job, ...] = ()
    unplaced: tuple[Job, ...] = ()


class Simulation:
    """A run that you take through time yourself, and in which you may choose each job's site.

        simulation = peergrid.Simulation(peergrid.load("demo"))
        while decision := simulation.next_decision():
            simulation.choose(min(decision.bids, key=lambda bid: bid.wait))
        result = simulation.finish()

    It runs in this process, and needs no Ray. `seed` takes the place of the scenario's seed. Times
    are seconds, as in jobs.csv, or text such as "2h".
    """

    def __init__(self, scenario: Loadable | Setup, *, seed: int | None = None) -> None:
        self._began = time.perf_counter(), time.process_time()
        if not isinstance(scenario, Setup):
            scenario = prepare(as_scenario(scenario, seed), Options("inline"))
        self._setup, self._grid = scenario, scenario.plan.grid
        self._views = Presenter(self._grid.peer_names)
        self._recorder = Recorder(scenario)
        self._host = HaltingHost(scenario.plan, self._keep)
        self._now, self._is_broken = 0, False
        self._halted: HaltingRuntime | None = None
        self._decision: Decision | None = None
        self._result: Result | None = None
        # This is true once the caller has chosen a site. The scenario alone then cannot repeat
        # the run.
        self._is_steered = False
        since = pl.when(IS_MEASURED).then("submit")
        # For each job, the time up to which its wait is counted. A job of the warm-up has None.
        self._counted_until: list[int | None] = scenario.jobs.select(since).to_series().to_list()
        self._total_wait = 0
        # These jobs must wait for other jobs or for a set time. Each is removed when it starts.
        self._held = _held_jobs(scenario)
        self._ended: dict[int, int] = {}

    @property
    def now(self) -> float:
        """The simulated time, in seconds."""
        return self._now / SECOND

    @property
    def is_over(self) -> bool:
        """Whether the run has ended."""
        return self._host.outcome is not None

    @property
    def decision(self) -> Decision | None:
        """The decision that waits for an answer, or None if there is none.

        If the run goes on without a call of `choose`, the protocol makes the decision.
        """
        return self._decision

    @property
    def sites(self) -> dict[str, SiteSnapshot]:
        """A snapshot of each site, by name.

        Each has `is_up`, `cpus` and `free_cpus`, and its `waiting`, `running` and `unplaced` jobs.
        """
        runtimes = self._host.runtimes[: len(self._grid.sites)]
        return {self._grid.names[one.id]: _snapshot_of(one, self._views) for one in runtimes}

    @property
    def total_wait(self) -> float:
        """The sum of the waits, in seconds, of all the jobs that have started so far.

        A job waits from when it became eligible until its latest start. The jobs of a warm-up do
        not count.
        """
        return self._total_wait / SECOND

    def __getitem__(self, name: str) -> Any:
        """Return the instance of your protocol or service that the named peer has now."""
        if name not in (numbers := self._views.numbers):
            raise InputError(unknown("site or service", name, numbers))
        return instance_in(self._host.runtimes[numbers[name]].peer, name)

    def advance(self, until: float | str) -> None:
        """Run everything that happens up to and at the time `until`.

        The protocol makes every decision on the way.
        """
        self._run(self._instant(until), stops_to_decide=False)

    def next_decision(self, until: float | str | None = None) -> Decision | None:
        """Run to the next decision, and return it.

        A decision has the `time`, the `job` that needs a site, and two or more `bids`, with home's
        first if home has bid. Time stands still until you go on. The result is None if the time
        `until`, or the end of the run, comes first.
        """
        self._run(NEVER if until is None else self._instant(until), stops_to_decide=True)
        return self._decision

    def choose(self, site: str | Bid | None) -> None:
        """Answer the open decision with one of its bids, or with the name of a site that has bid.

        None leaves the choice to the protocol. The answer takes effect when the run goes on.
        """
        if not (self._decision and self._halted):
            raise InputError("no decision is open: call next_decision() first")
        if site is not None:
            name = site.site if isinstance(site, Bid) else site
            if name not in (bidders := [bid.site for bid in self._decision.bids]):
                raise InputError(unknown("bidder", name, bidders))
            self._halted.winner, self._is_steered = self._grid.names.index(name), True
        self._decision = None

    def finish(self, *, out: str | os.PathLike[str] | None = None, report: bool = True) -> Result:
        """Run to the end, audit the run, and return its `Result`, as `peergrid.run` does.

        The protocol makes the decisions that remain. Files are written only if `out` names a
        folder, and `report=False` leaves out report.html.
        """
        self._run(NEVER, stops_to_decide=False)
        if self._result is None:
            assert self._host.outcome
            outcome, began = self._host.outcome, self._began
            setup, history, outcome = closed_history(self._setup, self._recorder, outcome)
            findings = audited_findings(setup, history, outcome)
            self._result = result_of(setup, findings, outcome, "inline", began)
            if self._is_steered:
                self._result.summary["run"]["is_steered"] = True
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
            halted = self._host.run(until + 1)
            while halted and not stops_to_decide:
                halted = self._host.run(until + 1)
        self._halted, outcome = halted, self._host.outcome
        if halted:
            self._now, self._decision = halted.out.now, _decision_at(halted, self._views)
        else:
            self._now = max(self._now, min(until, outcome.end if outcome else NEVER))

    @contextmanager
    def _unbroken(self) -> Iterator[None]:
        """Refuse to go on after an error or Ctrl-C, which may have left an event half done."""
        if self._is_broken:
            raise RunError("this simulation failed or was interrupted: make a new one")
        self._is_broken = True
        try:
            yield
        except PolicyError as error:
            raise policy_failure(self._setup, error) from error
        self._is_broken = False

    def _keep(self, packed: bytes) -> None:
        """Add new records to the history. For each job that started, add its wait to the total."""
        self._recorder(packed)
        for now, kind, _, job, _, _, _ in unpack_rows(packed):
            if kind == Concluded.kind and self._held:
                self._ended[job] = now
            elif kind == Started.kind and (since := self._counted_until[job]) is not None:
                if held := self._held.pop(job, None):
                    parents = (held.terms or model.PLAIN).after
                    # A site's key `holds` may have delayed the job's arrival. That delay counts as
                    # wait, so the job's original submit time is used.
                    held = structs.replace(held, submit=since)
                    since = min(now, held.eligible_at(self._ended[parent] for parent in parents))
                self._total_wait += now - since
                self._counted_until[job] = now

    def __repr__(self) -> str:
        return f"<Simulation at {self.now} s{', which is over' if self.is_over else ''}>"


def _held_jobs(setup: Setup) -> dict[int, model.Job]:
    """The jobs that must wait for other jobs or for a `not_before` time, by id."""
    if not has_holds(setup.jobs):
        return {}
    plan = setup.plan
    return {
        job.id: job
        for home, submissions in plan.submissions.items()
        for job in submissions.jobs(home, plan.grid.sites[home].machine.speed)
        if job.terms and (job.terms.after or job.terms.not_before)
    }


def _decision_at(runtime: HaltingRuntime, views: Presenter) -> Decision:
    assert runtime.open_auction
    bidding, auction = runtime.open_auction.bidding, runtime.open_auction.auction
    sites = sorted(auction.quotes, key=lambda site: (site != runtime.id, site))
    job, now = auction.job, bidding.now
    bids = (
        views.bid(job, now, s, auction.quotes[s], bidding.awarded_since(auction, s)) for s in sites
    )
    return Decision(now / SECOND, views.job(job), tuple(bids))


def _snapshot_of(runtime: HaltingRuntime, views: Presenter) -> SiteSnapshot:
    spec, site = runtime.plan.grid.sites[runtime.id], runtime.peer
    name, machine = spec.name, spec.machine
    # The site has been killed, or has yet to start.
    if not isinstance(site, Site):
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
