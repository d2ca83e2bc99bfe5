import gc
import signal
import sys

import pytest
from hypothesis import settings

import peergrid
from peergrid.cli.main import main
from peergrid.peers.ray.launcher import isolated, private_home
from tests.helpers import make_scenario

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all the tests that share the Ray. The others are dealt out by file."""
    for item in items:
        uses_ray = "cluster" in item.fixturenames
        if uses_ray:
            item.add_marker(pytest.mark.ray)
        if uses_ray or item.path.parent.name == "journeys":
            item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.xdist_group("ray" if uses_ray else item.path.stem))


def pytest_collection_finish():
    """Every full collection of garbage would otherwise walk thousands of tests and modules."""
    gc.freeze()


@pytest.fixture
def scenario(tmp_path):
    """`scenario({"a": {"nodes": 4, "jobs": [(submit, runtime, cpus)]}}, {"grid.fanout": 1})`"""
    return lambda sites, changes=None: make_scenario(tmp_path, sites, changes or {})


@pytest.fixture
def run(scenario):
    return lambda sites, changes=None: peergrid.run(scenario(sites, changes), engine="inline")


@pytest.fixture(scope="session")
def cluster():
    """The one Ray of the test run: two nodes on loopback, the second labelled `zone=b`."""
    with private_home() as home, isolated(home):
        import ray
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 200_000_000}
        head |= {"include_log_monitor": False, "no_monitor": True}
        head["_system_config"] = {"health_check_period_ms": 500}  # to notice a killed node sooner
        nodes = Cluster(initialize_head=True, head_node_args=head)
        try:
            nodes.add_node(num_cpus=1, labels={"zone": "b"}, object_store_memory=200_000_000)
            ray.init(address=nodes.address, log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in an empty folder. Returns (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["peergrid", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return (exit_.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="w.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file
