"""Moving a running job that has fallen behind, if it would end clearly sooner elsewhere.

The runner sees that a job is slowed or suspended, and tells home. Home weighs the rest of its work,
the work that a move loses, and the transfers, at each other site.
"""

from collections import Counter

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.interface import Layer, Protocol
from peergrid.policies.protocols.message import Message
from .survey import Survey, Surveyor


class ReschedulerSettings(Struct, frozen=True):
    """The key of `[grid]` that says how often a site looks for jobs that have fallen behind."""

    reschedule: int | None = None


class Behind(Message, frozen=True):
    jobs: tuple[tuple[Job, int], ...]  # what a move would leave of each, and its finish if it stays


class Rescheduler(Layer):
    def __init__(self, inner: Protocol, surveyor: Surveyor, period: int) -> None:
        super().__init__(inner)
        self.handlers[Behind] = self._on_behind
        self._surveyor, self._period = surveyor, period
        self._is_watching = False
        self._moves = Counter[int]()
        self._targets: dict[int, tuple[int, int]] = {}  # by job: the site, and until when it holds

    def place(self, job: Job, avoid: int | None) -> None:
        site, until = self._targets.pop(job.id, (None, 0))
        if site is None or self.now > until or (site == self.site.id and not self.site.quote(job)):
            self.inner.place(job, avoid)
        else:
            self._moves[job.id] += 1
            self.site.home.award(job, site)

    def load_changed(self) -> None:
        self.inner.load_changed()
        if not self._is_watching and self.site.scheduler.laggards(self.now):
            self._is_watching = True
            self.wake(self.now + self._period, self._look, None)

    def _look(self, _: None) -> None:
        scheduler = self.site.scheduler
        by_home: dict[int, list[tuple[Job, int]]] = {}
        for entry, finish in scheduler.laggards(self.now):
            job, kept = entry.job, max(0, entry.served_at(self.now) - self.settings.move_cost)
            rest = job.after_checkpoint(scheduler.machine.work_done(job, kept, entry.shares))
            by_home.setdefault(job.home, []).append((rest, finish))
        for home, jobs in by_home.items():
            self.tell(home, Behind(tuple(jobs)))
        self._is_watching = bool(by_home)
        if by_home:
            self.wake(self.now + self._period, self._look, None)

    def _on_behind(self, runner: int, behind: Behind) -> None:
        jobs = [one for one in behind.jobs if self._moves[one[0].id] < self.settings.max_hops]

        def weigh(survey: Survey) -> None:
            for rest, staying in jobs:
                options = [option for option in survey.options(rest) if option.site != runner]
                if not options or self.site.runner_of(rest.id) != runner:
                    continue
                best = min(options, key=lambda option: survey.plans[option.site].finish(option))
                if staying - survey.plans[best.site].finish(best) > self.settings.threshold:
                    survey.plans[best.site].take(best)
                    self._targets[rest.id] = best.site, self.now + self._period
                    self.site.home.recall(rest.id, even_if_running=True)

        if jobs:
            self._surveyor.survey(jobs[0][0], weigh)
