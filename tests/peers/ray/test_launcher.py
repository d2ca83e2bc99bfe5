"""What the launcher does about a Ray that is not the one it needs. No Ray is started."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from peergrid.peers.outcome import EngineError
from peergrid.peers.ray import launcher
from tests.helpers import peergrid_process

pytestmark = [pytest.mark.slow, pytest.mark.ray]

PROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
(RANGE,) = (line for line in PROJECT["dependencies"] if line.startswith("ray"))
REMEDY = f"so nothing was started: run pip install --force-reinstall '{RANGE}'"


@pytest.mark.parametrize("command", [["run", "demo", "--no-report"], ["up", "lab.toml"]])
def test_a_ray_that_is_too_old_gets_one_line(tmp_path, command):
    (tmp_path / "ray.py").write_text("__version__ = '2.53.0'")
    (tmp_path / "lab.toml").write_text('[[site]]\nname = "a"\nnodes = 1\n')
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    environment = {"PYTHONPATH": path, "PEERGRID_STATE": str(tmp_path / "state")}
    done = peergrid_process(*command, cwd=tmp_path, env=os.environ | environment)
    assert (done.returncode, done.stderr) == (1, f"error: Ray 2.53.0 is too old, {REMEDY}\n")


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.node.Node.start_api_server",
        "ray._private.worker._worker_logs_enabled",
    ],
)
def test_nothing_starts_if_a_private_name_is_gone(monkeypatch, tmp_path, name):
    monkeypatch.delattr(name)
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(EngineError, match=f"lacks {name}, {REMEDY}"):
        launcher.start_lasting(tmp_path)


def test_no_private_ray_starts_on_a_version_past_the_range(monkeypatch, tmp_path):
    monkeypatch.setattr("ray.__version__", RANGE.rpartition("<")[2] + ".0")
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(EngineError, match=f"is newer than .*, {REMEDY}"):
        launcher.start_lasting(tmp_path)


@pytest.mark.parametrize(
    ("ray_version", "python", "words"),
    [
        ("2.55.1", "3.11.7", "has Ray 2.55.1, not 2.61.0: run pip install ray==2.55.1 here$"),
        ("2.55.1", "3.12.1", "ray==2.55.1 here, under the head's Python 3.12.1$"),
        ("2.61.0", "3.12.1", "has Python 3.12.1, not 3.11.7: run peergrid under Python 3.12.1$"),
        ("2.40.0", "3.11.7", "does not support that Ray, so start the cluster with Ray 2.61.0$"),
    ],
)
def test_a_head_with_other_versions_gets_one_line(monkeypatch, ray_version, python, words):
    def init(**_):
        raise ConnectionError

    versions = ray_version, python
    monkeypatch.setattr("peergrid.peers.ray.head_store.head_versions", lambda: versions)
    monkeypatch.setattr("ray.__version__", "2.61.0")
    monkeypatch.setattr("platform.python_version", lambda: "3.11.7")
    monkeypatch.setattr("ray.init", init)
    # This process may have joined the tests' own Ray, which must be left as it is.
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.shutdown", lambda: None)
    monkeypatch.setattr(launcher, "_read_token_again", lambda: None)
    with (
        pytest.raises(EngineError, match=f"^the head of the Ray cluster at 127.0.0.1:9 .*{words}"),
        launcher.ray_session("127.0.0.1:9"),
    ):
        pass


def test_the_users_own_token_holds_again_after_a_private_ray():
    script = """
import ray
from peergrid.peers.ray.launcher import ray_session

def show_token(**_):
    print(ray._raylet.AuthenticationTokenLoader.instance().get_token_for_http_header())

ray.init = show_token
show_token()
with ray_session("local"):
    pass
show_token()
"""
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "mine"}
    shown = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert ["mine" in line for line in shown.splitlines()] == [True, False, True]
