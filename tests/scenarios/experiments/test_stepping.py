import random
from dataclasses import FrozenInstanceError

import pytest

import peergrid
from peergrid.policies.protocols.registry import PROTOCOLS
from tests.helpers import saved_tables

pytestmark = pytest.mark.slow

JOBS = [(n * 240, 300 + n * 371 % 2000, 1 + n * 5 % 8, 3000) for n in range(50)]
BUSY = {name: {"nodes": 8, "jobs": JOBS[::every]} for name, every in [("a", 1), ("b", 3), ("c", 9)]}
FAULTS = [
    {"kind": "kill", "mtbf": "2h", "mttr": "10m"},
    {"kind": "pause", "mtbf": "20m", "mttr": "2m"},
    {"kind": "cancel", "sites": ["a", "b"], "at": "2h", "rate": 0.3},
]
# The second job finds its home full, and both partners idle.
CROWDED = {"a": {"nodes": 1, "jobs": [(0, 1000, 1, 2000), (10, 70, 1, 100)]}}
CROWDED |= {"b": {"nodes": 1, "speed": 2}, "c": {"nodes": 1}}


def facts(result):
    records = result._history.records.sort("peer", maintain_order=True).collect().rows()
    return records, {key: value for key, value in result.summary.items() if key != "run"}


def in_slices(scenario, draw):
    simulation = peergrid.Simulation(scenario)
    while not simulation.is_over:
        until = simulation.now + draw.choice([0, 0.05, 600, 3000])
        if draw.random() < 0.2:
            simulation.advance(until)
        elif simulation.next_decision(until) and draw.random() < 0.5:
            simulation.choose(None)
        assert len(simulation.sites) in (1, 3)
    return simulation.finish()


@pytest.mark.parametrize("faults", [[], FAULTS], ids=["calm", "faults"])
@pytest.mark.parametrize("policy", PROTOCOLS)
def test_any_slices_give_the_same_run(policy, faults, scenario, tmp_path):
    grid = scenario(BUSY, {"grid.policy": policy, "fault": faults})
    whole, sliced = peergrid.run(grid, engine="inline"), in_slices(grid, random.Random(1))
    assert facts(sliced) == facts(whole)
    assert saved_tables(sliced, tmp_path / "s") == saved_tables(whole, tmp_path / "w")


@pytest.mark.parametrize("policy", ["sender", "symmetric", "late"])
def test_random_choices_keep_the_guarantees(policy, scenario):
    simulation = peergrid.Simulation(scenario(BUSY, {"grid.policy": policy, "fault": FAULTS}))
    draw, decisions = random.Random(2), 0
    while decision := simulation.next_decision():
        simulation.choose(draw.choice(decision.bids))
        decisions += 1
    assert decisions > 5
    assert simulation.finish().summary["violations"] == []


@pytest.mark.parametrize(("choice", "site"), [("a", "a"), ("c", "c"), (None, "b")])
def test_the_job_runs_where_the_caller_says(choice, site, scenario):
    simulation = peergrid.Simulation(scenario(CROWDED))
    decision = simulation.next_decision()
    assert (decision.job.estimate, round(decision.time)) == (100, 10)
    assert [(bid.site, round(bid.wait)) for bid in decision.bids] == [
        ("a", 1990),
        ("b", 0),
        ("c", 0),
    ]
    assert simulation.sites["a"].unplaced == (decision.job,)
    simulation.choose(choice)
    assert simulation.next_decision() is None
    jobs = simulation.finish().jobs
    assert jobs["site"].to_list() == ["a", site]
    assert simulation.total_wait == pytest.approx((jobs["start"] - jobs["submit"]).sum())


def test_isolated_sites_show_their_state_at_a_time(scenario):
    simulation = peergrid.Simulation(scenario(CROWDED, {"grid.policy": "local"}))
    simulation.advance("10s")
    site = simulation.sites["a"]
    assert (simulation.now, site.free_cpus, simulation.sites["b"].free_cpus) == (10, 0, 1)
    assert [job.estimate for job in site.running + site.waiting] == [2000, 100]
    with pytest.raises(FrozenInstanceError):
        site.waiting[0].estimate = 1
    simulation.advance("1d")
    assert (simulation.is_over, simulation.now) == (True, 1070)


def test_nothing_shown_tells_of_a_true_run_time(scenario):
    seen = []
    for runtime in (500, 1500):
        sites = CROWDED | {"a": {"nodes": 1, "jobs": [(0, runtime, 1, 2000), (10, 70, 1, 100)]}}
        simulation = peergrid.Simulation(scenario(sites))
        seen.append((simulation.next_decision(), simulation.sites, simulation.total_wait))
    assert seen[0] == seen[1]


def test_a_job_that_is_cancelled_during_its_auction_needs_no_decision(scenario):
    cancel = {"kind": "cancel", "site": "a", "at": 10.01, "rate": 1.0}
    simulation = peergrid.Simulation(scenario(CROWDED, {"fault": [cancel]}))
    assert simulation.next_decision() is None
    assert simulation.finish().jobs["state"].to_list() == ["cancelled"] * 2


def test_a_home_that_is_killed_during_an_auction_asks_again(scenario):
    kill = {"kind": "kill", "sites": ["a"], "at": 10.01, "duration": 100, "keep_jobs": True}
    simulation = peergrid.Simulation(scenario(CROWDED, {"fault": [kill]}))
    assert simulation.next_decision(until=50) is None
    assert not simulation.sites["a"].is_up
    assert round(simulation.next_decision().time) == 110
    simulation.choose("c")
    assert simulation.finish().jobs["site"].to_list() == ["a", "c"]


def test_a_home_that_wakes_from_a_pause_asks_about_each_job_in_turn(scenario):
    sites = CROWDED | {"a": {"nodes": 1, "jobs": [(0, 1000, 1), (10, 70, 1), (10, 80, 1)]}}
    grid = scenario(
        sites, {"fault": [{"kind": "pause", "sites": ["a"], "at": 10.01, "duration": 9}]}
    )
    simulation = peergrid.Simulation(grid)
    asked = [(d.job.id, d.time) for d in iter(simulation.next_decision, None)]
    assert asked[:2] == [(1, 19.01), (2, 19.01)]
    assert facts(simulation.finish()) == facts(peergrid.run(grid, engine="inline"))


def test_mistakes_are_named_and_harm_nothing(scenario):
    simulation = peergrid.Simulation(scenario(CROWDED))
    with pytest.raises(peergrid.InputError, match="no decision is open"):
        simulation.choose("b")
    simulation.next_decision()
    with pytest.raises(peergrid.InputError, match="unknown bidder 'x': choose from a, b, c"):
        simulation.choose("x")
    for until, why in [(5, "in the past"), ("soon", "not a duration")]:
        with pytest.raises(peergrid.InputError, match=why):
            simulation.advance(until)
    simulation.choose("c")
    assert simulation.finish().jobs["site"].to_list() == ["a", "c"]


def test_a_users_protocol_is_stepped_like_any_other(scenario, write):
    code = "import peergrid\nclass P(peergrid.Protocol):\n"
    code += "    def choose(self, job, bids): return self.site.random.choice(bids)\n"
    grid = scenario(BUSY, {"grid.policy": f"{write(code, 'p.py')}:P", "fault": FAULTS})
    assert peergrid.Simulation(grid).next_decision()
    assert facts(in_slices(grid, random.Random(3))) == facts(peergrid.run(grid, engine="inline"))


def test_a_failed_simulation_gives_no_result(scenario, write):
    code = "import peergrid\nclass P(peergrid.Policy):\n    def choose(self, job, bids): 1 / 0\n"
    policy = f"{write(code, 'p.py')}:P"
    simulation = peergrid.Simulation(scenario(CROWDED, {"grid.policy": policy}))
    for why in ("ZeroDivisionError", "make a new one"):
        with pytest.raises(peergrid.RunError, match=why):
            simulation.finish()
