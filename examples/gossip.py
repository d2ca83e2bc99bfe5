"""Sites gossip about their loads, and a job goes to the less loaded of two random sites.

peergrid run demo --set grid.policy=examples/gossip.py:Gossip --set grid.params.choices=3
"""

from dataclasses import dataclass

import peergrid


@dataclass
class Rumours:
    """All that the sender has heard about the loads of sites."""

    # Each site has the time at which its load was measured, and that load.
    loads: dict[str, tuple[float, float]]


class Gossip(peergrid.Protocol):
    """Each site tells one random partner all that it knows, once in each period."""

    metrics = {"load": "seconds of work"}

    @dataclass
    class Params:
        period: peergrid.Seconds = 120
        choices: int = 2

    def __init__(self) -> None:
        self.loads: dict[str, tuple[float, float]] = {}
        self.site.after(self.site.random.uniform(0, self.params.period), self.gossip)

    def own_load(self) -> float:
        """How long the work at this site would keep every CPU busy, going by its estimates."""
        site = self.site
        work = sum(job.cpus * job.estimate for job in site.waiting)
        for job, start in site.running.items():
            work += job.cpus * max(0, start + job.estimate - site.now)
        return work / max(site.cpus, 1)

    def gossip(self) -> None:
        site, load = self.site, self.own_load()
        site.record("load", load)
        self.loads[site.name] = site.now, load
        if site.partners:
            site.send(site.random.choice(site.partners), Rumours(self.loads))
        site.after(self.params.period, self.gossip)

    @peergrid.on(Rumours)
    def hear(self, sender: str, rumours: Rumours) -> None:
        for name, rumour in rumours.loads.items():
            self.loads[name] = max(rumour, self.loads.get(name, rumour))  # The newer rumour wins.

    def place(self, job: peergrid.Job) -> None:
        site, own = self.site, self.site.forecast(job)
        known = [name for name in self.loads if name != site.name and site.can_run(job, name)]
        drawn = site.random.sample(known, min(self.params.choices, len(known)))
        loads = {name: self.loads[name][1] for name in drawn}
        if own and (own.wait <= site.threshold or not loads):
            site.keep(job)
        elif not loads:
            site.ask(job)
        else:
            if own:
                loads[site.name] = self.own_load()
            site.award(job, min(loads, key=loads.__getitem__))

    def returned(self, job: peergrid.Job, site: str) -> None:
        self.loads.pop(site, None)  # The site may be down, so wait for fresh news of it.
