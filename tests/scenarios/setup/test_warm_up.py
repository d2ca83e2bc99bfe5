"""The jobs of a warm-up run, but count in no figure."""

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column, job

# The first job holds the only node until 150.
JOBS = [(0, 150, 1), (100, 10, 1), (110, 20, 1), (300, 100, 1), (1000, 5, 1)]


def run(scenario, jobs=JOBS, site=None, **workload):
    changes = {f"workload.{key.rstrip('_')}": value for key, value in workload.items()}
    sites = {"a": {"nodes": 1, "jobs": jobs, **(site or {})}}
    return peergrid.run(scenario(sites, changes), engine="inline")


def test_jobs_around_a_span_run_but_are_not_measured(scenario, tmp_path):
    assert run(scenario, from_=100, until=250).summary["mean_wait"] == 0
    result = run(scenario, from_=100, until=250, warm_up=100)
    summary = result.summary
    assert column(result, "is_measured") == [False, True, True, False]
    assert (summary["jobs"], summary["unmeasured_jobs"]) == (2, 2)
    assert (summary["states"], summary["skipped"]) == ({"completed": 2}, {"outside_span": 1})
    assert (summary["mean_wait"], summary["sites"]["a"]["mean_wait"]) == (50, 50)
    assert (summary["makespan"], summary["utilization"]) == (80, pytest.approx(80 / 150))
    assert result._times()["wait"].to_list() == [None, 50, 50, None]
    result.save(tmp_path / "out", report=True)
    assert pl.read_parquet(tmp_path / "out/workload.parquet")["is_measured"].sum() == 2


def test_jobs_after_a_span_compete_with_its_last_ones(scenario):
    jobs, site = [(0, 100, 1), (10, 50, 1), (30, 5, 1)], {"scheduler": {"order": "sjf"}}
    assert run(scenario, jobs, site, from_=5, until=20, warm_up=60).summary["mean_wait"] == 95


def test_without_from_it_is_the_first_part_of_the_workload(scenario):
    late = [(submit + 5000, *rest) for submit, *rest in JOBS]
    assert column(run(scenario, late, warm_up=105), "is_measured") == [False] * 2 + [True] * 3
    with pytest.raises(peergrid.InputError, match="no job is left to measure"):
        run(scenario, warm_up="1d")


def test_a_site_may_have_its_own(scenario):
    model = {"model": "lublin", "duration": "2d", "load": 0.5}
    sites = {"a": model | {"warm_up": "1d"}, "b": model}
    sites = {name: {"nodes": 32, "workload": own} for name, own in sites.items()}
    jobs = set_up(scenario(sites, {})).jobs
    assert jobs["is_measured"].equals((jobs["home"] == 1) | (jobs["submit"] >= 86_400e6))


def test_the_measured_jobs_of_a_scaled_log_do_not_depend_on_the_warm_up(scenario):
    jobs = [(100 * n, 10, 1) for n in range(30)]
    cold, warm = (
        run(scenario, jobs, from_=1000, until=2000, scale=1.5, warm_up=w).jobs for w in (0, 500)
    )
    assert len(warm) > len(cold) > 10
    assert warm.filter("is_measured")["job", "submit"].equals(cold["job", "submit"])


def test_gpus_that_were_lent_and_borrowed(scenario):
    nodes = {"node_types": [{"name": "g", "count": 1, "cpus": 4, "gpus": 2}]}
    jobs = [job(at, 1000, 4, gpus=2) for at in (0, 0, 5000, 5000)]
    grid = scenario({"a": nodes | {"jobs": jobs}, "b": nodes}, {"workload.warm_up": 100})
    a, b = peergrid.run(grid, engine="inline").summary["sites"].values()
    assert (a["borrowed_gpu_seconds"], a["lent_gpu_seconds"]) == (2000, 0)
    assert (b["lent_gpu_seconds"], b["lent_cpu_seconds"]) == (2000, 4000)


def test_watched_files_are_beside_the_scenario(tmp_path):
    (file := tmp_path / "deep/x.toml").parent.mkdir()
    file.write_text('watch = ["table.csv"]\n[[site]]\nname = "a"\nnodes = 1\n')
    assert peergrid.load(file).watch == [tmp_path / "deep/table.csv"]
    with pytest.raises(peergrid.InputError, match=r"watch: .*table.csv is not a file"):
        set_up(peergrid.load(file))
