"""What a site knows of its jobs and attempts, and the only way in which that changes.

Home or the runner decides, and calls `record`, which saves a record and applies it. Recovery
applies the saved records with the same function. The fields that records do not set concern
timers, leases and the scheduler, and a restart begins those afresh.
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
    ABSENT = "not here"
    # Of a job, at its home.
    UNPLACED = "it needs a site"
    AWARDED = "it has a site, which has no grant yet, or is home and needs none"
    SPLIT = "its parts have sites, and no grants yet"
    GRANTED = "it may be running"
    # Of an attempt, at its runner.
    QUEUED = "it waits"
    RUNNING = "the backend has it"
    ENDED = "home has yet to take note of that"


ABSENT, UNPLACED, AWARDED, SPLIT, GRANTED, QUEUED, RUNNING, ENDED = Stage
_PLACED, _AT_RUNNER = (AWARDED, SPLIT, GRANTED), (QUEUED, RUNNING, ENDED)
# For each record, the stages in which it is legal, and the stage that follows: None for the same.
Transitions = dict[type[r.Record], tuple[tuple[Stage, ...], Stage | None]]
JOB_TRANSITIONS: Transitions = {
    r.Accepted: ((ABSENT,), UNPLACED),
    r.Awarded: ((UNPLACED, SPLIT), AWARDED),
    r.PartAwarded: ((AWARDED,), SPLIT),
    r.Granted: (_PLACED, GRANTED),
    r.Started: (_PLACED, GRANTED),  # at home
    r.Checkpointed: (_PLACED, None),
    r.Replaced: (_PLACED, UNPLACED),  # once that is so for all its parts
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
    r.Paced: ((RUNNING, ENDED), None),  # the backend may record an end before the peer hears of it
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
    # Not set by records:
    job: Job | None = None  # the part, if it is one
    request: GrantRequest | None = None  # its runner's latest
    ending: Ending | None = None


class OwnJob(Struct, gc=False):
    """A job, as its home sees it."""

    job: Job
    stage: Stage = ABSENT
    attempt: int = 0  # the latest
    awards: dict[int, Award] = {}  # by attempt: one, or one for each part
    runner: int = NOBODY  # unless it is unplaced or in parts
    losses: int = 0
    errors: int = 0  # after which it was run again
    refusals: int = 0
    recalls: int = 0
    bounces: int = 0  # awards in a row that no site took
    is_cancelled: bool = False
    # Not set by records:
    max_wait: int | None = None
    sends: int = 0
    cause: Cause | None = None  # set while home waits for the parts of a void attempt to stop

    @property
    def has_a_retry_left(self) -> bool:
        return not self.is_cancelled and self.errors < (self.job.terms or PLAIN).retries


class Attempt(Struct, gc=False):
    """An attempt, as its runner holds it."""

    job: Job
    number: int
    stage: Stage = ABSENT
    has_disk: bool = False
    is_staged: bool = False
    paces: tuple[tuple[int, int, int], ...] = ()  # each (time, slots, rate) from its start on
    shares: NodeShares = ()
    kept: int = 0  # the work that survives its eviction
    ending: Ending | None = None
    ended: int = NEVER
    is_shipped: bool = False
    # Not set by records:
    entry: Entry | None = None
    since: int = 0  # when it was accepted, or restored
    turn: int = 0  # and in which order
    deadline: int = NEVER  # it may not run past this; home's own jobs have none
    granted: bool = True
    has_input: bool = True  # and its disk
    could_start: int = 0  # when it would have started if its input had been here
    blocked_on_input: int = 0
    reports: int = 0  # times its result was sent

    def result(self) -> AttemptResult:
        assert self.ending
        ran = (self.paces[0][0], self.ended) if self.paces else None
        return AttemptResult(self.job.id, self.number, self.ending, self.kept, ran)


class SiteState:
    __slots__ = ("attempts", "out", "owned", "parents", "parents_ended")

    def __init__(self, out: Outbox) -> None:
        self.out = out
        self.owned: dict[int, OwnJob] = {}
        self.attempts: dict[int, Attempt] = {}  # by job, in order of arrival
        self.parents: dict[int, bool] = {}  # those that have an outcome: whether they completed
        self.parents_ended: dict[int, int] = {}  # and when

    def record(self, record: r.JobRecord, job: Job | None = None) -> None:
        """A record that brings a job here comes with the job."""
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
        kind = type(record)
        if kind in JOB_TRANSITIONS and (kind is not r.Started or record.job in self.owned):
            self._apply_to_job(time, record, job)
        if kind in ATTEMPT_TRANSITIONS:
            self._apply_to_attempt(time, record, job)

    def _apply_to_job(self, time: int, record: Any, job: Job | None) -> None:
        owned, kind, me = self.owned.get(record.job), type(record), self.out.peer
        stage, (legal, following) = owned.stage if owned else ABSENT, JOB_TRANSITIONS[kind]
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
            following, owned.runner = None if owned.awards else following, NOBODY
            owned.losses += record.cause in LOSSES
            owned.errors += record.cause is Cause.ERRED
            owned.refusals += record.cause is Cause.REFUSED
            owned.bounces = owned.bounces + 1 if record.cause in BOUNCES else 0
            owned.recalls += record.cause is Cause.RECALLED
        elif kind is r.CancelRequested:
            owned.is_cancelled = True
        owned.stage = following or stage

    def _apply_to_attempt(self, time: int, record: Any, job: Job | None) -> None:
        attempt, kind = self.attempts.get(record.job), type(record)
        stage = attempt.stage if attempt and attempt.number == record.attempt else ABSENT
        if kind is r.Ended and stage is not RUNNING:
            return  # the peer had given it up before the backend could stop it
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
