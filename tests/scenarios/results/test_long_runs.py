"""What only long runs need. Most of it is shown on short ones, with tiny parts."""

import gc
from dataclasses import replace
from pathlib import Path

import polars as pl
import psutil
import pytest

import peergrid
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.report.explain import tell
from peergrid.scenarios.result import write_job_tables
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import History
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import saved_tables

pytestmark = pytest.mark.slow


@pytest.fixture
def in_small_parts(monkeypatch):
    def shrink():
        monkeypatch.setattr("peergrid.scenarios.results.history.JOBS_PER_CHUNK", 16)
        monkeypatch.setattr("peergrid.scenarios.results.tables.ROWS_AT_ONCE", 7)
        monkeypatch.setattr("peergrid.scenarios.results.recorder.BLOCK_BYTES", 5000)
        monkeypatch.setattr("peergrid.peers.simulation.host.EVENTS_PER_STEP", 200)

    return shrink


@pytest.mark.parametrize("seed", range(1, 5))
def test_results_do_not_depend_on_the_size_of_the_parts(seed, tmp_path, in_small_parts):
    whole = peergrid.run(chaos_scenario(seed), engine="inline")
    expected = saved_tables(whole, tmp_path / "whole")
    name = whole._history.job_names[-1]
    story = sorted(tell(whole._history, name))
    in_small_parts()
    parted = peergrid.run(chaos_scenario(seed), engine="inline")
    assert len(parted._history.stored) > 1
    assert saved_tables(parted, tmp_path / "parted") == expected
    assert parted.summary["wasted_cpu_seconds"] == whole.summary["wasted_cpu_seconds"]
    stored = History.read(tmp_path / "parted")
    assert (audit(stored), sorted(tell(stored, name))) == ([], story)


def test_the_audit_sees_a_fault_in_a_later_part(run, in_small_parts):
    in_small_parts()
    history = run({"a": {"nodes": 1, "jobs": [(0, 5, 1)] * 40}})._history
    last = history.stored[-1].collect()
    spoiled = History(history.header, [*history.stored[:-1], last[:-1].lazy()], history.job_names)
    assert list(map(str, audit(spoiled))) == ["lost, or given more than one outcome: a/40"]


def test_a_history_of_one_chunk_goes_on_disk_when_it_grows(monkeypatch):
    def records():
        scenario = peergrid.load("many-sites", set={"site.site.count": 3})
        return peergrid.run(scenario, engine="inline")._history.records

    monkeypatch.setattr("peergrid.peers.simulation.host.EVENTS_PER_STEP", 200)
    whole = records().collect()
    monkeypatch.setattr("peergrid.scenarios.results.recorder.BLOCK_BYTES", 5000)
    monkeypatch.setattr("peergrid.scenarios.results.recorder.BLOCKS_IN_MEMORY", 2)
    parted = records()
    assert parted.collect().equals(whole)
    assert parted.head(1000).collect().equals(whole.head(1000))


def test_the_history_on_disk_has_no_name_and_goes_with_its_result(
    run, in_small_parts, tmp_path, monkeypatch
):
    def open_files():
        gc.collect()
        return psutil.Process().num_fds()

    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    in_small_parts()
    result = run({"a": {"nodes": 1, "jobs": [(0, 5, 1)] * 40}})
    assert not any(folder.iterdir())
    before = open_files()
    del result
    assert open_files() < before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_full_disk_is_named_as_the_cause(run, in_small_parts, monkeypatch):
    def on_a_full_disk(prefix):
        return Path("/dev/full").open("wb")

    monkeypatch.setattr("peergrid.scenarios.results.recorder.TemporaryFile", on_a_full_disk)
    in_small_parts()
    with pytest.raises(peergrid.RunError, match=r"No space left on device.*TMPDIR"):
        run({"a": {"nodes": 1, "jobs": [(0, 5, 1)] * 40}})


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_disk_that_fills_up_with_the_history_file_leaves_no_draft(run, tmp_path, monkeypatch):
    result, write = run({"a": {"nodes": 1, "jobs": [(0, 5, 1)] * 4000}}), History.write
    with Path("/dev/full").open("wb") as full:
        monkeypatch.setattr(History, "write", lambda history, path: write(history, full))
        with pytest.raises(peergrid.RunError, match="No space left on device"):
            result.save(tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_a_log_keeps_fractions_that_come_after_whole_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("peergrid.scenarios.readers.files.BLOCK_CHARACTERS", 100)
    times = [*["5"] * 9, "2.5", "1e1", "+7"]
    rows = [f"{n} 0 0 {time} 1" + " -1" * 13 for n, time in enumerate(times, 1)]
    (log := tmp_path / "x.swf").write_text("\n".join(rows))
    assert read_log(log).jobs["runtime"].to_list() == list(map(float, times))


def test_a_log_is_the_same_in_blocks_and_errors_keep_their_lines(tmp_path, monkeypatch):
    log = tmp_path / "x.swf"
    rows = [f"{n} {n} 0 5 1" + " -1" * 13 + "\n" for n in range(1, 30)]
    log.write_text("; MaxProcs: 2\n" * 9 + "".join(rows))
    whole = peergrid.run(peergrid.load(log), engine="inline").jobs
    monkeypatch.setattr("peergrid.scenarios.readers.files.BLOCK_CHARACTERS", 100)
    assert peergrid.run(peergrid.load(log), engine="inline").jobs.equals(whole)
    log.write_text(log.read_text() + "30 30 0 5\n")
    with pytest.raises(peergrid.InputError, match="line 39: has 4 fields"):
        peergrid.run(peergrid.load(log), engine="inline")


@pytest.mark.parametrize(
    ("settings", "is_quadratic"),
    [
        ({}, False),
        ({"topology.kind": "complete"}, False),
        ({"grid.policy": "hierarchical"}, False),
        ({"topology.kind": "complete", "grid.fanout": 0}, True),
        ({"grid.partners": "directory"}, True),
        ({"grid.policy": "central"}, False),
        ({"grid.policy": "pool"}, False),
        ({"grid.policy": "broker"}, False),
        ({"grid.policy": "central", "grid.selector": "random"}, True),
        ({"grid.policy": "pool", "workload.data_per_cpu_second": 1000}, True),
    ],
)
def test_a_cost_that_grows_with_the_square_of_the_sites_is_announced(settings, is_quadratic):
    many = {"site.site.count": 202, "site.site.workload": {"model": "bag", "jobs": 1, "runtime": 1}}
    notices = set_up(peergrid.load("many-sites", set=many | settings)).diagnostics.notices
    assert any("square" in notice for notice in notices) == is_quadratic


def test_a_peer_serves_one_message_at_a_time(run):
    sites = {name: {"nodes": 1, "jobs": [(100, 50, 1)]} for name in "abc"}
    sites["early"] = {"nodes": 0, "jobs": [(0, 1, 1)]}  # so that the first reports are over by then
    result = run(sites, {"grid.policy": "central", "grid.service_time": 0.25})
    # The offer travels, waits its turn and is served; then so is the answer.
    assert result.jobs["start"].to_list()[:3] == pytest.approx([100.6, 100.85, 101.1])
    assert result.summary["busiest_peer"] == "central"
    served = sum(result.summary["messages"][kind] for kind in ("offer", "report"))
    assert result.summary["busiest_peer_load"] == pytest.approx(served * 0.25 / 151.1)


@pytest.mark.parametrize("policy", ["sender", "central"])
def test_timeouts_allow_for_slow_peers(run, policy):
    sites = {"home": {"nodes": 0, "jobs": [(1000, 50, 1)]}, "other": {"nodes": 1}}
    result = run(sites, {"grid.policy": policy, "grid.service_time": 5})
    assert result.jobs["state"].to_list() == ["completed"]
    assert result.summary["messages"]["award"] == 1


def test_a_swamped_scheduler_does_not_serve_the_repeats_of_an_offer_in_line(run):
    sites = {f"s{n}": {"nodes": 20, "jobs": [(0, 1, 1)] * 20} for n in range(10)}
    result = run(sites, {"grid.policy": "central", "grid.service_time": 5})
    messages = result.summary["messages"]
    assert 200 <= messages["placement"] < messages["offer"] / 2  # a repeat may cross its answer
    assert result.summary["completed_share"] == 1


def test_the_saved_workload_does_not_depend_on_how_many_actors_drew_it(tmp_path):
    bag = {"model": "bag", "jobs": 140_000, "runtime": 1}
    result = peergrid.run({"site": [{"name": "a", "nodes": 999, "workload": bag}]}, engine="inline")
    saved = set()
    for actors in (1, 16):
        jobs = result._setup.jobs.rechunk()
        in_parts = pl.concat(jobs.iter_slices(len(jobs) // actors), rechunk=False)
        write_job_tables(replace(result._setup, jobs=in_parts), result._tables, tmp_path)
        saved.add((tmp_path / "workload.parquet").read_bytes())
    assert len(saved) == 1
