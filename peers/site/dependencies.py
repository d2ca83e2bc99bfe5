"""Holds a home's jobs until their time comes, their parents end, and no user holds them."""

from collections import deque
from collections.abc import Callable

from msgspec import structs

from peergrid.peers.events import ParentsCancelled
from peergrid.policies.model.job import Job
from .state import SiteState


class Dependencies:
    def __init__(
        self, state: SiteState, release: Callable[[Job], None], cancel: Callable[[Job], None]
    ) -> None:
        self.out, self.completed = state.out, state.parents
        self._ended, self._owned = state.parents_ended, state.owned
        self._release, self._cancel = release, cancel
        # Each job comes with the parents that it waits for, and whether each has to complete.
        self.waiting: dict[int, tuple[Job, dict[int, bool]]] = {}
        self._children: dict[int, list[int]] = {}
        self._doomed: deque[Job] = deque()

    def enter(self, job: Job) -> None:
        assert job.terms
        needed = dict.fromkeys(job.terms.after, job.terms.think is None)
        needed.update(dict.fromkeys(job.terms.after_any, False))
        has_failed = any(needed[p] and not self.completed.get(p, True) for p in needed)
        if job.terms.is_doomed or has_failed:
            self._doom(job)
            return
        parents = {parent: needed[parent] for parent in needed if parent not in self.completed}
        for parent in parents:
            self._children.setdefault(parent, []).append(job.id)
        self.waiting[job.id] = job, parents
        self._look_at(job.id)

    def enter_again(self, job: Job) -> None:
        """Its terms have changed. It goes on waiting for the parents that have yet to end."""
        _, parents = self.waiting.get(job.id, (job, {}))
        self.waiting[job.id] = job, parents
        self.out.wake(None, self._look_at, job.id)
        self._look_at(job.id)

    def on_parents_cancelled(self, sender: int, cancelled: ParentsCancelled) -> None:
        for parent in cancelled.jobs:
            self.concluded(parent, is_completed=False)

    def concluded(self, job: int, is_completed: bool) -> None:
        if self.waiting.pop(job, None):  # its user has cancelled it
            self.out.wake(None, self._look_at, job)
        for child in self._children.pop(job, ()):
            if child not in self.waiting or job not in self.waiting[child][1]:
                continue
            has_to_complete = self.waiting[child][1].pop(job)
            if is_completed or not has_to_complete:
                self._look_at(child)
            else:
                self._doom(self.waiting.pop(child)[0])

    def _look_at(self, id_: int) -> None:
        (job, parents), out = self.waiting[id_], self.out
        assert job.terms
        if parents or job.terms.is_held:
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
