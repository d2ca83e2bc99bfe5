"""Work stealing: every job queues at home, and a site with idle CPUs takes a partner's.

peergrid run demo --set grid.policy=examples/stealing.py:Stealing --set grid.params.pause=2m
"""

from collections.abc import Sequence
from dataclasses import dataclass

import peergrid


class Stealing(peergrid.Protocol):
    """Each site looks at its queue now and then, and steals a job if it has CPUs to fill."""

    metrics = {"stolen": "jobs"}

    @dataclass
    class Params:
        pause: peergrid.Seconds = 60  # A site waits this long between tries.
        # While a site is empty, each try lengthens its pause by this factor, up to tenfold. Empty
        # sites would otherwise keep asking each other until the run's longest job has ended.
        backoff: float = 1.05

    def __init__(self) -> None:
        self.pause = self.params.pause
        self.site.after(self.site.random.uniform(0, self.params.pause), self.look)

    def place(self, job: peergrid.Job) -> None:
        if self.site.forecast(job):
            self.site.keep(job)
        else:
            self.site.ask(job)

    def look(self) -> None:
        site = self.site
        if site.free_cpus and not site.waiting and site.partners:
            site.steal(site.random.choice(site.partners))
        if site.free_cpus == site.cpus:
            self.pause = min(self.pause * self.params.backoff, 10 * self.params.pause)
        site.after(self.pause, self.look)

    def load_changed(self) -> None:
        if self.pause > self.params.pause:
            self.pause = self.params.pause
            self.site.after(self.pause, self.look)

    def spare(self, thief: str, jobs: Sequence[peergrid.Job]) -> peergrid.Job:
        self.site.count("stolen")
        return jobs[-1]  # The last job to come has the longest wait ahead of it.
