"""The plan of a site where only a count of slots limits a start, and jobs run undisturbed.

It is kept from pass to pass, and repaired as jobs start and end. It gives just what `Planner` gives
under `fill` and `forecast`, which tests/policies/test_one_scheduler.py checks.
"""

from collections.abc import Sequence

from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.timebase import FAR, NEVER
from .backfill import depth_of
from .dry_run import DryRun, KeptDryRun
from .entry import Entry
from .planner import LONGEST
from .rules import Rules
from .tiling import best_fitting_first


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

    def reach(self, room: int) -> int:
        """How far down the queue a pass can get before it has made its last reservation."""
        return room + self._depth + 1

    def starts(self, queue: list[Entry], room: int, now: int) -> list[Entry]:
        """One pass. It stops once no job that is left can start."""
        started = []
        for entry in queue:
            if entry.width > room:
                break
            started.append(entry)
            room -= entry.width
        if self._rules.backfill == "none" or not room:
            return started
        rest = queue[len(started) :]
        if candidates := [entry for entry in rest if entry.width <= room]:
            plan = DryRun(self._free.copy(), now)
            for entry in started:
                plan.enter(entry, now)
            started += self._backfill(plan, rest, candidates, now)
        return started

    def dry_run(self, queue: Sequence[Entry], now: int) -> DryRun:
        """With those jobs placed in order. The caller may change it."""
        if not (self._dry_run and self._dry_run.holds_at(now)):
            self._dry_run = KeptDryRun(self._free, now, overtakes=self._rules.backfill != "none")
        return self._dry_run.after(queue, now)

    def _backfill(
        self, plan: DryRun, queue: list[Entry], candidates: list[Entry], now: int
    ) -> list[Entry]:
        """The first of the queue is blocked. The candidates are those that are narrow enough."""
        rules, started = self._rules, []
        before = now + rules.window if rules.window else FAR
        blocked, seen = 0, set()
        for entry in queue if self._depth else ():
            start = plan.earliest(entry)
            seen.add(entry)
            if start < before:
                plan.enter(entry, start)
            if start == now:
                started.append(entry)
            elif (blocked := blocked + 1) == self._depth:
                break
            while (
                start < before
                and candidates
                and (candidates[-1] in seen or not plan.fits_now(candidates[-1]))
            ):
                candidates.pop()
            if not candidates:
                return started
        candidates = plan.those_that_fit_now([e for e in candidates if e not in seen])
        if rules.tiling and len(candidates) > 1:
            candidates = best_fitting_first(candidates, candidates, plan.room)
        for entry in candidates:
            if plan.fits_now(entry):
                plan.enter(entry, now)
                started.append(entry)
        return started
