"""The layer by which a home plans some jobs itself, from a survey of its partners.

The layer plans each job that has a deadline or a budget to which home has not yet agreed.
With `grid.mapping` it plans the remaining jobs too, except any that a site has just failed to run.
Jobs are collected for `grid.batch`, and then planned together by the algorithms in `mapping.py`.

The wrapped protocol places the jobs that the layer does not plan, and those that fit no site in the
survey.

A *bag* is a set of jobs that share one deadline and one budget.
"""

from collections.abc import Sequence

from msgspec import Struct

from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.interface import Layer, Protocol
from .mapping import JobOptions, Market, Pick, book_picks, map_batch
from .survey import Survey, Surveyor

MAX_BATCH = 500  # At most this many jobs are mapped together, as the cost grows with their square.


class MapperSettings(Struct, frozen=True):
    """The keys of `[grid]` that say how a home plans its jobs."""

    strategy: str = "cost"
    mapping: str = "none"
    batch: int = 0
    steps: int = 5000


def _needs_deal(job: Job) -> bool:
    """Whether the job has a deadline or a budget that home has not yet agreed to."""
    terms = job.terms or PLAIN
    return not terms.is_agreed and (terms.deadline is not None or terms.budget is not None)


class Mapper(Layer):
    """Collects jobs, surveys the partners once for each account, and awards the jobs by a plan."""

    def __init__(self, inner: Protocol, surveyor: Surveyor) -> None:
        super().__init__(inner)
        self._surveyor = surveyor
        self._own = self.settings.of(MapperSettings)
        # These jobs wait for a survey, each with the site that it should avoid. They are kept by
        # account, since each account has its own caps.
        self._pending: dict[str, list[tuple[Job, int | None]]] = {}
        # Only one survey is held at a time, so that each survey sees the awards that followed the
        # previous survey.
        self._is_busy = False

    def place(self, job: Job, avoid: int | None) -> None:
        if not _needs_deal(job) and (self._own.mapping == "none" or avoid is not None):
            self.inner.place(job, avoid)
            return
        self._pending.setdefault(job.account, []).append((job, avoid))
        if not self._is_busy:
            self._is_busy = True
            self.wake(self.now + self._own.batch, self._survey, None)

    def _survey(self, _: None) -> None:
        jobs = self._pending.pop(next(iter(self._pending)))
        narrowest = min((job for job, _ in jobs), key=lambda job: job.request.cpus)
        sample = narrowest.with_terms(budget=None)
        self._surveyor.survey(sample, lambda survey: self._plan(jobs, survey))

    def _plan(self, jobs: Sequence[tuple[Job, int | None]], survey: Survey) -> None:
        bags: dict[tuple[int, int], list[tuple[Job, JobOptions]]] = {}
        batch, unfit = [], []
        for job, avoid in jobs:
            needs_deal, name = _needs_deal(job), (job.terms or PLAIN).bag
            options = survey.options(job.with_terms(budget=None) if needs_deal else job)
            if not options:
                unfit.append((job, avoid))
            elif needs_deal:
                # A job that is in no bag is negotiated alone.
                bags.setdefault((name, 0 if name else job.id), []).append((job, options))
            else:
                batch.append((job, options))
        for bag in bags.values():
            self._negotiate(bag, survey)
        for first in range(0, len(batch), MAX_BATCH):
            some, options_of = zip(*batch[first : first + MAX_BATCH], strict=True)
            mapping, steps = self._own.mapping, self._own.steps
            picks = map_batch(mapping, options_of, survey.plans, self.random, steps)
            self._award(some, picks, survey)
        for job, avoid in unfit:
            self.inner.place(job, avoid)
        self._is_busy = bool(self._pending)
        if self._is_busy:
            self.wake(self.now, self._survey, None)

    def _negotiate(self, bag: Sequence[tuple[Job, JobOptions]], survey: Survey) -> None:
        """Agree to the deadline and budget of a bag of jobs, or reject it with counter-offers."""
        jobs = [job for job, _ in bag]
        terms = jobs[0].terms or PLAIN
        deadline = NEVER if terms.deadline is None else terms.deadline
        budget = (
            NEVER if terms.budget is None else sum((j.terms or PLAIN).budget or 0 for j in jobs)
        )
        market = Market([options for _, options in bag], survey.plans)
        deal = market.deal(self._own.strategy, deadline, budget)
        if deal is None:
            offers = market.nearest(deadline, budget)
            for job in jobs:
                self.site.home.reject(job, offers)
            return
        # Each job's own budget is its cost plus an equal part of what is spare, in case the job
        # must be planned again.
        spare = (budget - deal.cost) // len(jobs)
        for number, option in deal.picks:
            own = None if budget == NEVER else option.cost + spare
            jobs[number] = jobs[number].with_terms(budget=own, is_agreed=True)
            self.site.home.revise(jobs[number])
        self._award(jobs, deal.picks, survey)

    def _award(self, jobs: Sequence[Job], picks: Sequence[Pick], survey: Survey) -> None:
        for job, option in book_picks(survey.plans, picks):
            self.site.home.award(jobs[job], option.site)
