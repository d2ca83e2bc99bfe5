"""A second-price auction, run by an auctioneer: the lowest offer wins, and is paid the next.

A home sends a `Lot`, every site that fits the job sends an `Offer`, and the home is told `Sold`.

peergrid run demo --set grid.policy=examples/auction.py:Auction
"""

from dataclasses import dataclass

import peergrid


@dataclass
class Lot:
    job: peergrid.Job


@dataclass
class Offer:
    job: peergrid.Job
    price: float


@dataclass
class Sold:
    job: peergrid.Job
    winner: str
    price: float


class Auctioneer(peergrid.Service):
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
        if bid := self.site.forecast(lot.job):  # A site does best to offer its true cost.
            cost = bid.price * lot.job.cpus * lot.job.estimate
            self.site.send(auctioneer, Offer(lot.job, cost + self.params.wait_cost * bid.response))

    @peergrid.on(Sold)
    def sold(self, auctioneer: str, sold: Sold) -> None:
        if sold.job in self.site.unplaced and sold.winner in self.site.sites:  # It may be a repeat.
            self.site.count("paid", sold.price)
            self.site.award(sold.job, sold.winner)

    def unsold(self, job: peergrid.Job) -> None:
        if job in self.site.unplaced:  # Nobody made an offer, or the auctioneer is down.
            self.site.count("unsold")
            self.site.ask(job)
