"""What the caller of a simulation sees: copies, in names and seconds, with no true run times."""

from dataclasses import dataclass

from peergrid.peers.simulation.halting_runtime import HaltingRuntime
from peergrid.peers.site.site import Site
from peergrid.peers.site.state import QUEUED, RUNNING, UNPLACED
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.own.code import Presenter
from peergrid.policies.protocols.own.views import Bid, JobView


@dataclass(frozen=True, slots=True)
class Decision:
    """A job needs a site, and two or more have bid."""

    time: float
    job: JobView
    bids: tuple[Bid, ...]  # home's first, if it has one; then in the scenario's order


@dataclass(frozen=True, slots=True)
class SiteSnapshot:
    """A site that has been killed knows nothing, and shows no jobs, until it restarts."""

    name: str
    is_up: bool
    cpus: int
    free_cpus: int = 0
    waiting: tuple[JobView, ...] = ()  # in order of arrival
    running: tuple[JobView, ...] = ()
    unplaced: tuple[JobView, ...] = ()  # submitted here, and without a site yet


def decision_at(runtime: HaltingRuntime, views: Presenter) -> Decision:
    assert runtime.open_auction
    bidding, auction = runtime.open_auction.bidding, runtime.open_auction.auction
    sites = sorted(auction.quotes, key=lambda site: (site != runtime.id, site))
    job, now = auction.job, bidding.now
    bids = (
        views.bid(job, now, s, auction.quotes[s], bidding.awarded_since(auction, s)) for s in sites
    )
    return Decision(now / SECOND, views.job(job), tuple(bids))


def snapshot_of(runtime: HaltingRuntime, views: Presenter) -> SiteSnapshot:
    spec, site = runtime.plan.grid.sites[runtime.id], runtime.peer
    name, machine = spec.name, spec.machine
    if not isinstance(site, Site):  # it is dead, or has yet to start
        is_up = not runtime.outages
        return SiteSnapshot(name, is_up, machine.cpus, machine.cpus if is_up else 0)
    held, owned = site.state.held.values(), site.state.owned.values()
    return SiteSnapshot(
        name,
        True,
        machine.cpus,
        site.scheduler.idle * machine.cpus_per_slot,
        waiting=tuple(views.job(one.job) for one in held if one.stage is QUEUED),
        running=tuple(views.job(one.job) for one in held if one.stage is RUNNING),
        unplaced=tuple(views.job(one.job) for one in owned if one.stage is UNPLACED),
    )
