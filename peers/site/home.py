"""Home owns the jobs submitted at a site, from acceptance to their one outcome.

It awards one numbered attempt at a time. An attempt that was never granted cannot be
running, and is dropped freely. A granted one is replaced only when its runner reports that it
has stopped, or when home has waited longer than any grant can last.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from peergrid.peers.grid import Grid
from peergrid.peers.handoff import (
    AttemptResult,
    Grant,
    GrantRequest,
    Handover,
    Recalling,
    Receipt,
    Refusal,
)
from peergrid.peers.outbox import Outbox
from peergrid.peers.records import LOSSES, NOBODY, RESULTS, Cause, Ending, Kind, State
from peergrid.peers.site.dependencies import Dependencies
from peergrid.peers.site.leases import retry_after
from peergrid.policies.job import Job
from peergrid.policies.timebase import NEVER

AWARD_SENDS = 3  # an award is dropped once this many go unanswered
MAX_REFUSALS = 3  # after these, a winner must take the job however long its wait has grown
DRIFT_MARGIN = 8  # home waits a lease and this fraction of one (1/8) more


class Owned(Struct, gc=False):
    job: Job
    attempt: int = 0
    runner: int = NOBODY  # of the current attempt, if there is one
    granted: bool = False
    max_wait: int | None = None
    sends: int = 0
    refusals: int = 0
    losses: int = 0
    recalls: int = 0
    is_cancelled: bool = False

    @property
    def max_replans(self) -> int | None:
        return self.job.terms.max_replans if self.job.terms else None


class Home:
    def __init__(
        self,
        grid: Grid,
        out: Outbox,
        place: Callable[[Job, int | None], None],
        run_here: Callable[[Job, int], None],
        recall: Callable[[int, Recalling], None],
    ) -> None:
        self.grid = grid
        self.out = out
        self.owned: dict[int, Owned] = {}
        self._place = place
        self._run_here = run_here
        self._recall = recall
        self.dependencies = Dependencies(
            out,
            release=lambda job: place(job, None),
            cancel=lambda job: self._conclude(self.owned[job.id], State.CANCELLED),
        )
        lease = grid.settings.lease
        self._full_wait = lease + lease // DRIFT_MARGIN

    def accept(self, job: Job) -> None:
        self.owned[job.id] = Owned(job)
        self.out.jobs.append(job)
        allowed = job.terms.max_replans if job.terms else None
        self.out.save(Kind.ACCEPTED, job.id, value=0 if allowed is None else allowed + 1)
        self._admit(job)

    def cancel(self, job: int) -> None:
        """The outcome waits until the job is known to have stopped, and a result may come first."""
        owned = self.owned.get(job)
        if not owned or owned.is_cancelled:
            return
        owned.is_cancelled = True
        self.out.save(Kind.CALLED_OFF, job)
        if owned.runner == NOBODY:
            self._conclude(owned, State.CANCELLED)
            return
        self._insist((job, owned.attempt, 1))
        if not owned.granted:
            self._replace(owned, Cause.RECALLED)

    def resume(self, unplaced: list[Job]) -> None:
        """After a restart: when each lease was last renewed is not on record, so wait in full."""
        out = self.out
        for owned in list(self.owned.values()):
            if owned.runner not in (NOBODY, out.peer):
                out.wake(out.now + self._full_wait, self._give_up, owned.job.id)
            if owned.runner != NOBODY:
                self._insist((owned.job.id, owned.attempt, 1))
        for job in unplaced:
            self._admit(job)

    def award(
        self, job: Job, site: int, max_wait: int | None, bids: Sequence[tuple[int, int]]
    ) -> None:
        out = self.out
        owned = self.owned.get(job.id)
        if owned is None:  # policies are not told of a cancel
            return
        assert owned.runner == NOBODY, f"job {job.id} already has a current attempt"
        owned.attempt += 1
        owned.runner = site
        if bids:
            about = (out.now, Kind.BID, out.peer, job.id, owned.attempt)
            out.records += [about + bid for bid in bids]
        out.save(Kind.AWARDED, job.id, owned.attempt, site)
        owned.granted = site == out.peer
        if owned.granted:
            self._run_here(owned.job, owned.attempt)
        else:
            owned.max_wait = max_wait if owned.refusals < MAX_REFUSALS else None
            owned.sends = 0
            self._hand_over(job.id)

    def revise(self, job: Job) -> None:
        if job.id in self.owned:
            self.owned[job.id].job = job
            self.out.jobs.append(job)

    def reject(self, job: Job, offers: Sequence[tuple[int, int]]) -> None:
        if job.id not in self.owned:
            return
        for deadline, budget in offers:
            self.out.save(Kind.COUNTERED, job.id, other=deadline, value=min(budget, NEVER))
        self._conclude(self.owned[job.id], State.REJECTED)

    def on_refusal(self, runner: int, refusal: Refusal) -> None:
        owned = self._current(runner, refusal.job, refusal.attempt)
        if owned and not owned.granted:
            owned.refusals += 1
            self._replace(owned, Cause.REFUSED, avoid=not refusal.fits)

    def on_grant_request(self, runner: int, request: GrantRequest) -> None:
        out = self.out
        current, void = [], []
        for held in request.held:
            owned = self._current(runner, *held)
            if owned is None:
                void.append(held)
                continue
            if not owned.granted:
                owned.granted = True
                out.save(Kind.GRANTED, *held, runner)
                out.wake(None, self._hand_over, held[0])
            out.wake(out.now + self._full_wait, self._give_up, held[0])
            current.append(held)
        out.send(runner, Grant(request.incarnation, request.sent, tuple(current), tuple(void)))

    def on_result(self, runner: int, result: AttemptResult) -> None:
        self.settle(runner, result.job, result.attempt, result.ending, result.saved)
        self.out.send(runner, Receipt(result.job, result.attempt))

    def settle(self, runner: int, job: int, attempt: int, ending: Ending, saved: int) -> None:
        """An attempt is over. Only the current one's ending counts."""
        owned = self._current(runner, job, attempt)
        if owned is None:
            return
        if state := RESULTS.get(ending):
            self._conclude(owned, state)
        elif ending is Ending.CANCELLED:
            self._conclude(owned, State.CANCELLED)
        elif ending is Ending.RETURNED:
            self._replace(owned, Cause.RETURNED)
        elif ending is Ending.RECALLED:
            owned.recalls += 1
            self._replace(owned, Cause.RECALLED)
        elif ending is Ending.PREEMPTED and owned.max_replans != 0:
            if saved:
                self._keep(owned, saved)
            self._replace(owned, Cause.PREEMPTED, avoid=False)
        elif owned.granted:
            self._replace(owned, Cause.STOPPED, avoid=False)
        else:
            self._replace(owned, Cause.UNANSWERED)

    def _admit(self, job: Job) -> None:
        if job.terms:
            self.dependencies.enter(job)
        else:
            self._place(job, None)

    def _keep(self, owned: Owned, saved: int) -> None:
        """From now on, the job is what its checkpoint leaves to be done."""
        job = owned.job
        saved = min(saved, job.estimate - 1)
        self.revise(job.after_checkpoint(saved))
        self.out.save(Kind.CHECKPOINTED, job.id, owned.attempt, owned.runner, saved)

    def _current(self, runner: int, job: int, attempt: int) -> Owned | None:
        owned = self.owned.get(job)
        return owned if owned and owned.attempt == attempt and owned.runner == runner else None

    def _hand_over(self, job: int) -> None:
        owned, out = self.owned[job], self.out
        if owned.sends == AWARD_SENDS:
            self._replace(owned, Cause.UNANSWERED)
            return
        owned.sends += 1
        out.send(owned.runner, Handover(owned.job, owned.attempt, owned.max_wait))
        out.wake(out.now + self.grid.timeout(out.peer, owned.runner), self._hand_over, job)

    def _insist(self, about: tuple[int, int, int]) -> None:
        """Repeats a cancel, or an award from before a restart, until it has had its effect."""
        (job, attempt, tries), out = about, self.out
        owned = self.owned.get(job)
        if not owned or owned.attempt != attempt or (runner := owned.runner) == NOBODY:
            return
        if owned.is_cancelled:
            self._recall(runner, Recalling(job, attempt, is_cancelled=True))
        elif owned.granted:
            return
        else:
            out.send(runner, Handover(owned.job, attempt, None))
        if runner != out.peer:
            again = out.now + retry_after(self.grid, out.peer, runner, tries)
            out.wake(again, self._insist, (job, attempt, tries + 1))

    def _give_up(self, job: int) -> None:
        owned = self.owned[job]
        self._replace(owned, Cause.SILENT if owned.granted else Cause.UNANSWERED)

    def _replace(self, owned: Owned, cause: Cause, avoid: bool = True) -> None:
        runner = owned.runner
        self.out.save(Kind.REPLACED, owned.job.id, owned.attempt, runner, cause)
        self._cancel_timer(owned)
        self._plan_again(owned, cause, runner if avoid else None)

    def _plan_again(self, owned: Owned, cause: Cause, avoid: int | None) -> None:
        owned.runner = NOBODY
        owned.losses += cause in LOSSES
        allowed = owned.max_replans
        if owned.losses > (self.grid.settings.max_replans if allowed is None else allowed):
            self._conclude(owned, State.FAILED)
        elif owned.is_cancelled:
            self._conclude(owned, State.CANCELLED)
        else:
            self._place(owned.job, avoid)

    def _conclude(self, owned: Owned, state: State) -> None:
        self.out.save(Kind.OUTCOME, owned.job.id, owned.attempt, owned.runner, state)
        self._cancel_timer(owned)
        del self.owned[owned.job.id]
        if owned.job.terms and owned.job.terms.is_parent:
            self.dependencies.parent_ended(owned.job.id, state is State.COMPLETED)

    def _cancel_timer(self, owned: Owned) -> None:
        if owned.runner != self.out.peer and owned.runner != NOBODY:
            self.out.wake(None, self._hand_over, owned.job.id)
            self.out.wake(None, self._give_up, owned.job.id)
