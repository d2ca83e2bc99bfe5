"""Deep queues cost little more a job than short ones, and `bid_depth` alone may change a result."""

from collections import Counter
from random import Random

import pytest

from peergrid.peers.grid import SiteSpec
from peergrid.peers.site.home import Home
from peergrid.peers.site.placeholders import Placeholders
from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.resources import Request
from peergrid.policies.scheduler import planner
from peergrid.policies.scheduler.fast import bounds, forecast, queue_index, scheduler
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.timebase import DAY
from peergrid.scenarios.run.chaos.trial import chaos_scenario, judge
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column, history_on

pytestmark = pytest.mark.slow


def burst(count, seed=0, longest=900):
    draw = Random(seed).randint
    runtimes = [draw(30, longest) for _ in range(count)]
    return [(draw(0, 1), time, 2 ** draw(0, 3), time * draw(1, 3)) for time in runtimes]


def grid(count, **shape):
    return {name: {"nodes": 8, "jobs": burst(count, name, **shape)} for name in "ab"}


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, "name")` starts to count them, in the counter that it returns."""
    counts = Counter()

    def watch(owner, name):
        real = getattr(owner, name)

        def counted(*arguments, **keys):
            counts[name] += 1
            return real(*arguments, **keys)

        monkeypatch.setattr(owner, name, counted)
        return counts

    return watch


@pytest.mark.parametrize("order", ["fcfs", "sjf", "random"])
@pytest.mark.parametrize(
    ("policy", "backfill"),
    [("late", "easy"), ("late", "none"), ("receiver", "easy"), ("sender", "conservative")],
)
def test_the_indexes_for_long_queues_change_nothing(scenario, monkeypatch, policy, backfill, order):
    monkeypatch.setattr(scheduler, "LONG_QUEUE", 4)
    monkeypatch.setattr(queue_index, "STRETCH", 2)
    monkeypatch.setattr(forecast, "SNAPSHOT_GAP", 3)
    monkeypatch.setattr(bounds, "FEW_STEPS", 2)
    rules = {"order": order, "backfill": backfill} | ({"ageing": "1h"} if policy == "late" else {})
    keys = {"grid.policy": policy} | {f"scheduler.{key}": value for key, value in rules.items()}
    crowded = scenario(grid(25), keys)
    fast = history_on(crowded, 1)
    monkeypatch.setattr(SiteSpec, "takes_fast_path", False)
    assert history_on(crowded, 1) == fast


def test_past_the_depth_a_wait_is_the_work_ahead_over_the_slots():
    site = scheduler.FastScheduler(Machine(4), Rules(bid_depth=2))
    waits = []
    for number in range(5):
        site.admit(Job(number, 0, 0, Request(3), 100), 0)
        site.start_jobs(0)
        waits.append(site.wait(Job(9, 0, 0, Request(3), 100), 0))
    assert waits == [100, 200, 300, 4 * 75, 5 * 75]
    assert site.free_after_queue(0)[0].earliest(1, 1, 0) == 5 * 75


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("policy", ["sender", "late"])
def test_jobs_do_not_herd_past_the_depth_and_the_run_says_that_it_got_there(run, policy, named):
    nodes = {"node_types": [{"name": "n", "count": 2, "cpus": 4}]} if named else {"nodes": 8}
    jobs = [(second, 600, 8) for second in range(60)]
    sites = {"a": nodes | {"jobs": jobs}, "b": nodes, "c": nodes}
    result = run(sites, {"grid.policy": policy, "scheduler.bid_depth": 3})
    assert all(19 <= count <= 21 for count in Counter(column(result, "site")).values())
    assert sum("scheduler.bid_depth" in notice for notice in result.summary["notices"]) == 1


@pytest.mark.parametrize(("depth", "is_reached"), [(8, True), (9, False)])
def test_a_grid_queue_past_the_depth_is_told_of(run, depth, is_reached):
    sites = {"a": {"nodes": 1, "jobs": [(0, 100, 1)] * 10}, "b": {"nodes": 0}}
    result = run(sites, {"grid.policy": "receiver", "scheduler.bid_depth": depth})
    assert column(result, "start") == list(range(0, 1000, 100))
    assert any("bid_depth" in notice for notice in result.summary["notices"]) == is_reached


@pytest.mark.parametrize(
    ("policy", "owner", "name"),
    [
        ("sender", Home, "_current"),
        ("sender", Profile, "add"),
        ("late", Placeholders, "reserve"),
        ("receiver", scheduler.FastScheduler, "starts_within"),
    ],
)
def test_four_times_the_jobs_take_about_four_times_the_calls(run, calls, policy, owner, name):
    counts, keys = calls(owner, name), {"grid.policy": policy, "scheduler.bid_depth": 20}
    run(grid(60, longest=3000), keys)
    few = counts.pop(name)
    run(grid(240, longest=3000), keys)
    assert 0 < counts[name] < 6 * few


@pytest.mark.parametrize("policy", ["sender", "late", "receiver", "pool"])
@pytest.mark.parametrize("seed", [2, 7, 14])
def test_the_guarantees_hold_past_the_depth(policy, seed):
    keys = {"grid.policy": policy, "scheduler.bid_depth": 1}
    assert not judge(chaos_scenario(seed, changes=keys)).problems


def test_a_job_of_many_years_does_not_lay_out_the_calendar_for_as_long(run, calls):
    rules = {"reservations": [{"at": "10m", "duration": "5m", "every": "6h", "nodes": 1}]}
    counts = calls(Profile, "add")
    planner._empty_lanes.cache_clear()
    result = run({"a": {"nodes": 2, "jobs": [(0, 60, 1, 10**9)], "scheduler": rules}})
    assert column(result, "start") == [0]
    assert counts["add"] < 5000  # there are 46,000 reservations within its limit


def test_the_holds_of_gatherings_do_not_compound(run, monkeypatch):
    holds, reserve = [], Placeholders.reserve

    def noted(self, *arguments, hold):
        holds.append(hold)
        reserve(self, *arguments, hold=hold)

    monkeypatch.setattr(Placeholders, "reserve", noted)
    rules = {"sharing": "gang", "slots": 3, "reservations": [{"at": "9000d", "duration": "1h"}]}
    lender = {"nodes": 8, "lend": "75%", "scheduler": rules}
    sites = {"a": {"nodes": 8, "jobs": [(0, 60, 14)] * 20}, "b": lender}
    result = run(sites, {"grid.coallocate": True})
    assert result.summary["states"] == {"completed": 20}
    assert 28 * DAY < max(holds) < 29 * DAY


@pytest.mark.parametrize(
    ("policy", "key"), [("receiver", "interval"), ("sender", "reoffer"), ("late", "reoffer")]
)
def test_very_frequent_reviews_are_told_of_before_the_run(scenario, policy, key):
    def notices(period):
        keys = {"grid.policy": policy, f"grid.{key}": period}
        return " ".join(set_up(scenario(grid(3), keys)).intake.notices)

    assert f"grid.{key} is 1 ms" in notices("1ms")
    assert "3,600,000 auctions" in notices("1ms")
    assert "auctions" not in notices("1s")
