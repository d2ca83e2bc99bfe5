import polars as pl
import pytest

import peergrid
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.report.exports import left_out_of_batsim, left_out_of_swf
from peergrid.scenarios.results.stored import StoredRun
from tests.helpers import job

SITES = {
    "north pole": {
        "nodes": 8,
        "jobs": [
            job(0, 100, 4, id="a", user="ann", estimate=200),
            job(0, 10, 3, id="b", user="bo b", memory=3072),
            job(0, 100, 1, id="c"),
            job(10.5, 50, 3, id="d", queue="long"),
            job(100, 20, 5, id="e", estimate=10),
        ],
    },
    "south": {"nodes": 2, "jobs": [job(5, 7, 2, id=7)]},
}


@pytest.fixture
def folder(scenario, tmp_path):
    local = scenario(SITES, {"grid.policy": "local"})
    peergrid.run(local, engine="inline", out=tmp_path / "run", report=False)
    return tmp_path / "run"


def test_evalys_loads_and_plots_a_batsim_export(cli, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    from evalys.jobset import JobSet
    from evalys.visu.gantt import plot_gantt
    from matplotlib import pyplot

    assert cli("export", folder, "--format", "batsim", "--out", "b")[0] == 0
    assert sorted(p.name for p in (tmp_path / "b").iterdir()) == [
        "north_pole_jobs.csv",
        "south_jobs.csv",
    ]
    jobs = JobSet.from_csv(str(tmp_path / "b/north_pole_jobs.csv"))
    assert list(map(str, jobs.df["allocated_resources"])) == ["0-3", "4-6", "7", "4-6", "0-4"]
    assert list(jobs.df["success"]) == [1, 1, 1, 1, 0]
    plot_gantt(jobs)
    assert len(pyplot.gca().patches) == 5
    pyplot.close("all")


@pytest.mark.parametrize("as_one", [False, True])
def test_swf_reads_back_to_the_same_workload(cli, folder, tmp_path, as_one):
    assert cli("export", folder, "--format", "swf", "--out", "g.swf" if as_one else "g")[0] == 0
    files = [tmp_path / "g.swf"] if as_one else sorted((tmp_path / "g").iterdir())
    changes = {"grid.policy": "local"} | ({"workload.split": "partition"} if as_one else {})
    again = peergrid.run(peergrid.load(*files, set=changes), engine="inline", out="again")
    first, second = (pl.read_parquet(f"{f}/workload.parquet") for f in (folder, "again"))
    columns = ["id", "submit", "runtime", "estimate", "cpus", "memory", "user", "queue"]
    assert second.select(columns).rows() == first.select(columns).rows()
    assert [site["cpus"] for site in again.summary["sites"].values()] == [8, 2]
    assert again.jobs["start"].to_list() == pl.read_csv(folder / "jobs.csv")["start"].to_list()


def test_an_export_overwrites_no_other_file(cli, folder, write):
    log = write("my own log", "mine.swf")
    code, _, error = cli("export", folder, "--format", "swf", "--out", log)
    assert (code, log.read_text()) == (2, "my own log")
    assert "exists" in error


def test_no_export_repeats_an_id(cli, run, tmp_path):
    jobs = [job(0, 100, id="1"), job(0, 100, id="1#2")]
    sites = {"a": {"nodes": 0, "jobs": jobs}, "b": {"nodes": 4, "jobs": jobs[:1]}}
    result = run(sites, {"fault": [{"kind": "kill", "sites": ["b"], "at": 50, "duration": 10}]})
    result.save(tmp_path / "r")
    assert cli("export", "r", "--format", "swf", "--out", "g.swf")[0] == 0
    rows = [line for line in (tmp_path / "g.swf").read_text().splitlines() if line[0] != ";"]
    assert [row.split()[0] for row in rows] == ["1", "2", "3"]
    assert read_log(tmp_path / "g.swf").jobs["id"].to_list() == ["a/1", "1#2", "b/1"]
    assert cli("export", "r", "--format", "batsim", "--out", "b")[0] == 0
    ids = pl.read_csv(tmp_path / "b/b_jobs.csv")["job_id"]
    assert ids.n_unique() == len(result.allocations) == 6


def test_an_export_says_that_it_leaves_out_gpus(run, tmp_path):
    site = {"node_types": [{"name": "g", "gpus": 1}], "jobs": [job(0, 5, gpus=1)]}
    run({"a": site}).save(tmp_path / "r")
    stored = StoredRun(tmp_path / "r")
    assert "no field for gpus" in left_out_of_swf(stored)[0]
    assert "no field for GPUs" in left_out_of_batsim(stored)[0]
