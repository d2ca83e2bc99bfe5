"""What a pilot asks the batch system for, and when the batch system says that it would start.

A pilot is a batch job that is submitted for a *need*, which is the resources and options that some
waiting job asks for. Its *booking* is what it asks the batch system for.

A pilot asks for a few minutes more than its job, so that there is time to hand it the job and copy
the inputs. If the job asks for all the time that the cluster allows, the cluster refuses the pilot
because of those extra minutes. Each cluster words that refusal in its own way. So after any
refusal, the site asks again for exactly the job's time. Only a second refusal counts.
"""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from peergrid.peers.live.requests import ESTIMATE_PATIENCE
from peergrid.peers.live.site.backend import time_limit
from peergrid.peers.live.system_clocks import steady_time
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.fit import fits_of
from peergrid.policies.model.sbatch.options import as_words, from_words
from peergrid.policies.model.timebase import DAY, MINUTE, SECOND
from peergrid.policies.scheduler.delegated import UNKNOWN_WAIT
from peergrid.policies.scheduler.need import INPUT_STEP, Need
from .calls import PacedCall, RateLimit
from .dialect import BatchBooking, Dialect, Refusal
from .shell import Replies, clock_in
from .workdir import Workdir

IDLE = MINUTE
HAND_OFF = MINUTE
# A pilot is allowed time to receive its inputs at this many bytes a second.
STAGING_RATE = 2_000_000

# An estimate is fetched again once it is POLLS_FRESH polls old. Meanwhile the old one is still
# used, until it is POLLS_KEPT polls old.
POLLS_FRESH, POLLS_KEPT = 3, 12
REFUSAL_STANDS = 5 * MINUTE
Remark = Callable[[str, str | None], None]


def idle_time(poll: int) -> int:
    """Returns how long a pilot holds its nodes while it has no attempt."""
    return IDLE + 3 * poll


def lead_time(need: Need, poll: int) -> int:
    """Returns the longest time from a pilot's start to its command's start."""
    return idle_time(poll) + HAND_OFF + (need.input + INPUT_STEP) // STAGING_RATE * SECOND


def booking_for(
    need: Need, machine: Machine, dialect: Dialect, poll: int, is_exact: bool = False
) -> BatchBooking:
    """Returns what a pilot must ask for to serve a need.

    With `is_exact`, it asks for just the job's time, without the lead time or the grace.
    """
    terms = need.terms or PLAIN
    limit = time_limit(need, machine.duration(need, need.estimate))
    time = limit if is_exact else limit + terms.overrun + lead_time(need, poll)
    request = need.request  # A command is one process, unless its script says otherwise.
    request = request if request.nodes or request.tasks else structs.replace(request, nodes=1)
    options = machine.naming.options_of(need) if machine.naming else from_words(terms.sbatch)
    queue = options.pop("partition", "")
    to_name: list[str] = []
    if named := dialect.named_partitions(queue):
        fits = fits_of(machine.cluster, request, need.home) if machine.cluster else []
        suitable = (fit.partition for fit in fits if limit <= (fit.partition.max_time or limit))
        chosen = [partition for partition in suitable if partition.name in named]
    else:
        fit = machine.fit(structs.replace(need, request=request)) or machine.fit(need)
        chosen = [fit.partition] if fit else []
        to_name = [partition.name for partition in chosen if partition.name]
    time = min([time, *(partition.max_time or time for partition in chosen)])
    asked = {"stated": time, "default": None, "unlimited": 0}[terms.limit]
    return BatchBooking(request, asked, queue, to_name, as_words(options))


class Estimates:
    """The batch system's answers for each need: how long it would wait, or that it is refused.

    At most one estimate is fetched in each poll. All times here are steady times.
    """

    def __init__(
        self,
        workdir: Workdir,
        call: PacedCall,
        book: Callable[[Need, bool], BatchBooking],
        remark: Remark,
    ) -> None:
        self._workdir, self._call, self._book, self._remark = workdir, call, book, remark
        self._waits: dict[Need, int | None] = {}  # None means that the need is refused.
        # These needs count as refused until the given times, whatever an estimate says.
        self._refused: dict[Need, int] = {}
        self._made: dict[Need, int] = {}  # when each estimate was made, the oldest first
        self._wanted: dict[Need, int] = {}  # when each awaited estimate was first asked for
        self._exact: dict[Need, int] = {}  # These needs get no extra minutes until the given times.
        self._limit = RateLimit(1, workdir.system.poll)
        # This is the last estimate that was made while none of the site's pilots was pending.
        self._wait_without_ours = 0

    @property
    def waits(self) -> dict[Need, int | None]:
        return self._waits | dict.fromkeys(self._refused)

    def ask(self, need: Need) -> bool:
        """Asks for an estimate. Returns True if there is one, or if none can be had in time."""
        if need in self._refused:
            return True
        now, made = steady_time(), self._made.get(need)
        if made is None or now > made + POLLS_FRESH * self._workdir.system.poll:
            self._wanted.setdefault(need, now)
        if made is not None or self._call.problem:
            return True
        give_up = self._wanted[need] + ESTIMATE_PATIENCE
        return now > give_up or self._limit.opens > give_up

    def booking(self, need: Need) -> BatchBooking:
        return self._book(need, need in self._exact)

    def shorten(self, need: Need, refused: BatchBooking | None) -> bool:
        """Drops a need's extra minutes after a refusal. Returns False if it had none to drop.

        `refused` is None if an earlier process made the booking.
        """
        if (refused or self._book(need, False)) == self._book(need, True):
            return False
        self._exact[need] = steady_time() + DAY
        return True

    def refuse(self, need: Need, reason: str) -> None:
        self._set(need, None, f"{self._workdir.dialect.title} refuses it: {reason}")
        self._refused[need] = steady_time() + REFUSAL_STANDS
        self._exact.pop(need, None)

    def take_up(self) -> None:
        """Handles the answer to the last call, and forgets what has expired."""
        if self._call.take_up():
            self._limit.count(1)
        oldest = steady_time() - POLLS_KEPT * self._workdir.system.poll
        while self._made and self._made[need := next(iter(self._made))] < oldest:
            del self._made[need], self._waits[need]
        self._refused = {need: end for need, end in self._refused.items() if end > steady_time()}
        self._exact = {need: end for need, end in self._exact.items() if end > steady_time()}

    def advance(self, ours_waited: int | None) -> None:
        """Fetches the next estimate, if one is due.

        `ours_waited` is how long our oldest pending pilot has waited, if there is one.
        """
        self._call.hurry()
        if not (self._wanted and self._call.is_due and self._limit.room):
            return
        # Needs that have no estimate come first.
        need = min(self._wanted, key=self._made.__contains__)
        booking, workdir = self.booking(need), self._workdir
        script = f"step clock date +%s\nstep start {workdir.dialect.estimation(booking)}"
        then = partial(self._note, need, booking, ours_waited)
        self._call.begin(partial(workdir.shell.steps, workdir.enter + script), then)

    def _note(
        self, need: Need, booking: BatchBooking, ours_waited: int | None, replies: Replies
    ) -> None:
        dialect, now = self._workdir.dialect, clock_in(replies["clock"].text)
        if need in self._refused:
            self._wanted.pop(need, None)
        elif not isinstance(answer := dialect.estimated(replies["start"]), Refusal):
            self._set(need, self._corrected(max(0, answer - now) * SECOND, ours_waited), None)
        elif not answer.is_lasting:
            self._set(need, UNKNOWN_WAIT, f"{dialect.title} has no estimate: {answer.reason}")
        elif not self.shorten(need, booking):
            self.refuse(need, answer.reason)

    def _corrected(self, wait: int, ours_waited: int | None) -> int:
        """Returns an estimated wait without the delay that our own pending pilots add to it.

        Slurm's estimate counts each pending job as if it took whole nodes, so a few small pilots
        can add weeks. The site's scheduler allows for the site's waiting jobs in any case. So while
        pilots are pending, the estimate is capped. The cap is the last estimate that was made
        without them, or the time that they have really waited, whichever is longer.
        """
        if ours_waited is None:
            self._wait_without_ours = wait
        return min(wait, max(self._wait_without_ours, ours_waited or 0))

    def _set(self, need: Need, wait: int | None, remark: str | None) -> None:
        self._made.pop(need, None)
        self._wanted.pop(need, None)
        self._made[need], self._waits[need] = steady_time(), wait
        self._remark(f"estimate {need.name}", remark)
