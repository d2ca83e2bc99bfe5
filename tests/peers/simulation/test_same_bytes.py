import os

import pytest

from peergrid.peers.plan import Plan
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import revise
from tests.helpers import history_on, peergrid_process

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(1, 12))
def test_the_history_does_not_depend_on_how_peers_are_split(seed):
    scenario = chaos_scenario(seed)
    assert history_on(scenario, 1) == history_on(scenario, 2) == history_on(scenario, 99)


@pytest.mark.parametrize("seed", range(41, 56))
def test_answers_that_return_together_have_the_effect_of_single_ones(seed):
    policy = ["sender", "late", "receiver"][seed % 3]
    unfailing = {"fault": [], "grid.service_time": 0, "grid.policy": policy}
    scenario = revise(chaos_scenario(seed), unfailing)
    assert history_on(scenario, 1) == history_on(scenario, 2) == history_on(scenario, 99)


@pytest.mark.parametrize("seed", range(1, 21))
def test_solitary_sites_write_the_records_of_whole_peers(seed, monkeypatch):
    monkeypatch.setattr("peergrid.scenarios.experiments.chaos.draw.add_hardware", lambda *_: None)
    plain = chaos_scenario(12 * seed + 2)
    scenario = revise(plain, {"grid.policy": "local", "grid.failover": "off", "fault": []})
    if seed % 3 == 0:
        alone = {"site": scenario._as_given["site"][:1], "grid.partners": "graph"}
        scenario = revise(scenario, alone | {"grid.policy": ["sender", "receiver"][seed % 2]})
    assert set_up(scenario).plan.is_isolated
    monkeypatch.setattr("peergrid.peers.simulation.isolated.ROWS_PER_STEP", 35)
    direct = history_on(scenario, 2)
    monkeypatch.setattr(Plan, "is_isolated", False)
    assert direct == history_on(scenario, 1)


def test_results_do_not_depend_on_the_hash_seed(tmp_path):
    def tables(hash_seed):
        out = tmp_path / hash_seed
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        arguments = ["--engine", "inline", "--no-report", "--set", "grid.fanout=3", "--out", out]
        peergrid_process("run", "unreliable", *arguments, env=environment).check_returncode()
        return (out / "jobs.csv").read_bytes(), (out / "allocations.csv").read_bytes()

    assert tables("1") == tables("2")
