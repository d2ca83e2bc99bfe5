from itertools import product
from random import Random

import pytest

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.layers.mapping import (
    MAPPINGS,
    SEARCHES,
    Option,
    SitePlan,
    map_batch,
)
from tests.helpers import column, job

pytestmark = pytest.mark.slow


def makespan(times, sites):
    return max(sum(t[s] for t, s in zip(times, sites, strict=True) if s == k) for k in set(sites))


def mapped(name, times, steps=5000):
    """`times[job][site]` on one node each. Gives each job's site."""
    plans = {site: SitePlan(Profile((0, NEVER), (1, NEVER)), 0) for site in range(len(times[0]))}
    jobs = [tuple(Option(site, 1, time) for site, time in enumerate(own)) for own in times]
    picks = dict(map_batch(name, jobs, plans, Random(1), steps))
    return [picks[number].site for number in range(len(times))]


def drawn(seed, jobs, sites):
    random = Random(seed)
    return [[random.randint(1, 100) for _ in range(sites)] for _ in range(jobs)]


def test_the_greedy_methods_by_hand():
    short_and_long = [[2, 3], [2, 3], [6, 9]]
    assert mapped("min-min", short_and_long) == [0, 1, 0]
    assert mapped("max-min", short_and_long) == [1, 1, 0]
    picky = [[4, 5], [5, 20]]
    assert (mapped("min-min", picky), mapped("sufferage", picky)) == ([0, 0], [1, 0])


@pytest.mark.parametrize("name", SEARCHES)
def test_searches_find_the_optimum_of_small_cases(name):
    beaten = 0
    for seed in range(12):
        times = drawn(seed, 7, 3)
        best = min(makespan(times, sites) for sites in product(range(3), repeat=7))
        assert makespan(times, mapped(name, times)) == best
        beaten += best < makespan(times, mapped("min-min", times))
    assert beaten


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("steps", [0, 5, 300])
def test_searches_repeat_and_are_no_worse_than_min_min(name, steps):
    times = drawn(steps, 40, 5)
    sites = mapped(name, times, steps)
    assert sites == mapped(name, times, steps)
    assert makespan(times, sites) <= makespan(times, mapped("min-min", times))


@pytest.mark.parametrize("name", MAPPINGS)
def test_a_batch_runs_as_it_was_mapped(run, name):
    home = {"nodes": 0, "jobs": [(0, 300, 1), (0, 300, 1), (0, 900, 1)]}
    sites = {"fast": {"nodes": 1, "speed": 1.5}, "slow": {"nodes": 1}, "h": home}
    result = run(sites, {"grid.mapping": name})
    expected = 800 if name == "min-min" else 600
    assert result.summary["makespan"] == pytest.approx(expected, abs=1)


def test_an_application_ranks_sites_by_its_own_model(run):
    def site_for(rank):
        home = {"nodes": 0, "jobs": [job(10, 100, rank=rank)]}
        busy = {"nodes": 1, "speed": 2, "jobs": [(0, 30, 1)]}
        return column(run({"busy": busy, "idle": {"nodes": 1}, "h": home}), "site", "h")

    assert site_for("-(site.wait + site.run)") == ["busy"]
    assert site_for("-(10 * site.wait + site.run)") == ["idle"]


OWNERS = {"at": 100, "duration": "20h", "guests": "stay", "guest_speed": 0.1}


def test_a_forecast_follows_the_pace_that_a_site_was_seen_to_keep(run):
    slowed = {"nodes": 2, "speed": 2, "scheduler": {"owners": OWNERS}, "jobs": [(0, 1000, 1)]}
    home = {"nodes": 0, "jobs": [job(t, 10, rank="-site.run / site.pace") for t in (10, 30_000)]}
    result = run({"slowed": slowed, "plain": {"nodes": 2}, "h": home})
    assert column(result, "site", "h") == ["slowed", "plain"]


@pytest.mark.parametrize(("speed", "site"), [(1, "other"), (0.05, "home")])
def test_a_job_that_falls_behind_moves_only_if_that_pays(run, speed, site):
    home = {"nodes": 1, "scheduler": {"owners": OWNERS}, "jobs": [(0, 1000, 1)]}
    result = run({"home": home, "other": {"nodes": 1, "speed": speed}}, {"grid.reschedule": 200})
    assert column(result, "site") == [site]
    # At 300 it has done 120 s of work, of which the move loses 60.
    assert column(result, "finish") == [pytest.approx(1240 if site == "other" else 9100, abs=1)]
