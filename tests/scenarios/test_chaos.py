"""A seeded share of the chaos runs, and proof that they catch a broken protocol."""

from collections import Counter

import pytest

import peergrid
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.peers.site import home, leases
from peergrid.policies.scheduler.planner import Planner
from peergrid.scenarios.run.chaos.trial import chaos_scenario, judge

SEEDS = range(1, 301)


def test_chaos_keeps_the_promise_and_fires_every_kind_of_fault():
    verdicts = {seed: judge(chaos_scenario(seed)) for seed in SEEDS}
    assert {seed: v.problems for seed, v in verdicts.items() if v.problems} == {}
    fired = sum((verdict.fired for verdict in verdicts.values()), Counter())
    assert len(fired) == 13
    assert min(fired.values()) > 20


def test_chaos_on_a_given_scenario_keeps_its_sites():
    scenario = chaos_scenario(5, peergrid.load("demo"))
    assert [site.name for site in scenario.site][:2] == ["physics", "biology"]
    assert scenario.fault
    assert judge(scenario).problems == []


def without_fencing(patch):
    """Home takes any attempt's word for the current one's."""

    def current(self, runner, job, attempt):
        awards = self.owned[job].awards if job in self.owned else {}
        return awards.get(attempt) or next(iter(awards.values()), None)

    patch.setattr(home.Home, "_current", current)


def sending_before_saving(patch):
    def crash(self, now):
        self.send(now)
        self.outages += 1
        self.kill(now, self._armed.pop(0).keep_jobs)

    patch.setattr(FaultyRuntime, "crash_between_save_and_send", crash)


def with_endless_grants(patch):
    extended = leases.Leases.extended

    def for_ever(self, *arguments):
        for held in extended(self, *arguments):
            held.deadline += 10**12
            yield held

    patch.setattr(leases.Leases, "extended", for_ever)


def with_an_impatient_home(patch):
    patch.setattr(home, "DRIFT_MARGIN", -4)


@pytest.mark.parametrize(
    "sabotage",
    [without_fencing, sending_before_saving, with_endless_grants, with_an_impatient_home],
)
def test_the_audit_catches_a_broken_protocol(monkeypatch, sabotage):
    sabotage(monkeypatch)
    problems = (problem for seed in SEEDS for problem in judge(chaos_scenario(seed)).problems)
    assert any("Traceback" not in problem for problem in problems)


def test_a_run_that_would_never_end_is_a_failure(monkeypatch, scenario):
    monkeypatch.setattr(Planner, "lane_now", lambda *arguments, **options: None)
    hourly = {"reservations": [{"duration": "10m", "every": "1h"}]}
    sites = {"a": {"nodes": 1, "jobs": [(0, 1, 1)], "scheduler": hourly}}
    problems = judge(scenario(sites)).problems
    assert problems == ["it seems endless: 0 of 1 jobs have ended"]
