"""The site's side of every protocol in which a hub chooses where jobs go. `hub.py` is the other.

The site reports its status, offers jobs, and awards each where the hub says. If the hub knows of no
site that fits, home looks for one itself, so that only a full search rejects a job.
"""

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Topology
from .announcer import Announcer
from .bidding import Bidding
from .interface import MANY_SITES, Advice, SiteView, Variety
from .selectors import INDEXED_SELECTOR
from .settings import Settings
from .status import Avoid, Offer, Placement, Poll, Report


class Offering(Bidding):
    uses_selector = True
    max_wait: int | None = None  # beyond it, the chosen site refuses

    def __init__(self, site: SiteView, hub: int, push_gap: int | None) -> None:
        """The site pushes its status at most once in `push_gap`; if None, only when polled."""
        super().__init__(site)
        self.handlers |= {Poll: self.on_poll, Placement: self.on_placement}
        self.offered: dict[int, Job] = {}
        self.hub = hub
        self.pause = max(self.settings.interval, 4 * site.timeout(hub))
        self._announcer = None if push_gap is None else Announcer(site, push_gap, self._report)

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        """Where the hub's index is of no help."""
        if variety.kinds > MANY_SITES:
            return f"one peer weighs {variety.kinds:,} kinds of machine for each job", ""
        if settings.selector != INDEXED_SELECTOR:
            why = f"under the selector {settings.selector}"
        elif variety.moves_data and settings.data_aware:
            why = "that has data to move"
        elif variety.with_named_nodes > MANY_SITES:
            why = "that could run on named nodes"
        else:
            return None
        return f"one peer weighs every site for each job {why}", "hierarchical avoids that"

    def start(self, restarted: bool) -> None:
        if restarted:  # at first, the hub polls
            self.load_changed()

    def load_changed(self) -> None:
        if self._announcer:
            self._announcer.changed()

    def place(self, job: Job, avoid: int | None) -> None:
        self.offer(job, avoid)

    def offer(self, job: Job, avoid: int | None, is_repeat: bool = False) -> None:
        if avoid is not None:
            self.send((self.hub,), Avoid(avoid))
        self.offered[job.id] = job
        now, pause, last_chance = self.now, self.pause, self.last_chance(job)
        self.send((self.hub,), Offer(job, min(now + 2 * pause, last_chance), is_repeat))
        self.wake(min(now + pause, last_chance), self._unanswered, job.id)

    def withdraw(self, job: Job) -> bool:
        was_offered = self.offered.pop(job.id, None) is not None
        self.wake(None, self._unanswered, job.id)
        return super().withdraw(job) or was_offered

    def last_chance(self, job: Job) -> int:
        """When home stops offering the job, and asks all its partners for bids."""
        return NEVER

    def on_placement(self, sender: int, placement: Placement) -> None:
        job, site = self.offered.pop(placement.job, None), placement.site
        if job is None:
            return
        self.wake(None, self._unanswered, job.id)
        if site is None or (site == self.site.id and not self.site.scheduler.fits(job, self.now)):
            self.auction(job, self.some_of(self.site.partners))
        else:
            self.site.home.award(job, site, self.max_wait)

    def on_poll(self, sender: int, poll: Poll) -> None:
        self._report(True)

    def _unanswered(self, job_id: int) -> None:
        job = self.offered.pop(job_id)
        if self.now >= self.last_chance(job):
            self.auction(job, self.site.partners)
        else:
            self.offer(job, None, is_repeat=True)

    def _report(self, is_refresh: bool) -> bool:
        assert self.site.supervisor is not None
        self.send((self.site.supervisor,), Report((self.site.status(),)))
        return True
