"""Send each job where it adds the least carbon, unless that would delay it too much.

Try it with: peergrid run examples/carbon_aware.toml --engine inline
"""

from math import inf

import peergrid

PATIENCE = 3600  # seconds that a job may lose, against its soonest result


def grams(bid):
    """What the job would emit there. A site that states no watts or no carbon comes last."""
    return inf if bid.energy is None or bid.carbon is None else bid.energy * bid.carbon


class CarbonAware(peergrid.Policy):
    def ask(self, job, home):
        # Even an idle home asks, since another site may be cleaner just now.
        return self.site.partners

    def choose(self, job, bids):
        soonest = min(bid.response for bid in bids)
        in_time = [bid for bid in bids if bid.response <= soonest + PATIENCE]
        return min(in_time, key=lambda bid: (grams(bid), bid.response))
