"""Holds a home's jobs until their time has come and their parents have completed."""

from collections import deque
from collections.abc import Callable

from msgspec import structs

from peergrid.policies.job import PLAIN, Job
from .state import SiteState


class Dependencies:
    def __init__(
        self, state: SiteState, release: Callable[[Job], None], cancel: Callable[[Job], None]
    ) -> None:
        self.out, self.completed = state.out, state.parents
        self._ended, self._owned = state.parents_ended, state.owned
        self._release, self._cancel = release, cancel
        self.waiting: dict[int, tuple[Job, set[int]]] = {}  # with the parents that it waits for
        self._children: dict[int, list[int]] = {}
        self._doomed: deque[Job] = deque()

    def enter(self, job: Job) -> None:
        assert job.terms
        has_failed = not all(self.completed.get(parent, True) for parent in job.terms.after)
        if job.terms.is_doomed or (has_failed and job.terms.think is None):
            self._doom(job)
            return
        parents = [parent for parent in job.terms.after if parent not in self.completed]
        for parent in parents:
            self._children.setdefault(parent, []).append(job.id)
        self.waiting[job.id] = job, set(parents)
        self._look_at(job.id)

    def concluded(self, job: int, is_completed: bool) -> None:
        if self.waiting.pop(job, None):  # its user has cancelled it
            self.out.wake(None, self._look_at, job)
        for child in self._children.pop(job, ()):
            if child not in self.waiting:
                continue
            if is_completed or (self.waiting[child][0].terms or PLAIN).think is not None:
                self.waiting[child][1].remove(job)
                self._look_at(child)
            else:
                self._doom(self.waiting.pop(child)[0])

    def _look_at(self, id_: int) -> None:
        (job, parents), out = self.waiting[id_], self.out
        assert job.terms
        if parents:
            return
        # A live site keeps no end for a parent that it did not know to be one, and which has
        # therefore only just ended.
        due = job.eligible_at(self._ended.get(parent, out.now) for parent in job.terms.after)
        if due > max(out.now, job.submit):
            out.wake(due, self._look_at, id_)
            out.expect(due)
        else:
            del self.waiting[id_]
            self._release(self._submitted_at(job, due) if due > job.submit else job)

    def _submitted_at(self, job: Job, eligible: int) -> Job:
        """A job earns no age while it is held. The new time is saved with its first award."""
        job = self._owned[job.id].job = structs.replace(job, submit=eligible)
        self.out.jobs.append(job)
        return job

    def _doom(self, job: Job) -> None:
        """One at a time, since a long chain of cancellations would overflow the stack."""
        self._doomed.append(job)
        if len(self._doomed) == 1:
            while self._doomed:
                self._cancel(self._doomed[0])
                self._doomed.popleft()
