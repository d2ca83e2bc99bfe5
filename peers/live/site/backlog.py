"""Decides which of a live site's open jobs its peer has. The others wait as tickets.

Each job that the peer has costs time: it is put up for bids, and has places in queues. So of each
kind of job, the peer has only a window of the oldest, which is more than the whole grid can run.
Jobs of one kind look the same to every scheduler, and schedulers break ties by age. So the next
job to start is always in a window, and jobs start as if the peer had them all.

A job that is held, or whose array is at its limit, simply stays a ticket. One that the peer has
already is first *parked*: the peer takes it back from wherever it waits, and holds it. From then
on it counts as a ticket again, so that only then may its ticket change.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush

from msgspec import structs

from peergrid.peers.live.requests import Layout
from peergrid.peers.records import Concluded, Row
from peergrid.peers.site.site import Site
from peergrid.peers.site.state import UNPLACED
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.scheduler.need import INPUT_STEP

LEAST_SPARE = 100  # jobs in a window beyond those that can run, so that short ones never run out
# Only so many jobs go to the peer in one step, so that it goes on answering commands.
MOST_OF_A_KIND, MOST_AT_ONCE = 100, 300


class Kind:
    """The open jobs that look the same to every scheduler."""

    def __init__(self, job: Job, layout: Layout) -> None:
        self.job, terms = job, job.terms or PLAIN
        self.array, self.limit, self.priority = terms.array, terms.array_limit, terms.priority
        self.waiting: list[tuple[int, int]] = []  # a heap of submit times and ids. Some have left.
        self.given: set[int] = set()  # the jobs that the peer has, and has not parked
        self.at_once, self.spare = 0, LEAST_SPARE
        for site in (layout.grid.sites[number] for number in layout.sites):
            at_once = site.machine.cpus // job.request.cpus if site.machine.can_run(job) else 0
            self.at_once += at_once
            self.spare += min(
                at_once, site.batch_system.max_queued if site.batch_system else at_once
            )

    def room(self, site: Site) -> int:
        """How many more of these jobs the peer may have.

        A job that waits out the delay before a retry does not count, so others can run meanwhile.
        """
        placed = unplaced = 0
        for job in self.given:
            if (owned := site.state.owned[job]).stage is not UNPLACED:
                placed += 1
            elif not (owned.errors and site.kept_back(job)):
                unplaced += 1
        return self.spare - unplaced - max(0, placed - self.at_once)


class Backlog:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._kinds: dict[Job, Kind] = {}
        self._with_waiting: dict[Kind, None] = {}
        self._waiting: dict[int, tuple[Kind, int]] = {}  # by job, with its submit time
        self._given: dict[int, Kind] = {}
        self._given_of_array = Counter[int]()
        self.has_news = False  # whether `take` may have more jobs to give

    def add(self, job: Job, ids: Sequence[int]) -> None:
        """These jobs wait as tickets, each of them like `job`."""
        self.remove(ids)
        if ids and not (job.terms or PLAIN).is_held:
            kind = self._kind_of(job)
            self._waiting |= dict.fromkeys(ids, (kind, job.submit))
            for id_ in ids:
                heappush(kind.waiting, (job.submit, id_))
            self._with_waiting[kind], self.has_news = None, True

    def add_given(self, job: Job, ids: Iterable[int]) -> None:
        """Notes that the peer has these jobs already, each of them like `job`."""
        for id_ in ids:
            self._give(self._kind_of(job), id_)

    def is_given(self, job: int) -> bool:
        return job in self._given

    def remove(self, ids: Iterable[int]) -> None:
        for id_ in ids:
            self._waiting.pop(id_, None)
            if kind := self._given.pop(id_, None):
                kind.given.remove(id_)
                self._given_of_array[kind.array] -= 1
                self._forget_if_empty(kind)
        self.has_news |= bool(self._with_waiting)

    def follow(self, rows: Sequence[Row]) -> None:
        """Any record may mean that there is room, as when a job has found a site."""
        self.remove(row[3] for row in rows if row[1] == Concluded.kind)

    def take(self, site: Site, is_ready: Callable[[Job], bool]) -> list[int]:
        """The jobs that the peer should now get. From here on, they count as given."""
        taken: list[tuple[float, int, int]] = []
        self.has_news = False
        for kind in sorted(self._with_waiting, key=lambda one: (-one.priority, one.waiting[0])):
            room = kind.room(site) if len(taken) < MOST_AT_ONCE else 1
            if kind.limit:
                room = min(room, kind.limit - self._given_of_array[kind.array])
            if room > 0 and (len(taken) >= MOST_AT_ONCE or not is_ready(kind.job)):
                self.has_news = True
            else:
                taken += ((-kind.priority, *one) for one in self._pop(kind, room))
        return [id_ for _, _, id_ in sorted(taken)]

    def _pop(self, kind: Kind, room: int) -> list[tuple[int, int]]:
        popped: list[tuple[int, int]] = []
        while kind.waiting:
            submit, id_ = kind.waiting[0]
            if self._waiting.get(id_) == (kind, submit):
                if len(popped) >= min(room, MOST_OF_A_KIND):
                    self.has_news |= room > MOST_OF_A_KIND
                    return popped
                del self._waiting[id_]
                self._give(kind, id_)
                popped.append((submit, id_))
            heappop(kind.waiting)
        del self._with_waiting[kind]
        self._forget_if_empty(kind)
        return popped

    def _give(self, kind: Kind, job: int) -> None:
        self._given[job] = kind
        kind.given.add(job)
        self._given_of_array[kind.array] += 1

    def _kind_of(self, job: Job) -> Kind:
        """Jobs are of one kind if they differ only in what no scheduler looks at."""
        terms, size = job.terms or PLAIN, job.input - job.input % INPUT_STEP
        array = terms.array if terms.array_limit else 0
        alike = job.with_terms(name="", retries=0, retry_delay=0, array=array, is_held=False)
        alike = structs.replace(alike, id=0, submit=0, input=size)
        if alike not in self._kinds:
            self._kinds[alike] = Kind(alike, self._layout)
        return self._kinds[alike]

    def _forget_if_empty(self, kind: Kind) -> None:
        if not (kind.given or kind.waiting):
            del self._kinds[kind.job]
