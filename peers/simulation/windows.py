"""Steps hosts through virtual time, so that no host ever gets a message from its past.

No message takes less than the least latency. So a host may run until the earliest time at
which any other could act, plus that latency. Only hosts with work in their window are called.

Hosts in the calling process.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import Protocol

from peergrid.peers.outcome import Keep, Outcome, Progress, Traffic
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import NEVER
from .counters import StepReport
from .host import start_host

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
    # The hosts in order of those times. The last entry is no host, and is never due.
    line = [*((plan.origin, host) for host in range(count)), (NEVER, count)]
    inboxes: list[list[bytes]] = [[] for _ in range(count)]
    is_open, outcomes = [True] * count, [0] * count
    open_hosts, done = count, 0
    active_until, last_close = plan.last_input, 0
    while True:
        # Both limits depend on the history alone, so every split of the grid stops alike.
        limit = active_until + stall_limit if open_hosts else last_close + latency
        first, leader = line[0]
        if first >= limit or first == NEVER:
            break
        steps = [(leader, min(limit, line[1][0] + latency), inboxes[leader])]
        until = min(limit, first + latency)
        while line[len(steps)][0] < until:
            host = line[len(steps)][1]
            steps.append((host, until, inboxes[host]))
        del line[: len(steps)]
        reports = hosts.step(steps)
        for (host, _, _), report in zip(steps, reports, strict=True):
            inboxes[host], next_times[host] = [], report.next_time
            insort(line, (report.next_time, host))
            if report.active_until > active_until:
                active_until = report.active_until
            if report.last_close > last_close:
                last_close = report.last_close
            if is_open[host] != (report.open != 0):
                is_open[host] = not is_open[host]
                open_hosts += 1 if is_open[host] else -1
            if report.history:
                keep(report.history)
            if report.outcomes != outcomes[host]:
                done += report.outcomes - outcomes[host]
                outcomes[host] = report.outcomes
                progress(done)
        for report in reports:
            for host, arrival, batch in report.batches:
                inboxes[host].append(batch)
                if arrival < next_times[host]:
                    del line[bisect_left(line, (next_times[host], host))]
                    insort(line, (arrival, host))
                    next_times[host] = arrival
        yield None
    traffic = sum(hosts.traffic(), Traffic())
    yield Outcome(limit if open_hosts else last_close, traffic)


class LocalHosts:
    def __init__(self, plan: Plan) -> None:
        self.hosts = [start_host(plan, index) for index in range(len(plan.groups))]

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        return [self.hosts[host].step(until, batches) for host, until, batches in steps]

    def traffic(self) -> list[Traffic]:
        return [host.counters.traffic() for host in self.hosts]


def run_inline(plan: Plan, keep: Keep, progress: Progress = lambda done: None) -> Outcome:
    return drive(plan, LocalHosts(plan), keep, progress)
