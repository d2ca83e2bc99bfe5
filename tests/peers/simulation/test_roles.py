"""Faults that strike whichever site holds a role."""

import polars as pl
import pytest

import peergrid
from peergrid.testing import ScriptedGrid
from tests.helpers import history_on, job

# The role passes from a to b at 100 s, and from b to c at 200 s.
RELAY = """\
import peergrid

class Relay(peergrid.Protocol):
    def __init__(self):
        start = 100 * "abc".index(self.site.name)
        if self.site.now == 0:
            self.site.after(start, self.become, "leader")
            self.site.after(start + 100, self.become, None)

    def become(self, role):
        self.site.role = role
"""
SITES = {
    "a": {"nodes": 1, "jobs": [job(20 * n, 90, input=10**9) for n in range(12)]},
    "b": {"nodes": 1, "jobs": [job(0, 500)]},
    "c": {"nodes": 2},
}


@pytest.fixture
def relay(scenario, write):
    policy = {"grid.policy": f"{write(RELAY, 'relay.py')}:Relay"}
    return lambda *faults, **more: scenario(SITES, policy | {"fault": list(faults)} | more)


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "kill"},
        {"kind": "pause"},
        {"kind": "partition"},
        {"kind": "loss", "rate": 1},
        {"kind": "jobs"},
        {"kind": "drain"},
    ],
    ids=lambda keys: keys["kind"],
)
def test_it_is_the_fault_that_names_the_holder_on_any_number_of_hosts(relay, keys):
    keys |= {"at": 210, "duration": 200}
    line = {"topology": {"edges": [["a", "c"], ["c", "b"]]}}
    by_role, by_name = relay(keys | {"role": "leader"}, **line), relay(keys | {"site": "c"}, **line)
    records, traffic = history_on(by_role, 1)
    assert (records, traffic) == history_on(by_role, 3)
    named, _ = history_on(by_name, 1)
    assert len(records) == len(named) + 1
    assert set(named) < set(records)
    assert named != history_on(relay(**line), 1)[0]


def test_results_name_the_site_that_was_hit_and_the_faults_that_missed(relay, tmp_path):
    kills = [{"role": "leader", "at": at} for at in (150, 160)]
    result = peergrid.run(relay(*kills), engine="inline", out=tmp_path / "out", report=False)
    faults = pl.read_csv(tmp_path / "out/faults.csv")
    assert faults["kind", "site", "start"].rows() == [("kill", "b", 150)]
    assert result.jobs.filter(state="stranded")["home"].to_list() == ["b"]
    [notice] = (notice for notice in result.summary["notices"] if "role" in notice)
    assert notice.startswith("1 of 2 kill faults")


def test_a_policy_without_roles_skips_the_fault(run):
    result = run(SITES, {"fault": [{"role": "leader", "mtbf": 100, "mttr": 10}]})
    assert "fault.1 is skipped: policy sender gives no site a role" in result.summary["notices"]


def test_holders_are_cut_off_as_one_group():
    class Camps(peergrid.Protocol):
        def __init__(self):
            self.site.role = None if self.site.name == "c" else "rebel"

    grid = ScriptedGrid(Camps, {"a": 0, "b": 1, "c": 1})
    grid.fault("partition", role="rebel", duration=100)
    grid.submit("a", 10, at=5)
    grid.finish()
    assert [event.site for event in grid.events("struck")] == ["a", "b"]
    assert {call.to: call.is_lost for call in grid.events("call_for_bids")} == {"b": 0, "c": 1}
    grid.fault("kill", role="king")
    with pytest.warns(UserWarning, match="no site had the role 'king'"):
        grid.audit()


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"kind": "leave"}, "a leave fault cannot strike a role"),
        ({"node": True}, "a fault of a whole node cannot strike a role"),
        ({"site": "a"}, "role says which sites are struck"),
        ({"kind": "partition"}, "cannot strike a role on the realtime engine"),
    ],
)
def test_what_cannot_strike_a_role_is_refused(relay, keys, problem):
    with pytest.raises(peergrid.InputError, match=problem):
        peergrid.run(relay(keys | {"role": "leader"}), engine="realtime")


def test_failover_cannot_follow_a_kill_of_a_role(relay):
    with pytest.raises(peergrid.InputError, match=r"cannot strike a role under grid\.failover"):
        peergrid.run(relay({"role": "leader"}, **{"grid.failover": 60}), engine="inline")
