"""Hosts look ahead by the latencies between them, and the result is that of one host."""

from dataclasses import replace
from itertools import combinations
from random import Random

import networkx as nx
import pytest

from peergrid.peers.outcome import EngineError
from peergrid.peers.simulation.host import start_host
from peergrid.peers.simulation.windows import LocalHosts, drive
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.setup.engines import group_peers
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import job
from tests.peers.simulation.test_roles import RELAY


class LoggedHosts(LocalHosts):
    """Keeps the windows of each round."""

    def __init__(self, plan):
        super().__init__(plan)
        self.rounds = []

    def step(self, steps):
        self.rounds.append({host: until for host, until, _ in steps})
        return super().step(steps)


def run_on(setup, groups):
    """All that a run gives, with the records after its end too, and the windows of its rounds."""
    plan = replace(setup.plan, groups=groups)
    hosts, recorder = LoggedHosts(plan), Recorder(setup)
    outcome = drive(plan, hosts, recorder, lambda done: None)
    records = recorder.history(2**62).records.sort("peer", maintain_order=True)
    return (records.collect().rows(), outcome.end, outcome.traffic), hosts.rounds


def graph_file(folder, links):
    """Saves links, each with its two ends and its latency in seconds, as a scenario's topology."""
    graph = nx.Graph((a, b, {"latency": latency}) for a, b, latency in links)
    nx.write_graphml(graph, path := folder / "graph.graphml")
    return {"topology": {"file": str(path)}}


def random_links(random, names):
    random.shuffle(names)
    pairs = [(name, random.choice(names[:n])) for n, name in enumerate(names) if n]
    pairs += [random.sample(names, 2) for _ in range(random.randint(0, 4))]
    return [(a, b, random.choice([0.001, 0.001, 0.02, 0.7, 2, 3])) for a, b in pairs]


def random_groups(random, peers):
    hosts = [random.randrange(random.randint(2, 4)) for _ in range(peers)]
    return [[peer for peer in range(peers) if hosts[peer] == host] for host in sorted(set(hosts))]


def check_seed(seed, folder):
    random = Random(seed)
    sites = [site.name for site in chaos_scenario(seed).site]
    routers = [f"r{number}" for number in range(random.randint(0, 3))]
    changes = graph_file(folder, random_links(random, sites + routers))
    setup = set_up(chaos_scenario(seed, changes=changes))
    peers = len(setup.plan.grid.names)
    expected, _ = run_on(setup, [range(peers)])
    for groups in ([[peer] for peer in range(peers)], random_groups(random, peers)):
        assert run_on(setup, groups)[0] == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5])
def test_any_graph_faults_and_hosts_give_the_history_of_one_host(seed, tmp_path):
    check_seed(seed, tmp_path)


def campuses(folder, size):
    """Two campuses, with 1 ms inside each and 50 ms between. Their sites' numbers alternate."""
    names = [f"s-{number + 1}" for number in range(2 * size)]
    inside = [(a, b, 0.001) for first in (0, 1) for a, b in combinations(names[first::2], 2)]
    return graph_file(folder, [*inside, (names[0], names[1], 0.05)])


@pytest.fixture
def busy_campuses(scenario, tmp_path):
    jobs = [job(number / 500, 0.004) for number in range(250)]
    return set_up(scenario({"s": {"count": 6, "nodes": 4, "jobs": jobs}}, campuses(tmp_path, 3)))


def test_campuses_meet_once_in_each_latency_between_them(busy_campuses):
    groups, _ = group_peers(busy_campuses, 2, in_windows=True)
    assert groups == [[0, 2, 4], [1, 3, 5]]
    result, rounds = run_on(busy_campuses, groups)
    mixed_result, mixed_rounds = run_on(busy_campuses, [[0, 1, 2], [3, 4, 5]])
    assert result == mixed_result
    assert len(rounds) <= 15 and len(mixed_rounds) >= 250


def test_auto_judges_by_the_latency_between_actors(scenario, tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    site = {"count": 90, "nodes": 4, "jobs": [job(0, 1), job(1, 1)]}
    setup = set_up(scenario({"s": site}, campuses(tmp_path, 45)))
    groups, _ = group_peers(setup, "auto", in_windows=True)
    assert groups == [list(range(0, 90, 2)), list(range(1, 90, 2))]


@pytest.mark.parametrize(
    ("step", "groups"), [(0.001, [[0, 1, 2, 3], [4, 5]]), (1000, [[0, 1, 2], [3, 4, 5]])]
)
def test_only_a_busy_run_is_cut_at_slow_links_that_many_cross(scenario, tmp_path, step, groups):
    jobs = [job(number * step, step) for number in range(100)]
    sites = {name: {"nodes": 1, "jobs": jobs} for name in "abcdef"}
    links = [(*ends, 0.001) for ends in ("ab", "ac", "bc", "cd", "ef")]
    links += [(*ends, 0.05) for ends in ("de", "df")]
    setup = set_up(scenario(sites, graph_file(tmp_path, links)))
    assert group_peers(setup, 2, in_windows=True)[0] == groups


def test_two_busy_hosts_work_in_the_same_rounds(scenario):
    """Neither may stay a window ahead of the other, as they would then take turns."""
    sites = {
        name: {"nodes": 9, "jobs": [job(start + step * n, 1) for n in range(300)]}
        for name, start, step in (("a", 0, 0.13), ("b", 0.9, 0.17))
    }
    _, rounds = run_on(set_up(scenario(sites, {"network.latency": 1})), [[0], [1]])
    assert all(len(windows) == 2 and windows[0] == windows[1] for windows in rounds[:35])


@pytest.mark.parametrize("links", [[("a", "b", 0.001), ("b", "c", 20)], [("a", "b", 0.001)]])
def test_a_far_host_without_jobs_stops_at_the_end_of_the_run(scenario, tmp_path, links):
    sites = {"a": {"nodes": 1, "jobs": [job(0, 100)]}} | {name: {"nodes": 1} for name in "bcd"}
    changes = graph_file(tmp_path, [*links, ("c", "d", 0.001)])
    changes["fault"] = [{"site": "d", "at": 101, "duration": 1}]
    setup = set_up(scenario(sites, changes))
    assert run_on(setup, [[0, 1], [2, 3]])[0] == run_on(setup, [range(4)])[0]


@pytest.mark.parametrize("kind", ["partition", "loss"])
def test_far_hosts_hear_in_time_that_a_role_was_struck(scenario, tmp_path, write, kind):
    jobs = [job(number, 30) for number in range(40)]
    sites = {name: {"nodes": 40, "jobs": jobs} for name in "abc"}
    changes = graph_file(tmp_path, [("a", "b", 9), ("b", "c", 0.001)])
    changes["grid.policy"] = f"{write(RELAY, 'relay.py')}:Relay"
    changes["fault"] = [{"kind": kind, "role": "leader", "at": 20, "duration": 5, "rate": 1}]
    if kind == "partition":
        del changes["fault"][0]["rate"]
    setup = set_up(scenario(sites, changes))
    assert run_on(setup, [[0], [1, 2]])[0] == run_on(setup, [range(3)])[0]


def test_a_message_from_a_hosts_past_ends_the_run(scenario):
    site = {"nodes": 1, "jobs": [job(0, 500), job(0, 500)]}
    plan = replace(set_up(scenario({"a": site, "b": {"nodes": 1}})).plan, groups=[[0], [1]])
    sender, receiver = start_host(plan, 0), start_host(plan, 1)
    [(_, arrival, batch)] = sender.step(10**9, ()).batches
    receiver.events.add(arrival + 1, 0, 1, 0, lambda *_: None, None)
    receiver.step(arrival + 2, ())
    with pytest.raises(EngineError, match="reached a host that had run until"):
        receiver.step(10**9, [batch])


def test_each_hosts_plan_has_the_limits_of_the_whole(scenario):
    sites = {"a": {"nodes": 1, "jobs": [job(0, 1)] * 2000}, "b": {"nodes": 1}}
    plan = replace(set_up(scenario(sites, {"grid.service_time": 1})).plan, groups=[[0], [1]])
    assert plan.for_host(1).stall_limit == plan.stall_limit
