"""The driver, which steps hosts through virtual time so that none gets a message from its past.

The *lookahead* between two hosts is the least time in which one can affect the other, directly or
through others. A host may safely run until some other host could affect it, which is at that host's
next event plus their lookahead. That span is the host's *window*.

For example, let hosts A and B be 1 apart, and C be 50 from both. Let their next events be at 10, 20
and 30. Then A runs until 21, and C runs until 60. B has no work before 11, and is not called. A
host that sends a message ends its window early, at the time when an answer could arrive.

Three more rules shorten windows:

- No host may run past the end of the run, or the counts of messages would depend on the hosts. The
  run ends one least latency of the grid after its last job or allocation has closed. A host that
  has one open is safe, and stops itself when it has none left. Any other host runs only as far as
  the run is sure to last.
- The news that a fault has struck a role reaches every host in the grid's least latency. So all
  hosts wait for each other at those times.
- A window that is under twice the host's least lookahead is cut to that lookahead. Two busy hosts
  would otherwise leapfrog, with only one of them at work in each round.

`rounds` depends on the plan and the hosts' reports alone, and never looks inside a batch of
messages. So processes that each run it on the same reports agree on every window. The `inline` and
`ray` engines share it, and differ only in where their hosts are.
"""

import gc
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Protocol

from peergrid.peers.outcome import Keep, Outcome, Progress, Traffic, Watcher
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import NEVER
from .checks import Breach, stated_checks
from .counters import StepReport
from .host import Host, start_host
from .roles import times_of_news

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
    latency, stall_limit = plan.grid.topology.least_latency, plan.stall_limit
    windows = _Windows(plan)
    next_times, inboxes, open_hosts = windows.next_times, windows.inboxes, windows.open_hosts
    outcomes, done = [0] * len(plan.groups), 0
    active_until, last_close = plan.last_input, 0
    watcher = progress if isinstance(progress, Watcher) else None
    # No host runs past this time until a watcher has heard that it was reached.
    pause = plan.origin if watcher else NEVER
    while True:
        # Both limits depend on the history alone, so the run ends at the same time however its
        # peers are divided among hosts.
        limit = active_until + stall_limit if open_hosts else last_close + latency
        earliest = windows.earliest()
        if earliest >= limit or earliest == NEVER:
            break
        if watcher:
            while earliest >= pause:
                pause = watcher.reach(pause)
            limit = min(limit, pause)
        steps = windows.steps(limit, last_close)
        reports = hosts.step(steps)
        for (host, _, _), report in zip(steps, reports, strict=True):
            inboxes[host], next_times[host] = [], report.next_time
            if report.active_until > active_until:
                active_until = report.active_until
            if report.last_close > last_close:
                last_close = report.last_close
            if report.open:
                open_hosts.add(host)
            else:
                open_hosts.discard(host)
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
                    next_times[host] = arrival
        yield None
    traffic = sum(hosts.traffic(), Traffic())
    yield Outcome(limit if open_hosts else last_close, traffic)


class _Windows:
    """Chooses each round's steps, from what the driver has last heard of each host."""

    def __init__(self, plan: Plan) -> None:
        count = len(plan.groups)
        self.next_times = [plan.origin] * count
        self.inboxes: list[list[bytes]] = [[] for _ in range(count)]
        self.open_hosts = set(range(count))  # These have a job or an allocation open.
        self._earliest_first = list(range(count))
        self._lookaheads, self._latency = plan.lookaheads, plan.grid.topology.least_latency
        # All hosts wait for each other at these times, of which the next is last. The origin is
        # one of them, since no host has yet said whether it has anything open.
        self._meetings = sorted({plan.origin, *times_of_news(plan), NEVER}, reverse=True)

    def earliest(self) -> int:
        """Puts the hosts in order for a new round, and returns the time of the next event."""
        self._earliest_first.sort(key=self.next_times.__getitem__)
        return self.next_times[self._earliest_first[0]]

    def steps(self, limit: int, last_close: int) -> list[Step]:
        """A step for each host that has work in its window. The earliest host comes first."""
        order, times, inboxes = self._earliest_first, self.next_times, self.inboxes
        first, latency, open_hosts = order[0], self._latency, self.open_hosts
        if len(order) == 1:
            return [(first, limit, inboxes[first])]
        earliest = times[first]
        while self._meetings[-1] < earliest:
            self._meetings.pop()
        limit = min(limit, self._meetings[-1] + latency)
        delays, _, _, greatest = self._lookaheads[first]
        # Every window lasts until `shortest`, and only the first can last beyond `longest`.
        shortest, longest = min(limit, earliest + latency), min(limit, earliest + greatest)
        lasts_until = limit
        if greatest > latency and 0 < len(open_hosts) < len(order):
            lasts_until = max(last_close, self._open_until(limit)) + latency

        others: list[Step] = []
        for host in islice(order, 1, None):
            if (time := times[host]) >= longest:
                break
            until = shortest
            if delays[host] > latency and time < earliest + delays[host]:
                until = self._in_step(host, self._safe_until(host, limit))
                if until > lasts_until and host not in open_hosts:
                    until = lasts_until
            if time < until:
                others.append((host, until, inboxes[host]))

        until = min(limit, times[order[1]] + delays[order[1]])
        if until > shortest and greatest > latency:
            until = self._safe_until(first, until)
            if first not in open_hosts:
                until = min(until, max(lasts_until, times[order[1]] + latency))
        return [(first, self._in_step(first, until), inboxes[first]), *others]

    def _safe_until(self, host: int, until: int) -> int:
        """When another host could first affect this one, or `until` if that is sooner.

        This looks at the earliest hosts and the nearest hosts in turn. One that has not been looked
        at is neither earlier nor nearer than the next of each, so the search seldom goes far.
        """
        times = self.next_times
        delays, nearest_first, _, _ = self._lookaheads[host]
        for early, near in zip(self._earliest_first, nearest_first, strict=True):
            if times[early] + delays[near] >= until:
                break
            if (time := times[early] + delays[early]) < until and early != host:
                until = time
            if (time := times[near] + delays[near]) < until and near != host:
                until = time
        return until

    def _in_step(self, host: int, until: int) -> int:
        """Cuts a window of under two lookaheads to one, so that near hosts run together."""
        time, least = self.next_times[host], self._lookaheads[host].least
        return time + least if least < until - time < 2 * least else until

    def _open_until(self, limit: int) -> int:
        """A time before which some host is sure to keep a job or an allocation open."""
        host = max(self.open_hosts, key=self.next_times.__getitem__)
        return self._safe_until(host, min(limit, self.next_times[host]))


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
