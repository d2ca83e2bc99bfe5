"""The driver, which steps hosts through virtual time so that none gets a message from its past.

No message takes less than the grid's least latency. So a host may safely run until the earliest
time at which any other host could act, plus that latency. That span is the host's *window*.

For example, let the latency be 1, and let the next events of hosts A, B and C be at 10, 10.5 and
20. Nothing can reach A before 11.5, and nothing can reach the others before 11. So A runs until
11.5, and B runs until 11. C has no work in its window, and is not called. A host that sends a
message ends its window early, at the time when an answer could arrive.

The `inline` and `ray` engines share this driver, and differ only in where their hosts are.
"""

import gc
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import Protocol

from peergrid.peers.outcome import Keep, Outcome, Progress, Traffic, Watcher
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import NEVER
from .checks import Breach, stated_checks
from .counters import StepReport
from .host import Host, start_host

Step = tuple[int, int, list[bytes]]  # a host, the end of its window, and its messages
# This many peers take about 400 MB. Fewer are not worth a full collection, which adds up to 6% to
# the time of a run.
PEERS_WORTH_COLLECTING = 20_000
# `always` looks at every site after every event, which is too slow for a plain run of more sites.
MOST_SITES_CHECKED = 50


class Hosts(Protocol):
    """The hosts of a run, wherever they are."""

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        """Runs these hosts through their windows, perhaps in parallel."""

    def traffic(self) -> list[Traffic]: ...


def drive(
    plan: Plan, hosts: Hosts, keep: Keep, progress: Progress, trace: Keep | None = None
) -> Outcome:
    """Runs a plan to its end."""
    return next(filter(None, rounds(plan, hosts, keep, progress, trace)))


def rounds(
    plan: Plan, hosts: Hosts, keep: Keep, progress: Progress, trace: Keep | None = None
) -> Iterator[Outcome | None]:
    """Yields None after each round of steps, and at last the outcome.

    The run ends when no host has a job or an allocation open, or when it has stalled.
    """
    count, latency = len(plan.groups), plan.grid.topology.least_latency
    stall_limit = plan.stall_limit
    next_times = [plan.origin] * count
    # This holds the hosts in order of their next events. Its last entry stands for no host, and is
    # never due.
    queue = [*((plan.origin, host) for host in range(count)), (NEVER, count)]
    inboxes: list[list[bytes]] = [[] for _ in range(count)]
    is_open, outcomes = [True] * count, [0] * count
    open_hosts, done = count, 0
    active_until, last_close = plan.last_input, 0
    watcher = progress if isinstance(progress, Watcher) else None
    # No host runs past this time until a watcher has heard that it was reached.
    pause = plan.origin if watcher else NEVER
    while True:
        # Both limits depend on the history alone, so the run ends at the same time however its
        # peers are divided among hosts.
        limit = active_until + stall_limit if open_hosts else last_close + latency
        earliest, earliest_host = queue[0]
        if earliest >= limit or earliest == NEVER:
            break
        if watcher:
            while earliest >= pause:
                pause = watcher.reach(pause)
            limit = min(limit, pause)
        # The second earliest host bounds the earliest one's window, and the earliest bounds the
        # windows of all the others.
        steps = [(earliest_host, min(limit, queue[1][0] + latency), inboxes[earliest_host])]
        until = min(limit, earliest + latency)
        while queue[len(steps)][0] < until:
            host = queue[len(steps)][1]
            steps.append((host, until, inboxes[host]))
        del queue[: len(steps)]
        reports = hosts.step(steps)
        # Each host that has run goes back into the queue, and its report is added to the totals.
        for (host, _, _), report in zip(steps, reports, strict=True):
            inboxes[host], next_times[host] = [], report.next_time
            insort(queue, (report.next_time, host))
            if report.active_until > active_until:
                active_until = report.active_until
            if report.last_close > last_close:
                last_close = report.last_close
            if is_open[host] != (report.open != 0):
                is_open[host] = not is_open[host]
                open_hosts += 1 if is_open[host] else -1
            if report.history:
                keep(report.history)
                if watcher:
                    watcher.see(report.history)
            if trace and report.trace:
                trace(report.trace)
            if report.outcomes != outcomes[host]:
                done += report.outcomes - outcomes[host]
                outcomes[host] = report.outcomes
                progress(done)
        # A message may bring its receiver's next event forward.
        for report in reports:
            for host, arrival, batch in report.batches:
                inboxes[host].append(batch)
                if arrival < next_times[host]:
                    del queue[bisect_left(queue, (next_times[host], host))]
                    insort(queue, (arrival, host))
                    next_times[host] = arrival
        yield None
    traffic = sum(hosts.traffic(), Traffic())
    yield Outcome(limit if open_hosts else last_close, traffic)


class LocalHosts:
    """Hosts in the calling process, which take their turns one after another."""

    def __init__(self, plan: Plan) -> None:
        self.hosts = [start_host(plan, index) for index in range(len(plan.groups))]

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        return [self.hosts[host].step(until, batches) for host, until, batches in steps]

    def traffic(self) -> list[Traffic]:
        return [host.counters.traffic() for host in self.hosts]


def run_inline(
    plan: Plan, keep: Keep, progress: Progress = lambda done: None, trace: Keep | None = None
) -> Outcome:
    if stated_checks(plan.grid) and len(plan.groups) == 1:
        outcome = _run_checked(plan, keep, progress, trace)
    else:
        outcome = drive(plan, LocalHosts(plan), keep, progress, trace)
    # Peers are full of cycles, so they would stay in memory while the results are built.
    if len(plan.grid.names) >= PEERS_WORTH_COLLECTING:
        gc.collect()
    return outcome


def _run_checked(plan: Plan, keep: Keep, progress: Progress, trace: Keep | None) -> Outcome:
    """Runs with the protocol's own checks. It goes on past a breach, so as to have a result."""
    hosts, breaches = LocalHosts(plan), list[Breach]()
    [host] = hosts.hosts
    assert isinstance(host, Host)
    is_small = len(plan.grid.sites) <= MOST_SITES_CHECKED
    names = [name for name in stated_checks(plan.grid) if is_small or name != "always"]
    host.check(names, breaches.append)
    outcome = drive(plan, hosts, keep, progress, trace)
    host.check_end(outcome.end, lambda until: host.step(until, ()))
    outcome.checked, outcome.breaches = names, [breach.text for breach in breaches]
    return outcome
