import sqlite3
from random import Random

import pytest

from peergrid.peers import records as r
from peergrid.peers.journal.journal_file import FILE
from peergrid.peers.live.files.blobs import whole
from peergrid.peers.live.requests import JobChange, Output, job_id, job_name
from peergrid.peers.live.site import peer
from peergrid.peers.live.site.store import Store
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.live.history import LiveHistory
from peergrid.scenarios.report.explain import tell
from tests.helpers import EXAMPLES, POLICIES, PROTOCOL_EXAMPLES

pytestmark = pytest.mark.slow

HOME, RUNNER = 0, 1
AWAY = {"home": {"nodes": 0}, "runner": {"nodes": 1}}
LEASE = {"grid.lease": 80}
HOLD, RELEASE = JobChange(is_held=True), JobChange(is_held=False)


@pytest.mark.parametrize("after", [0.001, 0.015, 0.025, 0.035, 0.045, 0.055, 5])
def test_a_cancel_reaches_a_job_at_each_step_of_its_hand_off(pretend, after):
    grid = pretend(AWAY)
    job = grid.submit(HOME, 100)
    grid.run(after)
    grid.cancel(job)
    grid.run(0.2)
    assert grid.fate(job) == "cancelled"
    assert not grid.processes[RUNNER].peer.site.runner.attempts
    assert grid.result().jobs["reason"].to_list() == ["its user cancelled it"]


def test_a_cancel_crosses_a_partition_once_it_heals_and_outlives_a_restart(pretend):
    grid = pretend(AWAY, LEASE)
    job = grid.submit(HOME, 500)
    grid.run(1)
    grid.cut_off = {RUNNER}
    grid.cancel(job)
    grid.run(10)
    grid.processes[HOME].boot()
    grid.run(10)
    assert grid.fate(job) is None
    grid.cut_off = set()
    grid.run(6)
    assert (grid.fate(job), grid.starts) == ("cancelled", [job])
    grid.result()


def test_a_cancelled_job_is_not_planned_again_when_its_lease_ends(pretend):
    grid = pretend(AWAY | {"spare": {"nodes": 1, "speed": 0.5}}, LEASE)
    job = grid.submit(HOME, 500)
    grid.run(1)
    grid.cut_off = {RUNNER}
    grid.cancel(job)
    grid.run(91)
    assert (grid.fate(job), grid.starts) == ("cancelled", [job])
    grid.result()


@pytest.mark.parametrize(("allowed", "fate", "starts"), [(0, "failed", 1), (None, "completed", 2)])
@pytest.mark.parametrize("site", [HOME, RUNNER])
def test_a_job_that_is_not_to_be_rerun_fails_instead(pretend, site, allowed, fate, starts):
    grid = pretend(AWAY)
    job = grid.submit(site, 10, max_replans=allowed)
    grid.run(1)
    grid.processes[RUNNER].boot()
    grid.run(20)
    assert (grid.fate(job), len(grid.starts)) == (fate, starts)
    assert grid.result().jobs["attempts"].to_list() == [grid.stored(job).attempts] == [starts]


@pytest.mark.parametrize("site", [HOME, RUNNER])
def test_a_job_that_is_running_or_was_cancelled_so_has_had_one_attempt(pretend, site):
    grid = pretend(AWAY)
    job = grid.submit(site, 100)
    grid.run(1)
    assert grid.result().jobs["attempts"].to_list() == [1]
    grid.cancel(job)
    grid.run(1)
    assert grid.result().jobs["attempts"].to_list() == [grid.stored(job).attempts] == [1]


def test_fair_share_use_is_on_the_disk(pretend):
    grid = pretend({"a": {"nodes": 1}}, {"scheduler.order": "fairshare"})
    grid.submit(0, 100, user="ann")
    grid.run(101)
    grid.processes[0].boot()
    jobs = [grid.submit(0, 5, user=user) for user in ("ann", "bob")]
    grid.run(20)
    assert grid.starts[1:] == jobs[::-1]


def test_a_command_that_fails_is_not_run_again(pretend):
    grid = pretend(AWAY)
    job = grid.submit(HOME, 1, 3)
    grid.run(5)
    assert (grid.fate(job), grid.stored(job).exit_status.exit_code, grid.starts) == (
        "failed",
        3,
        [job],
    )
    summary = grid.result().summary
    assert (summary["states"], summary["replans"], summary["ran_share"]) == ({"failed": 1}, 0, 1)


def test_an_award_that_is_lost_across_a_restart_is_sent_again(pretend):
    grid = pretend(AWAY)
    job = grid.submit(HOME, 1)
    grid.run(0.015)
    grid.cut_off = {RUNNER}
    grid.run(0.01)
    assert grid.stored(job).site == RUNNER
    grid.processes[HOME].boot()
    grid.run(1)
    grid.cut_off = set()
    grid.run(5)
    assert grid.fate(job) == "completed"


def test_a_job_whose_home_dies_right_after_saying_yes_still_runs(pretend):
    grid = pretend(AWAY)
    job = grid.submit(HOME, 1)
    grid.processes[HOME].boot()
    grid.run(2)
    assert grid.fate(job) == "completed"


def test_a_draining_site_finishes_what_runs_and_hands_back_the_rest(pretend):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 1}}, {"grid.threshold": "1h"})
    jobs = [grid.submit(0, 10) for _ in range(2)]
    grid.run(1)
    grid.processes[0].peer.set_mode("draining")
    grid.run(11)
    assert [(grid.fate(j), grid.stored(j).site) for j in jobs] == [
        ("completed", 0),
        ("completed", 1),
    ]
    grid.result()


def test_a_stored_job_that_no_longer_fits_its_site_goes_elsewhere(pretend, scenario):
    grid = pretend({"a": {"nodes": 2}, "b": {"nodes": 2}}, {"grid.threshold": "1h"})
    grid.submit(0, 10)
    wide = grid.submit(0, 10, cpus=2)
    grid.run(1)
    grid.up(scenario({"a": {"nodes": 1}, "b": {"nodes": 2}}), grid.state.config())
    grid.run(30)
    assert (grid.fate(wide), grid.stored(wide).site) == ("completed", 1)
    grid.result()


def test_a_full_disk_refuses_new_jobs_and_starts_nothing_that_is_not_saved(pretend):
    grid = pretend({"a": {"nodes": 1}})
    grid.run(1)
    accepted, database = grid.submit(0, 1, *["0"] * 5000), grid.processes[0].store.database
    database.execute("PRAGMA max_page_count = 1")  # which keeps it at its present size
    with pytest.raises(EngineError, match="not accepted: database or disk is full"):
        grid.submit(0, 1, *["0"] * 5000)
    grid.processes[0].store.payloads.add_later(-5, 0, Output(whole(bytes(50_000))))
    with pytest.raises(sqlite3.OperationalError):
        grid.run(5)
    assert grid.starts == []
    database.execute("PRAGMA max_page_count = 100000")
    grid.run(5)
    assert (grid.fate(accepted), grid.result().summary["jobs"]) == ("completed", 1)


def test_the_journal_keeps_only_open_jobs_and_the_history_keeps_all(pretend, monkeypatch):
    monkeypatch.setattr(peer, "COMPACT_EVERY", 1)
    grid = pretend(AWAY)
    jobs = [grid.submit(HOME, seconds) for seconds in (1, 1, 500, 1)]
    grid.run(5)
    for site in (HOME, RUNNER):
        saved = grid.processes[site].store.read()
        assert {row[3] for row in saved.rows} == set(saved.jobs) == set(jobs[2:])
    result = grid.result()
    assert result.jobs["state"].to_list() == ["completed", "completed", "running", "queued"]
    assert list(tell(result._history, "home-4"))[-1][2] == "no outcome yet: queued"


def test_the_audit_of_a_live_grid_can_fail(pretend):
    grid = pretend(AWAY)
    grid.submit(HOME, 1)
    grid.run(5)
    with grid.processes[HOME].store.database as database:
        database.execute("DELETE FROM records WHERE kind = ?", (r.Concluded.kind,))
    (violation,) = LiveHistory(grid.state.path).result.summary["violations"]
    assert violation == "lost, or given more than one outcome: home/home-1"


def test_a_journal_of_a_later_format_is_refused(pretend):
    grid = pretend(AWAY)
    grid.processes[HOME].store.database.execute("PRAGMA user_version = 2")
    with pytest.raises(EngineError, match="format 2: upgrade"):
        Store(grid.state.path / "sites/0" / FILE, HOME)
    with pytest.raises(RunError, match="format 2: upgrade"):
        LiveHistory(grid.state.path)


SCHEDULERS = [
    {},
    {"scheduler.backfill": "conservative"},
    {"scheduler.preset": "lsf"},
    {"scheduler.preempt": "requeue", "scheduler.order": "fairshare"},
    {"scheduler.sharing": "independent"},
    {"grid.mapping": "min-min", "grid.batch": 2},
    {"grid.partners": "directory", "topology.kind": "ring"},
]


def draw_jobs(grid, random, home, earlier):
    """A job or an array, which may fail, be held, have a large input, or follow earlier jobs."""
    after = tuple(sorted(random.sample(earlier, min(len(earlier), random.choice([0, 0, 1, 2])))))
    terms = random.choice(
        [{"max_replans": 0}, {"retries": 1, "retry_delay": 3 * SECOND}, {"is_held": True}, {}, {}]
    )
    tasks = random.choice([None, None, None, [0, 1, 2]])
    first = grid.submit(
        home,
        *(random.randint(0, 25), random.choice([0, 0, 0, 1])),
        cpus=random.randint(1, 2),
        limit=random.choice([1000, 1000, None]),
        size=random.choice([0, 0, 50_000]),
        priority=random.choice([0, 10]),
        after=after,
        after_any=after[random.randrange(3) :],
        tasks=tasks,
        array_limit=random.randrange(3) if tasks else 0,
        **terms,
    )
    return [first + job_id(0, task) for task in tasks or [0]]


@pytest.mark.parametrize("seed", range(2 * len(POLICIES)))
def test_every_policy_keeps_its_promise_through_any_mix_of_commands_and_faults(pretend, seed):
    random, policy = Random(seed), POLICIES[seed % len(POLICIES)]
    sites = {name: {"nodes": random.randint(2, 4)} for name in "abcd"}
    settings = {"grid.policy": policy, "grid.lease": 20, "grid.threshold": 0, "grid.hold": 30}
    if not (scheduler := SCHEDULERS[seed % len(SCHEDULERS)]):
        sites["d"] = {"backend": "slurm", "nodes": 8}  # it runs four jobs at once
    nodes = 3 if seed % 5 == 4 else 1  # with three, a site comes back on any, from its copies
    grid = pretend(sites, settings | {"grid.max_replans": 50} | scheduler, nodes)
    jobs, cancelled, retried = {0: [], 1: []}, set(), set()
    for _ in range(60):
        site, draw = random.randrange(4), random.random()
        own = jobs[home := site % 2]
        some = sorted(random.sample(own[-8:], min(len(own), 3)))
        if draw < 0.35 or not own:
            own += draw_jobs(grid, random, home, own[-8:])
        elif draw < 0.45:
            cancelled.add(job := random.choice(some))
            grid.cancel(job)
        elif draw < 0.6:
            changes = [HOLD, RELEASE, RELEASE, JobChange(500 * SECOND, priority=5)]
            grid.update(some, random.choice(changes), tries=random.choice([1, 5]))
        elif draw < 0.7:
            retried.update(grid.retry(*some).jobs)
        elif draw < 0.73:
            grid.processes[home].store.purge(grid.now)
        elif draw < 0.76 and nodes == 1:
            grid.sleep(random.choice([8, 100]))
        elif draw < 0.82:
            grid.processes[site].peer.set_mode(random.choice(["up", "draining"]))
        elif draw < 0.94:
            random.choice(list(grid.processes.values())).boot(random.randrange(nodes))
        else:
            grid.cut_off = random.choice([set(), {site}])
        held = {
            one.job.id for one in grid.processes[home].store.stored_jobs() if one.job.terms.is_held
        }
        started = len(grid.starts)
        grid.run(random.choice([0.005, 0.02, 0.5, 4]))
        assert not held & set(grid.starts[started:])
    grid.result()
    grid.cut_off = set()
    for site in range(4):
        grid.processes[site].peer.set_mode("up")
    for _ in range(100):
        still_open = [[job for job in own if not grid.fate(job)] for own in jobs.values()]
        for own in filter(None, still_open):
            grid.update(own, RELEASE)
        grid.run(30 if any(still_open) else 0)
    grid.run(200)
    for stored in map(grid.stored, jobs[0] + jobs[1]):
        job, terms, fails = stored.job.id, stored.job.terms, stored.command[1] != b"0"
        lacks_inputs = stored.parents and job in grid.invocations and grid.invocations[job].problem
        may_fail = terms.max_replans == 0 or bool(lacks_inputs)  # a parent's outputs were purged
        allowed = {"failed" if fails else "completed", *["failed"] * may_fail}
        may_be_cancelled = job in cancelled or {*terms.after} - {*terms.after_any}
        assert grid.fate(job) in allowed | ({"cancelled"} if may_be_cancelled else set())
        assert terms.max_replans != 0 or job in retried or grid.starts.count(job) <= 1
        if grid.fate(job) == "completed":
            assert {grid.fate(p) for p in terms.after if p not in terms.after_any} <= {"completed"}
    states = dict(grid.result().jobs["job", "state"].rows())
    for job in jobs[0] + jobs[1]:
        assert states[job_name(grid.layout.grid.names, job)] == grid.fate(job)
    for store in (grid.processes[site].store for site in range(4)):
        store.purge(grid.now + SECOND)
        assert (store.one("SELECT count(*) FROM parcels"), store.payloads.has_files()) == (0, False)


@pytest.mark.parametrize("policy", PROTOCOL_EXAMPLES, ids=lambda p: p.rpartition(":")[2])
def test_a_users_protocol_runs_unchanged(pretend, policy):
    grid = pretend({"home": {"nodes": 1}, "runner": {"nodes": 1}}, {"grid.policy": policy})
    grid.run(300)
    jobs = []
    for _ in range(4):
        jobs.append(grid.submit(HOME, 300))
        grid.run(5)
    grid.run(1300)
    assert [grid.fate(job) for job in jobs] == ["completed"] * 4
    assert set(grid.result().jobs["site"]) == {"home", "runner"}


def test_what_a_protocol_saved_is_in_the_journal(pretend):
    grid = pretend(AWAY, {"grid.policy": f"{EXAMPLES}/bandit.py:Bandit"})
    grid.submit(HOME, 5)
    grid.run(10)
    before = grid.processes[HOME].peer.site.protocol.instance.own.surprises
    grid.processes[HOME].boot()
    after = grid.processes[HOME].peer.site.protocol.instance.own.surprises
    assert after == before != {}
    assert after is not before
