from random import Random

import pytest

import peergrid
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Request
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.protocols.selectors import Candidate, Selector, score
from tests.helpers import POLICIES, column

pytestmark = pytest.mark.slow

BUSY = {"nodes": 4, "jobs": [(0, 9000, 4), (10, 100, 4)]}
FAR_JOB = Job(id=0, home=9, submit=0, request=Request(1), estimate=1)
FULL = {"nodes": 4, "jobs": [(0, 8000, 3)]}


def second_job(result):
    return result.jobs.filter(home="a").select("site", "start").row(1)


def test_receiver_moves_a_held_job_to_a_volunteer_within_an_interval(run):
    site, start = second_job(run({"a": BUSY, "b": {"nodes": 4}}, {"grid.policy": "receiver"}))
    assert site == "b"
    assert 10.25 < start < 311


@pytest.mark.parametrize(("policy", "site"), [("receiver", "a"), ("symmetric", "b")])
def test_with_no_volunteer_only_symmetric_asks_anyway(run, policy, site):
    assert second_job(run({"a": BUSY, "b": FULL}, {"grid.policy": policy}))[0] == site


def test_a_held_job_joins_the_local_queue_once_its_wait_is_short(run):
    a = {"nodes": 4, "jobs": [(0, 500, 4, 9000), (10, 100, 4)]}
    assert second_job(run({"a": a, "b": FULL}, {"grid.policy": "receiver"})) == ("a", 500)


def test_a_held_job_gives_up_on_volunteers_after_an_hour(run):
    def site_if_b_frees_at(time):
        b = {"nodes": 4, "jobs": [(0, time, 4)]}
        return second_job(run({"a": BUSY, "b": b}, {"grid.policy": "receiver"}))[0]

    assert (site_if_b_frees_at(3000), site_if_b_frees_at(3700)) == ("b", "a")


def test_free_signals_go_on_change_and_at_most_once_an_interval(run):
    flickering = {"nodes": 1, "jobs": [(20 * n + 5, 10, 1) for n in range(150)]}
    messages = run({"a": flickering, "b": {"nodes": 0}}, {"grid.policy": "receiver"}).summary[
        "messages"
    ]
    assert 5 <= messages["free"] + messages["busy"] <= 3000 / 300 + 2


def test_a_pooled_job_is_claimed_when_a_site_gets_room(run):
    b = {"nodes": 4, "jobs": [(0, 700, 4, 20_000)]}
    site, start = second_job(run({"a": BUSY, "b": b}, {"grid.policy": "pool"}))
    assert (site, start) == ("b", pytest.approx(700.25))


def test_a_claim_never_delays_a_queued_job(run):
    b = {"nodes": 8, "jobs": [(0, 50, 4), (1, 500, 8)]}
    result = run({"a": BUSY, "b": b}, {"grid.policy": "pool"})
    assert column(result, "start", "b") == [0, 50]
    assert second_job(result) == ("b", pytest.approx(550.25))


def test_a_whole_machine_job_leaves_the_pool_within_the_stated_bound(run):
    stream = [(40 * n, 150, 1) for n in range(400)]
    sites = {"a": {"nodes": 4, "jobs": [(500, 100, 4), *stream]}, "b": {"nodes": 4, "jobs": stream}}
    wide = run(sites, {"grid.policy": "pool"}).jobs.filter(cpus=4).row(0, named=True)
    hold, longest_limit, hand_off = 3600, 150, 2
    assert hold <= wide["start"] - wide["submit"] <= hold + longest_limit + hand_off


@pytest.mark.parametrize("policy", ["central", "hierarchical"])
@pytest.mark.parametrize("discovery", ["push", "pull", "push-pull"])
def test_views_go_stale_between_reports(run, policy, discovery):
    def site_of_second_job(interval):
        a = {"nodes": 0, "jobs": [(0, 20, 1, 9000), (200, 10, 1)]}
        sites = {"a": a, "fast": {"nodes": 1, "speed": 2}, "slow": {"nodes": 1}}
        changes = {"grid.policy": policy, "grid.discovery": discovery, "grid.interval": interval}
        return column(run(sites, changes | {"grid.branching": 2}), "site")

    assert site_of_second_job("30s") == ["fast", "fast"]
    assert site_of_second_job("1h") == ["fast", "slow"]


@pytest.mark.parametrize(("branching", "levels"), [(16, 1), (4, 2), (2, 4)])
def test_a_job_passes_down_every_level_of_the_tree(run, branching, levels):
    sites = {"a": {"nodes": 0, "jobs": [(100, 10, 1)]}, "b": {"nodes": 1, "count": 14}}
    sites["fast"] = {"nodes": 1, "speed": 2}
    result = run(sites, {"grid.policy": "hierarchical", "grid.branching": branching})
    assert (column(result, "site"), result.summary["messages"]["offer"]) == (["fast"], levels)


@pytest.mark.parametrize("queues", [[], [{"name": "all", "max_running": 1}]])
def test_ideal_says_when_it_drops_limits(run, queues):
    site = {"nodes": 2, "jobs": [(0, 10, 1)] * 2, "scheduler": {"queues": queues}}
    summary = run({"a": site}, {"grid.policy": "ideal"}).summary
    assert summary["mean_wait"] == 0
    assert any("drops the sites' limits" in notice for notice in summary["notices"]) == bool(queues)


def test_ideal_is_one_machine_at_the_fastest_speed(run):
    a = {"nodes": 1, "cpus_per_node": 2, "jobs": [(0, 100, 5), (0, 100, 1)]}
    result = run(
        {"a": a, "b": {"nodes": 4, "speed": 4, "jobs": [(1, 10, 1)]}}, {"grid.policy": "ideal"}
    )
    assert result.jobs.select("home", "start", "finish").rows() == [
        ("a", 0, 25),
        ("a", 0, 25),
        ("b", 25, 35),
    ]
    assert result.summary["messages"] == {}


def test_a_directory_supplies_partners_that_the_graph_does_not(run):
    sites = {"a": BUSY, "b": FULL, "c": {"nodes": 4}}
    line = {"topology.edges": [["a", "b"], ["b", "c"]]}
    assert second_job(run(sites, line))[0] == "b"
    assert second_job(run(sites, line | {"grid.partners": "directory"}))[0] == "c"


def test_scores_of_li_and_baker():
    resources = [(1.8, 0.5, 256, 0.5), (2.6, 0.7, 512, 0.6), (1.2, 0.4, 512, 0.3)]
    assert [score(*r, 1, 256) for r in resources] == pytest.approx([0.740, 0.788, 0.992])


def candidate(site, response, utilization, free, speed=1.0):
    return Candidate(
        site, Machine(99, speed=speed), Quote(0, response, utilization, 0, 0), free, free - 4, 0
    )


CANDIDATES = [
    candidate(0, 10, 0.9, 9),
    candidate(1, 20, 0.1, 8),
    candidate(2, 20, 0.5, 50),
    candidate(3, 20, 0.5, 4),
    candidate(4, 20, 0.5, 8, speed=3),
]


@pytest.mark.parametrize(
    ("name", "site"),
    [("art", 0), ("least-used", 1), ("most-free", 2), ("best-fit", 3), ("score", 4)],
)
def test_each_selector_has_its_own_favourite(name, site):
    assert Selector(name, Random(1)).pick(CANDIDATES, FAR_JOB, 0).site == site


def test_selectors_that_take_turns():
    def picks(name, count=10):
        selector = Selector(name, Random(1))
        return [selector.pick(CANDIDATES, FAR_JOB, 0).site for _ in range(count)]

    assert picks("round-robin") == [0, 1, 2, 3, 4] * 2
    assert sorted(picks("least-recently-used")[:5]) == [0, 1, 2, 3, 4]
    assert picks("least-recently-used") == picks("least-recently-used")[:5] * 2
    assert set(picks("random", 60)) == {0, 1, 2, 3, 4}


def test_sharing_pays_on_the_twelve_servers():
    def summary(policy):
        scenario = peergrid.load(
            "twelve-servers", set={"workload.until": "14h", "grid.policy": policy}
        )
        return peergrid.run(scenario, engine="inline").summary

    runs = {policy: summary(policy) for policy in [*POLICIES, "ideal"]}
    waits = {policy: run["mean_wait"] for policy, run in runs.items()}
    assert all(run["completed_share"] == 1 for run in runs.values())
    assert all(waits["ideal"] < waits[policy] < waits["local"] / 3 for policy in POLICIES[1:])
    assert runs["receiver"]["migrated_job_share"] < runs["sender"]["migrated_job_share"]
