"""Starts the real-time actors, watches for the end, and collects their journals."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError

from peergrid.peers.engines.outcome import Actor, EngineError, Keep, Outcome, Progress
from peergrid.peers.engines.placement import node_for, on_node
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import Traffic
from peergrid.policies.timebase import SECOND
from .actor import RealTimeActor
from .host import RealTimeState, ScaledClock

WATCH_EVERY_SECONDS = 0.5
HEAD_START_SECONDS = 0.3  # for every actor to have the clock before it starts
TOLERATED_LAG = 0.1  # of the threshold, or of ten seconds if that is more


def run_in_real_time(plan: Plan, keep: Keep, progress: Progress) -> Outcome:
    actor_class = ray.remote(max_restarts=-1, max_task_retries=-1)(RealTimeActor)
    run_id = secrets.token_hex(8)
    nodes = [node_for(plan, host) for host in range(len(plan.groups))]
    actors: list[Any] = []
    try:
        for host, node in enumerate(nodes):
            arguments = plan.for_host(host), host, run_id
            actors.append(actor_class.options(**on_node(node)).remote(*arguments))
        ray.get(_call_all(actors, "ready"))
        clock = ScaledClock(time.time() + HEAD_START_SECONDS, plan.origin, plan.time_scale)
        end = _watch(plan, actors, clock, progress)
        histories, states = zip(*ray.get(_call_all(actors, "history")), strict=True)
    except (RayActorError, ActorUnschedulableError) as error:
        raise EngineError(
            "an actor cannot be restarted. Either its node is lost, and its journal with it, "
            f"or peergrid is not installed there.\n{error}"
        ) from error
    finally:
        ray.wait(_call_all(actors, "discard"), num_returns=len(actors), timeout=3)
        for actor in actors:
            ray.kill(actor)
    for history in histories:
        keep(history)
    real_kills = sum(state.real_kills for state in states)
    return Outcome(
        end,
        sum((state.traffic for state in states), Traffic()),
        [
            Actor(list(group), node, state.pids)
            for group, node, state in zip(plan.groups, nodes, states, strict=True)
        ],
        actor_calls=sum(state.calls for state in states),
        real_kills=real_kills,
        unplanned_deaths=max(0, sum(len(state.pids) - 1 for state in states) - real_kills),
        lag=(lag := _lag(states)),
        notices=lag_warnings(plan, lag),
    )


def _call_all(actors: Sequence[Any], method: str, *arguments: object) -> list[Any]:
    return [getattr(actor, method).remote(*arguments) for actor in actors]


def _watch(plan: Plan, actors: Sequence[Any], clock: ScaledClock, progress: Progress) -> int:
    """Returns the time at which the run ended."""
    runs = _call_all(actors, "run", clock, actors)
    while True:
        failed, _ = ray.wait(runs, timeout=WATCH_EVERY_SECONDS)
        ray.get(failed)  # `run` ends only with an error
        asked = clock.now()
        answers = ray.get(_call_all(actors, "progress_so_far"))
        if not all(answers):
            continue
        still_open, outcomes, states = zip(*answers, strict=True)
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
