"""A batch system's own estimates of when each need would start, which count everyone's jobs."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from peergrid.peers.live.system_clocks import steady_time
from peergrid.policies.scheduler.delegated import UNKNOWN_WAIT
from peergrid.policies.scheduler.need import Need
from peergrid.policies.timebase import MINUTE, SECOND
from .calls import PacedCall
from .dialect import BatchBooking, Denial
from .shell import Replies, clock_in
from .workdir import Workdir

PATIENCE = 5 * SECOND  # for which a bid waits for an estimate
POLLS_FRESH, POLLS_KEPT = 3, 12  # in between, an estimate is used while the next is fetched
REFUSAL_STANDS = 5 * MINUTE
NEEDS_PER_CALL = 20
Remark = Callable[[str, str | None], None]


class Estimates:
    def __init__(
        self,
        workdir: Workdir,
        call: PacedCall,
        book: Callable[[Need], BatchBooking],
        remark: Remark,
    ) -> None:
        self._workdir, self._call, self._book, self._remark = workdir, call, book, remark
        self._waits: dict[Need, int | None] = {}  # None where it refuses
        self._refused: dict[Need, int] = {}  # real jobs, whatever an estimate says; until when
        self._made: dict[Need, int] = {}  # when, the oldest first
        self._wanted: dict[Need, int] = {}  # since when

    @property
    def waits(self) -> dict[Need, int | None]:
        return self._waits | dict.fromkeys(self._refused)

    def ask(self, need: Need) -> bool:
        """Whether a bid can be made now, if only because no estimate is to be had."""
        if need in self._refused:
            return True
        now, made = steady_time(), self._made.get(need)
        if made is None or now > made + POLLS_FRESH * self._workdir.system.poll:
            self._wanted.setdefault(need, now)
        return made is not None or bool(self._call.problem) or now > self._wanted[need] + PATIENCE

    def refuse(self, need: Need, reason: str) -> None:
        self._set(need, None, f"{self._workdir.dialect.title} refuses it: {reason}")
        self._refused[need] = steady_time() + REFUSAL_STANDS

    def take_up(self) -> None:
        self._call.take_up()
        oldest = steady_time() - POLLS_KEPT * self._workdir.system.poll
        while self._made and self._made[need := next(iter(self._made))] < oldest:
            del self._made[need], self._waits[need]
        self._refused = {need: end for need, end in self._refused.items() if end > steady_time()}

    def advance(self) -> None:
        self._call.hurry()
        if self._wanted and self._call.is_due:
            needs, dialect = list(islice(self._wanted, NEEDS_PER_CALL)), self._workdir.dialect
            script = f"{self._workdir.enter}step clock date +%s\n" + "\n".join(
                f"step {need.name} {dialect.estimation(self._book(need))}" for need in needs
            )
            self._call.begin(partial(self._workdir.shell.steps, script), partial(self._note, needs))

    def _note(self, needs: list[Need], replies: Replies) -> None:
        dialect, now = self._workdir.dialect, clock_in(replies["clock"].text)
        for need in (need for need in needs if need not in self._refused):
            answer = dialect.estimated(replies[need.name])
            if not isinstance(answer, Denial):
                self._set(need, max(0, answer - now) * SECOND, None)
            elif answer.is_lasting:
                self._set(need, None, f"{dialect.title} refuses it: {answer.reason}")
            else:
                self._set(need, UNKNOWN_WAIT, f"{dialect.title} has no estimate: {answer.reason}")

    def _set(self, need: Need, wait: int | None, remark: str | None) -> None:
        self._made.pop(need, None)
        self._wanted.pop(need, None)
        self._made[need], self._waits[need] = steady_time(), wait
        self._remark(f"estimate {need.name}", remark)
