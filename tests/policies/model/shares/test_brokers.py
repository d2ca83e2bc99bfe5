import pytest

from peergrid.policies.protocols.selectors import SELECTORS
from tests.helpers import column, job, most_held

BROKER = {"grid.policy": "broker"}


def host(count, vo="a", submit=0):
    return {"nodes": 0, "jobs": [job(submit, 3600, vo=vo)] * count}


@pytest.mark.parametrize("selector", SELECTORS)
def test_jobs_are_held_until_a_site_is_open_to_them(run, selector):
    site = {"nodes": 10, "shares": "a=20", "sla": "fixed"}
    result = run({"site": site, "b": site, "h": host(8)}, BROKER | {"grid.selector": selector})
    assert sorted(start // 3600 for start in column(result, "start")) == [0] * 4 + [1] * 4
    # The second four go out at the first poll after the others have ended, and never queue.
    assert max(column(result, "start")) == pytest.approx(3900, abs=2)


def test_an_extensible_site_is_open_beyond_the_share_while_it_has_room(run):
    site = {"nodes": 10, "shares": "a=20", "sla": "extensible"}
    assert most_held(run({"site": site, "h": host(15)}, BROKER)) == 10


def test_brokers_count_what_the_others_have_placed(run):
    sites = {"site": {"nodes": 4}, "slow": {"nodes": 40, "speed": 0.9}}
    # The second broker polls at 0 for its first job, and then only hears from the other.
    late = {"nodes": 0, "jobs": [job(0, 3600, 40), *[job(20, 3600)] * 4]}
    result = run(sites | {"h1": host(4, submit=10), "h2": late}, BROKER | {"grid.brokers": 2})
    assert result.summary["messages"]["placed"] >= 2
    assert column(result, "site", "h1") == ["site"] * 4
    assert result.summary["states"] == {"completed": 9}


def test_a_home_turns_to_the_next_broker(run):
    changes = BROKER | {"grid.brokers": 2, "fault": [{"site": "broker-2", "at": 0}]}
    result = run({"site": {"nodes": 4}, "h": host(4, submit=5)}, changes)
    assert result.summary["states"] == {"completed": 4}
    assert min(column(result, "start")) > 600


def test_jobs_of_a_failed_site_are_planned_again(run):
    sites = {"site": {"nodes": 4, "speed": 2}, "b": {"nodes": 4}, "h": host(4)}
    result = run(sites, BROKER | {"fault": [{"site": "site", "at": 100}]})
    assert (column(result, "site"), result.summary["replans"]) == (["b"] * 4, 4)


def test_a_held_wide_job_keeps_one_site_and_lets_others_pass(run):
    stream = [job(60 * n, 1000, 2) for n in range(300)]
    home = {"nodes": 0, "jobs": [*stream, job(700, 100, 30)]}
    result = run({"site": {"nodes": 30}, "b": {"nodes": 30}, "h": home}, BROKER)
    start = result.jobs.filter(cpus=30)["start"].item()
    assert start < 2500
    assert any(800 < other < start for other in column(result, "start"))
