"""Hosts in the calling process."""

from collections.abc import Sequence

from peergrid.peers.plan import Plan
from .counters import StepReport, Traffic
from .host import start_host
from .outcome import Keep, Outcome, Progress
from .windows import Step, drive


class LocalHosts:
    def __init__(self, plan: Plan) -> None:
        self.hosts = [start_host(plan, index) for index in range(len(plan.groups))]

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        return [self.hosts[host].step(until, batches) for host, until, batches in steps]

    def traffic(self) -> list[Traffic]:
        return [host.counters.traffic() for host in self.hosts]


def run_inline(plan: Plan, keep: Keep, progress: Progress = lambda done: None) -> Outcome:
    return drive(plan, LocalHosts(plan), keep, progress)
