"""Holds a home's jobs until their time has come and their parents have completed."""

from collections import deque
from collections.abc import Callable

from peergrid.peers.outbox import Await, Outbox
from peergrid.policies.job import Job


class Dependencies:
    def __init__(
        self, out: Outbox, release: Callable[[Job], None], cancel: Callable[[Job], None]
    ) -> None:
        self.out = out
        self.completed: dict[int, bool] = {}  # the parents that have an outcome
        self._release, self._cancel = release, cancel
        self._held: dict[int, tuple[Job, set[int]]] = {}  # with the parents that it waits for
        self._children: dict[int, list[int]] = {}
        self._doomed: deque[Job] = deque()

    def enter(self, job: Job) -> None:
        assert job.terms
        if not all(self.completed.get(parent, True) for parent in job.terms.after):
            self._doom(job)
            return
        parents = [parent for parent in job.terms.after if parent not in self.completed]
        for parent in parents:
            self._children.setdefault(parent, []).append(job.id)
        self._held[job.id] = job, set(parents)
        self._look_at(job.id)

    def parent_ended(self, parent: int, has_completed: bool) -> None:
        self.completed[parent] = has_completed
        for child in self._children.pop(parent, ()):
            if child not in self._held:
                continue
            if has_completed:
                self._held[child][1].remove(parent)
                self._look_at(child)
            else:
                self._doom(self._held.pop(child)[0])

    def _look_at(self, id_: int) -> None:
        (job, parents), out = self._held[id_], self.out
        assert job.terms
        if parents:
            return
        if job.terms.not_before > out.now:
            out.wake(job.terms.not_before, self._look_at, id_)
            out.commands.append(Await(job.terms.not_before))
        else:
            del self._held[id_]
            self._release(job)

    def _doom(self, job: Job) -> None:
        """One at a time, since a long chain of cancellations would overflow the stack."""
        self._doomed.append(job)
        if len(self._doomed) == 1:
            while self._doomed:
                self._cancel(self._doomed[0])
                self._doomed.popleft()
