"""Steps hosts through virtual time, so that no host ever gets a message from its past.

No message takes less than the least latency. So a host may run until the earliest time at
which any other could act, plus that latency. Only hosts with work in their window are called.
"""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import Protocol

from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport, Traffic
from peergrid.policies.timebase import NEVER
from .outcome import Keep, Outcome, Progress

Step = tuple[int, int, list[bytes]]  # host, until, messages for it


class Hosts(Protocol):
    def step(self, steps: Sequence[Step]) -> list[StepReport]: ...

    def traffic(self) -> list[Traffic]: ...


def drive(plan: Plan, hosts: Hosts, keep: Keep, progress: Progress) -> Outcome:
    return next(filter(None, rounds(plan, hosts, keep, progress)))


def rounds(plan: Plan, hosts: Hosts, keep: Keep, progress: Progress) -> Iterator[Outcome | None]:
    """Yields None after each round of steps, and at last the outcome."""
    count, latency = len(plan.groups), plan.grid.topology.least_latency
    stall_limit = plan.stall_limit
    next_times = [plan.origin] * count
    inboxes: list[list[bytes]] = [[] for _ in range(count)]
    latest: dict[int, StepReport] = {}
    active_until, last_close = plan.last_input, 0
    is_settled = False
    while True:
        # Both limits depend on the history alone, so every split of the grid stops alike.
        limit = last_close + latency if is_settled else active_until + stall_limit
        first, second = [*nsmallest(2, next_times), NEVER][:2]
        if first >= limit:
            break
        steps = []
        for host, time in enumerate(next_times):
            until = min(limit, (second if time == first else first) + latency)
            if time < until:
                steps.append((host, until, inboxes[host]))
                inboxes[host] = []
        reports = hosts.step(steps)
        for (host, _, _), report in zip(steps, reports, strict=True):
            next_times[host], latest[host] = report.next_time, report
            active_until = max(active_until, report.active_until)
            last_close = max(last_close, report.last_close)
            keep(report.history)
        for report in reports:
            for host, arrival, batch in report.batches:
                inboxes[host].append(batch)
                next_times[host] = min(next_times[host], arrival)
        is_settled = not any(report.open for report in latest.values())
        progress(sum(report.outcomes for report in latest.values()))
        yield None
    traffic = sum(hosts.traffic(), Traffic())
    yield Outcome(last_close if is_settled else limit, traffic)
