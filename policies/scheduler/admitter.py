"""The step that admits: whether a job can run at a site, and where it would stand in the queue."""

from fractions import Fraction
from functools import lru_cache

from peergrid.policies import matching
from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.fit import Fit
from . import calendar
from .entry import ARRIVALS, Entry
from .order import ORDERS, Order, aged_key, first_come
from .planner import Planner
from .prediction import Predictor
from .rules import SCORED_ORDERS, Rules


class Admitter:
    __slots__ = (
        *("machine", "slots", "down", "passes_at_once", "_rules", "_seed", "_agreement", "_order"),
        *("_has_tiers", "_predictor", "_is_scored", "_ageing", "_may_lapse", "_arrivals"),
        "goes_by_submission",
    )

    def __init__(self, machine: Machine, rules: Rules, seed: int, order: Order | None) -> None:
        self.machine, self._rules, self._seed = machine, rules, seed
        self.slots = machine.slots  # that are up
        self.down: tuple[int, ...] = ()  # of named nodes
        self._has_tiers = bool(machine.cluster and machine.cluster.has_tiers)
        self._agreement = agreement = machine.agreement
        self._predictor = Predictor() if rules.predict else None
        self._order = order or ORDERS.get(rules.order, first_come)
        self._is_scored = rules.order in SCORED_ORDERS or bool(agreement and agreement.cpu)
        is_first_come = self._order is first_come and not self._is_scored
        self._ageing = None if is_first_come else rules.ageing
        # Otherwise an instant's submissions are all queued first, since a later one may go ahead.
        reorders = rules.rank or rules.tiling or rules.can_change_running_jobs or self._has_tiers
        self.passes_at_once = is_first_come and not reorders
        self._may_lapse = calendar.may_lapse(rules, machine)
        self._arrivals = 0
        # If so, ties go by the jobs' own priorities, and then by submission and not by arrival. So
        # a priority counts under any order, and an interrupted job keeps its place.
        self.goes_by_submission = False

    @property
    def bid_depth(self) -> int:
        return self._rules.bid_depth

    def fits(self, job: Job, now: int) -> bool:
        return self.machine.can_run_on(job, self.slots, self.down) and not self._has_lapsed(
            job, now
        )

    def has_nodes_up(self, entry: Entry, slots: int, down: tuple[int, ...]) -> bool:
        """Whether it could start on an empty machine that has only those."""
        return entry.width <= slots and not (down and entry.fit and _lacks(entry.fit, down))

    def never_fits(self, job: Job, now: int) -> bool:
        """Not even with all nodes up."""
        return self.machine.width(job) is None or self._has_lapsed(job, now)

    def can_never_start(self, entry: Entry, now: int) -> bool:
        """Even alone on the machine, for want of a long enough gap in its calendar."""
        if not (self._rules.reservations or self._rules.owners or self._agreement):
            return False
        alone = Planner(now, self._rules, self.machine, self.machine.slots, (), (0, now), [entry])
        start, owners = now, self._rules.owners
        while (start := alone.earliest(entry, start)[0]) <= alone.horizon:
            # Owners who always come can take the beginning of every gap.
            taken, start = self._owned(start) if owners and owners.chance == 1 else (0, start)
            if entry.width + taken <= self.machine.slots:
                return False
        return True

    def entry_for(self, job: Job, now: int) -> Entry | None:
        """The job as it would stand here if it came next, or None if it can never run here."""
        machine, rules = self.machine, self._rules
        if (width := machine.width(job)) is None:
            return None
        is_as_at_home = job.speed == machine.speed and not machine.cluster
        duration = job.estimate if is_as_at_home else machine.duration(job, job.estimate)
        if self.passes_at_once:
            key: float = 0
        elif self._ageing is not None and now >= job.submit + self._ageing:
            key = aged_key(job)
        else:
            guess = self._predictor.guess(job, duration) if self._predictor else duration
            key = self._order(job, guess, self._seed)
        turn = self._arrivals
        if self.goes_by_submission:
            turn += (job.submit * ARRIVALS + job.id) * ARRIVALS
            if job.terms and job.terms.priority:
                turn -= round(Fraction(job.terms.priority) * ARRIVALS) * ARRIVALS**4
        entry = Entry(job, width, duration, (key, turn))
        if job.terms or machine.admission or rules.rank:
            terms = entry.terms
            if machine.admission:
                entry.queue = machine.admission.route(job, duration) or entry.queue
            own = terms.priority + rules.user_priority.get(terms.user, 0)
            entry.priority = entry.urgency = own + entry.queue.priority
            entry.rank = matching.rank(rules.rank, job, machine.facts()) if rules.rank else 0.0
            if agreement := self._agreement:
                entry.claims = agreement.claims(job, width)
                entry.accounts = agreement.cpu.charged(job.account) if agreement.cpu else ()
        if machine.cluster and (fit := machine.fit(job)):
            self._add_fit(entry, fit)
        return entry

    def offer(self, job: Job, now: int) -> Entry | None:
        """As `entry_for`, but only if the job fits as things stand."""
        entry = self.entry_for(job, now)
        if entry is None or entry.width > self.slots:
            return None
        if self.down and not self.has_nodes_up(entry, self.slots, self.down):
            return None
        return None if self._may_lapse and self.can_never_start(entry, now) else entry

    def _add_fit(self, entry: Entry, fit: Fit) -> None:
        entry.priority += fit.partition.priority
        entry.urgency = fit.partition.tier if self._has_tiers else entry.priority
        if not self.machine.whole_nodes:
            entry.fit, entry.group = fit, fit.group
            if self._agreement:  # a cap must hold whichever nodes the job gets
                entry.claims = self._agreement.claims(entry.job, fit.most_cpus)

    def _has_lapsed(self, job: Job, now: int) -> bool:
        entry = self.entry_for(job, now) if self._may_lapse else None
        return entry is not None and self.can_never_start(entry, now)

    def _owned(self, now: int) -> tuple[int, int]:
        nodes, until = calendar.reclaimed(self._rules.owners, self._seed, now)
        return nodes * self.machine.slots_per_node, until


@lru_cache(maxsize=1024)
def _lacks(fit: Fit, down: tuple[int, ...]) -> bool:
    return not fit.fits(fit.shapes[0].cluster.capacity_without(down))
