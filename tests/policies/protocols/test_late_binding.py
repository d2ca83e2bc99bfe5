"""Late binding and re-offering both repair a choice that a wrong estimate has spoiled."""

import pytest

from peergrid.peers import records as r
from peergrid.peers.records import Cause
from tests.helpers import column

HOME = {"nodes": 0, "jobs": [(10, 100, 4)]}
# By estimates, `soon` frees first. In truth, `sooner` does.
SITES = {
    "home": HOME,
    "soon": {"nodes": 4, "jobs": [(0, 5000, 4)]},
    "sooner": {"nodes": 4, "jobs": [(0, 500, 4, 9000)]},
}
LATE = {"grid.policy": "late"}


def first_job(result):
    return result.jobs.select("site", "start").row(0)


def test_a_job_goes_to_the_first_site_that_can_start_it(run):
    assert first_job(run(SITES)) == ("soon", 5000)
    result = run(SITES, LATE)
    assert first_job(result) == ("sooner", pytest.approx(500.2))  # claim, award, request, grant
    assert (column(result, "attempts")[0], result.summary["messages"]["withdrawal"]) == (1, 1)


def test_only_the_best_few_bidders_get_a_placeholder(run):
    one = LATE | {"grid.placeholders": 1}
    assert first_job(run(SITES, one | {"grid.reoffer": "1d"}))[0] == "soon"
    assert first_job(run(SITES, one)) == ("sooner", pytest.approx(3610.5, abs=0.5))  # on review


def test_a_costly_transfer_binds_at_once(run):
    home = {"nodes": 0, "jobs": [{"submit": 10, "runtime": 100, "cpus": 4, "input": "1GB"}]}
    result = run(SITES | {"home": home}, LATE)
    assert first_job(result) == ("soon", 5000)
    assert "placeholder" not in result.summary["messages"]


def test_a_placeholder_keeps_its_nodes_from_the_jobs_behind_it(run):
    sooner = {"nodes": 4, "partners": [], "jobs": [(0, 500, 4, 9000), (20, 50, 4)]}
    result = run(SITES | {"sooner": sooner}, LATE)
    assert column(result, "start", "sooner") == [0, pytest.approx(600.2)]


def test_nodes_held_for_a_dead_home_are_released(run):
    sooner = {"nodes": 4, "partners": [], "jobs": [(0, 500, 4, 9000), (20, 50, 4)]}
    down = {"fault": [{"site": "home", "at": 100, "duration": 1000}]}
    result = run(SITES | {"sooner": sooner}, LATE | down)
    assert column(result, "start", "sooner") == [0, pytest.approx(502.4)]
    assert first_job(result)[1] == pytest.approx(1100.25)


def test_the_grid_counts_a_job_once_in_its_bids(run):
    """The second job's best bid is from the site whose placeholder does not count."""
    sites = {
        "home": {"nodes": 0, "jobs": [(10, 3000, 4), (20, 100, 4)]},
        "a": {"nodes": 4, "jobs": [(0, 1000, 4)]},
        "b": {"nodes": 4, "jobs": [(0, 2000, 4)]},
    }
    assert column(run(sites, LATE), "site", "home") == ["a", "b"]


def test_a_waiting_job_is_recalled_when_the_gain_is_clear(run):
    result = run(SITES, {"grid.reoffer": 600})
    assert first_job(result) == ("sooner", pytest.approx(610.5, abs=0.5))
    assert (column(result, "attempts")[0], result.summary["replans"]) == (1, 0)


def test_a_small_gain_moves_nothing(run):
    sooner = {"nodes": 4, "jobs": [(0, 500, 4, 9000), (500, 4450, 4)], "partners": []}
    result = run(SITES | {"sooner": sooner}, {"grid.reoffer": 600})
    assert first_job(result) == ("soon", 5000)


@pytest.mark.parametrize("hops", [0, 1, 2])
def test_the_hop_limit_stops_a_job_from_moving_on(run, hops):
    """Each site in turn turns out to have half the wait of the one before."""

    def site(ends_early_at, then):
        return {"nodes": 4, "partners": [], "jobs": [(0, ends_early_at, 4, 90_000), (1, then, 4)]}

    sites = {"home": HOME, "a": {"nodes": 4, "jobs": [(0, 80_000, 4)]}}
    sites |= {"b": site(500, 40_000), "c": site(2500, 20_000), "d": site(4500, 5000)}
    result = run(sites, {"grid.reoffer": 600, "grid.max_hops": hops})
    recalls = result._history.select(r.Replaced, why="cause").filter(why=Cause.RECALLED)
    assert (len(recalls), first_job(result)[0]) == (hops, "abc"[hops])


def test_the_preset_yields_to_keys_that_are_set(scenario):
    preset = scenario(SITES, {"preset": "responsive", "scheduler.ageing": "1h"})
    chosen = (preset.grid.policy, preset.scheduler.order, preset.scheduler.ageing)
    assert chosen == ("late", "sjf", 3600)


def test_a_job_that_just_fills_a_gap_in_the_calendar_is_bound_without_a_placeholder(run):
    hourly = {"duration": "40m", "every": "1h"}
    jobs = [(0, 1200, 4), (1, 10, 1)]
    site = {"nodes": 4, "jobs": jobs, "scheduler": {"backfill": "none", "reservations": [hourly]}}
    assert column(run({"a": site, "b": {"nodes": 0}}, LATE), "start") == [2400, 6000]
