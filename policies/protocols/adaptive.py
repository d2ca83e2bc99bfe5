"""Adaptive: a job that cannot start waits at home, and goes to the first site that has room for it.

Bids rest on estimates, which are far above run times. So this binds a job only when a site can
start it at once. Each home lists the first of its held jobs to its partners, and a site with free
CPUs goes through its own and theirs in the order in which they fall due. Small jobs fall due soon.

A wide job might never find room. So once it is due, or CPUs stand idle that it cannot use, it is
put up for bids as under `sender`, and gets a reservation in the winner's queue.

It uses only what users' protocols can. Lists and claims are hints: losing one delays a job at most.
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
PAUSE = 1.0  # seconds in which a site leaves its free CPUs for what it has claimed or asked about
NEWS = 1 / 4  # of a list must be new for it to be sent again
IDLE = 1 / 3  # of a site's CPUs. With that many idle, a reservation costs other jobs little.


@dataclass(frozen=True, slots=True)
class HeldJob:
    due: int
    wait: float  # as home forecast it, when the job came
    job: Job


@dataclass(frozen=True)
class Shortlist:
    """A home's first held jobs. It replaces that home's last list."""

    listings: list[HeldJob]


@dataclass(frozen=True)
class ListClaim:
    jobs: list[int]
    unclaimed: int  # how many more of that home's jobs the site has on its list
    room: int  # the CPUs that it has left


def _turn(listing: HeldJob) -> tuple[int, int]:
    return listing.due, listing.job.id


class Adaptive(Protocol):
    patience = 30 * DAY  # in an overloaded grid, it holds jobs for days by design

    @dataclass(frozen=True)
    class Params:
        stretch: float = 10  # a job is due after this many times its work, spread over all of home
        max_delay: Seconds = DAY  # or after this, if that is sooner
        shortlist: int = 32

        def __post_init__(self) -> None:
            if not 0 <= self.stretch <= 1e6:
                raise ValueError("stretch should be from 0 to 1,000,000")
            if self.shortlist < 1:
                raise ValueError("shortlist should be at least 1")

    def __init__(self) -> None:
        self.held: dict[int, HeldJob] = {}
        self.in_turn: list[HeldJob] = []  # the same, sorted
        self.told: set[int] = set()  # the jobs on the last list that partners were sent
        self.lists: dict[str, list[HeldJob]] = {}  # of other homes
        self.is_paused = False

    # As a home.

    def place(self, job: Job) -> None:
        site, params = self.site, self.params
        own = site.forecast(job)
        if own is None or job.rank:  # only bids can find the sites that it fits, or likes
            site.ask(job)
        elif own.wait <= site.threshold or not site.partners:
            site.keep(job)
        else:
            delay = min(params.stretch * job.estimate * job.cpus / site.cpus, params.max_delay)
            self.held[job.id] = listing = HeldJob(ceil(job.submit + delay), own.wait, job)
            insort(self.in_turn, listing, key=_turn)
            site.after(0, self._review)

    def ended(self, job: Job, outcome: Outcome) -> None:
        if job.id in self.held:  # it was cancelled
            self._release(job.id)
            self.site.after(0, self._review)

    @on(ListClaim)
    def claimed(self, sender: str, claim: ListClaim) -> None:
        site, room = self.site, claim.room
        found = [job for job in claim.jobs if job in self.held]
        for job in found:
            site.award(self._release(job), sender, max_wait=site.threshold)
        if claim.unclaimed and len(found) < len(claim.jobs):  # or it would claim more that are gone
            site.send(sender, Shortlist(self._first()))
        # A site that took a full list may have room for far more than one list can name.
        while len(found) == self.params.shortlist and self.in_turn:
            further = self.in_turn[0].job
            if (room := room - further.cpus) < 0 or further.input:
                break
            if not site.can_run(further, sender):
                break
            site.award(self._release(further.id), sender, max_wait=site.threshold)
        site.after(0, self._review)

    def _first(self) -> list[HeldJob]:
        return self.in_turn[: self.params.shortlist]

    def _release(self, job: int) -> Job:
        listing = self.held.pop(job)
        del self.in_turn[bisect_left(self.in_turn, _turn(listing), key=_turn)]
        self.told.discard(job)
        return listing.job

    def _tell_partners(self) -> None:
        site, first = self.site, self._first()
        jobs = {listing.job.id for listing in first}
        if jobs and len(jobs - self.told) >= NEWS * len(jobs):
            self.told = jobs
            able = (p for p in site.some_partners() if any(site.can_run(x.job, p) for x in first))
            site.send(able, Shortlist(first))

    # As a site with CPUs to fill.

    @on(Shortlist)
    def listed(self, sender: str, shortlist: Shortlist) -> None:
        self.lists[sender] = shortlist.listings
        self.site.after(0, self._review)

    def load_changed(self) -> None:
        if self.held or any(self.lists.values()):
            self.site.after(0, self._review)  # once, after all that happens at this instant

    def _review(self) -> None:
        site = self.site
        while self.in_turn and site.forecast(self.in_turn[0].job) is None:  # nodes have gone down
            site.ask(self._release(self.in_turn[0].job.id))
        if not self.is_paused:
            self._fill()
        self._tell_partners()
        if self.in_turn and self.in_turn[0].due > site.now:
            site.after(self.in_turn[0].due - site.now, self._fall_due)
        else:
            site.cancel(self._fall_due)

    def _fill(self) -> None:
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
                if listing.due <= now or free >= IDLE * site.cpus:
                    site.ask(self._release(job.id))
                    self._pause()
                    break
                may_reserve = False  # the rest are due later, and will find no more CPUs idle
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
        # Transfers and slower nodes must cost a job less than it stands to wait, or has waited.
        cost = bid.response - job.estimate
        return job.home == bid.site or cost <= max(listing.wait, self.site.now - job.submit)

    def _pause(self) -> None:
        self.is_paused = True
        self.site.after(PAUSE, self._resume)

    def _resume(self) -> None:
        self.is_paused = False
        self._review()

    def _fall_due(self) -> None:
        """A timer of its own, which the one for `_review` does not replace."""
        self._review()
