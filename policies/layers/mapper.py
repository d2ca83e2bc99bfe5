"""Home plans some jobs itself: those with a deadline or budget, and under `mapping`, all of them.

A job that has been agreed to, or that no site in view fits, is left to the grid policy.
"""

from collections.abc import Sequence

from peergrid.policies.job import PLAIN, Job
from peergrid.policies.layers.layer import Layer
from peergrid.policies.layers.survey import Survey, Surveyor
from peergrid.policies.mapping.market import Market
from peergrid.policies.mapping.search import map_batch
from peergrid.policies.mapping.site_plan import JobOptions, Pick, pencil_in
from peergrid.policies.protocols.intents import Award, Intents, Refuse, Revise, Wake
from peergrid.policies.protocols.interface import GridPolicy
from peergrid.policies.timebase import NEVER

MAX_BATCH = 500  # jobs that are mapped together; the cost grows with their square


def _is_request(job: Job) -> bool:
    terms = job.terms or PLAIN
    return not terms.is_agreed and (terms.deadline is not None or terms.budget is not None)


class Mapper(Layer):
    def __init__(self, inner: GridPolicy, surveyor: Surveyor) -> None:
        super().__init__(inner)
        self._surveyor = surveyor
        self._pending: dict[str, list[Job]] = {}  # by account, since each has its own caps
        self._avoided: dict[int, int | None] = {}  # by pending job, for if it is passed on
        self._is_busy = False  # one survey at a time, so that each sees the last one's awards

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if not _is_request(job) and (self.settings.mapping == "none" or avoid is not None):
            return self.inner.place(now, job, avoid)
        self._pending.setdefault((job.terms or PLAIN).account, []).append(job)
        self._avoided[job.id] = avoid
        was_busy, self._is_busy = self._is_busy, True
        return () if was_busy else (Wake(now + self.settings.batch, self._survey),)

    def _survey(self, now: int, _: None) -> Intents:
        jobs = self._pending.pop(next(iter(self._pending)))
        sample = min(jobs, key=lambda job: job.cpus).with_terms(budget=None)
        return self._surveyor.survey(now, sample, lambda now, survey: self._plan(now, jobs, survey))

    def _plan(self, now: int, jobs: Sequence[Job], survey: Survey) -> Intents:
        requests: dict[tuple[int, int], list[tuple[Job, JobOptions]]] = {}
        batch, unfit = [], []
        for job in jobs:
            avoid = self._avoided.pop(job.id)
            is_request, bag = _is_request(job), (job.terms or PLAIN).bag
            options = survey.options(job.with_terms(budget=None) if is_request else job)
            if not options:
                unfit.append((job, avoid))
            elif is_request:
                requests.setdefault((bag, 0 if bag else job.id), []).append((job, options))
            else:
                batch.append((job, options))
        for request in requests.values():
            yield from self._negotiate(request, survey)
        for first in range(0, len(batch), MAX_BATCH):
            some, options_of = zip(*batch[first : first + MAX_BATCH], strict=True)
            name, steps = self.settings.mapping, self.settings.steps
            picks = map_batch(name, options_of, survey.plans, self.random, steps)
            yield from _awards(some, picks, survey)
        for job, avoid in unfit:
            yield from self.inner.place(now, job, avoid)
        self._is_busy = bool(self._pending)
        if self._is_busy:
            yield Wake(now, self._survey)

    def _negotiate(self, request: Sequence[tuple[Job, JobOptions]], survey: Survey) -> Intents:
        jobs = [job for job, _ in request]
        terms = jobs[0].terms or PLAIN
        deadline = NEVER if terms.deadline is None else terms.deadline
        budget = (
            NEVER if terms.budget is None else sum((j.terms or PLAIN).budget or 0 for j in jobs)
        )
        market = Market([options for _, options in request], survey.plans)
        deal = market.deal(self.settings.strategy, deadline, budget)
        if deal is None:
            offers = market.nearest(deadline, budget)
            yield from (Refuse(job, offers) for job in jobs)
            return
        # Each job keeps its cost and a part of what is spare, for if it must be planned again.
        spare = (budget - deal.cost) // len(jobs)
        for number, option in deal.picks:
            own = None if budget == NEVER else option.cost + spare
            jobs[number] = jobs[number].with_terms(budget=own, is_agreed=True)
            yield Revise(jobs[number])
        yield from _awards(jobs, deal.picks, survey)


def _awards(jobs: Sequence[Job], picks: Sequence[Pick], survey: Survey) -> Intents:
    return [Award(jobs[job], option.site) for job, option in pencil_in(survey.plans, picks)]
