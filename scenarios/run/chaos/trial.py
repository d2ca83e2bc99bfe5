"""One chaos run: faults strike, then stop, and all the work must finish."""

import traceback
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.engines.inline import run_inline
from peergrid.peers.records import State
from peergrid.policies.scheduler.calendar import may_lapse
from peergrid.policies.timebase import SECOND
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.read.spec.loading import check, revise
from peergrid.scenarios.read.spec.schema import Scenario
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import ATTEMPT, History
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.results.tables import Tables
from peergrid.scenarios.setup.services import build_services
from peergrid.scenarios.setup.setup import Setup, set_up, settings_of
from .draw import SPAN, draw_fault, draw_operations, draw_scenario

MAX_IDLE_STEPS = 2000  # of the engine, in a row, in which no job gets an outcome


class _Endless(Exception):
    """Peers keep each other busy, so the stall limit never comes."""


@dataclass(frozen=True)
class Verdict:
    scenario: Scenario
    problems: list[str]
    fired: Counter[str]  # the faults that struck before the run ended
    seen: Counter[str]  # what they did to jobs


def chaos_scenario(seed: int, base: Scenario | None = None) -> Scenario:
    """With a base, the seed draws its model workloads and its faults, and keeps the rest."""
    random = Random(seed)
    if base is None:
        scenario = check(draw_scenario(random, seed), f"chaos seed {seed}", {})
        sites, span = [site.name for site in scenario.site], (0.0, 1.2 * SPAN)
    else:
        if base.grid.protocol.pools_machines:
            raise InputError(
                f"{base.source}: policy {base.grid.policy} has no faults: choose another"
            )
        scenario = revise(base, {"seed": seed, "fault": []})
        setup = set_up(scenario)
        sites = [site.name for site in setup.grid.sites]
        last = setup.jobs.select((pl.col("submit") + pl.col("runtime")).max()).item()
        span = (setup.plan.origin / SECOND, last / SECOND)
    services = [
        service.name for service in build_services(settings_of(scenario.grid), len(sites), False)
    ]
    lease = scenario.grid.lease
    faults = [
        draw_fault(random, sites, services, span, lease) for _ in range(random.randint(1, 10))
    ]
    return revise(scenario, {"fault": [*faults, *draw_operations(random, sites, span, lease)]})


def judge(scenario: Scenario) -> Verdict:
    setup = set_up(scenario)
    recorder = Recorder(setup)
    steps = Counter[int]()

    def watch(outcomes: int) -> None:
        steps[outcomes] += 1
        if steps[outcomes] > MAX_IDLE_STEPS:
            raise _Endless(f"it seems endless: {outcomes} of {len(setup.jobs)} jobs have ended")

    try:
        history = recorder.history(
            run_inline(replace(setup.plan, validates=True), recorder, watch).end
        )
    except _Endless as error:
        return Verdict(scenario, [str(error)], Counter(), Counter())
    except Exception:  # a crash is a finding like any other
        return Verdict(scenario, [traceback.format_exc()], Counter(), Counter())
    problems = [str(violation) for violation in audit(history)]
    if wrong := _rejected_but_fit(setup, history):
        problems.append(f"rejected, though a site fits: {some(history.job_names.gather(wrong))}")
    if "budget" in setup.jobs.columns and (over := _over_budget(setup, history)):
        problems.append(f"cost more than their budget: {some(history.job_names.gather(over))}")
    states = history.select(r.Concluded, state="state")["state"]
    seen = Counter(f"jobs {State(state).name.lower()}" for state in states)
    seen["attempts replaced"] = len(history.select(r.Replaced))
    seen["parts run"] = len(history.select(r.PartAwarded).join(history.select(r.Started), ATTEMPT))
    return Verdict(scenario, problems, _fired(setup, history), seen)


def _over_budget(setup: Setup, history: History) -> list[int]:
    jobs = Tables.of(setup, history).jobs
    spent = pl.coalesce("^cost$", 0).sum().over("home", pl.coalesce("^bag$", "name"))
    return jobs.filter(spent > pl.col("budget") + 1e-3)["id"].to_list()


def _rejected_but_fit(setup: Setup, history: History) -> list[int]:
    outcomes = history.select(r.Concluded, state="state")
    rejected = set(outcomes.filter(pl.col("state") == State.REJECTED)["job"])
    rejected -= set(history.select(r.Countered)["job"])
    grid, island = setup.grid, setup.grid.topology.island
    if not rejected or grid.topology.chosen_partners:  # partner lists can hide a site on purpose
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
    fired = Counter[str]()
    for fault in setup.plan.faults:
        if fault.start <= history.header.end and not fault.after_save:
            flags = {"keep_jobs": fault.keep_jobs, "one way": fault.one_way, "hang": fault.hang}
            flags["and join"] = fault.kind == "leave"
            fired[", ".join([fault.kind, *(flag for flag in flags if flags[flag])])] += 1
    kills = history.select(r.Killed, mid_step="is_mid_step")
    fired["kill between save and send"] = len(kills.filter(pl.col("mid_step") == 1))
    return fired
