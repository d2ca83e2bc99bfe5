"""The actors of one run on the `ray` engine, and the work that they do besides simulating.

An actor takes most of a second to start. So the pool keeps those that are idle, and the same
processes draw the jobs, run the hosts and sum up the run. It also starts *spares*, which wait to
replace the actors that a fault will kill.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import (
    ActorUnschedulableError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayTaskError,
)

from peergrid.peers.critical_path import CriticalPath
from peergrid.peers.outcome import Call, EngineError
from .host_actor import HostActor
from .placement import checked, node_with, on_node

DEATHS = (RayActorError, ActorUnschedulableError, OutOfMemoryError, ObjectLostError)
MAX_DEATHS_IN_A_ROW = 20
_actor_class: Any = ray.remote(HostActor)


class ActorPool:
    """Starts actors on the nodes that it is asked for, and ends the idle ones when it closes."""

    def __init__(self) -> None:
        self.path = CriticalPath()  # All the work of the pool's actors is added to this.
        self.unplanned_deaths = 0
        # The driver spent this much CPU time while the actors worked on without waiting for it.
        self.seconds_beside = 0.0
        self._idle: defaultdict[str, list[Any]] = defaultdict(list)

    def take(self, node: str) -> Any:
        """Returns an idle or a new actor, which the caller must kill or give back."""
        self.keep_spares(node, 1)
        return self._idle[node].pop(0)

    def give_back(self, node: str, actor: Any) -> None:
        self._idle[node].append(actor)

    def keep_spares(self, node: str, count: int) -> None:
        """Starts actors on a node until this many are idle there, without waiting for them."""
        while len(self._idle[node]) < count:
            self._idle[node].append(_actor_class.options(**on_node(node)).remote())

    def close(self) -> None:
        while self._idle:
            for actor in self._idle.popitem()[1]:
                ray.kill(actor)

    def share(self, value: object) -> Any:
        """Packs a value once, for use as an argument of several calls."""
        return ray.put(value)

    def map(self, calls: Sequence[Call]) -> list[Any]:
        """Makes the calls at the same time, each in an actor of its own, and returns their values.

        A call is made again if its actor dies. An error that a call raises is raised here.
        """
        running = [self._begin(turn, call) for turn, call in enumerate(calls)]
        try:
            answers = [self._wait(running, turn, call) for turn, call in enumerate(calls)]
        finally:
            for node, actor, _ in running:
                self.give_back(node, actor)
        self.path.add([seconds for _, seconds in answers])
        return [value for value, _ in answers]

    def count_death(self, loss: BaseException, in_a_row: int, whose: str) -> None:
        """Notes that an actor has died, and raises EngineError if another would fare no better."""
        if getattr(loss, "actor_init_failed", False):
            raise EngineError(f"an actor could not start: {loss}") from loss
        self.unplanned_deaths += 1
        if in_a_row >= MAX_DEATHS_IN_A_ROW:
            raise EngineError(f"the actor {whose} keeps dying: {loss}")

    def _begin(self, turn: int, call: Call) -> tuple[str, Any, Any]:
        actor = self.take(node := checked(node_with({}, "the run", turn)))
        return node, actor, actor.call.remote(call[0], *call[1])

    def _wait(self, running: list[tuple[str, Any, Any]], turn: int, call: Call) -> Any:
        deaths = 0
        while True:
            try:
                return ray.get(running[turn][2])
            except RayTaskError as error:
                raise error.cause from error
            except DEATHS as loss:
                deaths += 1
                self.count_death(loss, deaths, "that draws jobs or sums up the run")
                ray.kill(running[turn][1])
                running[turn] = self._begin(turn, call)
