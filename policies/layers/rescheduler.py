"""Moving a running job that has fallen behind, if it would end clearly sooner elsewhere.

The runner sees that a job is slowed or suspended, and tells home. Home weighs the rest of its work,
the work that a move loses, and the transfers, at each other site.
"""

from collections import Counter

from peergrid.policies.job import Job
from peergrid.policies.layers.layer import Layer
from peergrid.policies.layers.survey import Survey, Surveyor
from peergrid.policies.message import Message
from peergrid.policies.protocols.intents import Award, Intents, Recall, Send, Wake
from peergrid.policies.protocols.interface import GridPolicy


class Behind(Message, frozen=True):
    jobs: tuple[tuple[Job, int], ...]  # what a move would leave of each, and its finish if it stays


class Rescheduler(Layer):
    def __init__(self, inner: GridPolicy, surveyor: Surveyor, period: int) -> None:
        super().__init__(inner)
        self.handlers[Behind] = self._on_behind
        self._surveyor, self._period = surveyor, period
        self._is_watching = False
        self._moves = Counter[int]()
        self._targets: dict[int, tuple[int, int]] = {}  # by job: the site, and until when it holds

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        site, until = self._targets.pop(job.id, (None, 0))
        if site is None or now > until or (site == self.site.id and not self.site.quote(job, now)):
            return self.inner.place(now, job, avoid)
        self._moves[job.id] += 1
        return (Award(job, site),)

    def load_changed(self, now: int) -> Intents:
        yield from self.inner.load_changed(now)
        if not self._is_watching and self.site.scheduler.laggards(now):
            self._is_watching = True
            yield Wake(now + self._period, self._look)

    def _look(self, now: int, _: None) -> Intents:
        scheduler = self.site.scheduler
        by_home: dict[int, list[tuple[Job, int]]] = {}
        for laggard in scheduler.laggards(now):
            job, kept = laggard.job, max(0, laggard.served - self.settings.move_cost)
            rest = job.after_checkpoint(int(kept * scheduler.machine.speed / job.speed))
            by_home.setdefault(job.home, []).append((rest, laggard.finish))
        for home, jobs in by_home.items():
            if home == self.site.id:
                yield from self._on_behind(now, home, Behind(tuple(jobs)))
            else:
                yield Send((home,), Behind(tuple(jobs)))
        self._is_watching = bool(by_home)
        if by_home:
            yield Wake(now + self._period, self._look)

    def _on_behind(self, now: int, runner: int, behind: Behind) -> Intents:
        jobs = [one for one in behind.jobs if self._moves[one[0].id] < self.settings.max_hops]

        def weigh(now: int, survey: Survey) -> Intents:
            for rest, staying in jobs:
                options = [option for option in survey.options(rest) if option.site != runner]
                if not options or self.site.runner_of(rest.id) != runner:
                    continue
                best = min(options, key=lambda option: survey.plans[option.site].finish(option))
                if staying - survey.plans[best.site].finish(best) > self.settings.threshold:
                    survey.plans[best.site].take(best)
                    self._targets[rest.id] = best.site, now + self._period
                    yield Recall(rest.id, even_if_running=True)

        return self._surveyor.survey(now, jobs[0][0], weigh) if jobs else ()
