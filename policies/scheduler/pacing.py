"""Sets each running job's slots and speed, and forecasts the speed of later jobs.

Time sharing is fluid: a job that would run in one quantum of every two runs steadily at half speed.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from statistics import fmean, median

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.plan import Plan
from peergrid.policies.model.job import speed_up
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import FULL_RATE
from .preemption import crowded_out
from .rules import Rules


def paces(plan: Plan, rules: Rules, machine: Machine) -> Iterator[tuple[Entry, int, int]]:
    """Yield each running job with its new slots and rate. The oldest malleable jobs grow first."""
    # A draining site offers no slots, and its jobs run on.
    load, used = plan.taken / (plan.slots or machine.slots or 1), plan.used
    rows = max(sum(slots > 0 for slots in used), ceil(load))
    spare = min(plan.available - plan.taken, plan.lanes[used.index(max(used))].free_now())
    spare = max(spare, 0) if rows == 1 else 0
    guests = crowded_out(plan) if rules.owners and plan.slots else []
    for entry in plan.running:
        job, width, most = entry.job, entry.width, entry.terms.max_cpus
        if entry.lead:
            yield entry, width, FULL_RATE
            continue
        speed = _share_of_time(entry, rules, rows, load)
        if most:
            more = plan.grow(entry, min(spare, -(-most // machine.cpus_per_slot) - width))
            width, spare = width + more, spare - more
            cpus, serial = min(most, width * machine.cpus_per_slot), entry.terms.serial
            speed *= speed_up(cpus, serial) / speed_up(job.request.cpus, serial)
        if rules.owners and entry in guests:
            speed *= rules.owners.guest_speed
        yield entry, width, max(1, round(speed * FULL_RATE))


def _share_of_time(entry: Entry, rules: Rules, rows: int, load: float) -> float:
    is_parallel = entry.job.request.cpus > 1
    if rules.sharing == "gang" and rows > 1:
        useful = rules.quantum - (rules.skew if is_parallel else 0)
        return useful / (rules.quantum + rules.switch_cost) / rows
    if rules.sharing == "independent" and load > 1:
        return 1 / load / (rules.parallel_slowdown if is_parallel else 1)
    return 1.0


# A forecast of pace rests on this many of the latest jobs.
MEMORY = 16
_METHODS: tuple[Callable[[Sequence[float]], float], ...] = (fmean, median, lambda seen: seen[-1])
_FIRST_GUESSES, _NO_ERRORS = (1.0,) * len(_METHODS), (0.0,) * len(_METHODS)


class PaceForecast:
    """How fast work really goes at a site, forecast from the jobs that have left it.

    As in the Network Weather Service, the method with the least error so far is believed.
    """

    __slots__ = ("_errors", "_guesses", "_seen", "has_begun", "pace")

    def __init__(self) -> None:
        self.pace = 1.0  # A pace is the work done, divided by the time that it took.
        # Jobs need not be observed until one has run at a pace other than 1.
        self.has_begun = False
        self._seen: tuple[float, ...] = ()
        self._guesses: Sequence[float] = _FIRST_GUESSES
        self._errors: Sequence[float] = _NO_ERRORS

    def observe(self, pace: float) -> None:
        self.has_begun = True
        self._errors = [e + abs(g - pace) for e, g in zip(self._errors, self._guesses, strict=True)]
        self._seen = (*self._seen, pace)[-MEMORY:]
        self._guesses = [method(self._seen) for method in _METHODS]
        self.pace = max(self._guesses[self._errors.index(min(self._errors))], 1e-3)
