import os

import pytest

from scenarios.chaos.trial import chaos_scenario
from tests.helpers import history_on, peergrid_process


@pytest.mark.parametrize("seed", range(1, 41))
def test_the_history_does_not_depend_on_how_peers_are_split(seed):
    scenario = chaos_scenario(seed)
    assert history_on(scenario, 1) == history_on(scenario, 2) == history_on(scenario, 99)


def test_results_do_not_depend_on_the_hash_seed(tmp_path):
    def tables(hash_seed):
        out = tmp_path / hash_seed
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        arguments = ["--engine", "inline", "--no-report", "--set", "grid.fanout=3", "--out", out]
        peergrid_process("run", "unreliable", *arguments, env=environment).check_returncode()
        return (out / "jobs.csv").read_bytes(), (out / "allocations.csv").read_bytes()

    assert tables("1") == tables("2")
