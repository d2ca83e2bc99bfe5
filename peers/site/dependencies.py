"""Holds back a site's own jobs until they are eligible to run. Only then are they placed.

A job's *parents* are the jobs that it depends on. A job is eligible once its start time has come,
its parents have ended, and no user holds it. A job is cancelled if a parent had to complete, and
did not.
"""

from collections.abc import Callable

from msgspec import structs

from peergrid.peers.events import ParentsCancelled
from peergrid.policies.model.job import Job
from .state import SiteState


class Dependencies:
    """The jobs that are not eligible yet. Each leaves through `release` or `cancel`."""

    def __init__(
        self, state: SiteState, release: Callable[[Job], None], cancel: Callable[[Job], None]
    ) -> None:
        self.out, self.completed = state.out, state.parents
        self._ended, self._owned = state.parents_ended, state.owned
        self._release, self._cancel = release, cancel
        # For the id of each waiting job, this has the job and its unfinished parents. A parent maps
        # to True if it has to complete, and to False if any ending will do.
        self.waiting: dict[int, tuple[Job, dict[int, bool]]] = {}
        self._children: dict[int, list[int]] = {}
        self._to_cancel: list[Job] = []

    def enter(self, job: Job) -> None:
        """Takes a job that has `Terms`. It may be released or cancelled at once."""
        assert job.terms
        needed = dict.fromkeys(job.terms.after, job.terms.think is None)
        needed.update(dict.fromkeys(job.terms.after_any, False))
        has_failed = any(needed[p] and not self.completed.get(p, True) for p in needed)
        if job.terms.is_doomed or has_failed:
            self._cancel_in_turn(job)
            return
        parents = {parent: needed[parent] for parent in needed if parent not in self.completed}
        for parent in parents:
            self._children.setdefault(parent, []).append(job.id)
        self.waiting[job.id] = job, parents
        self._release_if_due(job.id)

    def enter_again(self, job: Job) -> None:
        """Takes a job whose terms have changed. It still waits for any unfinished parents."""
        _, parents = self.waiting.get(job.id, (job, {}))
        self.waiting[job.id] = job, parents
        self.out.wake(None, self._release_if_due, job.id)
        self._release_if_due(job.id)

    def on_parents_cancelled(self, sender: int, cancelled: ParentsCancelled) -> None:
        for parent in cancelled.jobs:
            self.concluded(parent, is_completed=False)

    def concluded(self, job: int, is_completed: bool) -> None:
        """Releases or cancels the jobs that waited for this one, which now has an outcome."""
        # A job that ends while it waits here was cancelled by its user.
        if self.waiting.pop(job, None):
            self.out.wake(None, self._release_if_due, job)
        for child in self._children.pop(job, ()):
            if child not in self.waiting or job not in self.waiting[child][1]:
                continue
            has_to_complete = self.waiting[child][1].pop(job)
            if is_completed or not has_to_complete:
                self._release_if_due(child)
            else:
                self._cancel_in_turn(self.waiting.pop(child)[0])

    def _release_if_due(self, id_: int) -> None:
        (job, parents), out = self.waiting[id_], self.out
        assert job.terms
        if parents or job.terms.is_held:
            return
        # `_ended` has only the jobs that were marked as parents. A live site may not have marked a
        # parent, which has then only just ended.
        due = job.eligible_at(self._ended.get(parent, out.now) for parent in job.terms.after)
        if due > max(out.now, job.submit):
            out.wake(due, self._release_if_due, id_)
            out.expect(due)
        else:
            del self.waiting[id_]
            self._release(self._submitted_at(job, due) if due > job.submit else job)

    def _submitted_at(self, job: Job, eligible: int) -> Job:
        """Moves a job's submit time to when it became eligible, so that its age counts from then.

        The new time is saved with the job's first award.
        """
        job = self._owned[job.id].job = structs.replace(job, submit=eligible)
        self.out.jobs.append(job)
        return job

    def _cancel_in_turn(self, job: Job) -> None:
        """Cancels without recursion, since a long chain of jobs would overflow the stack."""
        self._to_cancel.append(job)
        if len(self._to_cancel) == 1:
            for doomed in self._to_cancel:  # Cancelling a job may add its children to the list.
                self._cancel(doomed)
            self._to_cancel.clear()
