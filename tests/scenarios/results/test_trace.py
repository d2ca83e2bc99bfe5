"""A trace has every message with its fate, changes nothing, and is the same on any hosts."""

import json
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import pytest

import peergrid
from peergrid.peers.simulation.windows import run_inline
from peergrid.scenarios.results.messages import MessageLog
from peergrid.scenarios.setup.setup import set_up
from peergrid.topology.split import split

BUSY = {"nodes": 1, "jobs": [(20 * n, 300, 1) for n in range(12)]}
SITES = {"a": BUSY, "b": {"nodes": 2}, "c": {"nodes": 2, "jobs": [(5, 100, 1)]}}
FAULTS = [
    {"kind": "loss", "rate": 0.2, "duplicates": 0.3, "delay": 3, "at": 0, "duration": 500},
    {"kind": "kill", "site": "b", "at": 90, "duration": 60},
    {"kind": "pause", "site": "c", "at": 30, "duration": 50},
    {"kind": "partition", "site": "c", "at": 170, "duration": 40},
]


@dataclass
class Ping:
    number: int


class Pinger(peergrid.Protocol):
    """Site a sends b a ping at 10, 20 and so on. Each takes a second, and b notes when it came."""

    metrics = {"heard": "pings"}

    def __init__(self):
        if self.site.name == "a":
            self.site.after(10, self.ping)

    def place(self, job):
        self.site.keep(job)

    def ping(self):
        self.site.send("b", Ping(round(self.site.now)))
        self.site.after(10, self.ping)

    @peergrid.on(Ping)
    def heard(self, sender, ping):
        self.site.record("heard", ping.number)


@dataclass
class OddThings:
    job: peergrid.Job
    names: set[str]
    table: dict[tuple[int, int], float]
    anything: Any
    raw: bytes


class Teller(peergrid.Protocol):
    def place(self, job):
        names = {"x", "y", "z", "<é>"}
        self.site.send("b", OddThings(job, names, {(1, 2): float("inf")}, [job], b"hi"))
        self.site.keep(job)

    @peergrid.on(OddThings)
    def heard(self, sender, things):
        pass


def traced(scenario, **options):
    return peergrid.run(scenario, engine="inline", trace=True, **options)


def own(scenario, protocol, faults=(), **grid):
    sites = {"a": {"nodes": 1, "jobs": [(0, 120, 1)]}, "b": {"nodes": 1}}
    changes = {
        "grid.policy": f"{__file__}:{protocol.__name__}",
        "network.latency": 1,
        "fault": list(faults),
    }
    return traced(scenario(sites, changes | {f"grid.{key}": v for key, v in grid.items()}))


def test_each_fault_gives_its_fate(scenario):
    faults = [
        {"kind": "loss", "rate": 1, "at": 15, "duration": 10},
        {"kind": "partition", "site": "b", "at": 25, "duration": 10},
        {"kind": "kill", "site": "b", "at": 40.5, "duration": 5},
        {"kind": "loss", "rate": 0, "duplicates": 1, "at": 46, "duration": 9},
        {"kind": "pause", "site": "b", "at": 55, "duration": 10},
        {"kind": "pause", "site": "b", "at": 66, "duration": 10},
        {"kind": "kill", "site": "b", "at": 73, "duration": 5},
        {"kind": "pause", "site": "b", "at": 105, "duration": 1000},
    ]
    pings = own(scenario, Pinger, faults).messages.filter(kind="ping")
    assert pings["sent", "arrived", "handled", "fate"].rows() == [
        (10, 11, 11, "delivered"),
        (20, None, None, "lost"),
        (30, None, None, "cut_off"),
        (40, 41, None, "receiver_down"),
        (50, 51, 51, "duplicated"),
        (60, 61, 65, "held"),
        (70, 71, None, "receiver_down"),
        *((sent, sent + 1, sent + 1, "delivered") for sent in (80, 90, 100)),
        (110, 111, None, "waiting"),
        (120, None, None, "on_its_way"),
    ]
    assert set(pings["sender", "receiver"].rows()) == {("a", "b")}


def test_a_message_is_handled_when_its_receiver_says_so(scenario):
    faults = [FAULTS[0], {"kind": "pause", "site": "b", "at": 25, "duration": 40}]
    result = own(scenario, Pinger, faults, service_time=4)
    pings = result.messages.filter(kind="ping").drop_nulls("handled")
    heard = result.metrics.group_by("value").agg(pl.min("time").round(6))
    numbers = [json.loads(fields)["number"] for fields in pings["fields"]]
    assert dict(zip(numbers, pings["handled"], strict=True)) == dict(heard.rows())
    assert len(numbers) > 5


def test_a_users_message_has_its_fields_its_jobs_and_its_bytes(scenario):
    result = own(scenario, Teller)
    [message] = result.messages.filter(kind="odd_things").to_dicts()
    [job] = message["jobs"]
    assert job == "a/" + result.jobs["job"][0]
    assert json.loads(message["fields"]) == {
        "job": job,
        "names": ["<é>", "x", "y", "z"],
        "table": {"[1,2]": "inf"},
        "anything": [job],
        "raw": "aGk=",
    }
    assert result.summary["own_message_bytes"] == {"odd_things": message["bytes"]}


def test_the_bytes_of_users_messages_are_those_of_msgpack(scenario):
    summary = own(scenario, Pinger).summary
    # A ping is a byte for the map, seven for "number", and one for the number.
    assert summary["own_message_bytes"] == {"ping": 9 * summary["messages"]["ping"]}


@pytest.mark.parametrize(
    "changes",
    [
        {"grid.policy": "sender"},
        {"grid.policy": "sender", "fault": FAULTS},
        {"grid.policy": "late", "fault": FAULTS},
        {"grid.policy": "central", "grid.service_time": 20},
    ],
)
def test_a_trace_adds_up_changes_nothing_and_is_the_same_on_any_hosts(scenario, changes):
    given = scenario(SITES, changes)
    plain, result = peergrid.run(given, engine="inline"), traced(given)
    assert plain.messages is None
    assert result._history.records.collect().equals(plain._history.records.collect())
    assert result.summary | {"run": None} == plain.summary | {"run": None}
    assert dict(result.messages["kind"].value_counts().rows()) == plain.summary["messages"]
    assert result.messages["sent"].is_sorted()

    setup = set_up(given)
    peers = len(setup.grid.names)
    plan = replace(setup.plan, groups=split([1] * peers, peers), traces=True)
    log = MessageLog(setup)

    def keep_in_small_blocks(batch):
        log(batch)
        if len(log._batches) == 20:
            log._close_block()

    outcome = run_inline(plan, lambda rows: None, trace=keep_in_small_blocks)
    assert log.finish(outcome.end).table().equals(result.messages)


def test_a_swamped_peer_replaces_repeats(scenario):
    changes = {"grid.policy": "central", "grid.service_time": 20, "grid.interval": 10}
    replaced = traced(scenario(SITES, changes)).messages.filter(fate="replaced")
    assert len(replaced) == replaced["arrived"].count() == replaced["handled"].null_count() > 0


def test_a_run_without_a_trace_removes_the_old_one(scenario, tmp_path):
    given, out = scenario(SITES, {"grid.policy": "sender"}), tmp_path / "out"
    result = traced(given, out=out, report=False)
    assert pl.read_parquet(out / "messages.parquet").equals(result.messages)
    history = pl.read_parquet(out / "history.parquet")
    assert len(history.filter(kind_name="concluded")) == 13
    peergrid.run(given, engine="inline", out=out, report=False)
    assert not (out / "messages.parquet").exists()


def test_a_run_with_no_messages_has_an_empty_trace(scenario, tmp_path):
    traced(scenario({"a": BUSY}), out=tmp_path / "out", report=False)
    assert pl.read_parquet(tmp_path / "out" / "messages.parquet").shape == (0, 10)


def test_realtime_says_why_it_has_no_trace(scenario):
    with pytest.raises(peergrid.InputError, match="an actor that dies"):
        peergrid.run(scenario(SITES), engine="realtime", trace=True)
