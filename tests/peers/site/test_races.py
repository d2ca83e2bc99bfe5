"""One transcript for each race. Messages take 1 s, a lease is 80 s, and home waits 90 s.

Undisturbed, home's job is awarded at 2, queued at 3, granted at 4 and started at 5.
"""

import pytest

from peergrid.testing import ScriptedGrid

LOSE, TWICE = [], [0, 0.5]
_SHOWN = {kind: kind for kind in ("awarded", "queued", "granted", "started", "ended", "released")}
_SHOWN |= {"replaced": "replaced", "concluded": "outcome"}


def late(seconds):
    return [seconds]


def fault(kind, site, at, duration, **more):
    return {"kind": kind, "site": site, "at": at, "duration": duration, **more}


@pytest.fixture
def race():
    """`award=[LOSE, late(9)]` gives the fates of the first messages of that kind."""

    def run(runtime=30, faults=(), sites=None, **fates):
        sites = sites or {"home": {"nodes": 0, "jobs": [(0, runtime, 1)]}, "b": {"nodes": 1}}
        tables = {name: {k: site[k] for k in site if k != "jobs"} for name, site in sites.items()}
        settings = {"network.latency": 1, "grid.lease": 80, "grid.interval": 20}
        grid = ScriptedGrid("sender", tables, set=settings)
        for name, site in sites.items():
            for at, length, cpus in site.get("jobs", ()):
                grid.submit(name, length, cpus=cpus, at=at)
        for keys in faults:
            grid.fault(**keys)
        for kind, script in fates.items():
            for fate in script:
                (grid.lose, grid.delay, grid.duplicate)[len(fate)](kind, *fate[-1:])
        grid.finish()  # which audits it
        return [
            f"{event.time:g} {event.site} {_SHOWN[event.kind]} #{event.fields['attempt']}"
            + "".join(
                f" {event.fields[k]}" for k in ("ending", "cause", "state") if k in event.fields
            )
            for event in grid.events(*_SHOWN)
        ]

    return run


HANDED_OVER = ["2 home awarded #1", "3 b queued #1", "4 home granted #1", "5 b started #1"]
UNDISTURBED = [*HANDED_OVER, "35 b ended #1 completed", "36 home outcome #1 completed"]


def test_undisturbed(race):
    assert race() == UNDISTURBED


def test_a_lost_acceptance_is_sent_again(race):
    assert race(grant_request=[LOSE])[:4] == [
        "2 home awarded #1",
        "3 b queued #1",
        "9 home granted #1",
        "10 b started #1",
    ]


def test_a_lost_receipt_makes_no_second_outcome(race):
    sites = {"home": {"nodes": 0, "jobs": [(0, 30, 1), (100, 1, 1)]}, "b": {"nodes": 1}}
    story = race(sites=sites, receipt=[LOSE])
    assert story[:7] == [*UNDISTURBED, "102 home awarded #1"]


def test_an_award_that_arrives_after_replanning_never_runs(race):
    assert race(award=[late(17.5), LOSE, LOSE, late(5)])[:7] == [
        "2 home awarded #1",
        "17 home replaced #1 unanswered",
        "19 home awarded #2",
        "20.5 b queued #1",
        "25 b queued #2",
        "26 home granted #2",
        "27 b started #2",
    ]


def test_a_partition_that_heals_between_the_two_deadlines(race):
    assert race(100, [fault("partition", "b", 10, 76)])[4:9] == [
        "83 b ended #1 expired",
        "89 home replaced #1 stopped",
        "91 home awarded #2",
        "92 b queued #2",
        "93 home granted #2",
    ]


def test_a_pause_longer_than_the_lease(race):
    sites = {
        "home": {"nodes": 0, "jobs": [(0, 200, 1)]},
        "b": {"nodes": 1, "speed": 2},
        "c": {"nodes": 1},
    }
    assert race(faults=[fault("pause", "b", 10, 150)], sites=sites)[4:] == [
        "83 b ended #1 expired",
        "94 home replaced #1 silent",
        "99 home awarded #2",
        "100 c queued #2",
        "101 home granted #2",
        "102 c started #2",
        "302 c ended #2 completed",
        "303 home outcome #2 completed",
    ]


def test_a_waking_peer_does_not_start_a_job_whose_grant_has_lapsed(race):
    sites = {"home": {"nodes": 0, "jobs": [(0, 30, 1)]}, "b": {"nodes": 1, "jobs": [(0, 20, 1)]}}
    story = race(faults=[fault("pause", "b", 10, 150)], sites=sites)
    assert "160 b released #1 expired" in story
    assert [line for line in story if "started" in line][1].endswith("#2")


def test_a_grant_for_an_older_attempt_does_not_start_the_new_one(race):
    story = race(grant=[late(92), *[LOSE] * 16, late(2)])
    assert [line for line in story if "started" in line or "replaced" in line] == [
        "84 home replaced #1 stopped",
        "91 b started #2",
    ]


def test_a_result_that_arrives_after_replanning_is_ignored(race):
    story = race(faults=[fault("partition", "b", 35.5, 60)], result=[late(70), *[LOSE] * 3])
    assert story[4:6] == ["35 b ended #1 completed", "94 home replaced #1 silent"]
    assert [line.split(maxsplit=1)[1] for line in story if "outcome" in line] == [
        "home outcome #2 completed"
    ]


def test_a_lost_result_is_sent_again(race):
    assert race(result=[LOSE]) == [*UNDISTURBED[:-1], "41 home outcome #1 completed"]


def test_duplicates_of_every_message_change_nothing(race):
    kinds = ["call_for_bids", "bid", "award", "grant_request", "grant", "result", "receipt"]
    assert race(**{kind: [TWICE] * 9 for kind in kinds}) == UNDISTURBED


def test_home_restarts_while_its_runner_is_down_and_waits_in_full(race):
    faults = [fault("kill", "b", 10, 200), fault("kill", "home", 20, 30)]
    story = race(faults=faults)
    assert story[4:6] == ["10 b ended #1 lost", "140 home replaced #1 silent"]
    assert story[-1].endswith("outcome #2 completed")


def test_a_restarted_runner_ignores_a_grant_to_its_earlier_life(race):
    assert race(faults=[fault("kill", "b", 4.5, 0.25)])[:4] == [
        *HANDED_OVER[:3],
        "6.75 b started #1",
    ]


def test_running_jobs_outlive_a_scheduler_that_restarts_in_time(race):
    story = race(200, [fault("kill", "b", 10, 30, keep_jobs=True)])
    assert story == [*HANDED_OVER, "205 b ended #1 completed", "206 home outcome #1 completed"]


def test_many_homes_pick_one_winner_at_once(race):
    sites = {home: {"nodes": 0, "jobs": [(0, 400, 1)]} for home in ("home-1", "home-2")}
    sites |= {"fast": {"nodes": 1, "speed": 1.25}, "slow": {"nodes": 1}}
    assert [line for line in race(sites=sites) if "started" in line or "replaced" in line] == [
        "4 home-2 replaced #1 refused",
        "5 fast started #1",
        "9 slow started #2",
    ]


def test_a_kill_at_the_exact_start_comes_first(race):
    assert race(faults=[fault("kill", "b", 5, 10)])[3:5] == [
        "17 b started #1",
        "47 b ended #1 completed",
    ]


def test_a_kill_at_the_exact_end_comes_first(race):
    story = race(faults=[fault("kill", "b", 35, 10)])
    assert story[4:6] == ["35 b ended #1 lost", "46 home replaced #1 stopped"]
    assert story[-1] == "82 home outcome #2 completed"


def test_a_crash_between_saving_an_award_and_sending_it(race):
    assert race(faults=[fault("kill", "home", 1, 9, after_save=True)])[:4] == [
        "2 home awarded #1",
        "11 b queued #1",
        "12 home granted #1",
        "13 b started #1",
    ]


def test_after_overlapping_outages_a_site_is_as_before(race):
    sites = {"a": {"nodes": 4, "jobs": [(0, 1, 1), (100, 10, 4), (100, 10, 4)]}}
    faults = [fault("kill", "a", 10, 30), fault("kill", "a", 20, 40), fault("pause", "a", 15, 60)]
    faults += [fault("nodes", "a", 5, 40, nodes=3), fault("nodes", "a", 30, 50, nodes=3)]
    assert race(sites=sites, faults=faults) == race(sites=sites)


def test_one_hung_partner_delays_no_other(race):
    sites = {
        "home": {"nodes": 0, "jobs": [(0, 30, 1), (1, 30, 1)]},
        "b": {"nodes": 2},
        "hung": {"nodes": 9},
    }
    story = race(sites=sites, faults=[fault("pause", "hung", 0, 9000)])
    # Each job waits for one bid timeout of 5 s, and not for the other's.
    assert [line for line in story if "started" in line] == ["8 b started #1", "9 b started #1"]
