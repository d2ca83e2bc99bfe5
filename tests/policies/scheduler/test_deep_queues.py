"""Deep queues cost little more a job than short ones, and `bid_depth` alone may change a result."""

from collections import Counter
from random import Random

import pytest

from peergrid.peers.site.home import Home
from peergrid.peers.site.placeholders import Placeholders
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import DAY, HOUR, MINUTE
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import DepthLimit, Reservation, Rules, Weights, Window
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario, judge
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column

pytestmark = pytest.mark.slow


def burst(count, seed=0, longest=900):
    draw = Random(seed).randint
    runtimes = [draw(30, longest) for _ in range(count)]
    return [(draw(0, 1), time, 2 ** draw(0, 3), time * draw(1, 3)) for time in runtimes]


def grid(count, **shape):
    return {name: {"nodes": 8, "jobs": burst(count, name, **shape)} for name in "ab"}


class Patchable(LocalScheduler):
    """The methods of a compiled class cannot be replaced, but those of a subclass can."""


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, "name")` starts to count them, in the counter that it returns."""
    counts = Counter()
    monkeypatch.setattr("peergrid.peers.grid.LocalScheduler", Patchable)

    def watch(owner, name):
        real = getattr(owner, name)

        def counted(*arguments, **keys):
            counts[name] += 1
            return real(*arguments, **keys)

        monkeypatch.setattr(owner, name, counted)
        return counts

    return watch


def test_past_the_bid_depth_a_bid_goes_by_work_and_says_so():
    site = LocalScheduler(Machine(4), Rules("priority", bid_depth=2, weights=Weights(size=1)))
    for width, estimate in [(3, 100), (3, 10), (3, 10), (2, 10)]:
        site.admit(Job(0, 0, 0, Request(width), estimate), 0)
        site.start_jobs(0)
    wide, narrow = (site.offer(Job(9, 0, 0, Request(width), 10), 0) for width in (3, 2))
    assert (site.wait_of(wide, 0), site.take_decisions()) == (120, [])
    assert site.wait_of(narrow, 0) == (300 + 80) // 4
    assert site.take_decisions() == [DepthLimit.BID_DEPTH]


def test_past_the_depth_a_wait_is_the_work_ahead_over_the_slots():
    site = LocalScheduler(Machine(4), Rules(bid_depth=2))
    waits = []
    for number in range(5):
        site.admit(Job(number, 0, 0, Request(3), 100), 0)
        site.start_jobs(0)
        waits.append(site.wait_of(site.offer(Job(9, 0, 0, Request(3), 100), 0), 0))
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
        ("late", Placeholders, "reserve"),
        ("receiver", Patchable, "starts_within"),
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


def test_a_job_of_many_years_does_not_lay_out_the_calendar_for_as_long():
    rules = Rules(reservations=(Reservation("", Window(10 * MINUTE, 5 * MINUTE, 6 * HOUR), 1),))
    site = LocalScheduler(Machine(2), rules)
    entry = site.admit(Job(0, 0, 0, Request(1), 10**15), 0)
    assert site.start_jobs(0) == [entry]
    # There are 46,000 reservations within its limit.
    assert site.free_after_queue(0)[0].steps < 1000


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
        return " ".join(set_up(scenario(grid(3), keys)).diagnostics.notices)

    assert f"grid.{key} is 1 ms" in notices("1ms")
    assert "3,600,000 auctions" in notices("1ms")
    assert "auctions" not in notices("1s")
