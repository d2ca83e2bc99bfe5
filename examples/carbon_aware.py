"""Send each job where it adds the least carbon, unless that would delay it too much.

peergrid run examples/carbon_aware.toml --engine inline
peergrid sweep examples/carbon_aware.toml --vary grid.params.max_delay=0,1h,4h
"""

from dataclasses import dataclass
from math import inf

import peergrid


def grams(bid):
    """What the job would emit there. A site that states no watts or no carbon comes last."""
    return inf if bid.energy is None or bid.carbon is None else bid.energy * bid.carbon


class CarbonAware(peergrid.Protocol):
    """Chooses the cleanest of the bids that are within `max_delay` of the soonest."""

    @dataclass
    class Params:
        max_delay: peergrid.Seconds = 3600  # A job's result may come this much later than it could.

    metrics = {"detours": "jobs", "intensity": "g/kWh"}

    def place(self, job):
        # Even an idle home asks, since another site may be cleaner just now.
        self.site.ask(job, self.site.partners)

    def choose(self, job, bids):
        soonest = min(bid.response for bid in bids)
        in_time = [bid for bid in bids if bid.response <= soonest + self.params.max_delay]
        cleanest = min(in_time, key=lambda bid: (grams(bid), bid.response))
        if cleanest.response > soonest:
            self.site.count("detours")
        if cleanest.carbon is not None:
            self.site.record("intensity", cleanest.carbon)
        return cleanest
