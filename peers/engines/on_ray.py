"""Hosts as Ray actors, stepped through virtual time.

The driver carries their messages and records unopened. It also keeps what it sent to each, so a
process that dies, by a fault's order or not, is replaced by one that replays the same inputs.
"""

import os
from collections.abc import Sequence
from typing import Any

import ray
from msgspec import msgpack
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError

from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport, Traffic
from peergrid.peers.simulation.host import start_host
from .outcome import Actor, EngineError, Keep, Outcome, Progress
from .placement import node_for, on_node
from .windows import Step, drive

MAX_DEATHS_IN_A_ROW = 20
_reports = msgpack.Decoder(StepReport)


class SteppedHost:
    """Lives in the actor."""

    def __init__(self, plan: Plan, index: int, inputs: Sequence[tuple[int, list[bytes]]]) -> None:
        self._host = start_host(plan, index)
        for until, batches in inputs:
            self._host.step(until, batches)

    def pid(self) -> int:
        return os.getpid()

    def step(self, until: int, batches: list[bytes]) -> bytes:
        return msgpack.encode(self._host.step(until, batches))

    def traffic(self) -> Traffic:
        return self._host.counters.traffic()


class RayHosts:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.actors = [Actor(list(group)) for group in plan.groups]
        self.calls = self.real_kills = self.unplanned_deaths = 0
        self._actor_class = ray.remote(SteppedHost)
        self._inputs: list[list[tuple[int, list[bytes]]]] = [[] for _ in plan.groups]
        self._handles: dict[int, Any] = {}
        self._pids: dict[int, Any] = {}  # asked for, and not yet collected

    def start(self) -> None:
        for host in range(len(self.plan.groups)):
            self._spawn(host)

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        answers = self._call_all([(host, ("step", until, inbox)) for host, until, inbox in steps])
        reports = [_reports.decode(answer) for answer in answers]
        for (host, until, inbox), report in zip(steps, reports, strict=True):
            self._inputs[host].append((until, inbox))
            if report.killed and len(self.plan.groups[host]) == 1:
                self.real_kills += 1
                self._spawn(host)
        return reports

    def traffic(self) -> list[Traffic]:
        return self._call_all([(host, ("traffic",)) for host in self._handles])

    def close(self) -> None:
        for handle in self._handles.values():
            ray.kill(handle)

    def _spawn(self, host: int) -> None:
        if host in self._handles:
            ray.kill(self._handles[host])
        node = self.actors[host].node = node_for(self.plan, host)
        arguments = self.plan.for_host(host), host, self._inputs[host]
        self._handles[host] = self._actor_class.options(**on_node(node)).remote(*arguments)
        self._pids[host] = self._call(host, "pid")

    def _call(self, host: int, method: str, *arguments: object) -> Any:
        return getattr(self._handles[host], method).remote(*arguments)

    def _call_all(self, calls: Sequence[tuple[int, tuple[Any, ...]]]) -> list[Any]:
        self.calls += len(calls)
        pending = [self._call(host, *call) for host, call in calls]
        return [self._answer(*call, sent) for call, sent in zip(calls, pending, strict=True)]

    def _answer(self, host: int, call: tuple[Any, ...], pending: Any) -> Any:
        for _ in range(MAX_DEATHS_IN_A_ROW):
            try:
                if host in self._pids:
                    self.actors[host].pids.append(ray.get(self._pids.pop(host)))
                return ray.get(pending)
            except (RayActorError, ActorUnschedulableError) as death:
                if getattr(death, "actor_init_failed", False):
                    raise EngineError(
                        f"an actor could not start. Is peergrid installed on every node?\n{death}"
                    ) from death
                last_death: RayError = death
            self.unplanned_deaths += 1
            self._spawn(host)
            pending = self._call(host, *call)
        name = self.plan.grid.names[self.plan.groups[host][0]]
        raise EngineError(f"the actor of {name} keeps dying: {last_death}")


def run_on_ray(plan: Plan, keep: Keep, progress: Progress) -> Outcome:
    hosts = RayHosts(plan)
    try:
        hosts.start()
        outcome = drive(plan, hosts, keep, progress)
    finally:
        hosts.close()
    counts = hosts.calls, hosts.real_kills, hosts.unplanned_deaths
    return Outcome(outcome.end, outcome.traffic, hosts.actors, *counts)
