"""What a job would take at each site, and each site's future as jobs are pencilled in."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.nodes.fit import Fit
from peergrid.policies.model.timebase import FAR


class Option(Struct, frozen=True, gc=False):
    """One job at one site."""

    site: int
    width: int
    duration: int
    inward: int = 0
    outward: int = 0  # until its result is home
    cost: int = 0
    price: float = 0.0
    fit: Fit | None = None  # where nodes are named


JobOptions = tuple[Option, ...]  # of one job
Pick = tuple[int, Option]  # a job's place in the batch, and where it goes


class SitePlan:
    """Inputs are taken to arrive one after another."""

    def __init__(self, profile: Profile, ready: int, nodes: NodeProfile | None = None) -> None:
        """`ready` is when an award made now could start."""
        self._profile, self._ready, self._link_free = profile, ready, ready
        self._nodes = nodes

    def copy(self) -> "SitePlan":
        plan = SitePlan(self._profile.copy(), self._ready, self._nodes and self._nodes.copy())
        plan._link_free = self._link_free
        return plan

    def start(self, option: Option) -> int:
        staged = self._link_free + option.inward if option.inward else self._ready
        if not (self._nodes and (fit := option.fit)):
            return self._profile.earliest(option.width, option.duration, staged)
        # The count of slots may be less than the nodes have, since it heeds the job's caps.
        while (start := self._nodes.earliest(fit.shapes, option.duration, staged)) < FAR:
            if (staged := self._profile.earliest(fit.cpus, option.duration, start)) == start:
                break
        return start

    def finish(self, option: Option) -> int:
        return self.start(option) + option.duration + option.outward

    def take(self, option: Option) -> int:
        """Returns the finish."""
        start = self.start(option)
        if start < FAR:
            self._profile.add(start, start + option.duration, -option.width)
            if self._nodes and option.fit:
                self._nodes.book(option.fit.shapes, start, option.duration, self._ready)
        self._link_free += option.inward
        return start + option.duration + option.outward


SitePlans = Mapping[int, SitePlan]  # by site. Planners work on copies.


def copied(plans: SitePlans) -> dict[int, SitePlan]:
    return {site: plan.copy() for site, plan in plans.items()}


def pencil_in(plans: SitePlans, picks: Sequence[Pick]) -> list[Pick]:
    """Returns them in order of start, which is the order in which sites should get them."""
    starts = {job: plans[o.site].take(o) - o.duration - o.outward for job, o in picks}
    return sorted(picks, key=lambda pick: starts[pick[0]])
