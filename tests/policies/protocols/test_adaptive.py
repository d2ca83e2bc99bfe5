"""`adaptive` binds a job when a site can start it. Each message takes 0.05 s."""

import pytest

import peergrid
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario, judge
from peergrid.scenarios.spec.loading import revise
from tests.helpers import column, history_on, job

ADAPTIVE = {"grid.policy": "adaptive"}
# Full for long, and with no room for the tests' other jobs.
TINY = {"nodes": 1, "jobs": [(0, 500_000, 1)]}
BUSY = (0, 5000, 4)


def near(*times):
    return pytest.approx(list(times), abs=0.01)


def starts(result, home="home"):
    return column(result, "start", home)


def test_a_job_goes_to_the_site_that_really_frees_first(run):
    sites = {
        "home": {"nodes": 4, "jobs": [BUSY, (10, 100, 4)]},
        "other": {"nodes": 4, "jobs": [(0, 500, 4, 9000)]},
    }
    assert starts(run(sites)) == [0, 5000]
    result = run(sites, ADAPTIVE)
    assert starts(result) == near(0, 500.2)  # claim, award, request, grant
    once = ["award", "list_claim", "grant", "grant_request", "receipt", "result", "shortlist"]
    assert result.summary["messages"] == dict.fromkeys(once, 1)


def test_jobs_that_can_start_at_home_cost_no_message(run):
    result = run({"home": {"nodes": 4, "jobs": [(0, 30, 4), (0, 9, 4)]}, "other": TINY}, ADAPTIVE)
    assert (starts(result), result.summary["messages"]) == ([0, 30], {})


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [0, 5100, 5000]),  # they are due at 10,010 and 1,020
        ({"stretch": 0}, [0, 5000, 6000]),
        ({"max_delay": "1m"}, [0, 5000, 6000]),
    ],
)
def test_less_work_goes_first(run, params, expected):
    sites = {"home": {"nodes": 4, "jobs": [BUSY, (10, 1000, 4), (20, 100, 4)]}, "other": TINY}
    assert starts(run(sites, ADAPTIVE | {"grid.params": params})) == expected


def test_narrow_jobs_pass_a_wide_one_only_until_it_is_due(run):
    narrow = [(100 * n, 400, 1) for n in range(40)]  # which keep all four nodes in use
    sites = {"home": {"nodes": 4, "jobs": sorted([*narrow, (350, 100, 4)])}, "other": TINY}
    wide = run(sites, ADAPTIVE).jobs.filter(cpus=4)
    assert wide["start"].to_list() == [1700]  # due at 1,350, when the last to start ends at 1,700


def test_a_wide_job_gets_a_reservation_at_once_if_many_cpus_are_idle(run):
    jobs = [(0, 500, 2), (10, 1000, 4), (20, 900, 2)]
    result = run({"home": {"nodes": 4, "jobs": jobs}, "other": TINY}, ADAPTIVE)
    assert starts(result) == [0, 500, 1500]


def test_a_burst_takes_one_list_and_one_claim(run):
    home = {"nodes": 4, "jobs": [BUSY, *[(10, 100, 1)] * 100]}
    result = run({"home": home, "other": {"nodes": 100}}, ADAPTIVE)
    assert starts(result)[1:] == near(*[10.25] * 100)
    assert [result.summary["messages"][kind] for kind in ("shortlist", "list_claim")] == [1, 1]


def test_a_site_whose_room_has_gone_refuses_and_the_job_is_held_again(run):
    sites = {
        "home": {"nodes": 4, "jobs": [BUSY, (10, 100, 4)]},
        "other": {"nodes": 4, "jobs": [(10.1, 700, 4, 9000)]},  # between the claim and the award
    }
    result = run(sites, ADAPTIVE)
    assert (starts(result), result.summary["messages"]["refusal"]) == (near(0, 710.3), 1)


@pytest.mark.parametrize(("speed", "site"), [(0.5, "other"), (0.1, "home")])
def test_a_slower_site_claims_only_what_gains_by_it(run, speed, site):
    home = {"nodes": 4, "jobs": [BUSY, (10, 1000, 4)]}
    result = run({"home": home, "other": {"nodes": 4, "speed": speed}}, ADAPTIVE)
    assert column(result, "site")[1] == site


def test_a_job_with_a_rank_gets_bids(run):
    home = {"nodes": 4, "jobs": [job(0, 100, rank="site.speed")]}
    result = run({"home": home, "fast": {"nodes": 4, "speed": 2}}, ADAPTIVE)
    assert column(result, "site") == ["fast"]


def test_a_list_goes_to_no_more_partners_than_the_fanout(run):
    sites = {"home": {"nodes": 4, "jobs": [BUSY, (10, 100, 4)]}}
    sites |= {f"idle{n}": {"nodes": 4} for n in range(5)}
    messages = run(sites, ADAPTIVE | {"grid.fanout": 2}).summary["messages"]
    assert (messages["shortlist"], messages["list_claim"], messages["award"]) == (2, 2, 1)


def test_an_idle_grid_is_quiet(run):
    def messages(last):
        home = {"nodes": 4, "jobs": [BUSY, (10, 100, 4), (last, 1, 1)]}
        other = {"nodes": 4, "jobs": [(0, 6000, 4)]}
        return run({"home": home, "other": other}, ADAPTIVE).summary["messages"]

    assert messages(7000) == messages(7_000_000)


def test_a_held_job_survives_its_home(run):
    sites = {"home": {"nodes": 4, "jobs": [(0, 150, 4), (10, 100, 4)]}, "other": TINY}
    down = {"fault": [{"site": "home", "at": 100, "duration": 200, "keep_jobs": True}]}
    assert starts(run(sites, ADAPTIVE | down)) == [0, 300]


@pytest.mark.parametrize("params", [{"shortlist": 0}, {"stretch": -1}, {"strech": 1}])
def test_bad_parameters_are_named(run, params):
    with pytest.raises(peergrid.InputError, match=next(iter(params))):
        run({"home": TINY}, ADAPTIVE | {"grid.params": params})


def test_the_history_is_the_same_on_any_number_of_hosts():
    demo = peergrid.load("demo", set=ADAPTIVE)
    assert history_on(demo, 1) == history_on(demo, 3)


@pytest.mark.parametrize("seed", range(6))
def test_chaos(seed):
    assert not judge(revise(chaos_scenario(seed), ADAPTIVE)).problems
