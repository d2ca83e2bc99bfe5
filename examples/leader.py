"""Leader election by leases: a site leads for as long as a majority of the sites back it.

peergrid chaos --policy examples/leader.py:Leader

Jobs are placed as under `sender`. To kill whichever site leads, give a fault `role = "leader"`.
"""

from dataclasses import dataclass

import peergrid

MARGIN = 1.25  # A promise outlasts the lease by this factor, as clocks may run at different rates.


@dataclass
class Request:
    asked: float  # This is a time on the candidate's clock, which no other site reads.


@dataclass
class Vote:
    asked: float


class Leader(peergrid.Protocol):
    """Each site backs one candidate at a time, so two can never both have a majority."""

    metrics = {"elected": "elections"}

    @dataclass
    class Params:
        lease: peergrid.Seconds = 120

    @staticmethod
    def always(sites: peergrid.Sites) -> None:
        leaders = [one.site.name for one in sites if one.site.role == "leader"]
        for name in leaders:  # Sites with no path between them are separate grids.
            rivals = [other for other in leaders if other in sites[name].voters]
            assert rivals == [name], f"more than one leader: {rivals}"

    def __init__(self) -> None:
        self.voters = self.site.sites + self.site.absent  # A majority is of all possible members.
        self.asked, self.votes = -1.0, set[str]()
        self.back("nobody")  # A promise from before a restart may still be in force.

    def back(self, candidate: str) -> None:
        self.backed: str | None = candidate
        self.site.cancel(self.stand)
        self.site.after(MARGIN * self.params.lease, self.release)

    def release(self) -> None:
        self.backed = None  # A random wait makes it unlikely that candidates split the votes.
        self.site.after(self.site.random.uniform(0, self.params.lease / 2), self.stand)

    def stand(self) -> None:
        self.asked, self.votes = self.site.now, set()
        self.site.send(self.voters, Request(self.asked))

    @peergrid.on(Request)
    def vote(self, candidate: str, request: Request) -> None:
        if self.backed in (None, candidate):
            self.back(candidate)
            self.site.send(candidate, Vote(request.asked))

    @peergrid.on(Vote)
    def tally(self, voter: str, vote: Vote) -> None:
        remaining = vote.asked + self.params.lease - self.site.now  # The lease runs from asking.
        if vote.asked == self.asked and remaining > 0:
            self.votes.add(voter)
            if 2 * len(self.votes) > len(self.voters):
                if self.site.role is None:
                    self.site.count("elected")
                self.site.role = "leader"
                self.site.after(remaining, self.step_down)
                self.site.after(remaining / 2, self.stand)

    def step_down(self) -> None:
        self.site.role = None
