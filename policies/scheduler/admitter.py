"""Decides whether a job can run at a site, and where it would stand in the queue."""

from fractions import Fraction

from peergrid.policies.kernel.entry import Entry, LimitCheck
from peergrid.policies.kernel.plan import Plan
from peergrid.policies.model import matching
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.fit import Fit
from peergrid.policies.model.shares.agreement import Claims, Limit
from peergrid.policies.model.timebase import FAR
from . import calendar
from .billing import Billing
from .layout import Layout
from .order import ORDERS, Order, Predictor, aged_key, first_come
from .rules import SCORED_ORDERS, Rules, names_of

ARRIVALS = 2**48  # No scheduler sees so many jobs.
LONGEST_LIMIT = FAR // 2  # This is 36,000 years. A longer time limit would overflow in the kernel.
MOST_KINDS = 10_000  # Checks of limits are remembered for at most this many kinds of job.
ONE_AT_A_TIME: Claims = ((Limit("jobs", "", (1,)), 1),)


class Admitter:
    """Turns jobs into entries, under one site's machine and rules."""

    def __init__(
        self,
        machine: Machine,
        rules: Rules,
        seed: int = 0,
        order: Order | None = None,
        goes_by_submission: bool = False,
    ) -> None:
        """`goes_by_submission` settles ties by the jobs' own priorities and then by submission.

        Without it, ties go by arrival at this site. With it, a job's priority counts under any
        order, and a job that was interrupted keeps its place.
        """
        self._machine, self._rules, self._seed = machine, rules, seed
        self._goes_by_submission = goes_by_submission
        self._agreement = agreement = machine.agreement
        self._predictor = Predictor() if rules.predict else None
        self._may_lapse = calendar.may_lapse(rules, machine)
        self._limits = ONE_AT_A_TIME if rules.sharing == "dedicated" else ()
        self._has_caps = machine.admission is not None and machine.admission.has_caps
        self._has_priorities = rules.accounting.has_priorities
        self._billing = Billing(rules, machine) if rules.weights.resources else None
        self._limit_checks: dict[object, LimitCheck] = {}  # Each kind of job has one check.
        self.arrivals = 0
        self.has_tiers = bool(machine.cluster and machine.cluster.has_tiers)
        self.order = order or ORDERS.get(rules.order, first_come)
        self.is_scored = rules.order in SCORED_ORDERS or bool(agreement and agreement.cpu)
        is_first_come = self.order is first_come and not self.is_scored
        self.ageing = None if is_first_come else rules.ageing
        # A pass follows each arrival only if jobs never overtake. Otherwise all the jobs of one
        # instant are queued before the pass, since a later one may go ahead.
        reorders = rules.rank or rules.tiling or rules.can_change_running_jobs or self.has_tiers
        self.passes_at_once = is_first_come and not reorders

    def entry_for(self, job: Job, now: int) -> Entry | None:
        """The job as it would stand here if it came next, or None if it can never run here."""
        machine = self._machine
        if (width := machine.width(job)) is None:
            return None
        duration = job.estimate
        if job.speed != machine.speed or machine.cluster:
            duration = min(machine.duration(job, duration), LONGEST_LIMIT)
        key = 0 if self.passes_at_once else self._key(job, duration, now)
        turn = self._turn(job) if self._goes_by_submission else self.arrivals
        entry = Entry(job, width, duration, (key, turn))
        if self._limits:
            entry.limits = self._limits
        if job.terms or machine.admission or self._rules.rank:
            self._add_terms(entry)
        if fit := machine.fit(job) if machine.cluster else None:
            self._add_fit(entry, fit)
        if self._has_caps:
            self._add_limits(entry, fit)
        # These come after its urgency is set, since they give no right to preempt.
        if self._has_priorities:
            entry.priority += self._rules.accounting.priority_of(job)
        if self._billing:
            entry.priority += self._billing.priority(job, fit, width)
        return entry

    def offer(self, job: Job, now: int, slots: int, down: tuple[int, ...]) -> Entry | None:
        """Like `entry_for`, but the job must also fit with `slots` up and the nodes `down` out."""
        entry = self.entry_for(job, now)
        if entry is None or not entry.can_run_on(slots, down):
            return None
        return None if self._may_lapse and self.can_never_start(entry, now) else entry

    def placeholder(self, job: Job, lead: int, is_counted: bool, now: int) -> Entry:
        entry = self.entry_for(job, now)
        assert entry is not None
        entry.lead, entry.is_counted = min(lead, LONGEST_LIMIT), is_counted
        # The idle time is planned too, so that it delays no reservation.
        entry.duration += entry.lead
        return entry

    def never_fits(self, job: Job, now: int) -> bool:
        return self._machine.width(job) is None or self.has_lapsed(job, now)

    def has_lapsed(self, job: Job, now: int) -> bool:
        """Whether the periods in which it could have run here are over."""
        entry = self.entry_for(job, now) if self._may_lapse else None
        return entry is not None and self.can_never_start(entry, now)

    def can_never_start(self, entry: Entry, now: int) -> bool:
        """Whether the site's calendar has no gap long enough for the job, even if it runs alone."""
        machine, rules, owners = self._machine, self._rules, self._rules.owners
        if not (rules.reservations or owners or self._agreement):
            return False
        alone, start = Plan(machine, rules), now
        alone.lay_out(Layout(now, rules, machine, machine.slots, (), (0, now), [entry]))
        while (start := alone.earliest(entry, start)) <= alone.horizon:
            # Owners who always come can take the beginning of every gap.
            taken, start = self.owned(start) if owners and owners.chance == 1 else (0, start)
            if entry.width + taken <= machine.slots:
                return False
        return True

    def owned(self, now: int) -> tuple[int, int]:
        """Return how many slots the nodes' owners have taken back, and until when."""
        nodes, until = calendar.reclaimed(self._rules.owners, self._seed, now)
        return nodes * self._machine.slots_per_node, until

    def learn(self, entry: Entry, now: int) -> None:
        """Tell the predictor of run times how long a job that has ended ran."""
        if self._predictor:
            self._predictor.learn(entry.job, min(entry.duration, entry.served_at(now)))

    def _key(self, job: Job, duration: int, now: int) -> float:
        if self.ageing is not None and now >= job.submit + self.ageing:
            return aged_key(job)
        guess = self._predictor.guess(job, duration) if self._predictor else duration
        return self.order(job, guess, self._seed)

    def _turn(self, job: Job) -> int:
        turn = (job.submit * ARRIVALS + job.id) * ARRIVALS + self.arrivals
        if job.terms and job.terms.priority:
            turn -= round(Fraction(job.terms.priority) * ARRIVALS) * ARRIVALS**4
        return turn

    def _add_terms(self, entry: Entry) -> None:
        machine, rules, job, terms = self._machine, self._rules, entry.job, entry.terms
        if machine.admission and (queue := machine.admission.route(job, entry.duration)):
            entry.queue = queue
        own = terms.priority + rules.user_priority.get(terms.user, 0)
        entry.priority = entry.urgency = own + entry.queue.priority
        if rules.rank:
            entry.rank = matching.rank(rules.rank, job, machine.facts())
        for lane, name in enumerate(names_of(rules.reservations), rules.layers):
            if name == terms.queue:
                entry.own_lane = lane
        if agreement := self._agreement:
            entry.claims = agreement.claims(job, entry.width)
            entry.accounts = agreement.cpu.charged(job.account) if agreement.cpu else ()

    def _add_fit(self, entry: Entry, fit: Fit) -> None:
        entry.priority += fit.partition.priority
        entry.urgency = fit.partition.tier if self.has_tiers else entry.priority
        if not self._machine.whole_nodes:
            entry.fit, entry.shapes, entry.group = fit, fit.shapes, fit.group
            entry.tier, entry.node_share = fit.partition.tier, fit.nodes / self._machine.nodes
            if self._agreement:  # A cap must hold whichever nodes the job gets.
                entry.claims = self._agreement.claims(entry.job, fit.most_cpus)

    def _add_limits(self, entry: Entry, fit: Fit | None) -> None:
        """Give the entry the limits of its queue, its QOS and its association."""
        machine, job = self._machine, entry.job
        assert machine.admission
        size = machine.size(job, fit, entry.width)
        may_get_more = entry.fit is not None and entry.fit.most_cpus > entry.width
        for bound in machine.admission.bounds(job, entry.queue, fit.partition.name if fit else ""):
            limit, measure, most = bound.limit, bound.cap.measure, bound.cap.most
            amount = size[measure]
            if measure == "cpus" and limit and may_get_more:
                entry.node_limits += ((limit, bound.binds),)
            elif measure == "nodes":
                if most >= machine.nodes:
                    continue
                if limit and entry.fit:
                    entry.node_limits += ((limit, bound.binds),)
                # The plan has it as a limit on CPUs, as node_limits.py explains.
                measure, most = "cpus", most * machine.most_cpus_per_node
                limit = limit and Limit(measure, limit.whose, (most,))
                amount = entry.width * machine.cpus_per_slot
            if not limit and measure == "cpus":
                entry.most_slots = min(entry.most_slots, most // machine.cpus_per_slot)
            elif limit and amount and bound.binds:
                entry.limits += ((limit, min(amount, most)),)
            elif limit and amount:
                entry.counts_towards += ((limit, amount),)
        if len(self._limit_checks) > MOST_KINDS:
            self._limit_checks.clear()
        kind = entry.limits, entry.node_limits, fit if entry.node_limits else None
        entry.limit_check = self._limit_checks.setdefault(kind, LimitCheck())
