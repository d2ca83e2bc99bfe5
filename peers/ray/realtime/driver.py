"""Starts the real-time actors, watches for the end, and collects their journals."""

from collections.abc import Sequence

from peergrid.peers.plan import Plan
from peergrid.peers.ray.node_kills import NodeKills
from peergrid.peers.simulation.counters import Traffic
from peergrid.peers.simulation.outcome import Actor, Keep, Outcome, Progress
from peergrid.policies.model.timebase import SECOND
from .clock import Timekeeper
from .fleet import Fleet
from .peers import RealTimeState

WATCH_EVERY_SECONDS = 0.5
STOPPED_WATCH_SECONDS = 0.05  # while the clock stands still
TOLERATED_LAG = 0.1  # of the threshold, or of ten seconds if that is more


def run_in_real_time(plan: Plan, keep: Keep, progress: Progress) -> Outcome:
    fleet = Fleet(plan)
    try:
        fleet.start()
        end = _watch(plan, fleet, progress)
        histories, states = zip(*fleet.ask("history"), strict=True)
    finally:
        fleet.close()
    for history in histories:
        keep(history)
    real_kills = sum(state.real_kills for state in states)
    return Outcome(
        end,
        sum((state.traffic for state in states), Traffic()),
        [
            Actor(list(group), node, state.pids)
            for group, node, state in zip(plan.groups, fleet.nodes, states, strict=True)
        ],
        actor_calls=sum(state.calls for state in states),
        real_kills=real_kills,
        unplanned_deaths=max(0, sum(len(state.pids) - 1 for state in states) - real_kills),
        lag=(lag := _lag(states)),
        notices=[*fleet.notices, *lag_warnings(plan, lag)],
    )


def _watch(plan: Plan, fleet: Fleet, progress: Progress) -> int:
    """Returns the time at which the run ended."""
    node_kills, keeper = NodeKills(plan), Timekeeper(plan)
    while True:
        fleet.watch(min(WATCH_EVERY_SECONDS, keeper.seconds_until_stop() + STOPPED_WATCH_SECONDS))
        node_kills.strike(asked := keeper.now(), fleet.nodes)
        answers = fleet.ask("progress_so_far", keeper.clock)
        if keeper.hear(asked, [answer and answer.next_time for answer in answers]):
            answers = fleet.ask("progress_so_far", keeper.clock)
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
