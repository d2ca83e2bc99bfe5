"""The kept plan of counts gives what a fresh `Planner` gives, with less work."""

from random import Random

import pytest

from peergrid.peers.plan import Plan
from peergrid.policies.job import Job, Terms
from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.resources import Request
from peergrid.policies.scheduler import count_plan, dry_run, lineup, site_jobs
from peergrid.policies.scheduler.rules import DepthLimit, Rules, Weights
from peergrid.policies.scheduler.scheduler import Scheduler
from peergrid.scenarios.read.spec.loading import revise
from peergrid.scenarios.run.chaos.trial import chaos_scenario
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import history_on, job

pytestmark = pytest.mark.slow

PRESETS = ["condor", "sge", "pbs", "lsf", "maui", "slurm"]
BY_SIZE = Rules("priority", weights=Weights(size=1))


def a_job(width, estimate, now=0, **terms):
    return Job(0, 0, now, Request(width), estimate, terms=Terms(**terms))


def random_rules(random):
    return Rules(
        order=random.choice(["priority", "fairshare", "sjf"]),
        backfill=random.choice(["easy", "easy", "easy", "greedy", "none"]),
        depth=random.choice([1, 3, 500]),
        window=random.choice([None, 40]),
        ageing=random.choice([None, 150]),
        tiling=random.random() < 0.5,
        preempt=random.choice(["none", "suspend"]),
        weights=Weights(size=random.choice([0, 1]), expansion=0.01, fairshare=1),
        fairshare=random.choice(["decay", "tree"]),
        half_life=100,
    )


def answers(seed):
    """All that a scheduler says while a deep queue is bid for, changed and run."""
    random = Random(seed)
    scheduler, draw = Scheduler(Machine(12), random_rules(random)), random.randint
    waiting, ends, said = [], {}, []
    for now in range(0, 300, 5):
        for entry in [entry for entry, end in ends.items() if end <= now]:
            scheduler.release(entry, now)
            del ends[entry]
        for _ in range(draw(0, 2) if now else 40):
            new = a_job(random.choice([1, 2, 3, 5, 12]), draw(1, 60), now, user=str(draw(1, 4)))
            said.append(scheduler.wait(new, now))
            waiting.append(scheduler.admit(new, now, blocked=draw(0, 5) == 0))
        if waiting and (chosen := random.choice(waiting)).is_blocked:
            scheduler.unblock(chosen, now)
        elif waiting and draw(0, 5) == 0:
            scheduler.withdraw(chosen, now)
            waiting.remove(chosen)
        for entry in scheduler.start_jobs(now):
            waiting.remove(entry)
            ends[entry] = now + draw(1, entry.duration)
            said.append((now, entry.key))
        free = scheduler.free_after_queue(now)[0]
        said.append((free.times, free.free))
        assert scheduler.validate() == set(waiting)
    return said


@pytest.mark.parametrize("seed", range(30))
def test_it_gives_what_the_planner_gives_in_a_deep_queue(seed, monkeypatch):
    for module, size in ((count_plan, "SPARE"), (lineup, "BATCH"), (dry_run, "STAGE")):
        monkeypatch.setattr(module, size, 3)
    kept = answers(seed)
    monkeypatch.setattr(site_jobs, "is_counted_site", lambda *_: False)
    assert answers(seed) == kept


@pytest.mark.parametrize("seed", range(12))
def test_it_gives_the_same_history_under_bids_and_faults(seed, monkeypatch):
    scenario = revise(chaos_scenario(12 * seed + 2), {"scheduler.preset": PRESETS[seed % 6]})
    kept = history_on(scenario, 1)
    monkeypatch.setattr(site_jobs, "is_counted_site", lambda *_: False)
    assert history_on(scenario, 1) == kept


@pytest.mark.parametrize("preset", PRESETS)
def test_a_solitary_site_under_a_preset_writes_the_records_of_a_peer(scenario, preset, monkeypatch):
    draw = Random(1).randint
    jobs = [
        job(time // 3, draw(1, 8), draw(1, 9), estimate=draw(1, 12), user=draw(1, 3))
        for time in range(90)
    ]
    alone = scenario({"a": {"nodes": 8, "jobs": jobs}}, {"scheduler.preset": preset})
    assert set_up(alone).plan.is_isolated
    direct = history_on(alone, 1)
    monkeypatch.setattr(Plan, "is_isolated", False)
    assert history_on(alone, 1) == direct


def test_a_job_that_may_preempt_is_left_to_the_planner():
    scheduler = Scheduler(Machine(4), Rules("priority", preempt="requeue"))
    scheduler.admit(a_job(4, 100), 0)
    scheduler.start_jobs(0)
    assert [scheduler.wait(a_job(4, 10, priority=p), 1) for p in (0, 5)] == [99, 0]
    urgent = scheduler.admit(a_job(4, 10, priority=5), 1)
    assert scheduler.start_jobs(1) == [urgent]


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def busy(rules, widths):
    """Three of four slots are taken until 100, and jobs of 10 wait."""
    scheduler = Scheduler(Machine(4), rules)
    scheduler.admit(a_job(3, 100), 0)
    scheduler.start_jobs(0)
    for width in widths:
        scheduler.admit(a_job(width, 10), 0)
    return scheduler


def test_a_pass_that_can_start_nothing_ranks_nobody(monkeypatch):
    scheduler, rankings = busy(BY_SIZE, [2, 3, 4]), count_calls(monkeypatch, site_jobs, "ranked")
    assert scheduler.start_jobs(1) == rankings == []


def test_nothing_is_reserved_beyond_a_moment_when_the_machine_is_full(monkeypatch):
    scheduler = busy(Rules("priority", depth=500, weights=Weights(size=1)), [4] * 400 + [1])
    searches = count_calls(monkeypatch, Profile, "earliest")
    assert [entry.width for entry in scheduler.start_jobs(1)] == [1]
    assert len(searches) == 3


def test_a_second_bid_goes_on_from_the_first(monkeypatch):
    scheduler = busy(BY_SIZE, [4] * 200)
    assert scheduler.wait(a_job(2, 10), 1) == 2099
    searches = count_calls(monkeypatch, Profile, "earliest")
    assert scheduler.wait(a_job(3, 20), 2) == 2098
    assert len(searches) <= dry_run.STAGE


def test_past_the_bid_depth_a_bid_goes_by_work_and_says_so():
    scheduler = busy(Rules("priority", bid_depth=2, weights=Weights(size=1)), [3, 3, 2])
    assert (scheduler.wait(a_job(3, 10), 0), scheduler.decisions) == (120, [])
    assert scheduler.wait(a_job(2, 10), 0) == (300 + 80) // 4
    assert scheduler.decisions == [DepthLimit.BID_DEPTH]
