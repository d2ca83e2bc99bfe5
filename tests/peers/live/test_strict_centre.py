"""How a site behaves at a strict centre, with the shipped pacing, on the pretend clock."""

from collections import Counter
from itertools import pairwise

import pytest

from peergrid.peers.live import system_clocks
from peergrid.peers.live.slurm import workdir
from peergrid.peers.live.slurm.pilots import SUBMISSIONS_PER_POLL
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.timebase import MINUTE, SECOND
from tests.peers.live.strict_centre import (
    DEFAULT_TIME,
    MAX_WALL,
    CentreProcess,
    StrictCentre,
    pretend_time,
)

pytestmark = pytest.mark.slow

CENTRE, LAPTOP = 0, 1
HOURS = 3600


@pytest.fixture
def at_centre(pretend, tmp_path, monkeypatch):
    made = []

    def make(room, denies_on_limit=True, **keys):
        made.append(centre := StrictCentre(tmp_path / "centre", room, denies_on_limit))
        grid = pretend({"centre": centre.site(**keys), "laptop": {"nodes": 0}}, has_defaults=True)
        centre.clock = lambda: grid.now
        for module in (system_clocks, workdir):
            monkeypatch.setattr(module, "time", pretend_time(grid))
        grid.processes[CENTRE] = site = CentreProcess(grid, CENTRE, centre)
        grid.run(1)
        return grid, centre, site

    yield make
    for centre in made:
        centre.close()


def submit(grid, number, takes, home=CENTRE, limit=MAX_WALL):
    return grid.submit(home, f"task{number}-takes-{takes}", limit=limit)


def remarks(site):
    return " ".join(site.peer.state.remarks.values())


def check_pacing(centre, poll):
    for command, most in (
        ("squeue", 1),
        ("estimate", 1),
        ("scancel", 1),
        ("sbatch", SUBMISSIONS_PER_POLL),
    ):
        times = centre.times_of(command)
        assert all(b - a >= poll - 1e-6 for a, b in zip(times, times[most:], strict=False)), command


def test_fifty_jobs_run_once_each_through_a_night_without_a_connection(at_centre):
    grid, centre, site = at_centre(room=44)
    centre.most_calls, centre.login_expires = 90, 8 * HOURS
    # Some end in the night, some outlast it, and the last few find no room before it.
    lengths = [1 * HOURS, 5 * HOURS, 9 * HOURS + 300, 9 * HOURS + 300] * 11 + [30] * 6
    jobs = []
    for number, takes in enumerate(lengths):
        jobs.append(submit(grid, number, takes, home=LAPTOP if number % 2 else CENTRE))
        grid.run(1)
    grid.run(60)
    assert len(centre.runs) == 44

    centre.is_reachable, site.pause = False, MINUTE
    grid.run(2 * HOURS)
    grid.now += 6 * HOURS * SECOND  # the machine that has both sites sleeps
    grid.run(1 * HOURS - 900)
    assert "Network is unreachable" in site.executor.problem
    centre.is_reachable = True
    grid.run(300)
    logins = len(centre.times_of("login"))
    site.boot()
    grid.run(800)
    assert "peergrid resume centre" in site.executor.problem
    assert (centre.refused_logins, len(centre.times_of("login"))) == (1, logins)

    centre.login_expires, site.pause = 24 * HOURS, SECOND
    site.executor.resume()
    grid.run(200)
    assert Counter(map(grid.fate, jobs)) == {"completed": 50}
    assert Counter(centre.runs) == {f"task{number}": 1 for number in range(50)}
    assert (site.executor.problem, centre.calls_over_limit) == (None, 0)
    assert centre.in_state("PENDING") + centre.in_state("RUNNING") == []
    check_pacing(centre, 10)
    grid.result()


def test_a_site_without_its_journal_reports_no_job_lost_while_it_may_still_run(at_centre):
    grid, centre, site = at_centre(room=2)
    job = submit(grid, 0, 5 * HOURS, home=LAPTOP)
    grid.run(30)
    with site.store.database as database:
        database.execute("DELETE FROM records")
    centre.is_reachable, site.pause = False, MINUTE
    site.boot()
    grid.run(1 * HOURS)
    assert (grid.stored(job).attempt, grid.stored(job).site) == (1, CENTRE)
    centre.is_reachable = True
    grid.run(1 * HOURS)
    assert (centre.runs, len(centre.in_state("RUNNING"))) == (["task0", "task0"], 1)


def test_a_long_poll_is_a_floor_and_jobs_still_start_promptly(at_centre):
    grid, centre, _ = at_centre(room=12, poll=60)
    jobs = [submit(grid, number, 5, limit=600 + 60 * number) for number in range(14)]
    grid.run(15)
    assert len(centre.runs) == SUBMISSIONS_PER_POLL
    grid.run(200)
    assert {grid.fate(job) for job in jobs} == {"completed"}
    check_pacing(centre, 60)


def test_a_site_with_no_jobs_makes_no_calls(at_centre):
    grid, centre, _ = at_centre(room=1)
    submit(grid, 0, 5, limit=600), grid.run(60)
    centre.calls.clear()
    grid.run(120)
    assert (centre.runs, centre.calls) == (["task0"], [])


def test_a_pilot_that_waits_costs_few_connections(at_centre):
    grid, centre, _ = at_centre(room=0, poll=60)
    submit(grid, 0, 5, limit=600)
    grid.run(240)
    assert 4 <= sum(time >= 180 for time in centre.times_of("login")) <= 6
    centre.room = 1
    grid.run(20)
    assert centre.runs == ["task0"]


@pytest.mark.parametrize("denies_on_limit", [True, False])
def test_a_job_may_ask_for_the_whole_time_limit_and_no_more(at_centre, denies_on_limit):
    grid, centre, site = at_centre(3, denies_on_limit)
    limits = MAX_WALL, MAX_WALL + 60, 600
    jobs = [submit(grid, number, 5, limit=limit) for number, limit in enumerate(limits)]
    grid.run(100)
    assert list(map(grid.fate, jobs)) == ["completed", "rejected", "completed"]
    assert "QOSMaxWallDurationPerJobLimit" in remarks(site)
    short, whole = sorted(job.seconds for job in centre.in_state("COMPLETED"))
    assert (short > 600, whole) == (True, MAX_WALL)


@pytest.mark.parametrize(
    "reason",
    [
        "Job's QOS not permitted to use this partition (batch allows long not normal)",
        "AssocGrpBillingMinutes",
    ],
)
def test_a_job_that_can_never_start_is_rejected_with_slurms_reason(at_centre, reason):
    grid, centre, site = at_centre(1)
    centre.holds_for, job = reason, submit(grid, 0, 5, limit=600)
    grid.run(90)
    assert (grid.fate(job), reason in remarks(site)) == ("rejected", True)
    assert centre.in_state("PENDING") == []


def test_a_job_without_a_time_gets_the_partitions_default(at_centre):
    grid, centre, _ = at_centre(1)
    job = submit(grid, 0, 5, limit=None)
    grid.run(40)
    assert (grid.fate(job), centre.jobs[1].seconds) == ("completed", DEFAULT_TIME)


def test_an_allocation_is_not_spent_while_running_jobs_may_give_some_back(at_centre):
    grid, centre, _ = at_centre(2)
    submit(grid, 0, 100, limit=600), grid.run(10)
    centre.holds_for, job = "AssocGrpCPUMinutesLimit", submit(grid, 1, 5, limit=600)
    grid.run(90)
    centre.holds_for = None
    grid.run(30)
    assert grid.fate(job) == "completed"


def test_a_limit_on_calls_delays_jobs_and_rejects_none(at_centre):
    grid, centre, _ = at_centre(4)
    centre.most_calls = 3
    jobs = [submit(grid, number, 5, limit=600) for number in range(4)]
    grid.run(30)
    centre.most_calls = 60
    grid.run(60)
    assert (centre.calls_over_limit > 0, set(map(grid.fate, jobs))) == (True, {"completed"})


def test_a_cut_while_several_jobs_are_staged_rejects_none(at_centre):
    grid, centre, site = at_centre(room=0)
    jobs = [submit(grid, number, 5, limit=600) for number in range(4)]
    grid.run(5)
    centre.room, centre.is_last_login = 4, True
    grid.run(300)
    assert (len(site.peer.backend.running), centre.runs) == (4, [])
    centre.is_reachable = True
    grid.run(200)
    assert (set(map(grid.fate, jobs)), len(centre.runs)) == ({"completed"}, 4)


def test_pilots_that_someone_cancels_come_back_slowly_and_then_not_at_all(at_centre):
    grid, centre, site = at_centre(room=0)
    jobs = [submit(grid, number, 5, limit=600) for number in range(3)]
    for _ in range(90):
        grid.run(10)
        centre.cancel(centre.in_state("PENDING"))
    first, second = (b - a for a, b in pairwise(centre.times_of("sbatch")[::3]))
    assert (len(centre.jobs), first >= 60, second >= 600) == (9, True, True)
    centre.room = 3
    site.boot(), grid.run(120)
    assert len(centre.jobs) == 9
    assert "someone cancelled its pilots in Slurm 3 times" in site.executor.problem
    site.executor.resume(), grid.run(60)
    assert set(map(grid.fate, jobs)) == {"completed"}


def test_our_own_pilots_do_not_inflate_a_bid(at_centre):
    grid, centre, site = at_centre(room=0)
    for number in range(5):
        submit(grid, number, 5, limit=10 * HOURS)
    grid.run(70)
    (wait,) = site.executor.batch_status().waits.values()
    assert (len(centre.times_of("estimate")) > 1, wait <= 70 * SECOND) == (True, True)


def test_down_lists_once_a_poll_while_jobs_linger(at_centre):
    grid, centre, _ = at_centre(room=0)
    submit(grid, 0, 5, limit=600), grid.run(5)
    centre.cancel, centre.calls = lambda jobs: None, []
    with pytest.raises(EngineError, match="has yet to"):
        workdir.Workdir.of(grid.layout, CENTRE, str(grid.state.path)).withdraw()
    assert len(centre.times_of("squeue")) > 1
    check_pacing(centre, 10)
