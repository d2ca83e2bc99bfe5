"""What a site knows of its jobs and attempts, and the only way in which that changes.

Home or the runner makes a decision, and calls `SiteState.record`, which saves a record and applies
it. Recovery applies the saved records with the same function, so a restarted site cannot disagree
with its journal. Two tables below list the stages in which each record is legal. The usual paths
are:

    a job, at its home:         UNPLACED -> AWARDED -> GRANTED -> (concluded)
    an attempt, at its runner:  QUEUED -> RUNNING -> ENDED -> (dropped)

Some fields are not set by records. They concern timers, leases and the scheduler, and a restart
begins those afresh.
"""

from enum import Enum
from typing import Any

from msgspec import Struct

from peergrid.peers import records as r
from peergrid.peers.events import Saved
from peergrid.peers.handoff import AttemptResult, GrantRequest
from peergrid.peers.outbox import Outbox
from peergrid.peers.records import BOUNCES, LOSSES, NOBODY, Cause, Ending, State
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.timebase import FULL_RATE, NEVER


class Stage(Enum):
    """How far a job has got at its home, or an attempt at its runner."""

    ABSENT = "not here"
    # These are the stages of a job at its home.
    UNPLACED = "it needs a site"
    AWARDED = "it has a site, which has no grant yet, or is home and needs none"
    SPLIT = "its parts have sites, and no grants yet"
    GRANTED = "it may be running"
    # These are the stages of an attempt at its runner.
    QUEUED = "it waits"
    RUNNING = "the backend has it"
    ENDED = "home has yet to take note of that"


ABSENT, UNPLACED, AWARDED, SPLIT, GRANTED, QUEUED, RUNNING, ENDED = Stage
_PLACED, _AT_RUNNER = (AWARDED, SPLIT, GRANTED), (QUEUED, RUNNING, ENDED)
# Each record maps to the stages in which it is legal, and to the stage that follows it. None means
# that the stage stays the same.
Transitions = dict[type[r.Record], tuple[tuple[Stage, ...], Stage | None]]
JOB_TRANSITIONS: Transitions = {
    r.Accepted: ((ABSENT,), UNPLACED),
    r.Awarded: ((UNPLACED, SPLIT), AWARDED),
    r.PartAwarded: ((AWARDED,), SPLIT),
    r.Granted: (_PLACED, GRANTED),
    r.Started: (_PLACED, GRANTED),  # A start at home's own site needs no grant.
    r.Checkpointed: (_PLACED, None),
    r.Replaced: (_PLACED, UNPLACED),  # A split job is unplaced once all its parts are replaced.
    r.CancelRequested: ((UNPLACED, *_PLACED), None),
    r.Concluded: ((UNPLACED, *_PLACED), ABSENT),
}
ATTEMPT_TRANSITIONS: Transitions = {
    r.Queued: ((ABSENT,), QUEUED),
    r.DiskTaken: ((QUEUED,), None),
    r.Staged: ((QUEUED,), None),
    r.Released: ((QUEUED,), ENDED),
    r.Started: ((QUEUED,), RUNNING),
    **dict.fromkeys((*r.TAKEN, r.PoolTaken), ((RUNNING,), None)),
    # The backend may record an end before the peer hears of it, so `Paced` and `Evicted` can come
    # after `Ended`.
    r.Paced: ((RUNNING, ENDED), None),
    r.Evicted: ((RUNNING, ENDED), None),
    r.Ended: ((RUNNING,), ENDED),
    r.Shipped: ((ENDED,), None),
    r.DiskFreed: (_AT_RUNNER, None),
    r.Dropped: (_AT_RUNNER, ABSENT),
}


class Award(Struct, gc=False):
    """A current attempt, as its home sees it."""

    runner: int
    is_part: bool = False
    kept: int = 0  # the work in the attempt's latest checkpoint that home knows of
    # Records do not set the fields below.
    job: Job | None = None  # If the attempt is one part of a split job, this describes that part.
    request: GrantRequest | None = None  # the latest request for this part
    ending: Ending | None = None


class OwnJob(Struct, gc=False):
    """A job, as its home sees it."""

    job: Job
    stage: Stage = ABSENT
    attempt: int = 0  # the number of the latest attempt
    # These are the current attempts, by number. There is only one, unless the job is split into
    # parts.
    awards: dict[int, Award] = {}
    runner: int = NOBODY  # NOBODY while the job is unplaced or split into parts
    losses: int = 0
    errors: int = 0  # This counts the failures of the job's command after which it was run again.
    refusals: int = 0
    recalls: int = 0
    bounces: int = 0  # This counts the awards in a row that no site accepted.
    is_cancelled: bool = False
    # Records do not set the fields below.
    max_wait: int | None = None
    sends: int = 0  # how often the current award has been sent
    # This is set while home waits for the other parts of a lost job to stop.
    cause: Cause | None = None

    @property
    def has_a_retry_left(self) -> bool:
        return not self.is_cancelled and self.errors < (self.job.terms or PLAIN).retries

    def count_replacement(self, cause: Cause) -> None:
        if cause in LOSSES:
            self.losses += 1
        elif cause is Cause.ERRED:
            self.errors += 1
        elif cause is Cause.REFUSED:
            self.refusals += 1
        elif cause is Cause.RECALLED:
            self.recalls += 1
        self.bounces = self.bounces + 1 if cause in BOUNCES else 0


class Attempt(Struct, gc=False):
    """An attempt, as its runner sees it."""

    job: Job
    number: int
    stage: Stage = ABSENT
    has_disk: bool = False
    is_staged: bool = False
    # This has a (time, slots, rate) for the attempt's start, and one for each later change.
    paces: tuple[tuple[int, int, int], ...] = ()
    shares: NodeShares = ()
    kept: int = 0  # Its latest checkpoint saved this much of its work.
    ending: Ending | None = None
    ended: int = NEVER
    is_shipped: bool = False
    # Records do not set the fields below.
    entry: Entry | None = None
    since: int = 0  # This is when the runner queued the attempt, or restored it after a restart.
    turn: int = 0  # its place in the order of arrival
    deadline: int = NEVER  # It may not run past this time. Home's own jobs have no deadline.
    granted: bool = True
    has_input: bool = True  # True once it has both its disk and its input
    could_start: int = 0  # when it would have started if its input had been here
    blocked_on_input: int = 0
    reports: int = 0  # how often its result has been sent

    def result(self) -> AttemptResult:
        assert self.ending
        ran = (self.paces[0][0], self.ended) if self.paces else None
        return AttemptResult(self.job.id, self.number, self.ending, self.kept, ran)


class SiteState:
    """The jobs that a site owns as their home, and the attempts that it has as a runner."""

    __slots__ = ("attempts", "out", "owned", "parents", "parents_ended", "queue")

    def __init__(self, out: Outbox) -> None:
        self.out = out
        self.owned: dict[int, OwnJob] = {}
        self.attempts: dict[int, Attempt] = {}  # The keys are job ids, in order of arrival.
        # This is what `Site.waiting` last returned, or None if an attempt may have changed since.
        self.queue: dict[int, Job] | None = None
        # For each job that others depend on, these say whether it completed, and when it ended.
        self.parents: dict[int, bool] = {}
        self.parents_ended: dict[int, int] = {}

    def record(self, record: r.JobRecord, job: Job | None = None) -> None:
        """Saves a record and applies it. Pass `job` if the record brings a new job to this site."""
        out = self.out
        out.rows.append(record.row(out.now, out.peer))
        if job:
            out.jobs.append(job)
        self.apply(out.now, record, job)

    def replay(self, saved: Saved) -> None:
        for row in saved.rows:
            if isinstance(record := r.record_in(row), r.JobRecord):
                self.apply(row[0], record, saved.jobs.get(record.job))

    def apply(self, time: int, record: Any, job: Job | None = None) -> None:
        """Changes the state as a record says, without saving the record."""
        kind, self.queue = type(record), None
        if kind in JOB_TRANSITIONS and (kind is not r.Started or record.job in self.owned):
            self._apply_to_job(time, record, job)
        if kind in ATTEMPT_TRANSITIONS:
            self._apply_to_attempt(time, record, job)
        elif kind is r.CheckpointSaved:
            self._apply_checkpoint(record)

    def _apply_checkpoint(self, saved: r.CheckpointSaved) -> None:
        """Notes a checkpoint. It is legal at any stage, as its attempt may have been given up."""
        if (attempt := self.attempts.get(saved.job)) and attempt.number == saved.attempt:
            attempt.kept = max(attempt.kept, saved.kept)
        if (owned := self.owned.get(saved.job)) and (award := owned.awards.get(saved.attempt)):
            award.kept = max(award.kept, saved.kept)

    def _apply_to_job(self, time: int, record: Any, job: Job | None) -> None:
        owned, kind, me = self.owned.get(record.job), type(record), self.out.peer
        stage = owned.stage if owned else ABSENT
        legal, following = JOB_TRANSITIONS[kind]
        assert stage in legal, f"{record} is not legal in the stage {stage.name}"
        if owned is None:
            assert job
            owned = self.owned[job.id] = OwnJob(job)
            if job.terms:
                owned.attempt = job.terms.attempts_before
                self.parents.pop(job.id, None)
        elif kind is r.Awarded:
            owned.attempt, owned.runner = record.attempt, record.runner
            owned.awards[record.attempt] = Award(record.runner)
            if record.runner == me:
                self._apply_to_attempt(time, r.Queued(record.job, record.attempt), owned.job)
        elif kind is r.Concluded:
            del self.owned[record.job]
            self.attempts.pop(record.job, None)
            if owned.job.terms and owned.job.terms.is_parent:
                self.parents[record.job] = record.state is State.COMPLETED
                self.parents_ended[record.job] = time
        elif kind is r.PartAwarded:
            owned.awards[record.attempt].is_part, owned.runner = True, NOBODY
        elif kind is r.Replaced:
            if owned.awards.pop(record.attempt).runner == me:
                del self.attempts[record.job]
            if owned.awards:
                following = None
            owned.runner = NOBODY
            owned.count_replacement(record.cause)
        elif kind is r.CancelRequested:
            owned.is_cancelled = True
        owned.stage = following or stage

    def _apply_to_attempt(self, time: int, record: Any, job: Job | None) -> None:
        attempt, kind = self.attempts.get(record.job), type(record)
        stage = attempt.stage if attempt and attempt.number == record.attempt else ABSENT
        if kind is r.Ended and stage is not RUNNING:
            return  # The peer had given the attempt up before the backend could stop it.
        legal, following = ATTEMPT_TRANSITIONS[kind]
        assert stage in legal, f"{record} is not legal in the stage {stage.name}"
        if attempt is None:
            assert job
            attempt = self.attempts[job.id] = Attempt(job, record.attempt)
        elif kind is r.Started:
            attempt.paces = ((time, record.slots, FULL_RATE),)
        elif kind is r.Ended or kind is r.Released:
            attempt.ending, attempt.ended = record.ending, time
        elif kind in r.TAKEN or kind is r.PoolTaken:
            attempt.shares = r.with_taken(attempt.shares, record)
        elif kind is r.Dropped:
            del self.attempts[record.job]
        elif kind is r.Staged:
            attempt.is_staged = True
        elif kind is r.Shipped:
            attempt.is_shipped = True
        elif kind is r.Paced:
            attempt.paces += ((time, record.slots, record.rate),)
        elif kind is r.Evicted:
            attempt.kept = record.kept
        else:
            assert kind in (r.DiskTaken, r.DiskFreed), f"{record} came before the last one left"
            attempt.has_disk = kind is r.DiskTaken
        attempt.stage = following or stage
