"""One trial of a calibration: it simulates a site's jobs, and gives up if that is too much work.

Wrong settings can make a queue so long that the simulation takes hours. The work is counted and not
timed, so that the same trials are given up on any computer. `replay` is a Ray task, so this module
imports little.
"""

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.grid import SiteSpec
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.host import Host

_EVENTS_AT_ONCE = 32


def replay(plan: Plan, site: int, until: int, effort: float) -> pl.Series | None:
    """Return each job's start time, which is null if the job has not started by `until`.

    The result is None if the simulation takes more than `effort`, in the units of
    `effort_of_a_pass`.
    """
    host, spec = Host(plan, 0), plan.grid.sites[site]
    host.begin()
    events, history = host.events, host.counters.history
    starts: list[int | None] = [None] * len(plan.runtimes)
    waiting: set[int] = set()
    running: set[int] = set()
    concluded = 0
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
        effort -= _EVENTS_AT_ONCE * effort_of_a_pass(spec, len(waiting), len(running))
        if effort < 0:
            return None
    return pl.Series(starts, dtype=pl.Int64)


def effort_of_a_pass(site: SiteSpec, waiting: float, running: float) -> float:
    """Estimate the work of one scheduling pass, as the number of jobs that it looks at.

    Each reservation looks at the jobs that are already in the plan, so it costs more as the plan
    grows.
    """
    rules = site.rules
    reserved = min(waiting, rules.reservations_a_pass)
    planning = reserved * (2 + (reserved + running) / 50)
    looking = waiting / 20 if rules.are_basic else waiting + running
    return 5 * planning + 2 * looking if site.machine.named_nodes else planning + looking
