"""Passes jobs from a live site's job table to its peer, and applies users' changes to them.

The *job table* is the SQLite table of all the jobs that were submitted at the site. The *peer* is
the `Site` object, which places and runs jobs just as it does in a simulation.

Each job that the peer has costs time, since the peer asks for bids for it and queues it at other
sites. So the peer gets only the oldest jobs of each *kind*. Jobs are of one kind if they look the
same to every scheduler. The other jobs are the *backlog*, and exist only in the job table.

The peer gets more jobs of a kind than the whole grid can run at once, and schedulers break ties by
age. So the peer always has the next job to start, and jobs start as if it had them all.

A job that is held, or whose array is at its limit, simply stays in the table. A job that the peer
already has may be changed only after the peer has *parked* it. To park a job, the peer takes it
back from wherever it waits, and holds it.

All the state in this module is rebuilt from the job table when the site starts. The methods that
commands call do not change the peer, and each may be called again with the same effect.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import groupby

from msgspec import structs

from peergrid.peers.events import ParentsCancelled, Revised, Saved, Submitted
from peergrid.peers.live.requests import JobChange, Layout, StoredJob
from peergrid.peers.records import CancelRequested, Concluded, Row, State
from peergrid.peers.site.site import Site
from peergrid.peers.site.state import UNPLACED
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.scheduler.need import INPUT_STEP
from .store import Store

# A change is dropped if its job has not been parked within this time. The `update` command that
# asked for it has given up by then.
CHANGE_LASTS = 12 * SECOND

# Besides the jobs that the grid can run at once, the peer may have spare jobs of each kind. It is
# allowed at least this many spares, so that it does not run out when jobs are short.
LEAST_SPARE = 100
# Only so many jobs go to the peer in one step, so that it goes on answering commands.
MOST_OF_A_KIND, MOST_AT_ONCE = 100, 300


class Intake:
    """Keeps the peer in step with the job table, as users add, cancel, change and retry jobs."""

    def __init__(self, layout: Layout, store: Store, site: Site) -> None:
        """Rebuilds the backlog from the job table. `site` must have just booted."""
        self._store, self._site = store, site
        self._table, self._backlog = store.job_table, Backlog(layout)
        owned = site.state.owned
        # The peer is to park these jobs. For each, this gives the change to make once it is parked,
        # and the time after which that change is dropped.
        self._to_park: dict[int, tuple[JobChange, int]] = {
            id_: (JobChange(), 0) for id_, one in owned.items() if (one.job.terms or PLAIN).is_held
        }
        self._may_have_parked = bool(self._to_park)
        self._to_ask_for: set[int] = set()  # The peer has yet to be asked to park these.
        for job, ids in self._table.open_groups():
            self._backlog.add(job, [id_ for id_ in ids if id_ not in owned])
            self._backlog.add_given(job, [id_ for id_ in ids if id_ in owned])

    @property
    def has_news(self) -> bool:
        """Whether `events` may have something to do."""
        return self._backlog.has_news or self._may_have_parked or bool(self._to_ask_for)

    def follow(self, rows: Sequence[Row]) -> None:
        """Takes note of the records that the peer has just written."""
        self._backlog.follow(rows)
        self._may_have_parked = bool(self._to_park)

    def events(self, now: int, is_ready: Callable[[Job], bool]) -> list[Submitted | Revised]:
        """Returns events that give the peer more jobs, and ask it to park others.

        All of the peer's records must have been saved, so that the job table is up to date.
        """
        site = self._site
        self._take_parked(now)
        # Make the peer forget how the jobs that others depend on have ended. Such a parent may
        # since have been retried, which only the job table shows.
        site.state.parents.clear()
        site.state.parents_ended.clear()
        asked_for, self._to_ask_for = sorted(self._to_ask_for & self._to_park.keys()), set()
        events: list[Submitted | Revised] = [
            Revised(site.state.owned[id_].job.with_terms(is_held=True)) for id_ in asked_for[::-1]
        ]
        if not (ids := self._backlog.take(site, is_ready)):
            return events
        stored_jobs = {stored.job.id: stored for stored in self._table.get(ids)}
        jobs = with_open_parents(self._store, (self._as_given(stored_jobs[id_]) for id_ in ids))
        # The peer gets a job before the jobs that it depends on, since one of those may end as soon
        # as the peer gets it.
        jobs.sort(key=lambda job: -job.id if _parents_of(job)[0] else 0)
        for is_parked, group in groupby(jobs, lambda job: site.owns(job.id)):
            some = list(group)
            events += map(Revised, some) if is_parked else [Submitted(some)]
        return events

    def add(self, job: Job, ids: Sequence[int]) -> None:
        self._backlog.add(job, ids)

    def cancel(self, ids: Sequence[int], now: int) -> list[object]:
        """Cancels jobs in the backlog, and returns the events that make the peer cancel the rest.

        The newest jobs are cancelled first. Otherwise one of them could start on the nodes that an
        older one has just freed.
        """
        owned = self._site.state.owned
        unowned = [id_ for id_ in ids if id_ not in owned]
        if unowned:
            self._store.change_jobs(self._table.cancel(unowned, self._store.stamp(now)))
        self._backlog.remove([id_ for id_ in ids if not self._backlog.is_given(id_)])
        requests = map(CancelRequested, sorted(owned.keys() & ids, reverse=True))
        return [*requests, ParentsCancelled(unowned)]

    def update(
        self, ids: Sequence[int], change: JobChange, now: int, check: Callable[[Job], None]
    ) -> list[int]:
        """Changes jobs in the backlog. Returns the others, which change once they are parked."""
        groups = self._table.open_groups(ids)
        if change.time:
            for job, _ in groups:
                check(change.applied_to(job))
        for id_ in self._to_park.keys() & ids:
            self._to_park[id_] = JobChange(), 0
        groups = [(job, alike) for job, alike in groups if change.applied_to(job) != job]
        is_given = self._backlog.is_given
        given = [id_ for _, alike in groups for id_ in alike if is_given(id_)]
        self._change(
            [(job, [n for n in alike if not is_given(n)]) for job, alike in groups], change
        )
        self._to_park |= dict.fromkeys(given, (change, now + CHANGE_LASTS))
        self._to_ask_for |= {*given}
        return given

    def retry(
        self, ids: Sequence[int], change: JobChange, now: int, check: Callable[[Job], None]
    ) -> None:
        """Reopens the jobs that ended without completing, at the back of the queue."""
        groups = [
            (change.applied_to(structs.replace(job, submit=now).with_terms(is_held=False)), alike)
            for job, alike in self._table.unsuccessful_groups(ids)
        ]
        if change.time:
            for job, _ in groups:
                check(job)
        self._store.change_jobs([part for one in groups for part in self._table.reopen(*one)])
        for job, alike in groups:
            self._backlog.add(job, alike)

    def _as_given(self, stored: StoredJob) -> Job:
        """Returns a stored job in the form in which the peer is to get it."""
        job, terms = stored.job, stored.job.terms or PLAIN
        if parked := self._site.kept_back(job.id):
            # The peer's own version of a parked job is kept. Only the fields that a `JobChange` can
            # change are taken from the table.
            parked = structs.replace(parked, estimate=job.estimate)
            return parked.with_terms(limit=terms.limit, priority=terms.priority, is_held=False)
        return job.with_terms(attempts_before=stored.attempt) if stored.attempt else job

    def _take_parked(self, now: int) -> None:
        """Moves the jobs that the peer has parked to the backlog, and makes their changes."""
        parked: dict[JobChange, list[int]] = {}
        for id_, (change, until) in self._to_park.items():
            job = self._site.kept_back(id_)
            if not self._site.owns(id_) or (job and (job.terms or PLAIN).is_held):
                parked.setdefault(change if now <= until else JobChange(), []).append(id_)
        for change, ids in parked.items():
            self._change(self._table.open_groups(ids), change)
            for id_ in ids:
                del self._to_park[id_]
        self._may_have_parked = False

    def _change(self, groups: list[tuple[Job, list[int]]], change: JobChange) -> None:
        groups = [(change.applied_to(job), ids) for job, ids in groups if ids]
        self._store.change_jobs([part for one in groups for part in self._table.revise(*one)])
        for job, ids in groups:
            self._backlog.add(job, ids)


def with_open_parents(store: Store, jobs: Iterable[Job]) -> list[Job]:
    """Returns the jobs with their dependencies brought up to date from the job table.

    A job's `after` then lists only the parents that have not ended. The job is marked `is_doomed`
    if a parent that had to complete did not. The peer cannot work this out itself, since it forgets
    a parent that ends before the peer is given the child.
    """
    linked: list[Job] = []
    for (parents, any_end), alike in groupby(jobs, _parents_of):
        if not parents:
            linked += alike
            continue
        outcomes = store.job_table.outcomes(parents)
        after = tuple(parent for parent, state, _ in outcomes if not state)
        after_any = tuple(sorted({*after} & {*any_end}))
        failed = {parent for parent, state, _ in outcomes if state not in (None, State.COMPLETED)}
        terms = {"after": after, "after_any": after_any, "is_doomed": bool(failed - {*any_end})}
        # If all of a job's parents have ended, its age counts from the last of those ends. The peer
        # does the same for the jobs that it already has when their parents end.
        eligible = 0 if after else max((ended or 0 for _, _, ended in outcomes), default=0)
        for job in alike:
            linked.append(
                structs.replace(job, submit=max(job.submit, eligible)).with_terms(**terms)
            )
    return linked


def link_saved_jobs(store: Store, home: int, saved: Saved) -> None:
    """Brings the dependencies of the journal's jobs up to date, before the peer boots.

    A parent may end during the boot, before the peer has restored its child. So each parent is
    marked `is_parent`, which makes the peer remember its outcome.
    """
    own = [job for job in saved.jobs.values() if job.home == home and job.terms]
    own = with_open_parents(store, own)
    parents = {parent for job in own for parent in _parents_of(job)[0]}
    # If the peer's copy of a parent is older than the table's, the parent has ended and been
    # retried, so the peer must not remember its earlier outcome.
    stored_jobs = store.stored_jobs(sorted(parents & saved.jobs.keys()))
    current = {t.job.id for t in stored_jobs if t.job.submit <= saved.jobs[t.job.id].submit}
    saved.jobs |= {job.id: job.with_terms(is_parent=job.id in current) for job in own}


def _parents_of(job: Job) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (job.terms or PLAIN).after, (job.terms or PLAIN).after_any


class JobKind:
    """The open jobs that look the same to every scheduler.

    `at_once` is how many of them the whole grid can run, and `spare` is how many more the peer may
    have.
    """

    def __init__(self, job: Job, layout: Layout) -> None:
        self.job, terms = job, job.terms or PLAIN
        self.array, self.limit, self.priority = terms.array, terms.array_limit, terms.priority
        # This is a heap of submit times and ids. It may still list jobs that have been removed.
        self.waiting: list[tuple[int, int]] = []
        self.given: set[int] = set()  # The peer has these jobs, and has not parked them.
        self.at_once, self.spare = 0, LEAST_SPARE
        for site in (layout.grid.sites[number] for number in layout.sites):
            at_once = site.machine.cpus // job.request.cpus if site.machine.can_run(job) else 0
            self.at_once += at_once
            self.spare += min(
                at_once, site.batch_system.max_queued if site.batch_system else at_once
            )

    def room(self, site: Site) -> int:
        """Returns how many more of these jobs the peer may have.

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
    """Knows which open jobs the peer has been given, and which it should get next."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._kinds: dict[Job, JobKind] = {}
        self._with_waiting: dict[JobKind, None] = {}
        # This has each waiting job's kind and submit time.
        self._waiting: dict[int, tuple[JobKind, int]] = {}
        self._given: dict[int, JobKind] = {}
        self._given_of_array = Counter[int]()
        self.has_news = False  # This says whether `take` may have more jobs to give.

    def add(self, job: Job, ids: Sequence[int]) -> None:
        """Puts these jobs in the backlog, unless they are held. Each is like `job`."""
        self.remove(ids)
        if ids and not (job.terms or PLAIN).is_held:
            kind = self._kind_of(job)
            self._waiting |= dict.fromkeys(ids, (kind, job.submit))
            for id_ in ids:
                heappush(kind.waiting, (job.submit, id_))
            self._with_waiting[kind], self.has_news = None, True

    def add_given(self, job: Job, ids: Iterable[int]) -> None:
        """Notes that the peer has these jobs already. Each is like `job`."""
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
        """Forgets the jobs that have ended, and notes that the peer may now have room for more."""
        self.remove(row[3] for row in rows if row[1] == Concluded.kind)

    def take(self, site: Site, is_ready: Callable[[Job], bool]) -> list[int]:
        """Returns the jobs that the peer should now get. From here on, they count as given."""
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

    def _pop(self, kind: JobKind, room: int) -> list[tuple[int, int]]:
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

    def _give(self, kind: JobKind, job: int) -> None:
        self._given[job] = kind
        kind.given.add(job)
        self._given_of_array[kind.array] += 1

    def _kind_of(self, job: Job) -> JobKind:
        """Returns a job's kind. Jobs share one if they differ only in what no scheduler reads."""
        terms, size = job.terms or PLAIN, job.input - job.input % INPUT_STEP
        array = terms.array if terms.array_limit else 0
        alike = job.with_terms(name="", retries=0, retry_delay=0, array=array, is_held=False)
        alike = structs.replace(alike, id=0, submit=0, input=size)
        if alike not in self._kinds:
            self._kinds[alike] = JobKind(alike, self._layout)
        return self._kinds[alike]

    def _forget_if_empty(self, kind: JobKind) -> None:
        if not (kind.given or kind.waiting):
            del self._kinds[kind.job]
