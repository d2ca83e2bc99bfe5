"""Hosts as Ray actors, stepped through virtual time. The driver carries their messages unopened."""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace

from msgspec import msgpack

from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport, Traffic
from peergrid.peers.simulation.outcome import Keep, Outcome, Progress
from peergrid.peers.simulation.windows import Step, drive
from .host_actor import FINISH
from .node_kills import NodeKills
from .remote_host import RemoteHost

STOP_SECONDS = 2
_encode = msgpack.Encoder().encode
_decode_report = msgpack.Decoder(StepReport).decode
_decode_finish = msgpack.Decoder(tuple[Traffic, bytes]).decode


class RayHosts:
    def __init__(self, plan: Plan, keep: Keep) -> None:
        self._keep = keep
        self.refusals: list[str] = []
        self.hosts = [RemoteHost(plan, index, self.refusals) for index in range(len(plan.groups))]
        self.calls = self.real_kills = 0
        self._node_kills = NodeKills(plan)

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        self.calls += len(steps)
        for index, until, batches in steps:
            self.hosts[index].send(_encode((until, batches)))
        reports = []
        for index, _, _ in steps:
            host = self.hosts[index]
            reports.append(report := _decode_report(host.receive()))
            if report.killed and len(host.actor.peers) == 1:
                self.real_kills += 1
                host.start()
        if self._node_kills.coming:
            self._node_kills.strike(steps[0][1] - 1, [host.actor.node for host in self.hosts])
        return reports

    def traffic(self) -> list[Traffic]:
        """This also keeps the records that hosts have held back."""
        self.calls += len(self.hosts)
        for host in self.hosts:
            host.send(FINISH)
        answers = [_decode_finish(host.receive()) for host in self.hosts]
        self._keep(b"".join(history for _, history in answers))
        return [traffic for traffic, _ in answers]

    def close(self) -> None:
        for host in self.hosts:
            host.stop()
        # Ray should not have to call us back while it shuts down.
        wait([host.serving for host in self.hosts if host.serving], STOP_SECONDS)


def run_on_ray(plan: Plan, keep: Keep, progress: Progress) -> Outcome:
    remote = RayHosts(plan, keep)
    try:
        for host in remote.hosts:
            host.start()
        outcome = drive(plan, remote, keep, progress)
    finally:
        remote.close()
    return replace(
        outcome,
        actors=[host.actor for host in remote.hosts],
        actor_calls=remote.calls,
        real_kills=remote.real_kills,
        unplanned_deaths=sum(host.unplanned_deaths for host in remote.hosts),
        notices=[
            f"no socket reached the actor of {refusal}, so Ray's calls carried the windows. "
            "The result is the same, but slower to get: let the driver reach the nodes' ports"
            for refusal in remote.refusals
        ],
    )
