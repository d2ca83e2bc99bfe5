"""The policy `adaptive`: a job that cannot start is held at home until some site has room for it.

Bids are forecast from the jobs' time limits, which are far above their true run times. So this
protocol gives a job to a site only when that site can start it at once. Each home sends its
partners a list of its first held jobs. A site with free CPUs goes through its own held jobs and the
listed ones, in the order in which they fall due, and claims those that fit. A job *falls due* once
it has waited for a time in proportion to its work, so small jobs fall due soon.

A job that needs many CPUs might never find room in that way. So home puts a job up for bids, as
under `sender`, once the job is due. Home also does so if many CPUs stand idle that the job cannot
use. The job then gets a reservation in the winner's queue.

The protocol uses only the interface that users have, so its times are seconds. If a list or a claim
is lost, a job is only delayed.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass
from heapq import merge
from math import ceil

from peergrid.policies.protocols.own.api import Protocol
from peergrid.policies.protocols.own.messages import on
from peergrid.policies.protocols.own.views import Job, Outcome, Seconds

DAY = 86_400
# For this many seconds, a site leaves its CPUs free for the jobs that it has claimed or asked
# about.
PAUSE = 1.0
NEW_SHARE = 1 / 4  # A list is sent again once this share of its jobs is new.
IDLE_SHARE = 1 / 3  # With this share of a site's CPUs idle, a reservation costs other jobs little.


@dataclass(frozen=True, slots=True)
class HeldJob:
    """A job that its home is holding, and the time at which it falls due."""

    due: int
    wait: float  # This is the wait that home forecast when the job came.
    job: Job


@dataclass(frozen=True)
class Shortlist:
    """A home's first held jobs. It replaces that home's last list."""

    listings: list[HeldJob]


@dataclass(frozen=True)
class ListClaim:
    """A site asks a home for some of the jobs on that home's list."""

    jobs: list[int]
    unclaimed: int  # The site has this many more of that home's jobs on its list.
    room: int  # The site has this many CPUs left after the claim.


def _turn(listing: HeldJob) -> tuple[int, int]:
    return listing.due, listing.job.id


class Adaptive(Protocol):
    """Each site holds its own jobs, and fills its free CPUs from its own and others' lists."""

    patience = 30 * DAY  # In an overloaded grid, this protocol holds jobs for days by design.

    @dataclass(frozen=True)
    class Params:
        """The keys of `[grid.params]`."""

        # A job falls due once it has waited for `stretch` times the time that its work would take
        # on all of home's CPUs together.
        stretch: float = 10
        max_delay: Seconds = DAY  # A job falls due after this long at the latest.
        shortlist: int = 32  # A list names at most this many jobs.

        def __post_init__(self) -> None:
            if not 0 <= self.stretch <= 1e6:
                raise ValueError("stretch should be from 0 to 1,000,000")
            if self.shortlist < 1:
                raise ValueError("shortlist should be at least 1")

    def __init__(self) -> None:
        self.held: dict[int, HeldJob] = {}
        # These are the same jobs, in the order in which they fall due.
        self.in_turn: list[HeldJob] = []
        self.told: set[int] = set()  # These jobs were on the last list that was sent to partners.
        self.lists: dict[str, list[HeldJob]] = {}  # This has the last list from each other home.
        self.is_paused = False

    # The site uses these methods as the home of its own jobs.

    def place(self, job: Job) -> None:
        site, params = self.site, self.params
        own = site.forecast(job)
        if own is None or job.rank:  # Only bids can find the sites that the job fits or prefers.
            site.ask(job)
        elif own.wait <= site.threshold or not site.partners:
            site.keep(job)
        else:
            delay = min(params.stretch * job.estimate * job.cpus / site.cpus, params.max_delay)
            self.held[job.id] = listing = HeldJob(ceil(job.submit + delay), own.wait, job)
            insort(self.in_turn, listing, key=_turn)
            site.after(0, self._review)

    def ended(self, job: Job, outcome: Outcome) -> None:
        if job.id in self.held:  # The job was cancelled.
            self._release(job.id)
            self.site.after(0, self._review)

    @on(ListClaim)
    def claimed(self, sender: str, claim: ListClaim) -> None:
        site, room = self.site, claim.room
        found = [job for job in claim.jobs if job in self.held]
        for job in found:
            site.award(self._release(job), sender, max_wait=site.threshold)
        # The claiming site has a stale copy of this home's list. Without a new copy, that site
        # would claim more jobs that are gone.
        if claim.unclaimed and len(found) < len(claim.jobs):
            site.send(sender, Shortlist(self._first()))
        # A site that took a full list may have room for far more than one list can name.
        while len(found) == self.params.shortlist and self.in_turn:
            further = self.in_turn[0].job
            room -= further.cpus
            if room < 0 or further.input or not site.can_run(further, sender):
                break
            site.award(self._release(further.id), sender, max_wait=site.threshold)
        site.after(0, self._review)

    def _first(self) -> list[HeldJob]:
        return self.in_turn[: self.params.shortlist]

    def _release(self, job: int) -> Job:
        """Stop holding a job, and return it."""
        listing = self.held.pop(job)
        del self.in_turn[bisect_left(self.in_turn, _turn(listing), key=_turn)]
        self.told.discard(job)
        return listing.job

    def _tell_partners(self) -> None:
        """Send the list to the partners that could run a job on it, if enough of it is new."""
        site, first = self.site, self._first()
        jobs = {listing.job.id for listing in first}
        if jobs and len(jobs - self.told) >= NEW_SHARE * len(jobs):
            self.told = jobs
            able = (p for p in site.some_partners() if any(site.can_run(x.job, p) for x in first))
            site.send(able, Shortlist(first))

    # The site uses these methods as a runner that has CPUs to fill.

    @on(Shortlist)
    def listed(self, sender: str, shortlist: Shortlist) -> None:
        self.lists[sender] = shortlist.listings
        self.site.after(0, self._review)

    def load_changed(self) -> None:
        if self.held or any(self.lists.values()):
            # The timer makes one review serve all the changes of an instant.
            self.site.after(0, self._review)

    def _review(self) -> None:
        """Fill the free CPUs, update the partners, and set a timer for the next job to fall due."""
        site = self.site
        # A held job no longer fits its home if nodes have gone down.
        while self.in_turn and site.forecast(self.in_turn[0].job) is None:
            site.ask(self._release(self.in_turn[0].job.id))
        if not self.is_paused:
            self._fill()
        self._tell_partners()
        if self.in_turn and self.in_turn[0].due > site.now:
            site.after(self.in_turn[0].due - site.now, self._fall_due)
        else:
            site.cancel(self._fall_due)

    def _fill(self) -> None:
        """Keep or claim the jobs that can start here now.

        At most one held job that cannot start is put up for bids, so that it gets a reservation.
        """
        site, claims = self.site, defaultdict[str, list[int]](list)
        free, now = site.free_cpus, site.now
        may_reserve = bool(self.held) and all(job.home != site.name for job in site.waiting)
        for listing in merge(self._first(), *(self.lists.values() if free else ()), key=_turn):
            job = listing.job
            if job.cpus <= free and self._starts_now(listing):
                free -= job.cpus
                if job.home == site.name:
                    site.keep(self._release(job.id))
                else:
                    claims[job.home].append(job.id)
            elif may_reserve and job.home == site.name:
                if listing.due <= now or free >= IDLE_SHARE * site.cpus:
                    site.ask(self._release(job.id))
                    self._pause()
                    break
                may_reserve = False  # The rest are due later, and will find no more CPUs idle.
            elif not (free or may_reserve):
                break
        for home, jobs in claims.items():
            self.lists[home] = rest = [x for x in self.lists[home] if x.job.id not in jobs]
            site.send(home, ListClaim(jobs, len(rest), free))
            self._pause()

    def _starts_now(self, listing: HeldJob) -> bool:
        job, bid = listing.job, self.site.forecast(listing.job)
        if bid is None or bid.wait:
            return False
        # Transfers and slower nodes cost a job time away from home. That cost must not exceed the
        # job's forecast wait at home, or its wait so far if that is longer.
        cost = bid.response - job.estimate
        return job.home == bid.site or cost <= max(listing.wait, self.site.now - job.submit)

    def _pause(self) -> None:
        self.is_paused = True
        self.site.after(PAUSE, self._resume)

    def _resume(self) -> None:
        self.is_paused = False
        self._review()

    def _fall_due(self) -> None:
        """Review the jobs when one falls due.

        This method exists only to have a timer of its own. A timer on `_review` would be replaced
        by the next `site.after(0, self._review)`.
        """
        self._review()
