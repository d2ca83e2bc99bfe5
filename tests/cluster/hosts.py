"""Hosts on one machine: each has its own network address, name, processes and /tmp."""

import json
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.helpers import eventually

AGENT = Path(__file__).with_name("agent.py")
STATE = "/tmp/state"
# Its first process reaps orphans, as init does.
BOOT = 'mount --bind "$0" /tmp && hostname "$1" && touch /tmp/booted && while :; do sleep 999; done'
TOKEN = secrets.token_hex(32)


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True)


class Failed(Exception):
    pass


class Host:
    def __init__(self, number, folder):
        self.name, self.address = f"host{number}", f"10.77.0.{number + 1}"
        self.disk, self._log = folder / self.name, folder / f"{self.name}.log"
        self.is_on = False

    def power_on(self):
        self.disk.mkdir(exist_ok=True)
        (self.disk / "booted").unlink(missing_ok=True)
        spaces = ["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._outer = subprocess.Popen(
            ["unshare", *spaces, "bash", "-c", BOOT, self.disk, self.name]
        )
        eventually((self.disk / "booted").exists)
        (self._init,) = psutil.Process(self._outer.pid).children()
        self._cable = f"v{self._init.pid}"
        ip("link", "add", self._cable, "type", "veth", "peer", "eth0", "netns", self._init.pid)
        ip("link", "set", self._cable, "master", "switch", "up")
        card = f"02:00:00:00:00:0{self.name[-1]}"
        setup = f"ip link set lo up; ip link set eth0 address {card} up"
        self.run("sh", "-ec", f"{setup}; ip address add {self.address}/24 dev eth0")
        with self._log.open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._agent = subprocess.Popen(self._inside(sys.executable, AGENT), text=True, **pipes)
        self.is_on = True

    def power_off(self, lose_disk=False):
        """The cable goes first, so that no connection is closed in an orderly way."""
        if self.is_on:
            ip("link", "delete", self._cable)
            self._outer.kill()
            self._outer.wait(), self._agent.wait(), self._init.wait()
        self.is_on = False
        if lose_disk:
            shutil.rmtree(self.disk, ignore_errors=True)

    def cut_off(self):
        ip("link", "set", self._cable, "nomaster")

    def reconnect(self):
        ip("link", "set", self._cable, "master", "switch")

    def call(self, function, *arguments, **options):
        """A function of agent.py, or a method of the live grid, on this host."""
        print(json.dumps([function, arguments, options]), file=self._agent.stdin, flush=True)
        answer, error = json.loads(self._agent.stdout.readline())
        if error:
            raise Failed(f"{self.name}: {error}")
        return answer

    def run(self, *command):
        done = subprocess.run(self._inside(*command), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _inside(self, *command):
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--uts", "--pid", "--mount"]
        settings = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "PEERGRID_STATE": STATE,
            "HOME": "/tmp",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": TOKEN,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        environment = [f"{name}={value}" for name, value in settings.items()]
        return [*enter, "env", "-i", "-C", "/tmp", *environment, *map(str, command)]


class Cluster:
    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "run make test-cluster"
        assert not AGENT.is_relative_to("/tmp"), "hosts have a /tmp of their own: move the checkout"
        ip("link", "add", "switch", "up", "type", "bridge")
        self.hosts = [Host(number, folder) for number in range(3)]

    @property
    def address(self):
        return f"{self.head.address}:6379"

    @property
    def workers(self):
        return [host for host in self.hosts if host is not self.head and host.is_on]

    def start(self, head, **options):
        """On the hosts that are on, in place of any Ray that they had."""
        self.head = head
        head.call("start_ray", head.address, None, **options)
        for host in self.workers:
            self.join(host)

    def join(self, host):
        host.call("start_ray", host.address, self.address)

    def close(self):
        for host in self.hosts:
            with suppress(psutil.Error):
                host.power_off(lose_disk=True)
        ip("link", "delete", "switch")
