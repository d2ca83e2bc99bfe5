import numpy as np
import polars as pl
import pytest

import peergrid
from peergrid.scenarios.setup.setup import set_up


@pytest.fixture
def draw(scenario):
    def jobs(changes=None, site=None, **model):
        table = {"nodes": 128, "workload": {"model": "lublin", **model}} | (site or {})
        drawn = set_up(scenario({"a": table}, changes)).jobs
        return drawn.with_columns(pl.col("submit", "runtime", "estimate") / 1e6)

    return jobs


def test_lublin_has_the_models_known_statistics(draw):
    jobs = draw(jobs=300_000)
    assert jobs["cpus"].mean() == pytest.approx(12.1, rel=0.02)
    assert jobs["runtime"].mean() == pytest.approx(4340, rel=0.02)
    assert jobs["runtime"].median() == pytest.approx(108, rel=0.04)
    assert jobs["submit"].diff().mean() == pytest.approx(912, rel=0.06)
    assert (jobs["estimate"] == jobs["runtime"]).all()


@pytest.mark.parametrize("nodes", [1, 3, 100])
def test_load_sets_the_work_in_whole_nodes(draw, nodes):
    jobs = draw(site={"nodes": nodes, "cpus_per_node": 4}, duration="60d", load=0.7)
    assert (jobs["cpus"] * jobs["runtime"]).sum() / (4 * nodes * 60 * 86_400) == pytest.approx(
        0.7, rel=0.02
    )
    assert set(jobs["cpus"]) <= set(range(4, 4 * nodes + 1, 4))
    assert jobs["submit"].max() < 60 * 86_400


def test_the_daily_cycle_peaks_in_the_afternoon(draw):
    def hourly(cycle):
        jobs = draw({"workload.daily_cycle": cycle}, jobs=100_000, duration="300d")
        return np.bincount((jobs["submit"] % 86_400 // 3600).cast(int)) / len(jobs) * 24

    assert 13 <= hourly(True).argmax() <= 14
    assert hourly(True)[4] < 0.3
    assert hourly(False) == pytest.approx(1, abs=0.2)


def test_scale_mean_work_and_inflated_estimates(draw):
    jobs = draw(
        {"workload.scale": 1.4}, jobs=1000, duration="9d", mean_work=5e4, estimates="inflated"
    )
    assert len(jobs) == 1400
    assert (jobs["cpus"] * jobs["runtime"]).mean() == pytest.approx(5e4, rel=1e-3)
    assert (jobs["estimate"] / jobs["runtime"]).mean() == pytest.approx(3, rel=0.1)


def test_each_copy_of_a_site_has_its_own_stream(draw):
    first, second = draw(site={"count": 2}, jobs=20).partition_by("home")
    assert first["runtime"].to_list() != second["runtime"].to_list()


def test_the_twelve_servers_are_loaded_to_64_percent():
    setup = set_up(peergrid.load("twelve-servers"))
    capacity = sum(site.machine.cpus for site in setup.grid.sites) * 92 * 86_400
    assert setup.jobs["input"].sum() / 1000 / capacity == pytest.approx(0.64, abs=0.005)
