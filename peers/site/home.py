"""Home owns the jobs submitted at a site, from acceptance to their one outcome.

Home asks the protocol to place a job, and the protocol answers by calling `award` or `reject`. Home
awards one numbered attempt at a time. If that attempt ends without a result, home replaces it, and
asks the protocol again.

An attempt that was never granted cannot be running, and is dropped freely. A granted one is
replaced only when its runner reports that it has stopped, or when home has waited longer than any
grant can last. At a Slurm cluster, a grant can last until the job's time limit. An attempt that
home awards to its own site needs no messages and no lease.

A co-allocated job has several attempts at once, its *parts*, and each has its own lease. No part is
granted until every runner has asked and has its input. If one part is lost, home stops the others.
"""

from collections.abc import Container, Mapping, Sequence
from itertools import filterfalse

from peergrid.peers import handoff
from peergrid.peers import records as r
from peergrid.peers.events import Revised
from peergrid.peers.grid import Grid
from peergrid.peers.records import NOBODY, RESULTS, Cause, Ending, State
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.interface import Protocol
from .dependencies import Dependencies
from .leases import Renewals, retry_after
from .runner import Runner
from .spending import Spending
from .state import GRANTED, SPLIT, UNPLACED, Award, OwnJob, SiteState

AWARD_SENDS = 3  # An award is dropped once it has been sent this often without an answer.
# The wait for a slow runner's answer doubles at most this many times, so that it stays below
# `Plan.stall_limit`.
MAX_DOUBLINGS = 4
# After this many refusals, a runner must take the job however long its wait has grown.
MAX_REFUSALS = 3
_LABELS = {state: state.label for state in State}
_GIVEN_BACK = {Ending.RETURNED: Cause.RETURNED, Ending.RECALLED: Cause.RECALLED}


class Home:
    """Home's half of the hand-off.

    Protocols see it as a `HomeView`, which explains the methods that they call. The methods whose
    names begin with `on_` handle events.
    """

    __slots__ = (
        "_place",
        "_protocol",
        "_record",
        "_renewals",
        "_runner",
        "_withdrawn",
        "dependencies",
        "grid",
        "out",
        "owned",
        "spending",
    )

    def __init__(self, grid: Grid, state: SiteState, runner: Runner, protocol: Protocol) -> None:
        """`runner` is the runner of this same site, which home calls without messages."""
        self.grid, self.out, self.owned, self._record = grid, state.out, state.owned, state.record
        self._runner, self._protocol, self._place = runner, protocol, protocol.place
        # These jobs were cancelled or held while the protocol was seeking a site for them. The
        # protocol is never asked about one job twice at once, so each job stays here until the
        # protocol's stale answer has come.
        self._withdrawn: set[int] = set()
        self.dependencies = Dependencies(
            state,
            release=self._release,
            cancel=lambda job: self._conclude(self.owned[job.id], State.CANCELLED),
        )
        self.spending = Spending(grid, runner) if grid.sites[self.out.peer].allowances else None
        full_wait = handoff.full_wait(grid.settings.lease)
        self._renewals = Renewals(self.out, full_wait, self._on_silence)

    # A job is accepted, and the protocol places it.

    def accept(self, job: Job) -> None:
        """Takes ownership of a submitted job."""
        allowed = job.terms.max_replans if job.terms else None
        self._record(r.Accepted(job.id, 0 if allowed is None else allowed + 1), job)
        self._admit(job)

    def _admit(self, job: Job) -> None:
        if job.terms:
            self.dependencies.enter(job)
        else:
            self._place(job, None)

    def _release(self, job: Job) -> None:
        """Places a job that has become eligible."""
        if job.id not in self._withdrawn:
            self._place(job, None)

    def award(
        self, job: Job, site: int, max_wait: int | None = None, bids: Sequence[tuple[int, int]] = ()
    ) -> None:
        if self._withdrawn and self._ignores_answer(job):
            return
        owned = self.owned.get(job.id)
        if owned is None or owned.stage is not UNPLACED:  # It was cancelled meanwhile.
            return
        if self.spending:
            if (within_budget := self.spending.pay_or_divert(owned.job, site)) is None:
                self.reject(job)
                return
            site, max_wait = within_budget, max_wait if within_budget == site else None
        out, attempt = self.out, owned.attempt + 1
        if bids:
            # Most rows of a history are bids, so the cells that they share are made only once.
            common = r.BidReceived(job.id, attempt, NOBODY, 0).row(out.now, out.peer)[:5]
            out.rows += [common + bid for bid in bids]
        self._record(r.Awarded(job.id, attempt, site))
        if site == out.peer:
            self._runner.admit_own(owned.job)
        else:
            owned.max_wait = max_wait if owned.refusals < MAX_REFUSALS else None
            owned.sends = 0
            self._hand_over(job.id)

    def can_afford(self, job: Job, site: int) -> bool:
        return not self.spending or self.spending.allows(job, site)

    def reject(self, job: Job, offers: Sequence[tuple[int, int]] = ()) -> None:
        if not self._ignores_answer(job) and job.id in self.owned:
            for deadline, budget in offers:
                self.out.save(r.Countered(job.id, deadline, min(budget, NEVER)))
            self._conclude(self.owned[job.id], State.REJECTED)

    def veto(self, job: Job) -> None:
        self.out.save(r.Vetoed(job.id))
        self.reject(job)

    def note_overdue(self, job: Job) -> None:
        self.out.save(r.Overdue(job.id))

    def revise(self, job: Job) -> None:
        if job.id in self.owned:
            self.owned[job.id].job = job
            self.out.jobs.append(job)

    def recall(self, job: int, even_if_running: bool = False) -> None:
        owned = self.owned[job]
        self._recall(owned.runner, handoff.Recall(job, owned.attempt, even_if_running))

    # The hand-off of one attempt.

    def _hand_over(self, job: int) -> None:
        """Sends the award to each runner that has not answered, or gives up after too many."""
        owned, out = self.owned[job], self.out
        silent = {n: award for n, award in self._remote_awards(owned).items() if not award.request}
        if silent and owned.sends == AWARD_SENDS:
            self._take_back(owned, Cause.UNANSWERED)
        elif silent:
            owned.sends += 1
            for attempt, award in silent.items():
                out.send(
                    award.runner, handoff.Handover(award.job or owned.job, attempt, owned.max_wait)
                )
            runners = [award.runner for award in silent.values()]
            timeout = self.grid.timeout(out.now, out.peer, *runners)
            if self.grid.settings.has_slow_peers:
                timeout <<= min(owned.bounces, MAX_DOUBLINGS)
            out.wake(out.now + timeout, self._hand_over, job)

    def on_refusal(self, runner: int, refusal: handoff.Refusal) -> None:
        job = refusal.job
        if self._current(runner, job, refusal.attempt) and not self._is_granted(self.owned[job]):
            self._take_back(self.owned[job], Cause.REFUSED, avoid=not refusal.fits)

    def on_grant_request(self, runner: int, request: handoff.GrantRequest) -> None:
        """Grants a runner its current attempts, and tells it which of the others are void.

        Parts are left out of that grant, since each must wait for the other parts of its job.
        """
        granted, void, parts = [], [], []
        for key in self._renewals.new_among(runner, request.held):
            job, attempt = key
            if (award := self._current(runner, job, attempt)) is None:
                void.append(key)
            elif award.is_part:
                parts.append(key)
            else:
                if self.owned[job].stage is not GRANTED:
                    self._record(r.Granted(job, attempt, runner))
                    self.out.wake(None, self._hand_over, job)
                granted.append(key)
        current = request.held
        if void or parts:
            current = tuple(filterfalse({*void, *parts}.__contains__, current))
        if current:
            self._renewals.renew(runner, current, granted)
        self.out.send(
            runner, handoff.Grant(request.incarnation, request.sent, current, tuple(void))
        )
        for job, attempt in parts:
            self._on_request_for_part(runner, job, attempt, request)

    def on_checkpoint(self, runner: int, checkpoint: handoff.Checkpoint) -> None:
        award = self._current(runner, checkpoint.job, checkpoint.attempt)
        if award and checkpoint.kept > award.kept:
            self._record(r.CheckpointSaved(checkpoint.job, checkpoint.attempt, checkpoint.kept))

    def on_result(self, runner: int, result: handoff.AttemptResult) -> None:
        """Acknowledges even a stale result, so that the runner stops sending it."""
        self.settle(runner, result)
        self.out.send(runner, handoff.Receipt(result.job, result.attempt))

    def settle(self, runner: int, result: handoff.AttemptResult) -> None:
        """Handles the end of an attempt, by giving the job its outcome or by placing it again.

        The result of an attempt that is no longer current is ignored.
        """
        if (award := self._current(runner, result.job, result.attempt)) is None:
            return
        owned, ending = self.owned[result.job], result.ending
        award.ending, award.kept = ending, max(award.kept, result.kept)
        if runner != self.out.peer:
            self._renewals.stop_waiting(runner, (result.job, result.attempt))
        if ending is Ending.ERRED and owned.has_a_retry_left:
            if delay := (owned.job.terms or PLAIN).retry_delay:
                self.revise(owned.job.with_terms(not_before=self.out.now + delay))
            self._take_back(owned, Cause.ERRED, avoid=False)
        elif ending in RESULTS and owned.cause is None:
            if not award.is_part or all(other.ending for other in owned.awards.values()):
                state = RESULTS[owned.awards[owned.attempt].ending or ending]
                self._conclude(owned, state, result.ran)
        elif ending is Ending.CANCELLED:
            self._conclude(owned, State.CANCELLED)
        elif ending in _GIVEN_BACK:
            self._take_back(owned, _GIVEN_BACK[ending])
        elif ending is Ending.PREEMPTED and (owned.job.terms or PLAIN).max_replans != 0:
            self._take_back(owned, Cause.PREEMPTED, avoid=False)
        elif ending is Ending.UNSEEN and (owned.job.terms or PLAIN).max_replans != 0:
            self._take_back(owned, Cause.TAKEN_OVER, avoid=False)
        elif self._is_granted(owned):
            self._take_back(owned, Cause.STOPPED, avoid=False)
        else:
            self._take_back(owned, Cause.UNANSWERED)

    def _on_silence(self, key: handoff.AttemptKey) -> None:
        """Gives up an attempt whose lease was not renewed, unless a cluster may still run it."""
        job, attempt = key
        owned = self.owned[job]
        award = owned.awards[attempt]
        if owned.stage is GRANTED and not award.is_part:
            more = self.grid.time_past_lease(award.runner, owned.job)
            if more and self._renewals.waits_on(key, more):
                self.out.send(award.runner, handoff.Inquiry(*key))
                return
        award.ending = Ending.EXPIRED
        self._take_back(owned, Cause.SILENT if self._is_granted(owned) else Cause.UNANSWERED)

    def _current(self, runner: int, job: int, attempt: int) -> Award | None:
        """Returns the award, if this is a current attempt and this is its runner.

        Because of this check, home ignores whatever it hears from any other attempt or runner.
        """
        owned = self.owned.get(job)
        award = owned.awards.get(attempt) if owned else None
        return award if award and award.runner == runner else None

    def _is_granted(self, owned: OwnJob) -> bool:
        """Whether the job may be running. At home's own site it needs no grant to do so."""
        return owned.stage is GRANTED or owned.runner == self.out.peer

    def _remote_awards(self, owned: OwnJob) -> dict[int, Award]:
        return {n: award for n, award in owned.awards.items() if award.runner != self.out.peer}

    # A job is planned again, or gets its outcome.

    def _take_back(self, owned: OwnJob, cause: Cause, avoid: bool = True) -> None:
        """Replaces the job's attempts that cannot be running, and asks its other parts to stop.

        Once no attempt is left, the job is planned again. With `avoid`, the protocol is told to
        avoid the runner that the job had.
        """
        job, runner, is_first_cause = owned.job.id, owned.runner, owned.cause is None
        if owned.cause is None:
            # At the stage SPLIT, no part of the job has been granted yet, so the job has lost no
            # work.
            owned.cause = Cause.UNANSWERED if owned.stage is SPLIT else cause
        cause = owned.cause
        to_stop = {n: a for n, a in owned.awards.items() if a.is_part and not a.ending}
        self._cancel_timers(owned, but=to_stop if owned.stage is GRANTED else ())
        for attempt, award in list(owned.awards.items()):
            if attempt not in to_stop or owned.stage is not GRANTED:
                why = cause if len(owned.awards) == 1 else Cause.WITH_OTHER_PARTS
                if self.spending:
                    self.spending.replaced(owned.job, award.runner, award.kept)
                if award.kept and not award.is_part:
                    self._go_on_from_checkpoint(owned, attempt, award)
                self._record(r.Replaced(job, attempt, award.runner, why))
        is_over = not owned.awards
        if is_first_cause:
            for attempt, award in to_stop.items():
                self._recall(award.runner, handoff.Recall(job, attempt))
        if is_over:
            owned.cause = None
            self._plan_again(owned, runner if avoid and runner != NOBODY else None)

    def _go_on_from_checkpoint(self, owned: OwnJob, attempt: int, award: Award) -> None:
        """Takes the checkpoint's saved work off the job, unless the job's command failed."""
        if owned.cause is not Cause.ERRED:
            kept = min(award.kept, owned.job.estimate - 1)
            self.revise(owned.job.after_checkpoint(kept))
            self._record(r.Checkpointed(owned.job.id, attempt, award.runner, kept))

    def _plan_again(self, owned: OwnJob, avoid: int | None) -> None:
        """Decides what becomes of a job that has no attempt left."""
        terms = owned.job.terms or PLAIN
        allowed = terms.max_replans
        if owned.losses > (self.grid.settings.max_replans if allowed is None else allowed):
            self._conclude(owned, State.FAILED)
        elif owned.is_cancelled:
            self._conclude(owned, State.CANCELLED)
        elif terms.is_held or (terms.retry_delay and terms.not_before > self.out.now):
            self.dependencies.enter_again(owned.job)
        else:
            self._place(owned.job, avoid)

    def _conclude(self, owned: OwnJob, state: State, ran: tuple[int, int] | None = None) -> None:
        """Gives a job its one outcome, and tells the protocol and the jobs that depend on it."""
        job, last = owned.job, owned.awards.get(owned.attempt)
        self._cancel_timers(owned)
        runner = last.runner if last else NOBODY
        self._record(r.Concluded(job.id, owned.attempt, runner, state))
        if self.spending:
            self.spending.concluded(job, runner, ran)
        self._protocol.concluded(job, (_LABELS[state], runner, ran))
        if job.terms:
            self.dependencies.concluded(job.id, state is State.COMPLETED)

    def _cancel_timers(self, owned: OwnJob, but: Container[int] = ()) -> None:
        if owned.runner != self.out.peer:
            self.out.wake(None, self._hand_over, owned.job.id)
            for attempt, award in owned.awards.items():
                if attempt not in but:
                    self._renewals.stop_waiting(award.runner, (owned.job.id, attempt))

    def _recall(self, runner: int, recall: handoff.Recall) -> None:
        if runner == self.out.peer:
            self._runner.on_recall(runner, recall)
        else:
            self.out.send(runner, recall)

    # Jobs in several parts.

    def award_parts(self, job: Job, parts: Mapping[int, Job]) -> None:
        if self._ignores_answer(job) or (owned := self.owned.get(job.id)) is None:
            return
        first = owned.attempt + 1
        owned.max_wait, owned.sends = None, 0
        for attempt, (site, part) in enumerate(parts.items(), first):
            self._record(r.Awarded(job.id, attempt, site))
            self._record(r.PartAwarded(job.id, attempt, first, part.request.cpus))
            owned.awards[attempt].job = part
        self._hand_over(job.id)
        self._grant_parts_if_ready(owned)

    def _on_request_for_part(
        self, runner: int, job: int, attempt: int, request: handoff.GrantRequest
    ) -> None:
        if (award := self._current(runner, job, attempt)) is None or award.ending:
            return
        if (owned := self.owned[job]).cause:
            self._recall(runner, handoff.Recall(job, attempt))
            return
        award.request = request
        self._renewals.wait_for((job, attempt))
        if owned.stage is GRANTED:
            self._grant_part(job, attempt, award)
        else:
            self._grant_parts_if_ready(owned)

    def _grant_parts_if_ready(self, owned: OwnJob) -> None:
        """Grants all the parts of a job together, once every runner has asked and is ready."""
        job, remote = owned.job.id, self._remote_awards(owned)
        if not all(award.request and job not in award.request.unready for award in remote.values()):
            return
        self.out.wake(None, self._hand_over, job)
        own = [award.job for n, award in owned.awards.items() if award.job and n not in remote]
        for part in own:
            self._runner.admit_own(part)
        # If home's own part has just lost its nodes, the other parts have been replaced.
        if remote.keys() <= owned.awards.keys():
            for attempt, award in remote.items():
                self._record(r.Granted(job, attempt, award.runner))
                self._grant_part(job, attempt, award)

    def _grant_part(self, job: int, attempt: int, award: Award) -> None:
        request = award.request
        assert request
        self.out.send(
            award.runner, handoff.Grant(request.incarnation, request.sent, ((job, attempt),), ())
        )

    # Users cancel, hold and change jobs.

    def on_cancel(self, sender: int, request: r.CancelRequested) -> None:
        """Cancels a job, at once if it cannot be running.

        Otherwise the outcome waits until the job is known to have stopped, and a result may come
        first.
        """
        owned = self.owned.get(request.job)
        if not owned or owned.is_cancelled:
            return
        self._record(request)
        if owned.stage is UNPLACED:
            is_with_protocol = self._is_with_protocol(request.job)
            self._conclude(owned, State.CANCELLED)
            if is_with_protocol:
                self._withdraw(owned.job)
            return
        is_stopped_at_once = owned.runner == NOBODY or not self._is_granted(owned)
        self._resend((request.job, owned.attempt, 1))
        if is_stopped_at_once:
            self._take_back(owned, Cause.RECALLED)

    def on_revised(self, sender: int, revised: Revised) -> None:
        """Applies a user's change to a job.

        A job that has started runs on as it was. A hold on it takes effect only if that attempt is
        replaced.
        """
        job, owned = revised.job, self.owned.get(revised.job.id)
        if not owned or owned.is_cancelled:
            return
        self.revise(job)
        is_held = (job.terms or PLAIN).is_held
        if is_held:
            self.out.save(r.HoldRequested(job.id))
        if owned.stage is UNPLACED:
            if self._is_with_protocol(job.id):
                self._withdraw(job)
            self.dependencies.enter_again(job)
        elif is_held and owned.runner != NOBODY:
            is_stopped_at_once = not self._is_granted(owned)
            self.recall(job.id)
            if is_stopped_at_once:
                self._take_back(owned, Cause.RECALLED, avoid=False)

    def _is_with_protocol(self, job: int) -> bool:
        """Whether the protocol is still seeking a site for this unplaced job."""
        return job in self._withdrawn or job not in self.dependencies.waiting

    def _withdraw(self, job: Job) -> None:
        """Takes a job away from the protocol, or else remembers to ignore its answer."""
        if self._protocol.withdraw(job):
            self._withdrawn.discard(job.id)
        else:
            self._withdrawn.add(job.id)

    def _ignores_answer(self, job: Job) -> bool:
        """Whether the protocol's answer is about a job that was withdrawn, and so must be ignored.

        Such a job may have been released again meanwhile. So this sets a timer that places the job
        again if need be, once the protocol's own call has returned.
        """
        is_withdrawn = job.id in self._withdrawn
        if is_withdrawn:
            self.out.wake(self.out.now, self._place_again, job.id)
        return is_withdrawn

    def _place_again(self, job: int) -> None:
        if job in self._withdrawn:
            self._withdrawn.remove(job)
            if job in self.owned and job not in self.dependencies.waiting:
                self._place(self.owned[job].job, None)

    # Home comes back from a restart or a sleep.

    def resume(self, unplaced: Sequence[Job], leases_end: int) -> None:
        """Picks up home's work after a restart.

        The journal does not say when each lease was last renewed, so home starts the wait for each
        lease over again.
        """
        for owned in self.owned.values():
            if leases_end and self._is_granted(owned):
                for attempt in owned.awards:
                    self._renewals.not_before[owned.job.id, attempt] = leases_end
        split = [owned for owned in self.owned.values() if owned.awards and owned.runner == NOBODY]
        for owned in list(self.owned.values()):
            if owned.runner not in (NOBODY, self.out.peer):
                self._renewals.wait_for((owned.job.id, owned.attempt))
            self._resend((owned.job.id, owned.attempt, 1))
        for job in unplaced:
            self._admit(job)
        # The journal does not say which parts of a split job had finished, so the whole job is run
        # again.
        for owned in split:
            for attempt, award in owned.awards.items():
                self._renewals.wait_for((owned.job.id, attempt))
                award.ending = Ending.LOST if award.runner == self.out.peer else None
            self._take_back(owned, Cause.SILENT)

    def _resend(self, about: tuple[int, int, int]) -> None:
        """Repeats a cancel, or an award from before a restart, until it has had its effect."""
        (job, attempt, tries), out = about, self.out
        owned = self.owned.get(job)
        if not owned or owned.attempt != attempt or (runner := owned.runner) == NOBODY:
            return
        if owned.is_cancelled:
            self._recall(runner, handoff.Recall(job, attempt, is_cancelled=True))
        elif self._is_granted(owned):
            return
        else:
            out.send(runner, handoff.Handover(owned.job, attempt, None))
        if runner != out.peer:
            again = out.now + retry_after(self.grid, out.peer, runner, tries)
            out.wake(again, self._resend, (job, attempt, tries + 1))

    def on_woke(self) -> None:
        """Home has been away, so every runner gets a full wait from now."""
        self._renewals.woke = self.out.now
