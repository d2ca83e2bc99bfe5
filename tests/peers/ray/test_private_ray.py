"""The command in a process of its own, with the private Ray that users get."""

import json
import os
import signal
import subprocess
from ipaddress import ip_address

import psutil
import pytest

from tests.helpers import COMMAND, peergrid_process

pytestmark = [pytest.mark.slow, pytest.mark.ray]

SMALL = ["--set", "workload.until=9h", "--no-report"]


def test_a_users_own_modules_do_not_hide_ours_and_their_home_is_untouched(tmp_path):
    for name in ("policies", "peers", "topology", "scenarios"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "home").mkdir()
    environment = os.environ | {"HOME": str(tmp_path / "home")}
    done = peergrid_process("run", "demo", *SMALL, "--out", "out", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    actors = json.loads((tmp_path / "out/summary.json").read_text())["run"]["actors"]
    assert len({actor["pids"][0] for actor in actors}) == 6
    assert list((tmp_path / "home").iterdir()) == []


def test_it_stays_on_loopback_and_ctrl_c_leaves_no_process_even_a_stopped_one(tmp_path):
    command = [COMMAND, "run", "unreliable", "--actors", "2", "--out", tmp_path / "out"]
    with psutil.Popen(
        command, start_new_session=True, stderr=subprocess.PIPE, text=True
    ) as process:
        while not (actors := [c for c in process.children(recursive=True) if "Host" in c.name()]):
            assert psutil.wait_procs([process], timeout=0.1)[1], process.stderr.read()
        family = process.children(recursive=True)
        sockets = [
            s
            for member in (process, *family)
            if member.is_running()
            for s in member.net_connections()
        ]
        actors[0].suspend()
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 130
    addresses = {
        end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end
    }
    assert addresses and all(ip_address(address).is_loopback for address in addresses)
    left = psutil.wait_procs(family, timeout=10)[1]
    assert [member for member in left if member.status() != psutil.STATUS_ZOMBIE] == []
    assert not (tmp_path / "out").exists()


def test_a_ray_client_address_is_refused_before_any_connection():
    done = peergrid_process("run", "demo", "--address", "ray://127.0.0.1:9", "--no-report")
    assert (done.returncode, "Ray Client is not supported" in done.stderr) == (1, True)
