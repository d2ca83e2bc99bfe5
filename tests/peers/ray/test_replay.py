"""The actor's own class, in this process: replays, and records that are held back."""

from dataclasses import replace

import pytest

from peergrid.peers.outcome import Actor
from peergrid.peers.ray import driver
from peergrid.peers.ray.host_actor import InputLog, SteppedHost
from peergrid.peers.simulation.windows import drive
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.setup.setup import set_up
from peergrid.topology.split import split
from tests.helpers import history_on


class ShortLivedHost:
    """It dies before its 2nd, 4th, 8th request and so on, and before the last."""

    def __init__(self, plan, index, refusals):
        self.actor, self.requests = Actor(list(plan.groups[index])), 0
        self._arguments = plan.for_host(index), index, InputLog()

    def start(self):
        self._host = SteppedHost(*self._arguments)

    def send(self, request):
        self.requests += 1
        if self.requests.bit_count() == 1 or request == driver.FINISH:
            self.start()
        self._answer = self._host.answer(request)
        self._arguments[2].add(request)

    def receive(self):
        return self._answer


@pytest.mark.parametrize("seed", range(2, 6))
def test_no_record_is_lost_or_repeated_when_hosts_are_rebuilt(seed, monkeypatch):
    monkeypatch.setattr(driver, "RemoteHost", ShortLivedHost)
    monkeypatch.setattr("peergrid.peers.ray.placement.living_nodes", dict)  # there is no Ray
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    monkeypatch.setattr("peergrid.peers.ray.host_actor.ROWS_PER_REPORT", 20)
    monkeypatch.setattr("peergrid.peers.ray.host_actor.BLOCK_BYTES", 200)
    setup = set_up(scenario := chaos_scenario(seed))
    plan = replace(setup.plan, groups=split([1] * len(setup.plan.grid.names), 3))
    recorder = Recorder(setup)
    outcome = drive(plan, driver.RayHosts(plan, recorder), recorder, lambda done: None)
    records = recorder.history(outcome.end).records.sort("peer", maintain_order=True)
    assert (records.collect().rows(), outcome.traffic) == history_on(scenario, 1)
