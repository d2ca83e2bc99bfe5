"""The layer that moves a running job which has fallen behind, if it would end sooner elsewhere.

At intervals of `grid.reschedule`, each site reports the slowed or suspended jobs that it runs to
their homes. Home surveys its partners, and weighs the rest of the job's work, the work that a move
loses, and the transfers. Home moves the job if it would end sooner by more than `grid.threshold`. A
job is moved at most `grid.max_hops` times.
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
    """A runner tells a home which of its jobs have fallen behind."""

    # The first item of each pair is the job, reduced to the work that would be left after a move.
    # The second is the time at which the job would finish if it stayed.
    jobs: tuple[tuple[Job, int], ...]


class Rescheduler(Layer):
    """Watches the jobs that run at this site, and moves this home's jobs that are behind."""

    def __init__(self, inner: Protocol, surveyor: Surveyor, period: int) -> None:
        super().__init__(inner)
        self.handlers[Behind] = self._on_behind
        self._surveyor, self._period = surveyor, period
        self._is_watching = False
        self._moves = Counter[int]()
        # For each recalled job, this has the site that it is to go to, and the time at which that
        # choice lapses.
        self._targets: dict[int, tuple[int, int]] = {}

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
        """Tell each home of its jobs that are behind, and look again later if any are."""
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
        max_hops = self.settings.max_hops
        jobs = [(job, finish) for job, finish in behind.jobs if self._moves[job.id] < max_hops]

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
