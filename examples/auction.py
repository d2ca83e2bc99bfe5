"""A second-price auction, run by an auctioneer: the lowest offer wins, and is paid the next.

peergrid run demo --set grid.policy=examples/auction.py:Auction
"""

from dataclasses import dataclass

import peergrid


@dataclass
class Lot:
    """A job that is up for auction."""

    job: peergrid.Job


@dataclass
class Offer:
    """The price at which a site would run a job."""

    job: peergrid.Job
    price: float


@dataclass
class Sold:
    """The result of an auction, which goes to the job's home."""

    job: peergrid.Job
    winner: str
    price: float


class Auctioneer(peergrid.Service):
    """Announces each lot to all sites, and collects their offers for a fixed time."""

    def __init__(self) -> None:
        self.offers: dict[peergrid.Job, dict[str, float]] = {}

    @peergrid.on(Lot)
    def open(self, home: str, lot: Lot) -> None:
        self.offers[lot.job] = {}
        self.peer.send(self.peer.sites, lot)
        self.peer.after(self.params.bidding, self.close, lot.job)

    @peergrid.on(Offer)
    def take(self, bidder: str, offer: Offer) -> None:
        if offer.job in self.offers:
            self.offers[offer.job][bidder] = offer.price

    def close(self, job: peergrid.Job) -> None:
        if ranked := sorted(self.offers.pop(job).items(), key=lambda offer: offer[1])[:2]:
            self.peer.send(job.home, Sold(job, winner=ranked[0][0], price=ranked[-1][1]))


class Auction(peergrid.Protocol):
    """Each site sends its own jobs to the auctioneer, and makes offers for every lot."""

    services = {"auctioneer": Auctioneer}
    metrics = {"paid": "credits", "unsold": "jobs"}

    @dataclass
    class Params:
        bidding: peergrid.Seconds = 2
        wait_cost: float = 0.01  # Each second until the job is done costs this many credits.

    def place(self, job: peergrid.Job) -> None:
        self.site.send("auctioneer", Lot(job))
        self.site.after(10 * self.params.bidding, self.unsold, job)

    @peergrid.on(Lot)
    def offer(self, auctioneer: str, lot: Lot) -> None:
        job = lot.job
        # In a second-price auction, a site does best by offering its true cost.
        if bid := self.site.forecast(job):
            cost = bid.price * job.cpus * job.estimate + self.params.wait_cost * bid.response
            self.site.send(auctioneer, Offer(job, cost))

    @peergrid.on(Sold)
    def sold(self, auctioneer: str, sold: Sold) -> None:
        # The message may be a repeat, and the winner may have left the grid.
        if sold.job in self.site.unplaced and sold.winner in self.site.sites:
            self.site.count("paid", sold.price)
            self.site.award(sold.job, sold.winner)

    def unsold(self, job: peergrid.Job) -> None:
        if job in self.site.unplaced:  # Nobody made an offer, or the auctioneer is down.
            self.site.count("unsold")
            self.site.ask(job)
