"""A bandit that learns whose bids to believe. Each site in `liars` claims that it has no wait.

peergrid run demo --set grid.policy=examples/bandit.py:Bandit --set 'grid.params.liars=["physics"]'
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import peergrid


class Bandit(peergrid.Protocol):
    metrics = {"surprise": "s"}

    @dataclass
    class Params:
        explore: float = 0.05  # the share of jobs that go to a random bidder
        learn: float = 0.3  # the weight of the latest surprise
        liars: list[str] = field(default_factory=list)

    def __init__(self) -> None:
        # By site, how much longer than promised jobs have waited there of late.
        self.surprises: dict[str, float] = self.site.saved or {}
        self.promised: dict[int, tuple[str, float]] = {}  # by job: the site, and the wait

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
        self.site.save(self.surprises)  # so that a kill does not make it trust everyone again
