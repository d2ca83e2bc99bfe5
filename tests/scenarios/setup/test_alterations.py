"""Nodes are added, and partitions changed, on top of whatever hardware a site has."""

import pytest

import peergrid
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import as_toml, check, parse_pairs

CONF = """\
NodeName=c[1-4] CPUs=8
NodeName=g[1-2] CPUs=4 Gres=gpu:2
PartitionName=cpu Nodes=c[1-4] Default=YES MaxTime=2-0 PriorityTier=3
PartitionName=accel Nodes=g[1-2] MaxTime=1-0
PartitionName=all Nodes=ALL
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "slurm.conf").write_text(CONF)
    (tmp_path / "a.csv").write_text("submit,runtime,cpus\n0,60,4\n")
    files = {"hardware": str(tmp_path / "slurm.conf")}
    return lambda changes: peergrid.load(tmp_path / "a.csv", set=files | changes)


def cluster_of(scenario):
    return set_up(scenario).grid.sites[0].machine.cluster


def gpus_by_partition(cluster):
    gpus = [kind.count * kind.gpus for kind in cluster.types]
    return {one.name: sum(gpus[kind] for kind in one.types) for one in cluster.partitions}


@pytest.mark.parametrize(
    "changes",
    [
        {"site.a.add_nodes": [{"like": "g", "count": 8}]},
        {"add_nodes": {"like": "g2", "count": 8}},
        {"site.add_nodes.accel": 8},
        {"add_nodes.g.count": 8},
        {"add_nodes": [{"like": "g", "count": 1}], "add_nodes.count": 8},
        {"add_nodes": [{"like": "c"}, {"like": "g"}], "add_nodes.2.count": 8},
        {"add_nodes.g": 2, "add_nodes.g.gpus": 8},
    ],
)
def test_added_nodes_join_the_partitions_of_their_like(load, changes):
    assert gpus_by_partition(cluster_of(load(changes))) == {"cpu": 0, "accel": 20, "all": 20}


def test_a_count_of_zero_changes_nothing(load):
    assert cluster_of(load({"add_nodes.g": 0})) == cluster_of(load({}))


@pytest.mark.parametrize("key", ["add_nodes", "add_nodes.all", "add_nodes.h"])
def test_an_unclear_like_lists_the_node_types(load, key):
    with pytest.raises(InputError, match=r"g \(2 of 4 CPUs and 2 GPUs\), c \(4 of 8 CPUs\)"):
        cluster_of(load({key: 8}))


def test_a_model_draws_the_same_jobs_for_a_site_with_added_nodes():
    def setup(changes):
        workload = {"model": "lublin", "jobs": 50, "load": 0.8}
        return set_up(
            check({"site": [{"name": "a", "nodes": 16, "workload": workload}]}, "", changes)
        )

    before, after = setup({}), setup({"add_nodes": 16})
    assert after.grid.sites[0].machine.nodes == 32
    assert after.jobs.equals(before.jobs)


def test_a_change_to_a_partition_keeps_the_rest_even_when_stored(load, tmp_path):
    (tmp_path / "stored.toml").write_text(as_toml(load({"partitions.cpu.max_time": "1h"})))
    cpu, accel, _ = cluster_of(peergrid.load(tmp_path / "stored.toml")).partitions
    assert (cpu.max_time, cpu.tier, cpu.types, cpu.default) == (3600 * 10**6, 3, (0,), True)
    assert accel.max_time == 86_400 * 10**6


def test_maintenance_takes_a_partition_and_needs_no_quotes(load):
    changes = parse_pairs("--set", ["maintenance={at=1h, duration=2d, node_names=c[1,3] }"])
    assert set_up(load(changes)).grid.sites[0].rules.reservations[0].nodes == (0, 2)
    changes["maintenance.node_names"] = "accel"
    assert set_up(load(changes)).grid.sites[0].rules.reservations[0].nodes == (4, 5)
