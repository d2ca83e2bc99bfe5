"""`grid.failover`. The delay is 20 s, a lease is 80 s, and the wait for a lease is 90 s."""

import pytest

import peergrid
from peergrid.peers import records as r
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.scenarios.report.explain import tell
from peergrid.scenarios.running import Options, simulate
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import check
from tests.helpers import column, history_on, job

JOBS = [(0, 500, 1), (110, 50, 1)]
SITES = {"a": {"nodes": 1, "jobs": JOBS}, "b": {"nodes": 2}, "c": {"nodes": 0}}
KEYS = {"grid.policy": "local", "grid.lease": 80, "grid.failover": 20}


def fault(site, at, **keys):
    return {"site": site, "at": at, **keys}


def stays(result):
    rows = result.allocations.sort("job", "start").select("job", "site", "start", "end", "outcome")
    return [(id_, at, int(start), int(end), how) for id_, at, start, end, how in rows.rows()]


def moves(result):
    """Each takeover and return, as its time, the site, and where the site runs from then on."""
    names, kinds = result._history.header.peers, (r.TakenOver.kind, r.Returned.kind)
    rows = result._history.records.collect().sort("time", maintain_order=True).rows()
    return [
        (time // SECOND, names[peer], names[host if kind == kinds[0] else peer])
        for time, kind, peer, _, _, host, _ in rows
        if kind in kinds
    ]


def half_killed(topology, seed, **keys):
    """Ten sites, of which five die for good after an hour. The rest can carry the load."""
    jobs = {"model": "lublin", "jobs": 8, "duration": "3h", "mean_work": 3000, "daily_cycle": False}
    sites = [{"name": f"s{n}", "nodes": 8, "workload": jobs} for n in range(10)]
    dead = {"sites": ["s0", "s1", "s2", "s3", "s7"]} if topology == "star" else {"share": 0.5}
    document = {"seed": seed, "site": sites, "topology": {"kind": topology}}
    return check(
        document | {"fault": [dead | {"at": "1h"}]}, "test", {"grid.failover": "5m", **keys}
    )


@pytest.mark.parametrize(
    ("keys", "end", "outcome"),
    [
        ({}, 100, "lost"),
        ({"keep_jobs": True}, 180, "expired"),
        ({"kind": "pause"}, 180, "expired"),
        ({"kind": "partition"}, 180, "expired"),
    ],
)
def test_a_successor_takes_submissions_after_the_delay_and_waits_out_the_lease(
    run, keys, end, outcome
):
    result = run(SITES, KEYS | {"fault": [fault("a", 100, **keys)], "grid.max_replans": 0})
    assert stays(result) == [
        ("1", "a", 0, end, outcome),
        ("1", "b", 210, 710, "completed"),
        ("2", "b", 120, 170, "completed"),
    ]
    assert moves(result) == [(120, "a", "b")]
    assert (result.summary["replans"], result.summary["run"]["takeovers"]) == (1, 1)
    assert "taken over by b" in " ".join(line for _, _, line in tell(result._history, "a/2"))


@pytest.mark.parametrize("kind", ["kill", "pause", "partition"])
def test_a_shorter_outage_changes_nothing(run, kind):
    faults = {"fault": [fault(site, 100, kind=kind, duration=19) for site in "ab"]}
    assert stays(run(SITES, KEYS | faults)) == stays(
        run(SITES, KEYS | faults | {"grid.failover": "off"})
    )


def test_outages_that_follow_each_other_add_up(run):
    faults = [fault("a", 100, duration=15), fault("a", 115, kind="partition", duration=15)]
    assert moves(run(SITES, KEYS | {"fault": faults})) == [(120, "a", "b"), (130, "a", "a")]


def test_a_site_that_returns_need_not_wait_for_its_old_jobs(run):
    result = run(SITES, KEYS | {"fault": [fault("a", 100, kind="partition", duration=50)]})
    assert stays(result)[:2] == [("1", "a", 0, 150, "lost"), ("1", "a", 150, 650, "completed")]
    assert [result.summary["run"][key] for key in ("returns", "simulated_kills")] == [1, 0]


def test_a_job_that_runs_elsewhere_outlives_its_home(run):
    sites = SITES | {"a": {"nodes": 0, "jobs": JOBS[:1]}}
    result = run(sites, KEYS | {"grid.policy": "sender", "fault": [fault("a", 100)]})
    assert stays(result) == [("1", "b", 0, 500, "completed")]


def test_a_site_whose_host_dies_moves_again(run):
    sites = SITES | {"c": {"nodes": 1}, "d": {"nodes": 0}}
    result = run(sites, KEYS | {"fault": [fault("a", 100), fault("b", 150)]})
    assert sorted(moves(result)) == [(120, "a", "b"), (170, "a", "c"), (170, "b", "c")]
    assert result.jobs.select("state", "site").rows() == [("completed", "c")] * 2


def test_a_takeover_waits_for_copies_that_are_briefly_out_of_reach(run):
    faults = [fault("a", 100), fault("c", 115, duration=10)]
    sites = SITES | {"d": {"nodes": 0}}
    both = [*faults, fault("d", 116, duration=19)]
    assert moves(run(sites, KEYS | {"fault": faults})) == [(120, "a", "b")]
    assert moves(run(sites, KEYS | {"fault": both})) == [(125, "a", "b")]


def test_parents_and_data_move_with_the_journal(run):
    jobs = [job(0, 150, id=1, input="5MB", after=""), job(0, 10, id=2, input="50MB", after=1)]
    sites = SITES | {"a": {"nodes": 1, "jobs": jobs}}
    result = run(sites, KEYS | {"fault": [fault("a", 100, kind="partition")]})
    assert result.jobs.select("state", "site").rows() == [("completed", "b")] * 2
    assert column(result, "start")[1] > column(result, "finish")[0]


def test_a_protocol_that_keeps_its_jobs_is_overruled_while_it_has_no_nodes(scenario):
    class Hoarder(peergrid.Protocol):
        def place(self, job):
            self.site.keep(job)

    grid = scenario(SITES, KEYS | {"fault": [fault("a", 100)]})
    result = simulate(set_up(peergrid.load(grid, set={"grid.policy": Hoarder})), Options("inline"))
    assert result.jobs.select("state", "site").rows() == [("completed", "b")] * 2


def test_with_too_few_copies_a_notice_says_how_many_would_do(run):
    sites = SITES | {name: {"nodes": 1} for name in "def"}
    keys = KEYS | {"fault": [{"sites": ["a", "c"], "at": 100}], "grid.replicas": 2}
    result = run(sites, keys)
    assert column(result, "state") == ["stranded"] * 2
    assert "in reach: a. grid.replicas = 3 would have been enough" in str(result.summary["notices"])
    assert column(run(sites, keys | {"grid.replicas": 3}), "state") == ["completed"] * 2


@pytest.mark.parametrize(
    ("keys", "notice"),
    [
        ({"grid.replicas": 0}, "grid.failover does nothing"),
        ({"fault": [{"sites": ["a", "b"], "at": 100}]}, "No higher grid.replicas would be enough"),
    ],
)
def test_a_failover_that_cannot_work_says_so(scenario, keys, notice):
    assert notice in str(set_up(scenario(SITES, KEYS | keys)).diagnostics.notices)


@pytest.mark.parametrize(
    ("seed", "keys"),
    list(
        enumerate(
            [
                *({"grid.policy": name} for name in PROTOCOLS if name != "ideal"),
                {"grid.partners": "directory"},
                {"grid.mapping": "min-min", "grid.reschedule": "10m", "grid.coallocate": True},
            ]
        )
    ),
)
@pytest.mark.parametrize("topology", ["ring", "star", "complete"])
def test_every_job_survives_the_loss_of_half_of_the_sites(topology, seed, keys):
    result = peergrid.run(half_killed(topology, seed, **keys), engine="inline")
    assert set(result.jobs["state"]) == {"completed"}
    assert result.summary["run"]["takeovers"] == 5


def test_failover_gives_the_same_records_on_any_number_of_hosts():
    grid = half_killed("ring", 1)
    assert history_on(grid, 1) == history_on(grid, 10)
