"""Clocked hosts without Ray, on a clock that the test moves."""

import asyncio
import sqlite3
from dataclasses import replace

import pytest

import peergrid
from peergrid.peers import records as r
from peergrid.peers.journal.journal_file import JournalFile
from peergrid.peers.live.host import Host, keep_stepping
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.batcher import Batcher
from peergrid.peers.ray.realtime.actor import SimulatedPeers
from peergrid.peers.ray.realtime.clock import ScaledClock, Timekeeper
from peergrid.peers.ray.realtime.driver import lag_warnings
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.setup.setup import set_up

SITES = {"a": {"nodes": 0, "jobs": [(0, 100, 1), (60, 5, 1)]}, "b": {"nodes": 2}}


class Rig:
    def __init__(self, scenario, folder):
        self.setup = set_up(scenario)
        self.plan = replace(self.setup.plan, groups=[[0], [1]])
        self.folder, self.time = folder, 0
        self.hosts, self.stores, self.tasks = {}, {}, {}
        self.start(0), self.start(1)

    def now(self):
        return self.time

    def seconds_until(self, time):
        return 0

    def start(self, index):
        store = self.stores[index] = JournalFile(self.folder / f"{index}.sqlite")
        peers = self.hosts[index] = SimulatedPeers(self.plan, index, store, self)
        host = Host(peers, store, self.send, None)

        def step():
            host.step()
            return None if peers.state.dying else 0

        self.tasks[index] = asyncio.create_task(keep_stepping(step, asyncio.Event()))

    def send(self, receiver, batch):
        assert not self.stores[1 - receiver].database.in_transaction, "sent before it was saved"
        self.hosts[receiver].receive(batch)

    def crash(self, index):
        self.tasks[index].cancel()
        self.stores[index].database.close()

    async def until(self, seconds):
        while self.time < seconds * SECOND:
            self.time += SECOND // 4
            for _ in range(8):
                await asyncio.sleep(0)

    def endings(self):
        for task in self.tasks.values():
            task.cancel()
        recorder = Recorder(self.setup)
        for store in self.stores.values():
            recorder(store.history())
        history = recorder.history(self.time)
        assert audit(history) == []
        ends = history.select(r.Ended, time="time", ending="ending").filter(job=0)
        return [(round(time / SECOND), Ending(ending)) for _, _, time, ending in ends.rows()]


async def test_what_gathers_behind_a_slow_call_leaves_in_one():
    calls, answered = [], asyncio.Event()

    async def call(batches):
        calls.append(batches)
        await answered.wait()

    batcher = Batcher(call)
    assert batcher.send(b"1")
    await asyncio.sleep(0)
    assert [batcher.send(batch) for batch in (b"2", b"3", b"4")] == [True, False, False]
    answered.set()
    await batcher.trip
    assert calls == [[b"1"], [b"2", b"3", b"4"]]


async def test_a_new_process_knows_the_pace_of_the_old_ones_jobs(scenario, tmp_path):
    gang = {"nodes": 1, "scheduler": {"sharing": "gang"}}
    rig = Rig(scenario({"a": {"nodes": 0, "jobs": [(0, 100, 1)] * 2}, "b": gang}), tmp_path)
    await rig.until(50)
    rig.crash(1)
    await rig.until(150)
    rig.start(1)
    await rig.until(400)
    assert rig.endings() == [(150, Ending.LOST), (351, Ending.COMPLETED)]  # not lost at 101


async def test_hosts_hand_jobs_straight_to_each_other(scenario, tmp_path):
    rig = Rig(scenario(SITES), tmp_path)
    await rig.until(110)
    assert rig.endings() == [(101, Ending.COMPLETED)]
    assert 0 < rig.hosts[1].state.lag.worst <= SECOND // 4


@pytest.mark.parametrize(
    ("lease", "back_at", "closed_at"), [(900, 70, 70), (900, 150, 101), (60, 90, 60)]
)
async def test_an_unseen_death_closes_at_the_finish_the_deadline_or_the_restart(
    scenario, tmp_path, lease, back_at, closed_at
):
    rig = Rig(scenario(SITES, {"grid.lease": lease, "grid.interval": 10}), tmp_path)
    await rig.until(20)
    rig.crash(1)
    await rig.until(back_at)
    rig.start(1)
    await rig.until(back_at + 120)
    first, second = rig.endings()
    assert (first[0], second[1]) == (closed_at, Ending.COMPLETED)


async def test_a_home_that_died_takes_up_its_jobs_and_its_missed_submissions(scenario, tmp_path):
    rig = Rig(scenario(SITES), tmp_path)
    await rig.until(20)
    rig.crash(0)
    await rig.until(70)
    rig.start(0)
    await rig.until(110)
    assert rig.endings() == [(101, Ending.COMPLETED)]


async def test_a_takeover_outwaits_the_job_that_a_killed_process_left_running(scenario, tmp_path):
    sites = SITES | {"a": {"nodes": 1, "jobs": [(0, 100, 1)]}}
    fault = {"site": "a", "at": 20, "keep_jobs": True}
    rig = Rig(scenario(sites, {"fault": [fault], "grid.lease": 40, "grid.failover": 10}), tmp_path)
    await rig.until(25)
    rig.crash(0)
    rig.start(0)
    await rig.until(180)
    assert rig.endings() == [(60, Ending.EXPIRED), (176, Ending.COMPLETED)]


async def test_jobs_that_are_kept_go_on_in_the_next_process(scenario, tmp_path):
    fault = {"site": "b", "at": 20, "duration": 10, "keep_jobs": True}
    rig = Rig(scenario(SITES, {"fault": [fault]}), tmp_path)
    await rig.until(25)
    assert rig.tasks[1].done() and rig.hosts[1].state.dying
    rig.crash(1)
    rig.start(1)
    await rig.until(110)
    assert rig.endings() == [(101, Ending.COMPLETED)]


def test_a_clock_runs_only_from_its_epoch_and_up_to_its_stop():
    clocks = [ScaledClock(5, 100, 2, 9 * SECOND, lambda at=at: at) for at in (4, 6, 60)]
    assert [clock.now() for clock in clocks] == [100, 2 * SECOND + 100, 9 * SECOND]


@pytest.mark.parametrize(
    ("keys", "stop", "dies_by"),
    [
        ({}, 660 * SECOND - 1, 600 * SECOND),
        ({"after_save": True}, 660 * SECOND - 1, 660 * SECOND - 1),
        ({"node": True}, 600 * SECOND, 600 * SECOND),
    ],
)
def test_the_clock_waits_for_every_process_at_the_start_and_after_a_kill(
    scenario, keys, stop, dies_by
):
    fault = {"site": "b", "at": 600, "duration": 60} | keys
    plan = replace(set_up(scenario(SITES, {"fault": [fault]})).plan, groups=[[0], [1]])
    keeper = Timekeeper(plan)
    assert not keeper.hear(0, [NEVER, None])
    assert (keeper.now(), keeper.clock.stop) == (0, 0)
    assert keeper.hear(0, [NEVER, dies_by])
    keeper.hear(stop, [NEVER, dies_by])  # the old process has yet to die
    keeper.hear(stop, [NEVER, None])
    assert keeper.clock.stop == stop
    assert keeper.hear(stop, [NEVER, dies_by + 1])
    assert keeper.clock.stop > stop


def test_a_journal_of_a_later_format_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "j").execute("PRAGMA user_version = 2").close()
    with pytest.raises(EngineError, match="format 2"):
        JournalFile(tmp_path / "j")


def test_a_time_scale_that_shrinks_the_lease_too_far_is_refused(scenario):
    with pytest.raises(peergrid.InputError, match="use at most 1200"):
        peergrid.run(scenario(SITES), engine="realtime", time_scale=5000)


@pytest.mark.parametrize(("mean", "worst", "warnings"), [(1, 100, 0), (7, 100, 1), (1, 1300, 1)])
def test_lag_that_distorts_the_result_is_a_warning(scenario, mean, worst, warnings):
    assert len(lag_warnings(set_up(scenario(SITES)).plan, {"mean": mean, "max": worst})) == warnings
