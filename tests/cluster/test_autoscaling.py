"""Sweeps on a head with no CPUs, to which Ray's autoscaler adds nodes on loopback."""

import json
import signal
import socket
import subprocess

import polars as pl
import pytest

from peergrid.peers.ray.launcher import isolated, private_home
from tests.cluster.hosts import ip
from tests.helpers import COMMAND, eventually

WORKERS = 2
SWEEP = [COMMAND, "sweep", "demo", "--vary", "grid.policy=local,sender", "--no-report"]


@pytest.fixture(params=["autoscaler v1", "autoscaler v2"])
def head(request, monkeypatch):
    """Gives the head's address. Ray's `AutoscalingCluster` would stop every Ray on the machine."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run make test-cluster"
    ip("link", "set", "lo", "up")
    with private_home() as home, isolated(home):
        import ray
        from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
        from ray.cluster_utils import Cluster

        (config := home / "autoscaling.json").write_text(json.dumps(config_for(FAKE_HEAD_NODE_ID)))
        monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        monkeypatch.setenv("RAY_FAKE_CLUSTER", "1")
        monkeypatch.setenv("AUTOSCALER_UPDATE_INTERVAL_S", "1")
        monkeypatch.setenv("RAY_enable_autoscaler_v2", str(int(request.param.endswith("2"))))
        monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", FAKE_HEAD_NODE_ID)
        monkeypatch.setenv("RAY_OVERRIDE_NODE_ID_FOR_TESTING", FAKE_HEAD_NODE_ID)
        options = {"num_cpus": 0, "gcs_server_port": 6379, "autoscaling_config": str(config)}
        options |= {"include_dashboard": False, "include_log_monitor": False}
        nodes = Cluster(initialize_head=True, head_node_args=options)
        try:
            ray.init(address=nodes.address, log_to_driver=False)
            yield nodes.address
        finally:
            ray.shutdown()
            nodes.shutdown()


def config_for(head_id):
    worker = {"CPU": 1, "object_store_memory": 100_000_000}
    # As the type "fake_multinode", the provider would need a file that Ray's wheel leaves out.
    fake = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    provider = {"type": "external", "module": fake, "head_node_id": head_id}
    provider |= {"launch_multiple": True}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True}
    config = {
        "cluster_name": "test",
        "provider": provider,
        "max_workers": WORKERS,
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 1.0,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "max_workers": WORKERS},
        },
    }
    config |= {key: {} for key in ("auth", "docker", "file_mounts")}
    commands = ("initialization", "setup", "head_setup", "worker_setup")
    commands += ("head_start_ray", "worker_start_ray")
    return config | {f"{key}_commands": [] for key in commands} | {"cluster_synced_files": []}


def cpus(kind):
    import ray

    return (ray.cluster_resources if kind == "all" else ray.available_resources)().get("CPU", 0)


def test_a_sweep_gets_nodes_and_they_go_however_it_ends(head, tmp_path):
    sweep = [*SWEEP, "--address", head, "--out"]
    subprocess.run([*sweep, tmp_path / "whole", "--seeds", "2"], check=True)
    assert pl.read_csv(tmp_path / "whole/sweep.csv")["completed_share"].to_list() == [1] * 4
    eventually(lambda: not cpus("all"), every=0.5)

    for end in (signal.SIGINT, signal.SIGKILL):
        out = tmp_path / end.name
        with subprocess.Popen([*sweep, out, "--seeds", "200"]) as process:
            try:
                eventually(lambda: (cpus("all"), cpus("free")) == (WORKERS, 0), 180, every=0.5)
                eventually(lambda out=out: list(out.glob("sweep-runs/*.parquet")), 180, every=0.5)
            finally:
                process.send_signal(end)
        eventually(lambda: not cpus("all"), 180, every=0.5)


def test_a_new_node_is_used_while_every_other_is_busy(head, tmp_path):
    """Each call ends only once all have begun, and the cluster has one node's room for each."""
    from peergrid.peers.ray.tasks import map_tasks

    def meet(number):
        import time

        (tmp_path / str(number)).touch()
        give_up = time.monotonic() + 120
        while len(list(tmp_path.iterdir())) < WORKERS and time.monotonic() < give_up:
            time.sleep(0.1)
        return len(list(tmp_path.iterdir()))

    calls = ((number, (number,)) for number in range(WORKERS))
    assert dict(map_tasks(meet, calls, WORKERS)) == dict.fromkeys(range(WORKERS), WORKERS)
