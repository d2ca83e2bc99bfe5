"""The tables and the summary of a run, and the safe writing of its folder."""

import csv
import json

import pytest

import peergrid
from peergrid.scenarios.results.history import History

SITES = {
    "a": {"nodes": 2, "jobs": [(0, 1000, 2), (100, 400, 2), (200, 5, 9)]},
    "b": {"nodes": 1, "cpus_per_node": 2, "speed": 2},
}
SLOW_WIRE = {"network.latency": "0.5s"}


def test_the_tables(run, tmp_path):
    run(SITES, SLOW_WIRE).save(tmp_path / "out")
    assert (tmp_path / "out/jobs.csv").read_text().splitlines() == [
        "job,home,site,state,submit,start,finish,returned,cpus,attempts,user,vo,reason",
        "1,a,a,completed,0,0,1000,1000,2,1,,,",
        "2,a,b,completed,100,102.5,302.5,303,2,1,,,",
        "3,a,,rejected,200,,,,9,0,,,does not fit any site within reach: needs 9 CPUs",
    ]
    assert (tmp_path / "out/allocations.csv").read_text().splitlines() == [
        "job,home,attempt,site,nodes,cpus,start,end,outcome",
        "1,a,1,a,2,2,0,1000,completed",
        "2,a,1,b,1,2,102.5,302.5,completed",
    ]


def test_the_summary(run):
    summary = run(SITES, SLOW_WIRE).summary
    expected = {
        "format": 1,
        "jobs": 3,
        "completed_share": 2 / 3,
        "mean_wait": 1.25,
        "max_wait": 2.5,
        "mean_response": (1000 + 203) / 2,
        "mean_bounded_slowdown": (1 + 202.5 / 200) / 2,
        "makespan": 1000,
        "throughput": 7.2,
        "utilization": 2400 / 4000,
        "weighted_utilization": 2800 / 6000,
        "migrated_job_share": 0.5,
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected)
    a, b = summary["sites"].values()
    assert (a["borrowed_cpu_seconds"], b["lent_cpu_seconds"]) == (400, 400)
    assert (a["utilization"], b["utilization"], b["mean_wait"]) == (1, 0.2, None)


@pytest.mark.parametrize("policy", ["sender", "central", "receiver"])
def test_makespan_starts_at_the_first_submission(run, policy):
    summary = run({"a": {"nodes": 1, "jobs": [(10**6, 50, 1)]}}, {"grid.policy": policy}).summary
    assert summary["makespan"] == pytest.approx(50, abs=0.2 if policy == "central" else 0)


def test_a_run_in_which_nothing_fits_has_no_means(run, tmp_path):
    run({"a": {"nodes": 1, "count": 2, "jobs": [(0, 5, 2)]}}).save(tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["states"], summary["completed_share"]) == ({"rejected": 2}, 0)
    assert (summary["mean_wait"], summary["makespan"], summary["utilization"]) == (None, None, None)


def test_users_text_cannot_become_a_formula(tmp_path):
    (tmp_path / "@x.csv").write_text('id,submit,runtime,cpus,user,vo\n=1+1,0,1,1,"-a,""b",-5\n')
    result = peergrid.run(peergrid.load(tmp_path / "@x.csv"), engine="inline", out=tmp_path / "out")
    row = next(csv.DictReader((tmp_path / "out/jobs.csv").read_text().splitlines()))
    assert [row[key] for key in ("job", "home", "user", "vo")] == ["'=1+1", "'@x", "'-a,\"b", "-5"]
    assert result.jobs["job"][0] == "=1+1"


def test_a_new_result_replaces_the_old_one_only_when_whole(run, tmp_path, monkeypatch):
    out = tmp_path / "out"
    run(SITES).save(out)
    (out / "notes.txt").write_text("mine")
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    other = run(SITES, SLOW_WIRE)

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(peergrid.RunError, match="No space"):
        patch.setattr(History, "write", full_disk)
        other.save(out)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    other.save(out)
    assert (out / "jobs.csv").read_bytes() != before["jobs.csv"]
    assert (out / "notes.txt").read_text() == "mine"


def test_a_users_own_jobs_csv_is_never_overwritten(scenario, tmp_path):
    (tmp_path / "jobs.csv").write_text("mine")
    with pytest.raises(peergrid.InputError, match="not from an earlier result"):
        peergrid.run(scenario(SITES), engine="inline", out=tmp_path)
    assert (tmp_path / "jobs.csv").read_text() == "mine"
