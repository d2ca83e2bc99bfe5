"""The plan of a site where only a count of slots limits a start, and jobs run undisturbed.

It is kept from pass to pass, and repaired as jobs start and end. It gives just what `Planner` gives
under `fill` and `forecast`, which tests/policies/test_count_plan.py checks.
"""

from collections.abc import Iterator
from itertools import chain, islice

from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.timebase import FAR, NEVER
from .backfill import depth_of
from .dry_run import DryRun, KeptDryRun
from .entry import Entry
from .lineup import Lineup, RowArray
from .planner import LONGEST
from .rules import Rules
from .tiling import MAX_TILES, best_fitting_first

SPARE = 64  # jobs. Sorting so many more takes less time than picking out those that fit.


def is_counted_site(rules: Rules, machine: Machine) -> bool:
    """Whether no step is present that this plan lacks. A new limit belongs in this list."""
    queues = machine.admission.queues if machine.admission else ()
    has_limits = any(queue.max_running or queue.max_running_per_user for queue in queues)
    return (
        rules.sharing == "space"
        and rules.backfill != "conservative"
        and not (has_limits or rules.has_calendar or machine.agreement or machine.named_nodes)
    )


class CountPlan:
    def __init__(self, rules: Rules, slots: int, now: int) -> None:
        self._rules, self._depth = rules, depth_of(rules)
        self._free = Profile((now, NEVER), (slots,))  # once the running jobs are in it
        self._urgency: float | None = None
        self._dry_run: KeptDryRun | None = None

    def can_plan(self, entry: Entry) -> bool:
        """Not a job that may grow, has no end in sight, or may preempt or be preempted."""
        is_an_equal = self._rules.preempt == "none" or self._urgency in (None, entry.urgency)
        return is_an_equal and entry.duration < LONGEST and not entry.terms.max_cpus

    def takes(self, entry: Entry) -> bool:
        """Hears of a job that has come, and says whether it can go on planning."""
        if self._urgency is None:
            self._urgency = entry.urgency
        return self.can_plan(entry)

    def occupy(self, entry: Entry, now: int, times: int = 1) -> None:
        """From now until its limit. -1 times undoes it."""
        assert entry.end is not None
        self._dry_run = None
        if entry.end > now:
            self._free.forget_before(now)
            self._free.times[0] = now
            self._free.add(now, entry.end, -times * entry.width)

    def starts(self, lineup: Lineup, room: int, narrowest: float, now: int) -> list[Entry]:
        """One pass. No job is narrower than `narrowest`."""
        reach = room + self._depth + SPARE  # all reservations are made before the head is used up
        head, started = lineup.head(reach), []
        for entry in head:
            if entry.width > room:
                break
            started.append(entry)
            room -= entry.width
        rest, has_tail = head[len(started) :], len(head) == reach
        if room < narrowest or self._rules.backfill == "none":
            return started
        hopeful = [entry for entry in rest if entry.width <= room]
        if not (hopeful or has_tail):
            return started
        plan = DryRun(self._free.copy(), now)
        for entry in started:
            plan.enter(entry, now)
        done = self._reserve(plan, rest, None if has_tail else hopeful, narrowest, started)
        fitting: Iterator[Entry] = (e for e in hopeful if e not in done and plan.fits_now(e))
        if has_tail:
            fitting = chain(fitting, lineup.fitting_after_head(plan.free))
        if self._rules.tiling and (tiles := list(islice(fitting, MAX_TILES))):
            fitting = chain(best_fitting_first(tiles, tiles, plan.room), fitting)
        for entry in fitting:
            if plan.fits_now(entry):
                plan.enter(entry, now)
                started.append(entry)
                if plan.room < narrowest:
                    break
        return started

    def dry_run(self, lineup: Lineup, ahead: RowArray, now: int) -> DryRun:
        """With those jobs placed in order. The caller may change it."""
        if not (self._dry_run and self._dry_run.holds_at(now)):
            self._dry_run = KeptDryRun(self._free, now, overtakes=self._rules.backfill != "none")
        return self._dry_run.after(lineup, ahead, now)

    def _reserve(
        self,
        plan: DryRun,
        queue: list[Entry],
        hopeful: list[Entry] | None,
        narrowest: float,
        started: list[Entry],
    ) -> set[Entry]:
        """Go down the queue to the depth, adding to `started`. Returns the jobs that were passed.

        Reservations are left out where they can bind nobody. That is so once none of the
        `hopeful`, if they are known, can start; and beyond a moment that has no room for any job.
        """
        now, window = plan.now, self._rules.window
        before, left, passed = now + window if window else FAR, self._depth, set()
        too_long: dict[int, int] = {}  # by width, a duration that cannot start `before`
        for entry in queue:
            if not left or hopeful == []:
                break
            passed.add(entry)
            left -= 1
            if entry.duration >= too_long.get(entry.width, NEVER):
                continue
            if (start := plan.earliest(entry)) >= before:
                too_long[entry.width] = entry.duration
                continue
            plan.enter(entry, start)
            if start == now:
                started.append(entry)
                left += 1
            if left and plan.free.free_at(start) < narrowest:
                before = start
            while left and hopeful and (hopeful[-1] in passed or not plan.fits_now(hopeful[-1])):
                hopeful.pop()
        return passed
