"""What `up` learns of a cluster, from stand-ins for its commands."""

import os

import pytest

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.live.clusters import ClusterHardware
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.expanded import Diagnostics
from peergrid.scenarios.setup.sites import expand_sites

SCONTROL = """case $3 in
nodes) echo NodeName=n1 CPUTot=4 RealMemory=1000 State=IDLE Partitions=ours,theirs;;
*) echo PartitionName=ours AllowGroups=lab Default=YES State=UP Nodes=n1
   echo PartitionName=theirs AllowGroups=others Default=NO State=UP Nodes=n1;;
esac"""


def test_a_site_gets_its_nodes_and_the_partitions_that_are_open_to_us(tmp_path, monkeypatch):
    for name, script in {"scontrol": SCONTROL, "id": "echo users lab"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    ClusterHardware().learn([table := {"name": "campus", "backend": "slurm"}], [], [])
    assert [kind["cpus"] for kind in table["node_types"]] == [4]
    access = table["slurm"]["access"]
    assert {name: one["open"] for name, one in access.items()} == {"ours": True, "theirs": False}


def test_the_cluster_itself_is_left_to_apply_its_rules_for_cores_and_shards(write):
    conf = (
        "NodeName=n1 CPUs=8 ThreadsPerCore=2 Gres=gpu:a100:1,gpu:t4:1,shard:4\n"
        "PartitionName=p Nodes=n1 OverSubscribe=FORCE"
    )
    table = {"name": "campus", "backend": "slurm", "hardware": [write(conf, "slurm.conf")]}
    ClusterHardware().learn([table], [], [])
    assert table["node_types"][0]["gpus"] == {"a100": 1, "t4": 1}
    assert not {"threads", "shards", "oversubscribe"} & {
        *table["node_types"][0],
        *table["partitions"][0],
    }


def test_a_site_that_runs_jobs_itself_refuses_gpus_that_it_cannot_tell_apart(scenario):
    mixed = scenario({"a": {"node_types": [{"name": "g", "gpus": {"a100": 1, "t4": 1}}]}})
    with pytest.raises(InputError, match="cannot tell its GPUs apart"):
        expand_sites(mixed, Diagnostics(), read_log, is_live=True)
