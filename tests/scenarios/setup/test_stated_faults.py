"""Faults as papers state them: a share of the sites, sites that fail together, and traces."""

import json

import pytest

from peergrid import InputError
from peergrid.policies.model.timebase import NEVER
from peergrid.scenarios.experiments.sweeps.variants import first_faults, vary
from peergrid.scenarios.running import Options
from peergrid.scenarios.setup.setup import set_up

TEN = {"a": {"nodes": 4, "count": 10, "jobs": [(0, 1, 1), (5000, 1, 1)]}}


@pytest.fixture
def faults(scenario):
    return lambda changes, sites=TEN: set_up(scenario(sites, changes)).plan.faults


def struck(faults):
    return {peer for fault in faults for peer in fault.peers}


@pytest.mark.parametrize("kind", ["kill", "partition", "drain"])
def test_the_sites_of_a_larger_share_include_those_of_a_smaller(faults, kind):
    shares = [0, 0.04, 0.05, 0.25, "30%", 0.35, 1]
    sets = [struck(faults({f"fault.{kind}.share": share})) for share in shares]
    assert [len(sites) for sites in sets] == [0, 0, 1, 3, 3, 4, 10]
    assert sets == sorted(sets) and sets[2] < sets[3] < sets[5]


def test_a_share_depends_on_the_seed_and_not_on_the_policy(faults):
    half = {"fault": [{"share": 0.5, "mtbf": 900, "mttr": 100}]}
    assert faults(half) == faults(half | {"grid.policy": "pool"})
    assert struck(faults(half)) != struck(faults(half | {"seed": 2}))


def test_a_share_is_drawn_among_the_named_sites(faults):
    hit = struck(faults({"fault": [{"share": 0.5, "sites": ["a-1", "a-2", "a-3", "a-4"]}]}))
    assert len(hit) == 2 and hit < {0, 1, 2, 3}


def test_a_share_of_no_sites_loses_no_message(faults):
    assert faults({"fault": [{"kind": "loss", "rate": 1, "share": 0}]}) == []


def test_sites_that_fail_together_have_the_same_times_at_any_share(faults):
    def spans(share):
        drawn = faults({"fault": [{"share": share, "mtbf": 900, "mttr": 100, "together": True}]})
        return [[(f.start, f.end) for f in drawn if f.peers == (peer,)] for peer in struck(drawn)]

    (alone,) = spans(0.1)
    assert len(alone) > 1 and spans(0.3) == [alone] * 3


@pytest.mark.parametrize("key", ["fault.share", "fault.1.share", "fault.kill.share"])
def test_a_fault_without_a_name_can_be_set(faults, key):
    assert [f.start for f in faults({"fault": [{"at": 7}], key: 0.2})] == [7 * 10**6] * 2


def test_a_setting_that_fits_two_faults_or_none_says_what_to_write(faults):
    two = {"fault": [{"site": "a"}, {"site": "a", "name": "late"}]}
    with pytest.raises(InputError, match=r"which fault: fault\.1\.share, fault\.late\.share"):
        faults(two | {"fault.share": 0.2})
    with pytest.raises(InputError, match=r"fault\.kill\.share=30%"):
        faults({"fault.outage.share": 0.2})


def test_a_sweep_may_vary_the_key_that_completes_a_fault(scenario):
    varied = ["fault.share=0,0.1,...,0.3,1"]
    base = scenario(TEN, {"fault.kill.at": 7} | first_faults(varied))
    variants = vary(base, Options("inline"), varied)
    assert [v.label["fault.share"] for v in variants] == ["0", "0.1", "0.2", "0.3", "1"]
    assert [len(set_up(v.scenario).plan.faults) for v in variants] == [0, 1, 2, 3, 10]
    with pytest.raises(InputError, match="between plain numbers"):
        vary(base, Options("inline"), ["fault.share=0,...,1"])


# Recorded failures.

AB = {"a": {"nodes": 4, "jobs": [(0, 9000, 1)]}, "b": {"nodes": 4}}
NAMED = {"a": {"node_types": [{"name": "n", "count": 4, "cpus": 1}], "jobs": [(0, 9000, 1)]}}


@pytest.fixture
def traced(faults, write):
    def spans(text, sites=AB, name="faults.csv", **keys):
        found = faults({"fault": [{"trace": str(write(text, name)), **keys}]}, sites)
        return [
            (*f.peers, f.start / 1e6, None if f.end == NEVER else f.end / 1e6, f.named or f.nodes)
            for f in found
        ]

    return spans


@pytest.mark.parametrize(
    "text",
    [
        "site,start,end\na,0,3600\nb,7200,\n",
        "Outages\n\nCluster;Down at;Duration;Why\nA;0;1h;fan\nb;2:00:00;;\n",
        "site\tstart (h)\tend (h)\na\t0\t1\nb\t2\tUnknown\n",
        "site,from,to\na,2024-03-01 10:00,2024-03-01 11:00\nb,2024-03-01T13:00+01:00,\n",
        "site,start_time,end_time\na,1709287200,1709290800\nb,1709294400,\n",
        "kind,site,start,end\nkill,a,0,3600\npause,a,5,6\nkill,b,7200,\n",
    ],
)
def test_a_table_of_failures_means_the_same_however_it_is_written(traced, text):
    assert traced(text) == [(0, 0, 3600, 0), (1, 7200, None, 0)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("site,when\na,1\n", "no column named start"),
        ("site,start\na,1\n", "no column named end or duration"),
        ("site,start,end\na,9,1\n", "line 2, end: the failure ends before it starts"),
        ("site,start,end\na,soon,1\n", "line 2, start: "),
        ("site,start,end\nc,1,2\n", "fault.1.trace: faults.csv: unknown site 'c'"),
        ("start,end\n1,2\n", "a failure of no site or node"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(traced, text, cause):
    with pytest.raises(InputError, match=cause):
        traced(text)


def test_dates_line_up_with_the_log_or_with_trace_start(traced, write):
    log = write("submit,runtime,cpus\n2024-03-01 09:00,9000,1\n", "log.csv")
    sites = {"a": {"nodes": 1, "workload": {"file": str(log)}}}
    text = "site,start,end\na,2024-02-01,2024-02-02\na,2024-03-01 10:00,2024-03-01 11:00\n"
    assert traced(text, sites) == [(0, 3600, 7200, 0)]
    assert traced(text, sites, trace_start="2024-03-01 10:30") == [(0, 0, 1800, 0)]
    assert traced(text, sites, trace_start="23h", at=60, until="1d") == [(0, 60, 3660, 0)]


def test_nodes_are_found_by_name_and_each_is_down_only_once(traced):
    text = "node,start,end\nn[2-3],10,20\nN3.example.org,15,30\ngone7,1,2\n"
    assert traced(text, NAMED, kind="nodes") == [(0, 10, 20, (1,)), (0, 10, 30, (2,))]


def test_a_row_without_a_node_takes_its_count_of_nodes_or_else_all(traced):
    text = "site,nodes,start,end\na,3,10,20\nb,,30,40\n"
    assert traced(text, kind="nodes") == [(0, 10, 20, 3), (1, 30, 40, 4)]


def test_events_in_days_are_paired_and_their_nodes_dealt_out(traced):
    events = [("x", 1, "start"), ("x", 2, "start"), ("x", 3, "end"), ("y", 3, "start")]
    events += [("y", 3, "end"), ("x", 4, "end"), ("y", 5, "start")]
    text = json.dumps(
        [{"node_id": n, "event_time": t, "event_type": f"fault_{e}"} for n, t, e in events]
    )
    x, blip, y = traced(text, NAMED, "t.json", kind="nodes")
    assert (x[1:3], y[1:3]) == ((86400, 4 * 86400), (5 * 86400, None))
    assert blip[2] - blip[1] == pytest.approx(1e-6, rel=0.01) and x[3] != y[3] == blip[3]
    assert {span[0] for span in traced(text, AB, "t.json")} == {0, 1}


def test_a_small_site_gets_its_share_of_a_large_machines_failures(traced):
    text = "node,start,end\n" + "".join(f"Server {n},{n},{n + 1}\n" for n in range(500))
    sites = {"a": {"nodes": 200, "jobs": [(0, 9000, 1)]}}
    assert len(traced(text, sites, kind="nodes")) == 200
    assert len(traced(text, sites, kind="nodes", trace_nodes=1000)) == pytest.approx(100, abs=20)


@pytest.mark.parametrize(
    ("nodes", "keys", "words"),
    [
        (2, {}, "assumed to have 3 nodes"),
        (5, {}, "assumed to have 5 nodes"),
        (5, {"trace_nodes": 4}, "had only 4 nodes"),
    ],
)
def test_a_notice_gives_the_size_of_the_recorded_machine(scenario, write, nodes, keys, words):
    trace = str(write("node,start,end\nx,1,2\ny,1,2\nz,1,2\n", "faults.csv"))
    sites = {"a": {"nodes": nodes, "jobs": [(0, 9, 1)]}}
    setup = set_up(scenario(sites, {"fault": [{"kind": "nodes", "trace": trace, **keys}]}))
    assert any(words in notice for notice in setup.diagnostics.notices)


def test_a_mistyped_key_is_not_taken_for_the_name_of_a_fault(faults):
    with pytest.raises(InputError, match="unknown key 'togther': did you mean 'together'"):
        faults({"fault.togther": True})
