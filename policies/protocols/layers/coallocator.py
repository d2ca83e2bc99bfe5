"""Co-allocation: a job that fits no single site is cut into parts, which run at the same time.

Each part gets a *placeholder*, which is an entry in its site's queue that holds the nodes once it
starts. The job is awarded only once all the placeholders hold their nodes. One try at that is
called a *gathering*.

Two homes may each hold nodes that the other needs, so a gathering that takes too long releases its
nodes. From then on, that home asks for sites one at a time, in the order of their numbers. Homes
that all do so cannot block each other.
"""

from bisect import bisect_left
from collections import Counter, deque
from typing import Self

from msgspec import Struct, structs

from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import DAY
from peergrid.policies.protocols.interface import Layer, Protocol
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.status import Status
from .survey import Survey, Surveyor

MAX_GATHERINGS = 10  # A job gets this many gatherings, plus `grid.max_replans`.
# A forecast assumes that other gatherings hold their nodes for as long as they may. A gathering
# sets its own time limit from such a forecast, so the limits could lengthen each other without end.
# A gathering therefore plans to wait for at most this time, or for as long as its job has already
# waited if that is longer.
LONGEST_FIRST_WAIT = 28 * DAY


class CoallocatorSettings(Struct, frozen=True):
    """The keys of `[grid]` that only co-allocation reads."""

    coallocation_overhead: float = 0.25


class HoldNodes(Message, frozen=True):
    """A home asks a site to queue a part's placeholder, and to hold its nodes until a time."""

    part: Job
    until: int

    def later_by(self, shift: int) -> Self:
        return structs.replace(self, until=self.until + shift)


class NodesHeld(Message, frozen=True):
    """A site tells a home that its part has got its nodes."""

    job: int


class ReleaseNodes(Message, frozen=True):
    """A home tells a site to remove a part's placeholder."""

    job: int


class _Gathering(Struct):
    """One try at holding nodes for all the parts of a job at once."""

    job: Job
    parts: dict[int, Job]  # The key is a site.
    began: int
    until: int
    awaited: list[int]


class Coallocator(Layer):
    """Gathers nodes for this home's jobs that fit no single site.

    It also holds nodes at this site for the gatherings of other homes.
    """

    def __init__(self, inner: Protocol, surveyor: Surveyor) -> None:
        super().__init__(inner)
        self.handlers |= {
            HoldNodes: self._hold,
            NodesHeld: self._on_held,
            ReleaseNodes: self._release,
        }
        self._surveyor = surveyor
        self._overhead = self.settings.of(CoallocatorSettings).coallocation_overhead
        # A home gathers for one job at a time, so that its own jobs never block each other.
        self._queue: deque[Job] = deque()
        self._gathering: _Gathering | None = None
        self._tries = Counter[int]()
        self._asks_in_turn = False

    def fits_nowhere(self, job: Job) -> None:
        self._queue.append(job)
        if len(self._queue) == 1:
            self.wake(self.now, self._survey, None)

    def reached(self, job: Job) -> None:
        if job.is_part:
            self.tell(job.home, NodesHeld(job.id))
        else:
            self.inner.reached(job)

    def _survey(self, _: None) -> None:
        self._surveyor.survey(self._part(self._queue[0], 1, 1, 1), self._gather)

    def _gather(self, survey: Survey) -> None:
        """Cut the first job of the queue into parts, and begin a gathering for it."""
        job, now, interval = self._queue[0], self.now, self.settings.interval
        parts = self._cut(job, survey)
        all_up = survey.is_whole and all(s.slots == s.machine.slots for s in survey.statuses)
        if not parts and not all_up:
            self.wake(now + interval, self.fits_nowhere, job)
            self._next()
            return
        if not parts or self._tries[job.id] >= MAX_GATHERINGS + self.settings.max_replans:
            self.site.home.reject(job)
            self._next()
            return
        options = [
            o for s in survey.statuses if s.site in parts and (o := survey.option(parts[s.site], s))
        ]
        waits = [survey.plans[o.site].start(o) + o.inward - now for o in options]
        wait = sum(waits) if self._asks_in_turn else max(waits, default=0)
        ready = now + min(wait, max(LONGEST_FIRST_WAIT, now - job.submit))
        until = ready + (interval << min(self._tries[job.id], 8))
        self._tries[job.id] += 1
        self._gathering = _Gathering(job, parts, now, until, sorted(parts))
        self.site.expect(until)
        for site in parts:
            self.tell(site, ReleaseNodes(job.id))
        self._ask(None)

    def _ask(self, _: None) -> None:
        """Ask, or ask again, for the nodes that are not yet held. Give up if the time is over."""
        gathering, now = self._gathering, self.now
        assert gathering
        if now < gathering.until:
            # A gathering may take weeks, so the pauses grow.
            pause = max(self.settings.interval, (now - gathering.began) // 8)
            self.wake(min(now + pause, gathering.until), self._ask, None)
            sites = gathering.awaited[:1] if self._asks_in_turn else gathering.awaited.copy()
            for site in sites:
                self.tell(site, HoldNodes(gathering.parts[site], gathering.until))
            return
        for site in gathering.parts:
            self.tell(site, ReleaseNodes(gathering.job.id))
        self._asks_in_turn = True
        pause = self.random.randrange(self.settings.interval)
        self.wake(now + pause, self.fits_nowhere, gathering.job)
        self._next()

    def _on_held(self, site: int, held: NodesHeld) -> None:
        gathering = self._gathering
        if gathering and gathering.job.id == held.job and site in gathering.awaited:
            gathering.awaited.remove(site)
            if not gathering.awaited:
                self.wake(None, self._ask, None)
                self._next()
                self.site.home.award_parts(gathering.job, gathering.parts)
            elif self._asks_in_turn:
                self.wake(self.now, self._ask, None)

    def _next(self) -> None:
        """Finish with the first job of the queue, and turn to the next."""
        self._gathering = None
        self._queue.popleft()
        if self._queue:
            self.wake(self.now, self._survey, None)

    def _hold(self, home: int, hold: HoldNodes) -> None:
        if hold.until > self.now:
            self.site.placeholders.reserve(
                hold.part, True, 0, hold.until, hold=hold.until - self.now
            )

    def _release(self, home: int, release: ReleaseNodes) -> None:
        self.site.placeholders.remove(release.job)

    def _cut(self, job: Job, survey: Survey) -> dict[int, Job]:
        """Cut a job into as few parts as possible, among the sites that are free soonest.

        The result has the part for each site. It is empty if all the sites together are too small.
        """
        slowest = min((s.machine.speed for s in survey.statuses if s.slots), default=1)
        offers = [self._most(job, status, slowest, survey) for status in survey.statuses]
        chosen: list[tuple[int, Status]] = []
        for _, cpus, status in sorted(filter(None, offers), key=lambda o: (o[0], -o[1])):
            if sum(cpus for cpus, _ in chosen) < job.request.cpus:
                chosen.append((cpus, status))
        left, taken = job.request.cpus, []
        for cpus, status in sorted(chosen, key=lambda offer: -offer[0]):
            if left:
                taken.append((min(cpus, left), status))
                left -= taken[-1][0]
        if left:
            return {}
        slowest = min(status.machine.speed for _, status in taken)
        return {s.site: self._part(job, cpus, s.machine.speed, slowest) for cpus, s in taken}

    def _most(
        self, job: Job, status: Status, slowest: float, survey: Survey
    ) -> tuple[int, int, Status] | None:
        """Find the widest part of the job that a site can take, or return None if there is none.

        The result has the time at which that part could start, its CPUs, and the site's status.
        """

        def part(cpus: int) -> Job:
            return self._part(job, cpus, status.machine.speed, slowest)

        widths = range(1, job.request.cpus + 1)
        cpus = bisect_left(widths, True, key=lambda cpus: not survey.option(part(cpus), status))
        option = survey.option(part(cpus), status) if cpus else None
        return (survey.plans[status.site].start(option), cpus, status) if option else None

    def _part(self, job: Job, cpus: int, speed: float, slowest: float) -> Job:
        """The part of a job that takes `cpus` at a site of the given speed.

        The part's `speed` field is set so that the part runs as long as it would at the speed
        `slowest`, plus the overhead.
        """
        budget, whole = (job.terms or PLAIN).budget, job.request.cpus
        budget = budget and budget * cpus // whole
        return structs.replace(
            job.with_terms(is_part=True, preemptible=False, max_cpus=0, budget=budget),
            request=job.request.part(cpus),
            speed=job.speed * (1 + self._overhead) * speed / slowest,
            input=job.input * cpus // whole,
            output=job.output * cpus // whole,
        )
