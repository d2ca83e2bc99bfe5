"""Makes a *pass*, which goes down the queue and starts jobs or reserves nodes for them.

A job starts if that delays no reservation made before its turn. Of the jobs that cannot start, the
first `depth` in each group of partitions get a reservation. A job that has reached a limit on
running jobs is skipped. A job that has reached a cap of the site's sharing agreement holds up only
the jobs under the same cap.

A reservation matters only to the jobs that come after it. So where no other step reads the plan,
the pass is *lazy*: it leaves out the reservations after which no job could start anyway.
"""

from array import array
from collections.abc import Callable
from math import inf

from peergrid.policies.model.shares.agreement import Limit
from peergrid.policies.model.timebase import FAR, NEVER
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.tiling import MAX_TILES, best_fitting
from . import NOWHERE
from .entry import Entry
from .plan import Plan
from .promises import Promises
from .ranking import Ranking
from .waiting import Waiting

DEEP = 100  # In a shorter queue, it is quicker to try every job than to keep an index of them.


class Backfill:
    """Makes one site's passes."""

    def __init__(
        self,
        plan: Plan,
        waiting: Waiting,
        ranking: Ranking,
        promises: Promises,
        rules: Rules,
        groups: int,
        preempt: Callable[[Entry], bool],
    ) -> None:
        """`preempt` tries to make room for a job by preempting others, and says whether it did."""
        self._plan, self._waiting, self._ranking, self._promises = plan, waiting, ranking, promises
        self._groups, self._preempt = groups, preempt
        self._full_depth, self._window = rules.reservations_a_pass, rules.window or 0
        self._lookahead = rules.lookahead or NEVER
        self._per_user = rules.lookahead_per_user or NEVER
        self._never_overtakes = rules.backfill == "none"
        self._is_greedy = rules.backfill == "greedy"
        self._tiles, self._preempts = rules.tiling, rules.preempt != "none"
        # Two features rule out lazy passes. Malleable jobs grow into the room that the reservations
        # leave, and tiling reorders the jobs that are over their shares.
        self._is_thorough = rules.has_malleable_jobs or (rules.tiling and ranking.is_enforced)
        # No rule can put a job ahead of one that has a promise.
        self._keeps_all_promises = (
            promises.are_made and ranking.is_fixed and not (ranking.is_enforced or self._preempts)
        )
        # These arrays have an item for each group of partitions. They hold how many of the group's
        # jobs have had to wait in this pass, the least `over_share` among those jobs, and the last
        # place in the queue at which a job of the group might still start.
        # Compiled, they are views of one buffer, since each buffer costs a site 400 bytes.
        self._blocked = array("q", [0]) * (3 * groups)
        self._first_over = self._blocked[groups : 2 * groups]
        self._last_hope = self._blocked[2 * groups :]
        self._blocked = self._blocked[:groups]
        self._queue: list[Entry] = []
        # These are the caps that have held up a job in this pass so far.
        self._queued_at: set[Limit] | None = None
        self._passes, self._has_begun = 0, False
        # This is true if some waiting job can start later, perhaps only in a pass that the calendar
        # calls for.
        self.is_awaited = False

    def run(self, backfills: bool, has_edge: bool) -> list[Entry]:
        """Make a pass, and return the jobs that it put on nodes. Call `finish` afterwards.

        `has_edge` says that the site's calendar will call for a later pass. Only then does this
        pass work out `is_awaited`.
        """
        plan, waiting = self._plan, self._waiting
        self.is_awaited, self._has_edge = False, has_edge
        self._may_preempt = self._preempts and waiting.most_urgency > waiting.least_urgency
        self._is_lazy = not (has_edge or self._is_thorough or self._promises.are_made)
        if not waiting.unblocked or (self._is_lazy and not (plan.room or self._may_preempt)):
            return []
        plan.forget_from(0)
        if self._is_lazy and not self._ranking.is_fixed and not self._may_any_start():
            return []
        self._ranking.rank()
        self._begin(backfills)
        placed: list[Entry] = []
        place = 0
        while place < len(self._queue):
            if self._is_lazy:
                if self._closed == self._groups or not (plan.room or self._may_preempt):
                    break
                if (place := self._next_to_try(place)) == len(self._queue):
                    break
            elif not (
                plan.room or not plan.taken or self._preempts or place < self._promised_places
            ):
                break
            entry = self._queue[place]
            if not entry.is_blocked and self._try(entry, place):
                placed.append(entry)
            place += 1
        if self._may_preempt:  # A more urgent job may have taken the nodes of an earlier one.
            placed = [entry for entry in placed if entry.lane != NOWHERE]
        for entry in placed:
            waiting.discard(entry)
        return placed

    def finish(self, promises: bool) -> None:
        """End the pass, and take its reservations out of the plan.

        Under conservative backfilling they stay in the plan instead. If `promises` is true, they
        also become promises, which later passes must keep.
        """
        if not self._has_begun:
            return
        self._has_begun = False
        if not self._promises.are_made:
            self._plan.clear()
        elif promises:
            self._promises.renew(self._queue, self._promised_places)

    def _may_any_start(self) -> bool:
        """Whether any waiting job might start. Checking this is cheaper than ranking the queue."""
        for entry in self._waiting.entries:
            if self._is_hopeful(entry):
                return True
        return False

    def _begin(self, backfills: bool) -> None:
        plan, promises = self._plan, self._promises
        sees_all = len(self._waiting.entries) <= min(self._lookahead, self._per_user)
        may_skip = sees_all and not (self._has_edge or self._may_preempt)
        queue = promises.unsettled() if may_skip and self._keeps_all_promises else None
        if queue is not None:
            self._promised_places = len(queue)
        else:
            queue = self._ranking.in_order(False)
            if self._may_preempt or promises.are_made:
                queue = queue.copy()  # It must outlast changes to the waiting jobs.
            self._promised_places = promises.keep(queue, False)
        self._queue, self._queued_at, self._has_begun = queue, None, True
        if not self._promised_places:  # With no promise to keep, this pass may be lazy after all.
            self._is_lazy = not (self._has_edge or self._is_thorough)
        self._keeps_settled = may_skip and self._promised_places > 0
        self._overtakes = backfills and not self._never_overtakes
        self._depth = self._full_depth if self._overtakes else 0
        self._before = plan.now + self._window if self._window else FAR
        self._passes += 1
        self._closed, self._has_looked, self._sees_all = 0, False, True
        for group in range(self._groups):
            self._blocked[group], self._first_over[group] = 0, NEVER
            self._last_hope[group] = len(queue) - 1
        self._least_urgency = plan.least_urgency() if self._may_preempt else inf

    def _next_to_try(self, place: int) -> int:
        """In a lazy pass, skip the jobs that can neither start nor hold up a later job."""
        if self._groups > 1 or self._waiting.has_limits or self._ranking.is_enforced:
            return place
        if self._may_preempt or self._blocked[0] < max(self._depth, 1):
            return place
        queue = self._queue
        for later in range(place, 0 if self._is_hopeless() else self._last_hope[0] + 1):
            if self._is_hopeful(queue[later]):
                return later
        return len(queue)

    def _try(self, entry: Entry, place: int) -> bool:
        """Put the job on nodes if it can start now, and return whether it could."""
        plan, group = self._plan, entry.group
        if self._is_lazy and place > self._last_hope[group]:
            return False
        # A job with a reservation is always looked at, since jobs ahead of it may be waiting for it
        # to start as promised.
        if entry.booking is not None:
            entry.looked_at = self._passes
        is_closed = self._blocked[group] > 0 and not (self._overtakes and self._is_seen(entry))
        is_shut_out = is_closed or entry.over_share > self._first_over[group]
        if self._keeps_settled and self._promises.is_settled(entry):
            self._blocked[group] += 1
            self._first_over[group] = 0
            return False
        had_gaps = plan.has_gaps
        not_before = plan.cancel(entry) if entry.booking is not None else plan.now
        lane = NOWHERE
        if not_before == plan.now and entry.width <= plan.room:
            lane = plan.lane_now(entry, is_shut_out)
        if lane == NOWHERE and self._may_preempt and not is_shut_out and self._makes_way(place):
            lane = plan.lane_now(entry)
        if lane == NOWHERE:
            self._pass_over(entry, place, not_before, is_shut_out)
            return False
        plan.place(entry, lane)
        # On a plain count, a job that starts as promised takes just the room that it had reserved.
        if plan.is_plain() and not self._may_preempt:
            plan.has_gaps = had_gaps
        self._least_urgency = min(self._least_urgency, entry.urgency)
        return True

    def _pass_over(self, entry: Entry, place: int, not_before: int, is_shut_out: bool) -> None:
        plan, group = self._plan, entry.group
        if entry.limits and plan.is_at_limit(entry):
            return
        if not self._has_looked:
            self._look_ahead(place)
        caps = plan.caps_reached(entry) if entry.claims else None
        if caps and self._queued_at and caps <= self._queued_at and not_before == plan.now:
            return
        if self._has_edge and not self.is_awaited:
            self.is_awaited = plan.foresees(entry, is_shut_out)
        if caps:
            self._queued_at = caps | self._queued_at if self._queued_at else caps
            reserves = not (self._is_greedy and self._overtakes)
        else:
            reserves = self._blocked[group] < self._depth
            self._first_over[group] = min(self._first_over[group], entry.over_share)
            self._blocked[group] += 1
            if self._is_lazy and not self._overtakes and self._blocked[group] == 1:
                self._closed += 1
        if reserves and self._is_seen(entry) and (not self._is_lazy or self._has_hope(place)):
            plan.reserve(entry, not_before, self._before)
        is_at_depth = not caps and self._blocked[group] == max(self._depth, 1)
        if self._tiles and self._overtakes and is_at_depth:
            self._tile(place + 1, group)

    def _is_hopeful(self, entry: Entry) -> bool:
        """Whether the job might start now.

        If it cannot, it cannot start later in this pass either, unless a running job is preempted.
        """
        if entry.is_blocked:
            return False
        if self._may_preempt and entry.urgency > self._waiting.least_urgency:
            return True
        return entry.width <= self._plan.room and self._plan.lane_now(entry) != NOWHERE

    def _is_hopeless(self) -> bool:
        """Whether it is known that no job can start now, without going through the queue.

        On a plain count of slots, a job can start only if the shortest job of its width can.
        """
        plan, waiting = self._plan, self._waiting
        if len(self._queue) < DEEP or self._may_preempt or waiting.has_limits:
            return False
        if not plan.is_plain():
            return False
        for entry in waiting.shortest(plan.room, plan.now):
            if plan.lane_now(entry) != NOWHERE:
                return False
        return True

    def _has_hope(self, place: int) -> bool:
        """Whether a reservation for the job at `place` could delay a later job that might start."""
        group = self._queue[place].group
        last, are_apart = self._last_hope[group], not self._waiting.has_limits
        if last == len(self._queue) - 1 and self._is_hopeless():
            last = place
        while last > place:
            entry = self._queue[last]
            if entry.group != group:
                if not are_apart and self._is_hopeful(entry):
                    break
            elif (self._is_seen(entry) or not self._blocked[group]) and self._is_hopeful(entry):
                break
            last -= 1
        self._last_hope[group] = last
        if last == place and self._overtakes:
            self._closed += 1
        return last > place

    def _makes_way(self, place: int) -> bool:
        """Try to preempt running jobs for the job at `place`, and return whether that worked.

        The room that this frees may let later jobs start too, so they are considered again.
        """
        entry = self._queue[place]
        if entry.urgency <= self._least_urgency or not self._preempt(entry):
            return False
        for group in range(self._groups):
            if self._last_hope[group] >= place:
                self._last_hope[group] = len(self._queue) - 1
        return True

    def _look_ahead(self, first: int) -> None:
        """Mark the jobs that backfilling looks at, beginning with the first that has to wait."""
        self._has_looked, left = True, self._lookahead
        self._sees_all = len(self._queue) - first <= min(self._lookahead, self._per_user)
        of_user: dict[object, int] = {}
        for place in range(first, 0 if self._sees_all else len(self._queue)):
            entry = self._queue[place]
            if entry.is_blocked:
                continue
            # A job at a limit does not count towards the lookahead.
            if not (entry.limits and self._plan.is_at_limit(entry)):
                if self._per_user < NEVER:
                    of_user[user] = seen = of_user.get(user := entry.user, 0) + 1
                    if seen > self._per_user:
                        continue
                left -= 1
            entry.looked_at = self._passes
            if not left:
                break

    def _is_seen(self, entry: Entry) -> bool:
        return self._sees_all or entry.looked_at == self._passes

    def _tile(self, first: int, group: int) -> None:
        """Reorder the group's jobs from `first` on, so those that best fill idle slots go first."""
        rows, is_enforced = [], self._ranking.is_enforced
        tiles: list[Entry] = []
        for place in range(first, self._last_hope[group] + 1):
            entry = self._queue[place]
            if entry.group == group and not entry.is_blocked:
                rows.append(place)
                if self._is_seen(entry) and self._plan.lane_now(entry) != NOWHERE:
                    tiles.append(entry)
                    if len(tiles) == MAX_TILES and not is_enforced:
                        break
        if not (tiles or is_enforced):
            return
        chosen = best_fitting(tiles[:MAX_TILES], self._plan.room)
        others = [self._queue[row] for row in rows if self._queue[row] not in chosen]
        ordered = [*chosen, *others]
        if is_enforced:
            ordered.sort(key=_by_over_share)
        self._queue = self._queue.copy()
        for place in range(len(rows)):
            row = rows[place]
            self._queue[row] = ordered[place]


def _by_over_share(entry: Entry) -> int:
    return entry.over_share
