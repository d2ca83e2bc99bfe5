"""The examples are short, use only public names, and hold up."""

import ast
import re
from pathlib import Path

import pytest

import peergrid
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario, judge
from peergrid.scenarios.spec.loading import revise
from tests.helpers import EXAMPLES, PROTOCOL_EXAMPLES, history_on, saved_tables

pytestmark = pytest.mark.slow

FILES = sorted(EXAMPLES.glob("*.py"))
each_protocol = pytest.mark.parametrize("policy", PROTOCOL_EXAMPLES, ids=lambda p: Path(p).name)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_an_example_is_short_and_uses_only_public_names(file):
    source = file.read_text()
    assert source.count("\n") < 80
    assert set(re.findall(r"\bpeergrid\.(\w+)", source)) <= {*dir(peergrid), "gym"}
    attributes = (node.attr for node in ast.walk(ast.parse(source)) if type(node) is ast.Attribute)
    assert [name for name in attributes if re.match("_[a-z]", name)] == []


@each_protocol
def test_it_shares_work(policy):
    demo = peergrid.load("demo", set={"grid.policy": policy})
    result = peergrid.run(demo, engine="inline")
    assert (result.jobs["site"] != result.jobs["home"]).sum() > 20
    assert result.summary["ran_share"] == 1
    assert not [notice for notice in result.summary["notices"] if "patience" in notice]


@each_protocol
def test_it_passes_chaos_alike_on_any_number_of_hosts(policy):
    scenarios = [revise(chaos_scenario(seed), {"grid.policy": policy}) for seed in range(1, 4)]
    assert [problem for scenario in scenarios for problem in judge(scenario).problems] == []
    assert history_on(scenarios[1], 1) == history_on(scenarios[1], 3)


def test_a_protocol_with_a_service_writes_the_same_bytes_on_actors(cluster, scenario, tmp_path):
    sites = {name: {"nodes": 1, "jobs": [(n, 50, 1) for n in range(4)]} for name in "ab"}
    auction = scenario(sites, {"grid.policy": f"{EXAMPLES}/auction.py:Auction"})
    tables = [
        saved_tables(peergrid.run(auction, engine=engine, actors=2), tmp_path / engine)
        for engine in ("ray", "inline")
    ]
    assert tables[0] == tables[1]


def test_empty_thieves_back_off_and_one_that_gets_work_does_not(run):
    sites = {
        "long": {"nodes": 1, "jobs": [(0, "1d", 1), *[("12h", 100, 1)] * 5]},
        "thief": {"nodes": 1},
    }
    stealing = {"grid.policy": f"{EXAMPLES}/stealing.py:Stealing"}
    steady, backing_off = (run(sites, stealing | {"grid.params.backoff": b}) for b in (1, 1.05))
    assert backing_off.summary["messages"]["steal"] < steady.summary["messages"]["steal"] / 5
    first, *_, last = sorted(backing_off.jobs.filter(site="thief")["start"])
    assert first < 12 * 3600 + 601
    assert backing_off.summary["metrics"] == {"stolen": 5}
    assert last - first < 4 * (100 + 61)


def test_the_bandit_learns_not_to_believe_a_liar(run):
    sites = {
        "home": {"nodes": 0, "jobs": [(400 * n, 500, 1) for n in range(100)]},
        "liar": {"nodes": 1, "speed": 1.01, "jobs": [(1000 * n, 800, 1) for n in range(40)]},
        "honest": {"nodes": 2},
    }
    bandit = {"grid.policy": f"{EXAMPLES}/bandit.py:Bandit", "grid.params.liars": ["liar"]}
    results = (run(sites, bandit | {"grid.params.learn": rate}) for rate in (0, 0.3))
    naive, learned = (result.summary["mean_wait"] for result in results)
    assert learned < naive / 2
