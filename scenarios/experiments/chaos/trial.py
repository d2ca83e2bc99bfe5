"""One chaos run: it builds a seed's scenario, runs it inline, and judges the result.

The faults strike and then stop, after which all the work must finish. A run fails if it crashes,
never ends, or fails the audit or a check of the user's protocol. It also fails if a job is rejected
though a site fits it, if a job costs more than its budget, or if data crosses a network partition
or a cut link.
"""

import math
import re
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from random import Random

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.plan import Plan
from peergrid.peers.records import State
from peergrid.peers.simulation.checks import BreachError, stated_checks, stop_at
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.windows import drive
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.protocols.own.code import PolicyError
from peergrid.policies.scheduler.calendar import may_lapse
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import ATTEMPT, History
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.results.roles import with_holders_named
from peergrid.scenarios.results.stranding import with_stranded
from peergrid.scenarios.results.tables import Tables
from peergrid.scenarios.running import policy_failure
from peergrid.scenarios.setup.own_code import own_code
from peergrid.scenarios.setup.setup import Setup, build_services, set_up, settings_of
from peergrid.scenarios.spec.loading import check, revise
from peergrid.scenarios.spec.schema import Scenario
from peergrid.topology.routes import Edge, Topology, edge_between
from .draw import SPAN, draw_scenario
from .faults import (
    draw_checkpoints,
    draw_clock_faults,
    draw_failover,
    draw_fault,
    draw_node_faults,
    draw_operations,
    draw_stated_faults,
    with_outages,
)
from .roles import draw_role_faults, may_set_roles, roles_taken
from .watch import EndlessError, OutOfTimeError, StuckError, WatchedHost, calls_limited

OVERDUE = "jobs overdue"
# These two patterns reduce an error in a user's code to its kind, which `Verdict` defines. The kind
# is the error's type and place, or else its message without the values that the message quotes.
_RAISED = re.compile(r"(?s)raised (\w+):.*(\(line \d+, in .*\))$")
_VALUES = re.compile(r"\[.*\]|'[^']*'|-?\d[\d.,e+-]*|\bs\d+\b")


@dataclass(frozen=True)
class Verdict:
    """What one chaos run showed.

    `found` maps the *kind* of each problem to its full text. A kind leaves out the jobs and the
    times, so one bug always gives the same kind. The shrinker compares kinds to tell whether a
    smaller scenario fails in the same way. `fired` counts the faults that struck before the run
    ended, and `seen` counts what happened to jobs.
    """

    scenario: Scenario
    sites: int
    jobs: int
    is_strict: bool
    found: dict[str, str]
    fired: Counter[str] = field(default_factory=Counter)
    seen: Counter[str] = field(default_factory=Counter)

    @property
    def kinds(self) -> list[str]:
        return list(self.found)

    @property
    def problems(self) -> list[str]:
        return list(self.found.values())


def chaos_scenario(
    seed: int,
    base: Scenario | None = None,
    changes: Mapping[str, object] | None = None,
) -> Scenario:
    """The scenario of a seed, with its faults.

    With a `base`, the seed draws only the faults and the jobs of model workloads. `changes` are
    applied before the faults are drawn.
    """
    random, changes = Random(seed), changes or {}
    for key in changes:
        if key.partition(".")[0] in ("seed", "fault"):
            raise InputError(f"{key}: chaos draws the seed and the faults, so they cannot be set")
    if base is None:
        document = draw_scenario(random, seed)
        if seed % 7 in (3, 6):
            document["grid"] |= draw_failover(Random(f"failover {seed}"), document["grid"]["lease"])
        if keys := draw_checkpoints(Random(f"checkpoints {seed}"), document["grid"]["lease"]):
            document["scheduler"] = keys
        scenario = check(document, f"chaos seed {seed}", changes)
        sites, span = [site.name for site in scenario.site], (0.0, 1.2 * SPAN)
    else:
        scenario = revise(base, {**changes, "seed": seed, "fault": []})
    grid = scenario.grid
    if grid.protocol.pools_machines:
        raise InputError(f"{scenario.source}: policy {grid.policy} has no faults: choose another")
    own = own_code(scenario).get(("policy", grid.policy))
    if not own and any(key.startswith("grid.params") for key in changes):
        raise InputError(f"grid.params: policy {grid.policy} has none: name a protocol that has")
    if base is not None:
        setup = set_up(scenario)
        sites = [site.name for site in setup.grid.sites]
        last = setup.jobs.select((pl.col("submit") + pl.col("runtime")).max()).item()
        span = (setup.plan.origin / SECOND, last / SECOND)
    services = [spec.name for spec in build_services(settings_of(grid), len(sites), False, own)]
    lease = scenario.grid.lease
    faults = [
        draw_fault(random, sites, services, span, lease) for _ in range(random.randint(1, 10))
    ]
    faults += draw_operations(random, sites, span, lease)
    if scenario.grid.replicas != 0 and len(sites) > 1:
        faults += draw_node_faults(random, sites, span, lease)
    # Share periods follow a site's own clock, so a wrong clock would fail their audit.
    if not any(site.share_periods for site in scenario.site):
        faults += draw_clock_faults(random, sites, services, span, lease)
    if scenario.grid.failover is not None:
        faults = with_outages(Random(f"outages {seed}"), faults, sites, span, lease)
    elif may_set_roles(own):  # Failover cannot follow a fault that strikes a role.
        roles = roles_taken(set_up(scenario).plan, span)
        faults += draw_role_faults(Random(f"roles {seed}"), roles, span, lease)
    links = scenario.topology
    is_complete = links.kind in (None, "complete") and not links.file and links.edges is None
    # Under failover, a disk may be lost only while every site is up.
    may_silence = scenario.grid.failover is None or all(f.get("kind") != "disk" for f in faults)
    stated = Random(f"stated {seed}")
    faults += draw_stated_faults(stated, sites, span, lease, is_complete, may_silence)
    return revise(scenario, {"fault": faults})


def judge(
    scenario: Scenario,
    read: Reader | None = None,
    give_up: float = math.inf,
    is_strict: bool = False,
) -> Verdict:
    """Run a scenario, and return what went wrong.

    `OutOfTimeError` is raised once the monotonic clock passes `give_up`. With `is_strict`, the run
    also fails if a user's protocol leaves a job without a site for more seconds than the protocol's
    `patience` attribute allows.
    """
    setup = set_up(scenario, read)
    verdict = Verdict(scenario, len(setup.grid.sites), len(setup.jobs), is_strict, {})
    try:
        setup, history = _run(setup, give_up)
    except OutOfTimeError:
        raise
    except (Exception, StuckError) as error:  # A crash is a finding like any other.
        return replace(verdict, found=dict([_crash(setup, error)]))
    states = history.select(r.Concluded, state="state")["state"]
    seen = Counter(f"jobs {State(state).name.lower()}" for state in states)
    seen["attempts replaced"] = len(history.select(r.Replaced))
    seen["checkpoints used"] = len(history.select(r.Checkpointed))
    seen["parts run"] = len(history.select(r.PartAwarded).join(history.select(r.Started), ATTEMPT))
    found = {
        rule: f"{rule}: {some(jobs)}" if jobs else rule for rule, jobs in _broken(setup, history)
    }
    if overdue := history.select(r.Overdue)["job"].unique().sort().to_list():
        seen[OVERDUE] = len(overdue)
        if is_strict:
            rule = "had no site within the protocol's patience"
            found[rule] = f"{rule}: {some(history.job_names[overdue])}"
    return replace(verdict, found=found, fired=_fired(setup, history), seen=seen)


def overdue_notice(jobs: int, option: str) -> str:
    return (
        f"{jobs:,} jobs had no site within the protocol's patience, and were placed as by sender: "
        f"{option} makes that a failure, and shrinks it"
    )


def _run(setup: Setup, give_up: float) -> tuple[Setup, History]:
    """Run the scenario on one watched host, which validates each site after every event.

    The setup that is returned names the sites that were struck for their roles.
    """
    plan, recorder = replace(setup.plan, validates=True), Recorder(setup)
    with calls_limited(bool(plan.grid.code)):
        host = Host(plan, 0)
        host.begin()
        host.check(stated_checks(plan.grid), stop_at)
        watched = WatchedHost(host, give_up)
        outcome = drive(plan, watched, recorder, lambda done: None)
        host.check_end(outcome.end, lambda until: watched.step([(0, until, [])]))
    history = recorder.history(outcome.end)
    setup, _ = with_holders_named(setup, history)
    plan = setup.plan
    # Chaos draws no fault that lasts for good, but a replayed file may have one. Jobs that such a
    # fault strands are not counted as lost. The audit still names any other job that has no
    # outcome.
    if any(fault.end == NEVER for fault in plan.faults):
        with suppress(RunError):
            return setup, with_stranded(plan, history)
    return setup, history


def _crash(setup: Setup, error: BaseException) -> tuple[str, str]:
    """Return the kind and the text of the problem that an exception stands for."""
    if isinstance(error, BreachError):
        return error.args[0].kind, str(error)
    if isinstance(error, EndlessError):
        return error.args[0], str(error)
    if isinstance(error, PolicyError):
        problem = error.args[-1]
        raised = _RAISED.search(problem)
        kind = " ".join(raised.groups()) if raised else _VALUES.sub("", problem)
        return kind, " ".join(str(policy_failure(setup, error)).splitlines())
    place = traceback.extract_tb(error.__traceback__)[-1]
    kind = f"{type(error).__name__} at {place.filename}:{place.lineno}"
    return kind, "".join(traceback.format_exception(error))


def _broken(setup: Setup, history: History) -> Iterator[tuple[str, list[str]]]:
    """Yield each rule that the run broke, with the names of the jobs that show it."""
    extra = {"rejected, though a site fits": _rejected_but_fit(setup, history)}
    extra["their data crossed a partition"] = _crossed_a_partition(setup.plan, history)
    if "budget" in setup.jobs.columns:
        extra["cost more than their budget"] = _over_budget(setup, history)
    if forgotten := _never_placed(history):
        yield "still waiting for the protocol to place them", list(history.job_names[forgotten])
    yield from ((violation.rule, violation.jobs) for violation in audit(history))
    yield from ((rule, list(history.job_names[jobs])) for rule, jobs in extra.items() if jobs)


def _never_placed(history: History) -> list[int]:
    """The open jobs that no site has been awarded.

    The audit reports these jobs only as lost, which does not tell a protocol's author where to
    look.
    """
    still_open = set(history.select(r.Accepted)["job"]) - set(history.select(r.Concluded)["job"])
    if not still_open:
        return []
    current = history.select(r.Awarded).join(history.select(r.Replaced), ATTEMPT, how="anti")
    return sorted(still_open - set(current["job"]))


def _over_budget(setup: Setup, history: History) -> list[int]:
    """The jobs that cost more than their budget. Jobs submitted as one bag share a budget."""
    jobs = Tables.of(setup, history).jobs
    spent = column_or("cost", 0).sum().over("home", pl.coalesce("^bag$", "name"))
    return jobs.filter(spent > pl.col("budget") + 1e-3)["id"].to_list()


def _rejected_but_fit(setup: Setup, history: History) -> list[int]:
    """The jobs that were rejected, though a site within their reach could run them.

    A rejection is not an error if the protocol chose it, or if the job was offered another deadline
    or budget. A site does not count as able to run a job if the site leaves the grid, or if its
    calendar may shut the job out.
    """
    outcomes = history.select(r.Concluded, state="state")
    rejected = set(outcomes.filter(pl.col("state") == State.REJECTED)["job"])
    rejected -= {*history.select(r.Countered)["job"], *history.select(r.Vetoed)["job"]}
    grid, island = setup.grid, setup.grid.topology.island
    if not rejected or grid.topology.chosen_partners:  # Partner lists may hide a site on purpose.
        return []
    wrong, absent = [], {fault.peers[0] for fault in setup.plan.faults if fault.kind == "leave"}
    for home, submissions in setup.plan.submissions.items():
        near = {site for site in range(len(grid.sites)) if island(site) == island(home)} - absent
        sites = [grid.sites[site] for site in (near if grid.protocol.shares_jobs else [home])]
        machines = [s.machine for s in sites if not may_lapse(s.rules, s.machine)]
        wrong += [
            job.id
            for job in submissions.jobs(home, grid.sites[home].machine.speed)
            if job.id in rejected and any(machine.can_run(job) for machine in machines)
        ]
    return wrong


def _fired(setup: Setup, history: History) -> Counter[str]:
    """Count the faults that struck before the run ended, by their kind and mode."""
    fired = Counter[str]()
    for fault in setup.plan.faults:
        if fault.start <= history.header.end and not fault.after_save:
            flags = {
                "keep_jobs": fault.keep_jobs,
                "one way": fault.one_way,
                "hang": fault.hang,
                "and join": fault.kind == "leave",
                "torn": fault.is_torn,
                "step": bool(fault.offset),
                "drift": bool(fault.drift),
            }
            fired[", ".join([fault.kind, *(flag for flag in flags if flags[flag])])] += 1
    for spec in setup.scenario.fault:
        ways = {"of a share": spec.share_of_sites, "together": spec.together, "traced": spec.trace}
        fired.update(f"of any kind, {way}" for way, is_used in ways.items() if is_used)
    fired["takeover"] = len(history.select(r.TakenOver))
    kills = history.select(r.Killed, mid_step="is_mid_step")
    fired["of any kind, for a role"] = history.select(r.Struck, fault="fault")["fault"].n_unique()
    fired["kill between save and send"] = len(kills.filter(pl.col("mid_step") == 1))
    return fired


def _crossed_a_partition(plan: Plan, history: History) -> list[int]:
    """The jobs whose data arrived, though partitions and cut links left too little time to move it.

    The check knows nothing of routes, so that it cannot share a mistake with the network's code. It
    allows each transfer the greatest bandwidth that any link has.
    """
    if plan.grid.network is None:
        return []
    jobs = {
        job.id: job
        for home, submissions in plan.submissions.items()
        for job in submissions.jobs(home, plan.grid.sites[home].machine.speed)
    }
    found = set()
    for is_output, id_, site, began, ended in _transfers(history):
        job = jobs[id_]
        # The data of a site that has been taken over travels from where its host is.
        moved = (one for one in plan.takeovers if one.peers[0] in (job.home, site))
        if any(one.start <= ended and began < one.end for one in moved):
            continue
        ends, size = ((site, job.home), job.output) if is_output else ((job.home, site), job.input)
        needed = size / _most_bandwidth(plan.grid.topology, *ends) * SECOND
        if _time_connected(plan, *ends, began, ended) + 1 < needed:
            found.add(id_)
    return sorted(found)


def _transfers(history: History) -> Iterator[tuple[bool, int, int, int, int]]:
    """Yield `(is_output, job, site, began, ended)` for each transfer of a job's data.

    `began` is the earliest time at which the transfer can have begun, and `ended` is the latest
    time at which it can have ended.

    The parts of a job that is split among sites are left out, since each moves only some of its
    data.
    """
    parts = history.select(r.PartAwarded)
    for is_output, first, last in ((False, r.Queued, r.Staged), (True, r.Ended, r.Shipped)):
        begins = history.select(first, began="time")
        spans = history.select(last, site="peer", ended="time").join(begins, ATTEMPT)
        spans = spans.join(parts, ATTEMPT, how="anti")
        spans = spans.group_by(*ATTEMPT, "site").agg(pl.min("began"), pl.max("ended"))
        for id_, _, site, began, ended in spans.rows():
            yield is_output, id_, site, began, ended


def _most_bandwidth(topology: Topology, source: int, target: int) -> float:
    if topology.share_a_lan(source, target):
        return topology.lan_bandwidth
    stated = topology.graph.edges(data="bandwidth", default=0) if topology.graph else ()
    return max([topology.wan_bandwidth, *(bandwidth for _, _, bandwidth in stated)])


def _time_connected(plan: Plan, source: int, target: int, began: int, ended: int) -> int:
    """For how long the source could reach the target between `began` and `ended`."""
    during = (fault for fault in plan.faults if fault.start < ended and began < fault.end)
    faults = [fault for fault in during if fault.kind in ("partition", "cut")]
    changes = {
        time for fault in faults for time in (fault.start, fault.end) if began < time < ended
    }
    connected = 0
    for since, until in pairwise([began, *sorted(changes), ended]):
        in_force = [fault for fault in faults if fault.start <= since < fault.end]
        is_parted = any(
            (source in fault.peers) != (target in fault.peers)
            and (source in fault.peers or not fault.one_way)
            for fault in in_force
        )
        cut = {link for fault in in_force for link in fault.links}
        if not is_parted and _are_linked(plan.grid.topology, source, target, cut):
            connected += until - since
    return connected


def _are_linked(topology: Topology, source: int, target: int, cut: set[Edge]) -> bool:
    if not cut or (
        topology.share_a_lan(source, target) and edge_between(source, target) not in cut
    ):
        return True
    import networkx as nx

    graph = topology.graph or nx.complete_graph(topology.sites)
    return bool(nx.has_path(nx.restricted_view(graph, (), cut), source, target))
