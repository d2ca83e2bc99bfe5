"""Numbers that are too large get one line, before any work is done."""

from pathlib import Path

import networkx as nx
import pytest

import peergrid
import peergrid.testing
from peergrid.topology.kinds import generate

GRID = """
[[site]]
name = "s"
count = 3000
nodes = 4

[[site]]
name = "home"
nodes = 4
workload = { model = "bag", jobs = 2, runtime = "1h" }
"""
RUN = "run g.toml --engine inline --set "
HUNDRED = ",".join(map(str, range(1, 101)))


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("sweep g.toml --seeds 100000000", "10,000 runs"),
        ("study sharing --seeds 1000", "10,000 runs"),
        (f"sweep g.toml --vary grid.fanout={HUNDRED} --seeds 101", "10,000 runs"),
        (f"sweep g.toml --vary grid.fanout={HUNDRED} --windows 101", "10,000 runs"),
        (
            f"sweep g.toml --vary grid.fanout={HUNDRED} --vary grid.max_hops={HUNDRED} "
            f"--vary grid.steps={HUNDRED} --vary grid.threshold={HUNDRED}",
            "10,000 runs",
        ),
        ("sweep g.toml --windows 5000", "1,000 windows"),
        (RUN + 'site.s.workload={model="lublin",duration="300d",load=1000}', "100,000,000"),
        (RUN + 'site.s.workload={model="lublin",jobs=1,users=1000000}', "100,000,000"),
        ("run typed.toml --engine inline", "10,000,000"),
        (RUN + 'scheduler.owners={duration="1h"} --set site.home.nodes=1000000000', "1,000,000"),
        ("chaos --runs 100000000", "100,000 chaos runs"),
        *(
            (f"{RUN}topology.kind={kind} --set topology.degree={degree}", "1,000,000")
            for kind in ("regular", "small-world", "scale-free")
            for degree in (1500, 50_000)
        ),
        (RUN + 'topology.edges=[["s","s"]]', "1,000,000"),
        (RUN + 'site.s.partners=["s"]', "1,000,000"),
    ],
    ids=lambda text: text[:60],
)
def test_too_much_is_refused_in_one_line(cli, command, limit):
    Path("g.toml").write_text(GRID)
    typed = 'node_types = [{ name = "n", count = 1000000, cpus = 1 }]'
    Path("typed.toml").write_text(GRID.replace("nodes = 4", typed, 1))
    code, _, err = cli(*command.split())
    assert (code, len(err.splitlines())) == (2, 1)
    assert f"limit of {limit}" in err or f"limit is {limit}" in err


def test_pythons_chaos_has_the_same_limit():
    with pytest.raises(peergrid.InputError, match="limit of 100,000"):
        peergrid.testing.chaos(runs=10**8)


@pytest.mark.parametrize(("sites", "degree"), [(100, 90), (100, 98), (21, 12)])
def test_a_dense_regular_graph_is_drawn(sites, degree):
    graph = generate("regular", sites, degree, seed=1)
    assert ({own for _, own in graph.degree}, len(graph)) == ({degree}, sites)
    assert nx.is_connected(graph)


def test_a_large_small_world_cannot_be_nearly_complete():
    with pytest.raises(ValueError, match="at most 90%"):
        generate("small-world", 1400, 1398, seed=1)
