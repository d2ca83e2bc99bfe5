"""Nodes whose software is not that of the process that uses them."""

import os
import platform
import shutil
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import peergrid
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.software import source_digest

pytestmark = [pytest.mark.slow, pytest.mark.ray]

PACKAGE = Path(peergrid.__file__).parent


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"python": "3.9.1"}, "has Python 3.9.1, not 3."),
        ({"ray": "2.1.0"}, "has Ray 2.1.0, not 2."),
        ({"source": None, "peergrid": None}, "has no peergrid: install the same peergrid"),
        ({"source": "other", "peergrid": "0.0.1"}, "has peergrid 0.0.1, not "),
        ({"source": "other"}, "has a peergrid with other source code: install the same"),
        ({"polars": None, "msgspec": "0.1"}, "install 'msgspec>=0.19' 'polars>=2.0' there, for /"),
        ({"numpy": "2.0.0", "executable": "/elsewhere/python", "peergrid": None}, None),
    ],
)
def test_each_difference_that_matters_is_named(change, words):
    from peergrid.peers.ray.node_check import _ours, difference

    found = difference(_ours() | change, _ours())
    assert words in found if words else found is None


def test_another_patch_release_of_python_passes_only_where_ray_allows_it(monkeypatch):
    from peergrid.peers.ray.node_check import _ours, difference

    theirs = _ours() | {"python": _ours()["python"].rpartition(".")[0] + ".99"}
    assert "has Python" in difference(theirs, _ours())
    monkeypatch.setenv("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL", "minor")
    assert difference(theirs, _ours()) is None


def test_only_the_source_counts(tmp_path):
    """A copy is laid out as a wheel is, and is not compiled."""
    copy = shutil.copytree(PACKAGE, tmp_path / "p", ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    (copy / ".#gym.py").symlink_to("nowhere")
    (copy / "gym.py").write_bytes((PACKAGE / "gym.py").read_bytes().replace(b"\n", b"\r\n"))
    assert source_digest(copy) == source_digest(PACKAGE)
    with (copy / "peers/plan.py").open("a") as file:
        file.write("LATER = 1\n")
    assert source_digest(copy) != source_digest(PACKAGE)


def test_the_head_tells_its_versions(cluster):
    from peergrid.peers.ray.head_store import head_versions

    assert head_versions() == (sys.modules["ray"].__version__, platform.python_version())


def test_a_node_with_another_peergrid_gets_one_line_though_it_joins_late(cluster, cli, tmp_path):
    from peergrid.peers.ray.tasks import map_tasks

    (other := tmp_path / "other/peergrid").mkdir(parents=True)
    (other / "__init__.py").touch()
    settings = {"PYTHONPATH": os.pathsep.join([str(other.parent), os.getenv("PYTHONPATH", "")])}
    line = r"the Ray node \S+ \(127.0.0.1\) has a peergrid with other source code: install "
    with ExitStack() as stack:
        values = map_tasks(lambda n: n, ((n, (n,)) for n in range(10**5)), 10**5)
        next(stack.enter_context(closing(values)))
        node = cluster.add_node(num_cpus=1, object_store_memory=200_000_000, env_vars=settings)
        stack.callback(cluster.remove_node, node)
        with pytest.raises(EngineError, match=line):
            list(values)
        for command in (["run"], ["sweep", "--vary", "grid.policy=local,sender"]):
            code, _, err = cli(*command, "demo")
            assert (code, err.count("error:"), "other source code" in err) == (1, 1, True)
