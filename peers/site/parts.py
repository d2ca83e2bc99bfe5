"""A home whose jobs may run in parts, at several sites at once.

Each part is an attempt with its own number and lease. None is granted until every runner has asked
and has its input. If one is lost, home stops the others, and plans the job again only when each has
reported, or has been silent for the full wait.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct

from peergrid.peers.grid import Grid
from peergrid.peers.handoff import Grant, GrantRequest, Handover, Recalling, Refusal
from peergrid.peers.outbox import Outbox
from peergrid.peers.records import RESULTS, Cause, Ending, Kind
from peergrid.peers.site.home import AWARD_SENDS, Home
from peergrid.policies.job import Job

_CAUSES = {Ending.RETURNED: Cause.RETURNED, Ending.PREEMPTED: Cause.PREEMPTED}


class Part(Struct):
    job: Job
    runner: int
    request: GrantRequest | None = None  # its runner's latest
    ending: Ending | None = None


class Spread(Struct):
    """The parts of one job that home has not yet replaced."""

    parts: dict[int, Part]  # by attempt
    granted: bool = False
    cause: Cause | None = None  # set once it is void
    sends: int = 0


class SpreadingHome(Home):
    def __init__(
        self,
        grid: Grid,
        out: Outbox,
        place: Callable[[Job, int | None], None],
        run_here: Callable[[Job, int], None],
        recall: Callable[[int, Recalling], None],
    ) -> None:
        super().__init__(grid, out, place, run_here, recall)
        self.spreads: dict[int, Spread] = {}

    def resume(self, unplaced: list[Job]) -> None:
        """A restart voids the parts, since which of them had finished is not on record."""
        super().resume([job for job in unplaced if job.id not in self.spreads])
        for job, spread in list(self.spreads.items()):
            for attempt in spread.parts:
                self.out.wake(self.out.now + self._full_wait, self._on_silence, (job, attempt))
            self._void(job, Cause.SILENT)

    def award_parts(self, job: int, parts: Mapping[int, Job]) -> None:
        owned, out = self.owned[job], self.out
        spread, first = self.spreads.setdefault(job, Spread({})), owned.attempt + 1
        for site, part in parts.items():
            owned.attempt += 1
            spread.parts[owned.attempt] = Part(part, site)
            out.save(Kind.AWARDED, job, owned.attempt, site)
            out.save(Kind.PART, job, owned.attempt, first, part.cpus)
        self._hand_over_parts(job)
        self._grant_if_ready(job)

    def on_refusal(self, runner: int, refusal: Refusal) -> None:
        if not self._part(runner, refusal.job, refusal.attempt):
            super().on_refusal(runner, refusal)
        elif not self.spreads[refusal.job].granted:
            self._void(refusal.job, Cause.REFUSED)

    def on_grant_request(self, runner: int, request: GrantRequest) -> None:
        whole = tuple(held for held in request.held if not self._part(runner, *held))
        super().on_grant_request(runner, GrantRequest(request.incarnation, request.sent, whole))
        for job, attempt in request.held:
            if (part := self._part(runner, job, attempt)) is None or part.ending:
                continue
            spread = self.spreads[job]
            if spread.cause:
                self._recall(runner, Recalling(job, attempt))
                continue
            part.request = request
            self.out.wake(self.out.now + self._full_wait, self._on_silence, (job, attempt))
            if spread.granted:
                self._grant(attempt, part)
            else:
                self._grant_if_ready(job)

    def settle(self, runner: int, job: int, attempt: int, ending: Ending, saved: int) -> None:
        part = self._part(runner, job, attempt)
        if part is None:
            super().settle(runner, job, attempt, ending, saved)
            return
        spread, owned, part.ending = self.spreads[job], self.owned[job], ending
        self.out.wake(None, self._on_silence, (job, attempt))
        if spread.cause or ending not in RESULTS:
            self._void(job, _CAUSES.get(ending, Cause.STOPPED))
        elif all(other.ending for other in spread.parts.values()):
            last = self.spreads.pop(job).parts[owned.attempt]
            assert last.ending
            owned.runner = last.runner
            self._conclude(owned, RESULTS[last.ending])

    def _part(self, runner: int, job: int, attempt: int) -> Part | None:
        part = self.spreads[job].parts.get(attempt) if job in self.spreads else None
        return part if part and part.runner == runner else None

    def _away(self, job: int) -> dict[int, Part]:
        return {n: p for n, p in self.spreads[job].parts.items() if p.runner != self.out.peer}

    def _hand_over_parts(self, job: int) -> None:
        spread, out = self.spreads[job], self.out
        silent = {attempt: part for attempt, part in self._away(job).items() if not part.request}
        if silent and spread.sends == AWARD_SENDS:
            self._void(job, Cause.UNANSWERED)
        elif silent:
            spread.sends += 1
            for attempt, part in silent.items():
                out.send(part.runner, Handover(part.job, attempt, None))
            timeout = max(self.grid.timeout(out.peer, part.runner) for part in silent.values())
            out.wake(out.now + timeout, self._hand_over_parts, job)

    def _grant_if_ready(self, job: int) -> None:
        spread, away = self.spreads[job], self._away(job)
        if not all(part.request and job not in part.request.unready for part in away.values()):
            return
        self.out.wake(None, self._hand_over_parts, job)
        for attempt, part in list(spread.parts.items()):
            if attempt not in away:
                self._run_here(part.job, attempt)
        if spread.cause is None:  # or home's own part has lost its nodes
            spread.granted = True
            for attempt, part in away.items():
                self.out.save(Kind.GRANTED, job, attempt, part.runner)
                self._grant(attempt, part)

    def _grant(self, attempt: int, part: Part) -> None:
        assert part.request
        current = ((part.job.id, attempt),)
        self.out.send(part.runner, Grant(part.request.incarnation, part.request.sent, current, ()))

    def _on_silence(self, held: tuple[int, int]) -> None:
        job, attempt = held
        self.spreads[job].parts[attempt].ending = Ending.EXPIRED
        self._void(job, Cause.SILENT)

    def _void(self, job: int, why: Cause) -> None:
        """Stop the parts that may be running, and replace those that cannot be."""
        spread, out = self.spreads[job], self.out
        is_news = spread.cause is None
        spread.cause = spread.cause or (why if spread.granted else Cause.UNANSWERED)
        out.wake(None, self._hand_over_parts, job)
        stopping = [(n, part.runner) for n, part in spread.parts.items() if not part.ending]
        for attempt, part in list(spread.parts.items()):
            if part.ending or not spread.granted:
                del spread.parts[attempt]
                out.wake(None, self._on_silence, (job, attempt))
                cause = Cause.WITH_OTHER_PARTS if spread.parts else spread.cause
                out.save(Kind.REPLACED, job, attempt, part.runner, cause)
        is_over = not spread.parts
        if is_over:
            del self.spreads[job]
        for attempt, runner in stopping if is_news else ():
            self._recall(runner, Recalling(job, attempt))
        if is_over:
            self._plan_again(self.owned[job], spread.cause, None)
