"""Forecasts how long a job would wait, which is what a site bids with.

A forecast goes down the queue as a pass does, but it reserves nodes for every job and starts none.
If more than `bid_depth` jobs are ahead, the forecast is a rough one, under any scheduling rules. It
then adds up their work and that of the running jobs, and divides the sum by the site's slots.
"""

from array import array
from collections.abc import Callable

from peergrid.policies.model.timebase import FAR, NEVER
from peergrid.policies.scheduler.rules import Rules
from . import NOWHERE
from .entry import Entry
from .plan import Plan
from .promises import Promises
from .ranking import Ranking
from .waiting import Waiting


class Forecast:
    """Makes one site's forecasts of waits."""

    def __init__(
        self,
        plan: Plan,
        waiting: Waiting,
        ranking: Ranking,
        promises: Promises,
        rules: Rules,
        groups: int,
        victims: Callable[[Entry], list[Entry]],
    ) -> None:
        """`victims` returns the running jobs that would be preempted for a given job."""
        self._plan, self._waiting, self._ranking, self._promises = plan, waiting, ranking, promises
        self._victims, self._preempts = victims, rules.preempt != "none"
        self._bid_depth, self._overtakes = rules.bid_depth, rules.backfill != "none"
        self._lookahead = rules.lookahead or NEVER
        self._per_user = rules.lookahead_per_user or NEVER
        # Under conservative backfilling no newcomer can delay a waiting job, so all the waiting
        # jobs count as ahead of it.
        self._all_are_ahead = promises.are_made and not ranking.changes_with_time
        self._last_starts = array("q", [0]) * groups
        self.has_gone_by_work = False

    def wait(self, entry: Entry) -> int:
        """Return the job's wait. A job that is not queued is given the place that it would get."""
        waiting, now, is_new = self._waiting, self._plan.now, not entry.is_waiting
        if self._all_are_ahead and self._is_deep(waiting.counted):
            return self._wait_by_work(waiting.work)
        row = waiting.insert(entry, now) if is_new else waiting.row(entry)
        self._ranking.rank()
        if self._is_deep(self._ranking.ahead_of(row)):
            wait = self._wait_by_work(self._ranking.work_ahead)
        else:
            # Conservative backfilling also promises starts to the jobs behind this one. The
            # forecast must respect those promises, so it needs the whole queue.
            is_whole = self._promises.are_made
            queue = self._ranking.in_order(True) if is_whole else self._ranking.up_to(row)
            wait = min(self._place(queue, entry), FAR // 2) - now
        if is_new:
            waiting.remove(entry, row)
        return wait

    def is_past_depth(self, entry: Entry) -> bool:
        waiting, now, is_new = self._waiting, self._plan.now, not entry.is_waiting
        if waiting.counted <= self._bid_depth:
            return False
        row = waiting.insert(entry, now) if is_new else waiting.row(entry)
        self._ranking.rank()
        ahead = self._ranking.ahead_of(row)
        if is_new:
            waiting.remove(entry, row)
        return self._is_deep(ahead)

    def place_all(self) -> int:
        """Put every waiting job in the plan, and return 0.

        If more than `bid_depth` jobs wait, place none, and return the time that all the work needs.
        """
        if self._is_deep(self._waiting.counted):
            return self._wait_by_work(self._waiting.work)
        self._ranking.rank()
        self._place(self._ranking.in_order(True), None)
        return 0

    def _is_deep(self, ahead: int) -> bool:
        if ahead <= self._bid_depth:
            return False
        self.has_gone_by_work = True
        return True

    def _wait_by_work(self, work: float) -> int:
        for entry in self._plan.running:
            work += float(entry.width) * entry.left_at(self._plan.now)
        return min(-(-round(work) // self._plan.slots), FAR // 2)

    def _place(self, queue: list[Entry], until: Entry | None) -> int:
        """Place the jobs ahead of `until`, and return its start. If it is None, place them all."""
        plan = self._plan
        self._promises.keep(queue, True)
        for group in range(len(self._last_starts)):
            self._last_starts[group] = plan.now
        # A job that would exceed a share waits for all jobs with a lower `over_share` to start.
        over_share, opens, latest, placed = 0, plan.now, plan.now, 0
        for place in range(len(queue)):
            entry = queue[place]
            if entry.over_share != over_share:
                over_share, opens = entry.over_share, latest
            not_before = opens if self._overtakes else self._last_starts[entry.group]
            if entry.booking is not None:
                if entry is until:
                    return entry.booking.start
                latest = max(latest, entry.booking.start)
            elif entry is until:
                if self._overtakes and place >= min(self._lookahead, self._per_user):
                    not_before = max(not_before, self._first_seen(queue, place))
                return self._start_of(entry, placed, not_before)
            elif entry.is_counted:
                booking = plan.foresee(placed, entry, not_before)
                placed += 1
                if not booking.is_capped:
                    self._last_starts[entry.group] = booking.start
                    latest = max(latest, booking.start)
        plan.forget_from(placed)
        return plan.now

    def _start_of(self, entry: Entry, placed: int, not_before: int) -> int:
        plan = self._plan
        is_urgent = self._preempts and entry.urgency > self._waiting.least_urgency
        if is_urgent and not_before == plan.now:
            plan.forget_from(placed)
            if plan.lane_now(entry) == NOWHERE and self._victims(entry):
                return plan.now
        if (booking := plan.foreseen_at(placed, entry, not_before)) is not None:
            return booking.start
        plan.forget_from(placed)
        return plan.earliest(entry, not_before)

    def _first_seen(self, queue: list[Entry], place: int) -> int:
        """Return when enough jobs will have started for a pass to look at the job at `place`."""
        job, in_turn = queue[place], self._plan.now
        starts, own_starts = [], []
        for earlier in range(place):
            entry = queue[earlier]
            if entry.is_counted:
                booking = entry.forecast if entry.booking is None else entry.booking
                starts.append(booking.start)
                if self._per_user < NEVER and entry.user == job.user:
                    own_starts.append(booking.start)
                if entry.group == job.group:
                    in_turn = max(in_turn, booking.start)
        seen = max(_nth_latest(starts, self._lookahead), _nth_latest(own_starts, self._per_user))
        return min(seen, in_turn)


def _nth_latest(starts: list[int], count: int) -> int:
    return sorted(starts)[len(starts) - count] if len(starts) >= count else 0
