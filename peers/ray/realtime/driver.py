"""The driver of the `realtime` engine.

It starts the actors, watches for the end of the run, and collects their journals. It carries no
messages. Ray restarts an actor whose process dies, and the driver starts another if the actor's
node is lost.
"""

import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import wait
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError

from peergrid.peers.outcome import Actor, EngineError, Keep, Outcome, Progress, Traffic, Watcher
from peergrid.peers.plan import Plan
from peergrid.peers.ray.head_store import HeadStore
from peergrid.peers.ray.keepers import start_keeper
from peergrid.peers.ray.node_check import check_nodes
from peergrid.peers.ray.placement import LASTING, NodeKills, living_nodes, node_for, on_node
from peergrid.peers.records import ROW_BYTES
from peergrid.policies.model.timebase import SECOND
from .actor import RealTimeActor, RealTimeState, folder_of
from .clock import Timekeeper

WATCH_EVERY_SECONDS = 0.5
# The driver checks this often while the scenario's clock stands still.
STOPPED_WATCH_SECONDS = 0.05
# The user is warned if events run late, on average, by more than this share of `grid.threshold`. A
# threshold under ten seconds counts as ten seconds.
TOLERATED_LAG = 0.1
CLOSE_SECONDS = 3
_LOSSES = (RayActorError, ActorUnschedulableError)


class Actors:
    """The actors of a run, one for each host, and the keepers of their journals' copies."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._run_id = plan, secrets.token_hex(8)
        self._hosts = range(len(plan.groups))
        self.nodes = [node_for(plan, host) for host in self._hosts]
        self.notices: list[str] = []
        self._has_copies = plan.grid.settings.replicas > 0 and len(living_nodes()) > 1
        self._moves = [0] * len(self.nodes)
        self._keepers: dict[str, Any] = {}
        self._actors: list[Any] = []
        self._runs: list[Any] = []

    def start(self) -> None:
        self._start_keepers()
        for host in self._hosts:
            self._actors.append(self._new_actor(host))
        self.ask("meet", self._actors)
        self._runs = [actor.run.remote(self._actors) for actor in self._actors]

    def watch(self, seconds: float) -> None:
        """Waits a while, and replaces lost actors.

        An actor's `run` ends only with an error, or with the loss of its node.
        """
        for ended in ray.wait(self._runs, timeout=seconds)[0]:
            try:
                ray.get(ended)
            except _LOSSES as loss:
                self._move(self._runs.index(ended), loss)
        self._start_keepers()
        # This is done every time, since an actor that Ray has restarted knows only the actors with
        # which the run began.
        if any(self._moves):
            self._call_all(self._actors, "meet", self._actors)

    def ask(self, method: str, *arguments: object) -> list[Any]:
        """Calls a method of every actor, and replaces any that is lost before it answers."""
        answers: list[Any] = []
        for host, call in enumerate(self._call_all(self._actors, method, *arguments)):
            while len(answers) == host:
                try:
                    answers.append(ray.get(call))
                except _LOSSES as loss:
                    self._move(host, loss)
                    (call,) = self._call_all([self._actors[host]], method, *arguments)
        return answers

    def close(self) -> None:
        calls = self._call_all(self._actors, "discard")
        calls += self._call_all(self._keepers.values(), "leave", True)
        wait([call.future() for call in calls], CLOSE_SECONDS)
        for actor in (*self._actors, *self._keepers.values()):
            ray.kill(actor)
        HeadStore(self._run_id).clear()

    def _move(self, host: int, loss: Exception) -> None:
        """Starts a host again on another node, from a copy of its journal."""
        name = self._plan.grid.names[self._plan.groups[host][0]]
        if self.nodes[host] in living_nodes():
            raise EngineError(f"the actor of {name} cannot start: {loss}") from loss
        if not (self._has_copies and self._runs):
            raise EngineError(f"the node of {name} is lost, and its journal had no copy") from loss
        self.notices.append(f"the node of {name} was lost, and it went on from a copy elsewhere")
        self.nodes[host] = node_for(self._plan, host, has_moved=True)
        self._moves[host] += 1
        self._actors[host] = actor = self._new_actor(host)
        self._runs[host] = actor.run.remote(self._actors)

    def _new_actor(self, host: int) -> Any:
        actor_class = ray.remote(RealTimeActor).options(**LASTING, **on_node(self.nodes[host]))
        plan = self._plan.for_host(host)
        return actor_class.remote(plan, host, self._run_id, self._has_copies, self._moves[host])

    def _start_keepers(self) -> None:
        if not self._has_copies:
            return
        new = {node: facts for node, facts in living_nodes().items() if node not in self._keepers}
        check_nodes(new)
        for node in new:
            self._keepers[node] = start_keeper(self._run_id, node, folder_of(self._run_id), False)

    @staticmethod
    def _call_all(actors: Iterable[Any], method: str, *arguments: object) -> list[Any]:
        return [getattr(actor, method).remote(*arguments) for actor in actors]


def run_in_real_time(plan: Plan, keep: Keep, progress: Progress) -> Outcome:
    actors = Actors(plan)
    try:
        actors.start()
        end = _watch(plan, actors, progress)
        histories, states = zip(*actors.ask("history"), strict=True)
    finally:
        actors.close()
    for history in histories:
        keep(history)
    lag = _lag(states)
    real_kills = sum(state.real_kills for state in states)
    return Outcome(
        end,
        sum((state.traffic for state in states), Traffic()),
        [
            Actor(list(group), node, state.pids)
            for group, node, state in zip(plan.groups, actors.nodes, states, strict=True)
        ],
        actor_calls=sum(state.calls for state in states),
        real_kills=real_kills,
        unplanned_deaths=max(0, sum(len(state.pids) - 1 for state in states) - real_kills),
        lag=lag,
        notices=[*actors.notices, *lag_warnings(plan, lag)],
    )


def _watch(plan: Plan, actors: Actors, progress: Progress) -> int:
    """Watches the actors until the run is over or has stalled, and returns the time of its end."""
    node_kills, timekeeper = NodeKills(plan), Timekeeper(plan)
    seen = [0] * len(plan.groups)
    while True:
        actors.watch(
            min(WATCH_EVERY_SECONDS, timekeeper.seconds_until_stop() + STOPPED_WATCH_SECONDS)
        )
        node_kills.strike(asked := timekeeper.now(), actors.nodes)
        answers = actors.ask("progress_so_far", timekeeper.clock)
        if timekeeper.hear(asked, [answer and answer.next_time for answer in answers]):
            answers = actors.ask("progress_so_far", timekeeper.clock)
        if isinstance(progress, Watcher):
            for host, rows in enumerate(actors.ask("new_rows", seen)):
                seen[host] += len(rows) // ROW_BYTES
                progress.see(rows)
            progress.reach(asked)
        if not all(answers):
            continue
        still_open, outcomes, _, states = zip(*answers, strict=True)
        progress(sum(outcomes))
        if not any(still_open):
            return int(max(state.last_close for state in states))
        if asked > max(plan.last_input, *(s.active_until for s in states)) + plan.stall_limit:
            return asked


def _lag(states: Sequence[RealTimeState]) -> dict[str, float]:
    events = sum(state.lag.events for state in states)
    return {
        "mean": sum(state.lag.total for state in states) / max(events, 1) / SECOND,
        "max": max(state.lag.worst for state in states) / SECOND,
    }


def lag_warnings(plan: Plan, lag: dict[str, float]) -> list[str]:
    settings = plan.grid.settings
    tolerated = TOLERATED_LAG * max(settings.threshold / SECOND, 10)
    if lag["mean"] <= tolerated and lag["max"] <= settings.lease / SECOND / 2:
        return []
    return [
        f"events ran {lag['mean']:,.1f} s behind the scenario's clock on average, and "
        f"{lag['max']:,.0f} s at worst, which distorts the result: lower --time-scale"
    ]
