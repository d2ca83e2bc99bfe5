"""Carries word between a site's `DelegatedScheduler` and the batch system to which it defers.

A bid is made at once, and an estimate takes a call. So a message about a job waits for a moment
if there is none for its need, as any message may be delayed.
"""

from collections.abc import Iterable, Mapping
from typing import Protocol, runtime_checkable

from peergrid.peers.handoff import Inquiry
from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.delegated import DelegatedScheduler, Prospects
from peergrid.policies.scheduler.need import Need, need_of
from peergrid.policies.scheduler.scheduler import Scheduler

Incoming = tuple[int, object]  # a sender, and a message


@runtime_checkable
class BatchQueue(Protocol):
    def prospects(self) -> Prospects: ...

    def ask(self, need: Need) -> bool:
        """For an estimate. Returns whether there is no more reason to wait for one."""

    def want(self, demand: Mapping[Need, int]) -> None:
        """So many pilots for each need."""

    def may_have_strays(self) -> bool:
        """Whether an attempt that the site's journal has lost may still be running there."""


class Delegation:
    def __init__(self, queue: BatchQueue) -> None:
        self._queue = queue

    def serve(self, scheduler: Scheduler) -> None:
        """Of each new incarnation."""
        assert isinstance(scheduler, DelegatedScheduler)
        self._scheduler, self._held = scheduler, list[Incoming]()

    def can_bid(self, jobs: Iterable[Job]) -> bool:
        needs = filter(self._scheduler.machine.can_run, set(map(need_of, jobs)))
        return False not in set(map(self._queue.ask, needs))

    def passes(self, letter: Incoming) -> bool:
        if isinstance(letter[1], Inquiry):  # which home repeats, so it need not be kept
            return not self._queue.may_have_strays()
        job = getattr(letter[1], "job", None)
        if isinstance(job, Job) and not self.can_bid([job]):
            self._held.append(letter)
            return False
        return True

    def released(self) -> list[Incoming]:
        held, self._held = self._held, []
        return list(filter(self.passes, held))

    def news(self) -> Prospects | None:
        prospects = self._queue.prospects()
        return None if prospects == self._scheduler.prospects else prospects

    def report(self) -> None:
        while self._scheduler.asked:
            self._queue.ask(self._scheduler.asked.pop())
        self._queue.want(self._scheduler.demand())
