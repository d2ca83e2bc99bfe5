"""The driver of the `ray` engine, which runs each host of a simulation as a Ray actor.

A *host* simulates some of the grid's peers. Hosts run through one *window* at a time, which is a
span of simulated time in which no other host can affect them.

If most hosts have work in each window, they exchange their messages directly: see `mesh.py`.
Otherwise the driver calls only the hosts that have work, and passes their messages on without
decoding them.

An actor's process may die, either because the scenario kills it or by accident. The driver then
gives the host a new process, which replays all the requests that the dead one had answered. So a
death changes nothing in the result.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace

from msgspec import msgpack

from peergrid.peers.critical_path import SECONDS_PER_EXCHANGE
from peergrid.peers.outcome import Keep, Outcome, Progress, Traffic
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport
from peergrid.peers.simulation.windows import Step, drive
from .mesh_driver import MeshDriver
from .placement import NodeKills
from .pool import ActorPool
from .remote_host import RemoteHost
from .stepped_host import FINISH, Stepped

STOP_SECONDS = 2
# Kills may follow each other faster than a process starts, so one spare is not enough.
SPARES_PER_NODE = 2
_encode = msgpack.Encoder().encode
_decode_stepped = msgpack.Decoder(Stepped).decode
_decode_finish = msgpack.Decoder(tuple[Traffic, bytes]).decode


def run_on_ray(
    plan: Plan, pool: ActorPool, keep: Keep, progress: Progress, trace: Keep | None = None
) -> Outcome:
    """Runs a plan in actors of the pool, and gives them back afterwards."""
    common, failures = pool.share(replace(plan, submissions={})), list[str]()
    hosts = [RemoteHost(plan, index, pool, common, failures) for index in range(len(plan.groups))]
    mesh, outcome = MeshDriver(hosts, pool, keep, progress, trace), None
    try:
        # Only the driver can hold a run back for a watcher.
        if plan.is_mesh and not plan.is_watched:
            outcome = mesh.run()
        if outcome is None:
            remote = RayHosts(plan, hosts, pool, keep)
            outcome = drive(plan, remote, keep, progress, trace)
            outcome.actor_calls, outcome.real_kills = remote.calls, remote.real_kills
        for host in hosts:
            host.release()
    finally:
        for host in hosts:
            host.stop()
        # Wait for the actors' `serve` calls to end, so that Ray need not run their callbacks while
        # it shuts down.
        wait([host.serving for host in hosts if host.serving], STOP_SECONDS)
    outcome.actors = [host.actor for host in hosts]
    outcome.notices = mesh.notices + [
        f"no socket reached the actor of {failure}, so Ray's calls carried the windows. "
        "The result is the same, but slower to get: let the driver reach the nodes' ports"
        for failure in failures
    ]
    return outcome


class RayHosts:
    """The `Hosts` that `windows.drive` steps. All the hosts of a round work in parallel."""

    def __init__(
        self, plan: Plan, hosts: Sequence[RemoteHost], pool: ActorPool, keep: Keep
    ) -> None:
        self._hosts, self._pool, self._keep = hosts, pool, keep
        self.calls = self.real_kills = 0
        self._node_kills = NodeKills(plan)
        self._kills_to_come = plan.real_kills
        for host in hosts:
            host.start_over()
        self._keep_spares()

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        self.calls += len(steps)
        for index, until, batches in steps:
            self._hosts[index].send(_encode((until, batches)))
        answers = []
        for index, _, _ in steps:
            host = self._hosts[index]
            answers.append(answer := _decode_stepped(host.receive()))
            host.drop_repeats(answer.report)
            if answer.report.killed and len(host.actor.peers) == 1:
                self.real_kills += 1
                self._kills_to_come[index] -= 1
                host.start()
                self._keep_spares()
        self._pool.path.add([answer.seconds for answer in answers], SECONDS_PER_EXCHANGE)
        if self._node_kills.coming:
            self._node_kills.strike(steps[0][1] - 1, [host.actor.node for host in self._hosts])
        return [answer.report for answer in answers]

    def traffic(self) -> list[Traffic]:
        """Asks each host for its message counts, and for the history that it has not yet sent."""
        self.calls += len(self._hosts)
        for host in self._hosts:
            host.send(FINISH)
        answers = [_decode_finish(host.receive()) for host in self._hosts]
        for _, history in answers:
            self._keep(history)
        return [traffic for traffic, _ in answers]

    def _keep_spares(self) -> None:
        by_node = Counter[str]()
        for index, kills in (+self._kills_to_come).items():
            by_node[self._hosts[index].actor.node] += kills
        for node, kills in by_node.items():
            self._pool.keep_spares(node, min(kills, SPARES_PER_NODE))
