"""`peergrid.testing`, as the author of a protocol uses it. The tests of races use it too."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

import peergrid
from peergrid.peers import handoff
from peergrid.peers.site.site import Site
from peergrid.testing import ScriptedGrid

SLOW = {"network.latency": 1}


@dataclass
class Ping:
    count: int


class Pinger(peergrid.Protocol):
    @dataclass
    class Params:
        count: int = 1

    metrics = {"pings": "messages", "last": "count"}

    def place(self, job):
        self.site.send("b", Ping(self.params.count))
        self.site.keep(job)

    @peergrid.on(Ping)
    def ping(self, sender, message):
        self.last = sender, message.count
        self.site.count("pings")
        self.site.record("last", message.count / 2)


def test_the_transcript_has_messages_records_and_metrics_in_order():
    grid = ScriptedGrid(Pinger, {"a": 1, "b": 1}, params={"count": 3}, set=SLOW)
    grid.submit("a", "1m")
    grid.finish()
    assert grid.transcript() == [
        "0 a accepted job=0",
        "0 a awarded job=0 attempt=1 runner=a",
        "0 a started job=0 attempt=1 slots=1",
        "0 a -> b Ping count=3",
        "1 b counted metric=pings value=1",
        "1 b sampled metric=last value=1.5",
        "60 a ended job=0 attempt=1 ending=completed",
        "60 a concluded job=0 attempt=1 runner=a state=completed",
    ]
    assert grid["b"].last == ("a", 3)
    assert grid.events(Ping, to="b")[0].message == Ping(3)


def test_messages_are_lost_delayed_duplicated_and_injected():
    grid = ScriptedGrid(Pinger, {"a": 1, "b": 1}, set=SLOW)
    grid.lose(Ping, count=2)
    grid.delay("Ping", 10)
    grid.duplicate(Ping, by=2)
    for count in (1, 2, 3, 4):
        grid.inject("a", "b", Ping(count))
    grid.advance(20)
    heard = [(event.time, 2 * event.fields["value"]) for event in grid.events("sampled")]
    assert heard == [(1, 3), (1, 4), (3, 3), (11, 1)]
    assert [event.is_lost for event in grid.events(Ping)] == [False, True, False, False]


def test_a_class_made_in_a_test_and_a_new_instance_after_a_kill():
    class Last(peergrid.Policy):
        chosen = 0

        def choose(self, job, bids):
            self.chosen += 1
            return bids[-1]

    with ScriptedGrid(Last, {"a": 0, "b": 1, "c": 1}) as grid:
        grid.submit("a", 100)
        grid.advance(1)
        assert (grid["a"].chosen, grid.events("started")[0].site) == (1, "c")
        grid.kill("a", 5)
        with pytest.raises(peergrid.InputError, match="a is down"):
            grid["a"]
        grid.advance(5)
        assert grid["a"].chosen == 0


def test_a_service_is_known_by_its_own_name():
    class Hub(peergrid.Service):
        @peergrid.on(Ping)
        def ping(self, sender, message):
            self.last = message.count

    class Served(peergrid.Protocol):
        services = {"hub": Hub}

    grid = ScriptedGrid(Served, {"a": 1})
    grid.inject("a", "hub", Ping(7))
    grid.advance(1)
    assert grid["hub"].last == 7
    grid.kill("hub")
    assert grid.transcript() == ["0 a -> hub Ping count=7", "1 hub killed keeps_jobs=False"]


def test_faults_and_cancels_under_a_built_in():
    grid = ScriptedGrid("local", {"a": 2})
    first, second = grid.submit("a", 100, cpus=2), grid.submit("a", 100)
    grid.lose_nodes("a", 1, duration=10, at=20)
    grid.cancel(second, at=25)
    grid.finish()
    assert grid.transcript("ended") == [
        f"20 a ended job={first} attempt=1 ending=lost",
        f"25 a ended job={second} attempt=1 ending=cancelled",
        f"130 a ended job={first} attempt=2 ending=completed",
    ]


def test_a_partition_loses_messages_and_a_pause_holds_them():
    grid = ScriptedGrid(Pinger, {"a": 1, "b": 1}, set=SLOW)
    grid.partition("b", 5)
    grid.inject("a", "b", Ping(1))
    grid.advance(5)
    grid.pause("b", 10)
    grid.inject("a", "b", Ping(2))
    grid.advance(20)
    assert grid.transcript("sampled") == ["15 b sampled metric=last value=1"]


def test_a_job_that_gets_no_outcome_fails_the_test():
    grid = ScriptedGrid("local", {"a": 1})
    grid.submit("a", 100)
    grid.kill("a")
    grid.audit()
    with pytest.raises(AssertionError, match=r"no outcome by the stall limit.*a/0"):
        grid.finish()


def test_the_end_of_with_audits(monkeypatch):
    monkeypatch.setattr(handoff, "DRIFT_MARGIN", -4)
    grid = ScriptedGrid("sender", {"a": 0, "b": 1, "c": 1}, set={"grid.lease": 80})
    grid.submit("a", 1000)
    grid.advance(1)
    grid.partition(grid.events("started")[0].site, 500)
    with pytest.raises(AssertionError, match="two places at once: a/0"), grid:
        grid.advance(100)


def test_the_state_is_checked_after_each_event(monkeypatch):
    checked = []
    monkeypatch.setattr(Site, "validate", lambda site: checked.append(site.now))
    grid = ScriptedGrid("local", {"a": 1})
    grid.submit("a", 2, at=1)
    grid.advance(3)
    assert checked == [0, 1_000_000, 3_000_000]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda grid: grid.submit("c", 1), "unknown site 'c'"),
        (lambda grid: grid.submit("a", 1, cpu=2), "did you mean 'cpus'"),
        (lambda grid: grid.transcript("startd"), "did you mean 'started'"),
        (lambda grid: grid.lose("started"), "unknown kind of message"),
        (lambda grid: grid.kill("pool"), "unknown site 'pool'"),
        (lambda grid: grid.advance(-1), "advance: seconds"),
        (lambda grid: grid.advance(5) or grid.kill("a", at=1), "has passed"),
        (lambda grid: grid.cancel(0), "not an id"),
    ],
)
def test_a_slip_in_a_script_is_named(slip, message):
    with pytest.raises(peergrid.InputError, match=message):
        slip(ScriptedGrid("sender", {"a": 1, "b": 1}))


def test_it_comes_with_peergrid_and_needs_no_ray():
    code = "import sys, peergrid; peergrid.testing.ScriptedGrid; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
