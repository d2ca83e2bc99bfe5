"""The offers that a hub holds, in order of arrival. A repeat keeps the place of the first.

They are in groups, so that a hub with many can pass over all those that it has no room for.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from .shelves import Shelves
from .status import Offer

Group = TypeVar("Group", bound=Hashable)


class HeldOffers(Generic[Group]):
    def __init__(self, group_of: Callable[[Job], Group]) -> None:
        self._group_of = group_of
        self._offers: dict[int, Offer] = {}  # by turn
        self._turns: dict[int, int] = {}  # by job
        self._groups = Shelves[Group]()  # of turns
        self._counter = count()
        self._next_expiry = NEVER  # none is earlier

    def __len__(self) -> int:
        return len(self._offers)

    def __contains__(self, job: Job) -> bool:
        return job.id in self._turns

    def hold(self, offer: Offer) -> None:
        turn = self._turns.setdefault(offer.job.id, next(self._counter))
        if earlier := self._offers.get(turn):
            self._groups.remove(self._group_of(earlier.job), turn)
        self._groups.add(self._group_of(offer.job), turn)
        self._offers[turn] = offer
        self._next_expiry = min(self._next_expiry, offer.expires)

    def drop(self, job: Job) -> None:
        turn = self._turns.pop(job.id)
        self._groups.remove(self._group_of(self._offers.pop(turn).job), turn)

    def drop_expired(self, now: int) -> None:
        if self._next_expiry <= now:
            for offer in [offer for offer in self._offers.values() if offer.expires <= now]:
                self.drop(offer.job)
            self._next_expiry = min((o.expires for o in self._offers.values()), default=NEVER)

    def in_order(self, is_wanted: Callable[[Group], bool]) -> Iterator[Offer]:
        """A group that is once not wanted is left for good. The caller may drop what it gets."""
        heads = [(turns[0], group) for group, turns in self._groups.items() if is_wanted(group)]
        heapify(heads)
        while heads:
            turn, group = heappop(heads)
            if is_wanted(group):
                yield self._offers[turn]
                turns = self._groups.get(group, ())
                if (after := bisect_right(turns, turn)) < len(turns):
                    heappush(heads, (turns[after], group))
