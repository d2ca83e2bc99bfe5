"""One trial of a calibration: it simulates a site's jobs, and gives up if that is too much work.

Wrong settings can make a queue so long that the simulation takes hours. The work is counted and not
timed, so that the same trials are given up on any computer. `replay` is a Ray task, so this module
imports little.
"""

from typing import NamedTuple

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.grid import SiteSpec
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.host import Host

_EVENTS_AT_ONCE = 32
# A unit of effort is about a microsecond. The first number is the effort of an event when no job is
# waiting. The second is how many jobs the scheduler can look at in one unit.
_EFFORT_OF_AN_EVENT, _LOOKS_IN_A_UNIT = 30, 20


class Replay(NamedTuple):
    # This has each job's start time, which is null if the job had not started by the trial's end.
    # It is None if the trial was given up.
    starts: pl.Series | None
    effort: float


def replay(plan: Plan, site: int, until: int, most_effort: float) -> Replay:
    """Simulate up to the time `until`, unless that takes more than `most_effort`."""
    host, spec = Host(plan, 0), plan.grid.sites[site]
    host.begin()
    events, history = host.events, host.counters.history
    starts: list[int | None] = [None] * len(plan.runtimes)
    waiting: set[int] = set()
    running: set[int] = set()
    concluded, effort = 0, 0.0
    while concluded < len(starts):
        events.until = min(until, max(events.active_until, plan.last_input) + plan.stall_limit)
        if events.next_time >= events.until:
            break
        events.run(_EVENTS_AT_ONCE)
        for time, kind, _, job, *_ in r.unpack_rows(history.take()):
            if kind == r.Accepted.kind:
                waiting.add(job)
            elif kind == r.Started.kind:
                starts[job] = time
                waiting.discard(job)
                running.add(job)
            elif kind == r.Concluded.kind:
                waiting.discard(job)
                running.discard(job)
                concluded += 1
        effort += _EVENTS_AT_ONCE * effort_of_a_pass(spec, len(waiting), len(running))
        if effort > most_effort:
            return Replay(None, effort)
    return Replay(pl.Series(starts, dtype=pl.Int64), effort)


def effort_of_a_pass(site: SiteSpec, waiting: float, running: float) -> float:
    """Estimate the work of one event and its scheduling pass, from the jobs that the pass looks at.

    Each reservation looks at the jobs that are already in the plan, so it costs more as the plan
    grows.
    """
    rules = site.rules
    reserved = min(waiting, rules.reservations_a_pass)
    planning = reserved * (2 + (reserved + running) / 50)
    looking = waiting / 20 if rules.are_basic else waiting + running
    if site.machine.named_nodes:
        return 2 * _EFFORT_OF_AN_EVENT + (5 * planning + 2 * looking) / _LOOKS_IN_A_UNIT
    return _EFFORT_OF_AN_EVENT + (planning + looking) / _LOOKS_IN_A_UNIT
