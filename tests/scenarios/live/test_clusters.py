"""What `up` learns of a cluster, from stand-ins for its commands."""

import os

from peergrid.scenarios.live.clusters import ClusterHardware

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
