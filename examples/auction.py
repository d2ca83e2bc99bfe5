"""A second-price auction, run by an auctioneer: the lowest offer wins, and is paid the next.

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
        wait_cost: float = 0.01  # credits for each second until the job is done

    def place(self, job: peergrid.Job) -> None:
        self.site.send("auctioneer", Lot(job))
        self.site.after(10 * self.params.bidding, self.unsold, job)

    @peergrid.on(Lot)
    def offer(self, auctioneer: str, lot: Lot) -> None:
        if bid := self.site.forecast(job := lot.job):  # here, the true cost is the best offer
            cost = bid.price * job.cpus * job.estimate + self.params.wait_cost * bid.response
            self.site.send(auctioneer, Offer(job, cost))

    @peergrid.on(Sold)
    def sold(self, auctioneer: str, sold: Sold) -> None:
        if sold.job in self.site.unplaced and sold.winner in self.site.sites:  # it may be a repeat
            self.site.count("paid", sold.price)
            self.site.award(sold.job, sold.winner)

    def unsold(self, job: peergrid.Job) -> None:
        if job in self.site.unplaced:  # the auctioneer may be down
            self.site.count("unsold")
            self.site.ask(job)
