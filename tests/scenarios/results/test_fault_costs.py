"""What each fault cost, in cases that are worked out by hand."""

import polars as pl
import pytest

from tests.helpers import job

HOUR = 3600
# The only job of `a` is too wide for it, so it runs at `b` from about time 0. Its grant is renewed
# every 1,200 s, and lasts for 2,400 s.
AWAY = {"a": {"nodes": 1, "jobs": [(0, 10_000, 2)]}, "b": {"nodes": 2}}
AT_HOME = {"a": {"nodes": 2, "jobs": [(0, 1000, 1), (0, 1000, 1)]}}


def fault(kind, site, at, duration=None, **keys):
    lasting = {"duration": duration} if duration else {}
    return {"kind": kind, "site": site, "at": at, **lasting, **keys}


def costs(result):
    """Each fault's jobs, waste and recovery, to the nearest ten seconds, which hides latency."""
    faults = result.faults
    assert faults["wasted_cpu_seconds"].sum() == pytest.approx(result.summary["wasted_cpu_seconds"])
    return faults.select(
        "jobs_hit", (pl.col("wasted_cpu_seconds", "recovery") / 10).round() * 10
    ).rows()


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([fault("kill", "a", 300, 100)], [(2, 600, 100)]),
        ([fault("kill", "a", 300, 100, keep_jobs=True)], [(0, 0, None)]),
        ([fault("kill", "a", 300)], [(2, 600, None)]),
        # The second kill finds no job running, but it prolongs the recovery from the first.
        (
            [fault("kill", "a", 300, 100), fault("kill", "a", 350, 200)],
            [(2, 600, 250), (0, 0, None)],
        ),
        (
            [fault("kill", "a", 300, 100), fault("kill", "a", 500, 50)],
            [(2, 600, 100), (2, 200, 50)],
        ),
        (
            [fault("nodes", "a", 300, 400, nodes=1), fault("kill", "a", 500, 50)],
            [(1, 300, 250), (1, 500, 200)],
        ),
        (
            [fault("pause", "a", 100, 300), fault("nodes", "a", 200, 50, nodes=2)],
            [(0, 0, None), (2, 400, 200)],
        ),
        (
            [fault("jobs", "a", 100, 5, mode="hang"), fault("jobs", "a", 50, 5, rate=1e-9)],
            [(0, 0, None), (2, 2000, 900)],
        ),
        ([fault("cancel", "a", 300)], [(2, 600, None)]),
    ],
)
def test_losses_where_the_job_ran(run, faults, expected):
    assert costs(run(AT_HOME, {"fault": faults})) == expected


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        # The last renewal is at 1,200 s, so the job stops at 3,600 s.
        ([fault("kill", "a", 1500)], [(1, 7200, None)]),
        ([fault("kill", "a", 1500, 100)], [(0, 0, None)]),
        (
            [
                fault("kill", "a", 1500),
                fault("partition", "b", 2000),
                fault("loss", "b", 0, rate=1e-9),
            ],
            [(0, 0, None), (1, 7200, None), (0, 0, None)],
        ),
        (
            [fault("pause", "a", 1300, 100), fault("partition", "a", 1500)],
            [(0, 0, None), (1, 7200, None)],
        ),
        # The runner dies before the grant runs out.
        ([fault("kill", "a", 1500), fault("kill", "b", 2000, 10)], [(1, 0, None), (1, 4000, None)]),
        # The job finishes, but nobody is left to take its result.
        ([fault("kill", "a", 9900)], [(1, 20_000, None)]),
    ],
)
def test_losses_that_come_later_and_elsewhere(run, faults, expected):
    assert costs(run(AWAY, {"fault": faults})) == expected


def test_a_partition_is_blamed_only_if_it_lay_between_runner_and_home(run):
    sites = AWAY | {"c": {"nodes": 1}}
    around_both = {"kind": "partition", "sites": ["a", "b"], "at": 1300}
    around_runner = {"kind": "partition", "sites": ["b", "c"], "at": 1500}
    result = run(sites, {"fault": [around_both, around_runner]})
    assert result.faults.filter(jobs_hit=1).select("site", "start").rows() == [("b", 1500)]
    assert costs(result)[2] == (1, 7200, None)


def test_of_several_cuts_the_one_that_took_the_last_path_is_blamed(run):
    links = {
        1300: ["a", "b"],
        1400: ["c", "d"],
        1500: ["b", "c"],
        1600: ["b", "d"],
        1700: ["a", "c"],
    }
    cuts = [{"kind": "cut", "links": [link], "at": at} for at, link in links.items()]
    result = run(AWAY | {"c": {"nodes": 1}, "d": {"nodes": 1}}, {"fault": cuts})
    assert costs(result) == [(0, 0, None)] * 3 + [(1, 7200, None), (0, 0, None)]


def test_a_takeover_ends_the_recovery_from_a_kill_for_good(run):
    sites = {"a": {"nodes": 1, "jobs": [(0, 10_000, 1)]}, "b": {"nodes": 1}, "c": {"nodes": 1}}
    result = run(sites, {"grid.failover": 300, "fault": [fault("kill", "a", 500)]})
    again = result.jobs["start"].item()
    assert again >= 800
    assert result.faults["jobs_hit", "wasted_cpu_seconds"].rows() == [(1, 500)]
    assert result.summary["mean_recovery"] == pytest.approx(again - 500)


def test_nodes_that_fail_at_once_each_take_their_own_jobs(run):
    nodes = [{"name": "x", "count": 1, "cpus": 1}, {"name": "y", "count": 1, "cpus": 4}]
    sites = {"a": {"node_types": nodes, "jobs": [(0, 1000, 4), (0, 1000, 1)]}}
    faults = [fault("nodes", "a", 100, 50, node_names=name) for name in ("x1", "y1")]
    assert costs(run(sites, {"fault": faults})) == [(1, 100, 50), (1, 400, 50)]


def test_preemption_is_no_fault(run):
    jobs = [job(0, 1000, priority=0), job(100, 1000, priority=9)]
    rules = {"scheduler.order": "priority", "scheduler.preempt": "requeue"}
    result = run(
        {"a": {"nodes": 1, "jobs": jobs}}, rules | {"fault": [fault("kill", "a", 400, 10)]}
    )
    assert result.summary["wasted_cpu_seconds"] == 100 + 300
    assert result.faults["jobs_hit", "wasted_cpu_seconds"].rows() == [(1, 300)]


def test_the_files(run, tmp_path):
    faults = [
        fault("kill", "a", 300, 100),
        fault("pause", "a", 450, 1),
        fault("kill", "a", 500, 50.5),
    ]
    result = run(AT_HOME, {"fault": [*faults, fault("kill", "a", 600)]})
    result.save(tmp_path / "out")
    lines = (tmp_path / "out/faults.csv").read_text().splitlines()
    assert lines[:4] == [
        "kind,site,start,end,jobs_hit,wasted_cpu_seconds,recovery",
        "kill,a,300,400,2,600.0,100",
        "pause,a,450,451,0,0.0,",
        "kill,a,500,550.5,2,200.0,50.5",
    ]
    assert lines[4].endswith(",2,99.0,")
    assert (result.summary["mean_recovery"], result.summary["unrecovered_faults"]) == (75.25, 1)


def test_percentiles_of_the_wait(run):
    summary = run(
        {"a": {"nodes": 1, "jobs": [(0, 10, 1)] * 11}, "b": {"nodes": 1}}, {"grid.policy": "local"}
    ).summary
    for figures in (summary, summary["sites"]["a"]):
        assert [figures[f"p{n}_wait"] for n in (90, 95, 99)] == [90, 95, 99]
    assert summary["sites"]["b"]["p90_wait"] is summary["mean_recovery"] is None
