"""The actors' own classes, in this process: replays, meshes, and records that are held back."""

import gc
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from peergrid.peers.critical_path import CriticalPath
from peergrid.peers.ray import driver
from peergrid.peers.ray.channel import Channel
from peergrid.peers.ray.mesh import run_in_mesh
from peergrid.peers.ray.mesh_driver import MeshDriver
from peergrid.peers.ray.remote_host import RemoteHost
from peergrid.peers.ray.stepped_host import FINISH, InputLog, SteppedHost
from peergrid.peers.simulation.windows import drive
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.setup.setup import set_up
from peergrid.topology.split import split
from tests.helpers import history_on


class ShortLivedHost(RemoteHost):
    """It dies before its 2nd, 4th, 8th request and so on, and before the last."""

    requests = 0

    def start(self):
        plan = self._plan.for_host(self._index)
        self._host = SteppedHost(plan, self._index, self._inputs)

    def send(self, request):
        self.requests += 1
        if self.requests.bit_count() == 1 or request == FINISH:
            self.start()
        self._answer = self._host.answer(request)
        self._inputs.add(request)

    def receive(self):
        return self._answer


class ThreadHost(RemoteHost):
    """A host of a mesh in a thread. The first host dies in each of its first two tries."""

    def start(self):
        self._host = SteppedHost(self._plan.for_host(self._index), self._index, InputLog())
        step, steps = self._host.step, iter(range(10**9))
        fatal = {0: 3, 1: 12}.get(self._pool.deaths) if self._index == 0 else None
        self._host.step = lambda *window: 1 / (next(steps) != fatal) and step(*window)

    def connect(self, key, is_mesh):
        ours, theirs = map(Channel, socket.socketpair())

        def serve():
            with theirs:
                run_in_mesh(self._host, theirs, "127.0.0.1", key)

        self._pool.threads.submit(serve)
        return self._pool.stack.enter_context(ours)

    def note_loss(self, loss):
        self._pool.deaths += 1


@pytest.fixture(params=range(2, 6))
def case(request, monkeypatch):
    """A chaos scenario, its plan on three hosts, and a recorder."""
    monkeypatch.setattr("peergrid.peers.ray.placement.living_nodes", dict)  # there is no Ray
    monkeypatch.setattr("peergrid.peers.ray.mesh_driver.address_of", lambda _: "127.0.0.1")
    monkeypatch.setattr("peergrid.peers.ray.stepped_host.ROWS_PER_REPORT", 20)
    monkeypatch.setattr("peergrid.peers.ray.stepped_host.BLOCK_BYTES", 200)
    setup = set_up(scenario := chaos_scenario(request.param))
    plan = replace(setup.plan, groups=split([1] * len(setup.plan.grid.names), 3))
    return scenario, plan, Recorder(setup)


def assert_same_as_on_one_host(scenario, recorder, outcome):
    records = recorder.history(outcome.end).records.sort("peer", maintain_order=True)
    assert (records.collect().rows(), outcome.traffic) == history_on(scenario, 1)


def test_no_record_is_lost_or_repeated_when_hosts_are_rebuilt(case):
    scenario, plan, recorder = case
    pool = SimpleNamespace(path=CriticalPath(), keep_spares=lambda *_: None)
    hosts = [ShortLivedHost(plan, index, pool, None, []) for index in range(len(plan.groups))]
    remote = driver.RayHosts(plan, hosts, pool, recorder)
    outcome = drive(plan, remote, recorder, lambda done: None)
    assert_same_as_on_one_host(scenario, recorder, outcome)


def test_no_record_is_lost_or_repeated_when_a_mesh_starts_again(case):
    scenario, plan, recorder = case
    with ThreadPoolExecutor(3) as threads, ExitStack() as stack:
        pool = SimpleNamespace(path=CriticalPath(), deaths=0, threads=threads, stack=stack)
        pool.seconds_beside = 0.0
        hosts = [ThreadHost(plan, index, pool, None, []) for index in range(len(plan.groups))]
        outcome = MeshDriver(hosts, pool, recorder, lambda done: None, None).run()
    gc.enable()  # Each step turns it off and on, so steps in threads may leave it off.
    assert pool.deaths == 2
    assert_same_as_on_one_host(scenario, recorder, outcome)
