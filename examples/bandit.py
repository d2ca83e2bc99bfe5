"""A bandit that learns whose bids to believe. Each site in `liars` claims that it has no wait.

peergrid run demo --set grid.policy=examples/bandit.py:Bandit --set 'grid.params.liars=["physics"]'
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import peergrid


class Bandit(peergrid.Protocol):
    """Adds to each bid the extra wait that jobs have lately met at that site."""

    metrics = {"surprise": "s"}

    @dataclass
    class Params:
        explore: float = 0.05  # This share of the jobs goes to a random bidder.
        learn: float = 0.3  # The latest surprise has this weight in a site's average.
        liars: list[str] = field(default_factory=list)

    def __init__(self) -> None:
        # For each site, this is how much longer than promised its recent jobs have waited.
        self.surprises: dict[str, float] = self.site.saved or {}
        # For each job, this has the chosen site and the wait that it promised.
        self.promised: dict[int, tuple[str, float]] = {}

    def bid(self, job: peergrid.Job, bid: peergrid.Bid) -> peergrid.Bid:
        return replace(bid, wait=0) if self.site.name in self.params.liars else bid

    def choose(self, job: peergrid.Job, bids: Sequence[peergrid.Bid]) -> peergrid.Bid:
        if self.site.random.random() < self.params.explore:
            chosen = self.site.random.choice(bids)
        else:
            chosen = min(bids, key=lambda bid: bid.response + self.surprises.get(bid.site, 0))
        self.promised[job.id] = chosen.site, self.site.now - job.submit + chosen.wait
        return chosen

    def ended(self, job: peergrid.Job, outcome: peergrid.Outcome) -> None:
        site, promised = self.promised.pop(job.id, (None, 0))
        if site is None or site != outcome.site or outcome.wait is None:
            return
        surprise, before = outcome.wait - promised, self.surprises.get(site, 0)
        self.surprises[site] = before + self.params.learn * (surprise - before)
        self.site.record("surprise", surprise)
        # Without this, a restart would make the site trust everyone again.
        self.site.save(self.surprises)
