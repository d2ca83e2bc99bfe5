"""A site's `holds` delay its jobs, count as wait, and depend only on the seed and the job."""

import pytest

from peergrid.scenarios.live.layout import config_for, layout_of
from peergrid.scenarios.setup.delays import delays_in_logs, with_delays
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column, job

WIDE_JOBS_WAIT = [{"max_cpus": 1, "share": 0, "lengths": [0]}, {"lengths": ["100s"]}]


@pytest.mark.parametrize("policy", ["local", "sender", "ideal"])
def test_a_drawn_hold_counts_as_wait_and_leaves_the_nodes_to_others(run, policy):
    site = {"nodes": 2, "jobs": [(0, 50, 2), (10, 120, 1)], "holds": WIDE_JOBS_WAIT}
    result = run({"site": site}, {"grid.policy": policy})
    assert column(result, "submit") == [0, 10]
    assert column(result, "start") == pytest.approx([130, 10], abs=1)
    assert result.summary["mean_wait"] == pytest.approx(65, abs=1)


def test_a_live_grid_says_that_it_draws_no_holds(scenario):
    given = scenario({"site": {"nodes": 2, "holds": WIDE_JOBS_WAIT}})
    layout_of(config_for(given, None, []), None, notices := [])
    assert "holds are only simulated, so they delay no job at site" in notices


def test_the_holds_that_a_log_shows_replace_those_that_were_drawn(scenario):
    jobs = [job(0, 10, wait=0), job(100, 10, wait=7200), job(9000, 10, wait=0)]
    setup = set_up(scenario({"site": {"nodes": 4, "jobs": jobs, "holds": [{"lengths": [50]}]}}))
    replayed = with_delays(setup, delays_in_logs(setup))
    assert (replayed.jobs["counted_hold"] / 1e6).to_list() == [0, 7200, 0]


def test_a_job_draws_the_same_hold_among_other_jobs_and_another_under_another_seed(scenario):
    def holds(numbers, seed=1):
        jobs = [job(number, 10, id=f"j{number}") for number in numbers]
        table = {"nodes": 1, "jobs": jobs, "holds": [{"share": "30%", "lengths": [1, 2]}]}
        drawn = set_up(scenario({"site": table}, {"seed": seed})).jobs
        return dict(drawn.select("name", "counted_hold").iter_rows())

    every = holds(range(1000))
    assert holds(range(500, 1000, 2)).items() <= every.items()
    assert holds(range(1000), seed=2) != every
    counts = [list(every.values()).count(length) for length in (0, 1_000_000, 2_000_000)]
    assert counts == pytest.approx([700, 150, 150], abs=45)
