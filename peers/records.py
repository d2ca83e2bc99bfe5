"""Records are the facts from which a peer's state, its journal and a run's history are all made.

A job's *home* is the site that owns it, an *attempt* is one try at running it, and the attempt's
*runner* is the site that is to run it. The records of one peer are its *journal*, and the records
of all peers are the run's *history*.

A record is stored as a *row* of seven whole numbers, so that millions of them stay cheap. The
record's tag goes in the column `kind`. Its fields `job` and `attempt` have columns of their own, a
field of the type `Other` goes in `other`, and the one remaining field goes in `value`.

Tags and the numbers of the enums are stored in users' files. You may add some, but change none.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from itertools import starmap
from struct import Struct as Packing
from typing import Annotated, ClassVar

from msgspec import Struct, convert, structs

from peergrid.policies.model.chance import digest
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.scheduler.rules import DepthLimit

FIELDS = ("time", "kind", "peer", "job", "attempt", "other", "value")
Row = tuple[int, int, int, int, int, int, int]
Other = Annotated[int, "other"]
NOBODY = -1  # This fills the column for a peer or a job when there is none.
_ROW = Packing(f"{len(FIELDS)}q")
ROW_BYTES = _ROW.size


def pack_rows(rows: Iterable[Row]) -> bytes:
    return b"".join(starmap(_ROW.pack, rows))


def unpack_rows(packed: bytes) -> Iterator[Row]:
    return _ROW.iter_unpack(packed)


class Ending(IntEnum):
    """How an attempt ended, or why its runner gave it up before it started."""

    COMPLETED = 1
    TIMEOUT = 2
    LOST = 3  # Its site or its nodes went down.
    EXPIRED = 4  # Its grant ran out.
    CRASHED = 5
    HUNG = 6
    RETURNED = 7  # It had not started, and the runner can no longer run it.
    RECALLED = 8  # It had not started, and home asked for it back.
    PREEMPTED = 9
    ERRED = 10  # Its command ran to the end, and exited with an error.
    CANCELLED = 11
    RUNNING = 12  # It is not over yet. This appears only in a view of an unfinished run.
    # The site was taken over or stopped, and its successor could not see how the attempt ended.
    UNSEEN = 13


class Cause(IntEnum):
    """Why home replaced an attempt."""

    REFUSED = 1
    UNANSWERED = 2
    RETURNED = 3
    STOPPED = 4  # The runner reported that the attempt ended without a result.
    SILENT = 5  # The runner did not renew its lease in time.
    RECALLED = 6
    PREEMPTED = 7
    # The attempt was one part of a job that is split across sites. The record of the last part to
    # be replaced has the real cause.
    WITH_OTHER_PARTS = 8
    ERRED = 9  # Its command failed, and the job has a retry left.
    TAKEN_OVER = 10  # Its runner was taken over, and the successor could not see how it ended.


class Halt(IntEnum):
    """Why a site stopped under `grid.failover`, although no fault killed it."""

    SILENT = 1  # It is cut off or paused.
    NO_QUORUM = 2  # Too few copies of its journal are in reach.
    HOST_LOST = 3  # The site that had taken it over is out of reach too.
    MOVING_BACK = 4


LOSSES = (Cause.STOPPED, Cause.SILENT)  # These count towards max_replans.
REPLANS = (*LOSSES, Cause.TAKEN_OVER)
BOUNCES = (Cause.REFUSED, Cause.UNANSWERED)  # No site had taken the attempt.
# Only an attempt that was replaced for one of these causes counts in the number of attempts that
# users see.
TAKEN_UP = (*REPLANS, Cause.PREEMPTED, Cause.ERRED)


class State(IntEnum):
    """The outcome of a job."""

    COMPLETED = 1
    TIMEOUT = 2
    FAILED = 3
    REJECTED = 4
    STRANDED = 5
    CANCELLED = 6
    ERRED = 7
    # In a view of a live grid, these stand in for the outcomes that are still to come.
    QUEUED = 8
    RUNNING = 9

    @property
    def label(self) -> str:
        """The name that users see. To them, a job whose command exited with an error has failed."""
        return "failed" if self is State.ERRED else self.name.lower()


# An attempt that ends in one of these ways can give its job the matching outcome.
RESULTS = {
    Ending.COMPLETED: State.COMPLETED,
    Ending.TIMEOUT: State.TIMEOUT,
    Ending.ERRED: State.ERRED,
}
WITH_OUTPUT = (*RESULTS, Ending.CANCELLED)  # After these, an attempt's output goes home.


class Record(Struct, frozen=True, array_like=True, gc=False):
    """A fact that a peer saves. Its row adds the time and the peer."""

    kind: ClassVar[int]
    columns: ClassVar[dict[str, str]]  # the column of each field
    # `_register` gives each type this method, which takes the time and the peer.
    row: ClassVar[Callable[["Record", int, int], Row]]


class JobRecord(Record, frozen=True):
    """A record about one job."""

    job: int


class AttemptRecord(JobRecord, frozen=True):
    """A record about one attempt of a job."""

    attempt: int


# Written by a job's home.


class Accepted(JobRecord, frozen=True, tag=1):
    """Home has taken the job, and now owes it exactly one outcome."""

    # The job fails once it has lost this many attempts. 0 stands for the default, which is one more
    # than `grid.max_replans`.
    fatal_losses: int


class BidReceived(AttemptRecord, frozen=True, tag=2):
    """A bid for this attempt, with the response time that the bidder forecast."""

    bidder: Other
    response: int


class Awarded(AttemptRecord, frozen=True, tag=3):
    """Home has chosen a runner for a new attempt."""

    runner: Other  # If the runner is home itself, this record also stands for Queued.


class Granted(AttemptRecord, frozen=True, tag=4):
    """Home has let the attempt run. Renewals of the grant are not recorded."""

    runner: Other


class Replaced(AttemptRecord, frozen=True, tag=5):
    """Home has given up the attempt, which is certain not to be running."""

    runner: Other
    cause: Cause


class Concluded(AttemptRecord, frozen=True, tag=6):
    """The job has its outcome."""

    runner: Other
    state: State


class Checkpointed(AttemptRecord, frozen=True, tag=7):
    """A preempted or lost attempt saved some work, which the next attempt need not do again."""

    runner: Other
    kept: int  # This much work was saved, measured as run time at the speed of the job's home.


class PartAwarded(AttemptRecord, frozen=True, tag=8):
    """The attempt that was just awarded is one part of a co-allocated job."""

    first: Other  # the number of the first of the attempts that run together
    cpus: int


class Countered(JobRecord, frozen=True, tag=9):
    """The job is rejected, but it would have been taken with this deadline and budget."""

    deadline: Other
    budget: int


class CancelRequested(JobRecord, frozen=True, tag=50):
    """A user has cancelled the job. This is also the event that tells home so."""


class Vetoed(JobRecord, frozen=True, tag=51):
    """A user's protocol has chosen to reject the job."""


class Overdue(JobRecord, frozen=True, tag=52):
    """A user's protocol took too long to choose a site, so the job is placed as under `sender`."""


class HoldRequested(JobRecord, frozen=True, tag=53):
    """Home is to keep the job from starting, so that its user can hold it or change it."""


# Written by the runner.


class Queued(AttemptRecord, frozen=True, tag=10):
    """The runner has accepted another home's attempt into its queue."""


class Staged(AttemptRecord, frozen=True, tag=11):
    """The attempt's input has arrived."""

    took: int  # how long the transfer took


class Started(AttemptRecord, frozen=True, tag=12):
    """The attempt has its resources, and the backend is told to run it."""

    slots: Other
    blocked: int  # This is how long the attempt waited only because its input had not arrived.


class Taken(AttemptRecord, frozen=True):
    """What an attempt has of one named node. These records follow its `Started`."""

    node: Other
    amount: int


class CpusTaken(Taken, frozen=True, tag=23):
    """The CPUs that an attempt has on a node. It is the first record for each node."""


class GpusTaken(Taken, frozen=True, tag=24):
    """The GPUs that an attempt has on a node."""


class MemoryTaken(Taken, frozen=True, tag=25):
    """The memory that an attempt has on a node."""


class PoolTaken(AttemptRecord, frozen=True, tag=27):
    """How much an attempt has of one pool of GPUs on a node, or of one tally of its CPUs.

    A *tally* counts the CPUs that one partition's jobs hold on an oversubscribed node: see
    `policies/model/nodes/cluster.py`. Tallies are numbered as if they were further pools. This
    record follows the node's other records.
    """

    place: Other  # the node's number, plus POOL_STEP times the pool's number
    parts: int  # parts of a GPU in a pool, or CPUs in a tally


# These are in the same order as the amounts in a node's share.
TAKEN = (CpusTaken, GpusTaken, MemoryTaken)
POOL_STEP = 2**32


def taken_records(job: int, attempt: int, shares: NodeShares) -> Iterator[Taken | PoolTaken]:
    """The records that state an allocation's share of each node."""
    for node, *amounts in shares:
        for record, amount in zip(TAKEN, amounts, strict=False):
            if amount:
                yield record(job, attempt, node, amount)
        for pool, parts in enumerate(amounts[len(TAKEN) :]):
            if parts:
                yield PoolTaken(job, attempt, node + pool * POOL_STEP, parts)


def with_taken(shares: NodeShares, record: Taken | PoolTaken) -> NodeShares:
    """Adds one record to the shares, and so reverses `taken_records` step by step.

    A share's tuple goes only as far as the last pool that the attempt uses.
    """
    if type(record) is CpusTaken:
        return (*shares, (record.node, record.amount, 0, 0))
    if isinstance(record, PoolTaken):
        column, amount = 1 + len(TAKEN) + record.place // POOL_STEP, record.parts
    else:
        column, amount = 1 + TAKEN.index(type(record)), record.amount
    share = [*shares[-1], *[0] * (column + 1 - len(shares[-1]))]
    share[column] = amount
    return (*shares[:-1], tuple(share))


class Shipped(AttemptRecord, frozen=True, tag=13):
    """The attempt's output has reached its home."""

    took: int  # how long the transfer took


class Released(AttemptRecord, frozen=True, tag=14):
    """The runner gave up the attempt before it started."""

    ending: Ending


class Dropped(AttemptRecord, frozen=True, tag=15):
    """The runner has forgotten another home's attempt."""


class Evicted(AttemptRecord, frozen=True, tag=16):
    """The scheduler has preempted the attempt."""

    kept: int  # the work that a checkpoint saved, which home will record as Checkpointed


class DiskTaken(AttemptRecord, frozen=True, tag=17):
    """The attempt now counts against a disk quota."""

    size: int


class DiskFreed(AttemptRecord, frozen=True, tag=18):
    """The attempt no longer counts against a disk quota."""


class Paced(AttemptRecord, frozen=True, tag=22):
    """A running attempt has changed its size or its speed."""

    slots: Other  # The attempt has this many slots from now on.
    rate: int  # This is its speed, where FULL_RATE is full speed and 0 is suspended.


# Written by the backend, whatever state the peer is in.


class Ended(AttemptRecord, frozen=True, tag=20):
    """The attempt's work has stopped. This is also the event that tells the peer so."""

    ending: Ending


class CheckpointSaved(AttemptRecord, frozen=True, tag=29):
    """A running attempt has taken a checkpoint. This is also the event that tells the peer so.

    The job's home saves the same record when it hears of the checkpoint.
    """

    kept: int  # all the work that this attempt has saved, as in Checkpointed


class EndAssumed(AttemptRecord, frozen=True, tag=26):
    """Nobody saw this attempt end, so the time of its `Ended` is a guess."""


class DeadlineSet(AttemptRecord, frozen=True, tag=21):
    """The time at which an attempt's grant ends.

    A restarted process reads it to restore the run.
    """

    deadline: int


# Written by the runtime, or by a service.


class Killed(Record, frozen=True, tag=30):
    """The peer has died."""

    is_mid_step: Other  # 1 if it died between saving and sending
    keeps_jobs: bool


class Restarted(Record, frozen=True, tag=31):
    """A new incarnation of the peer has begun."""

    is_unplanned: bool


class Halted(Record, frozen=True, tag=45):
    """The site had to stop. A `Killed` record follows, although no fault killed the site."""

    why: Halt


class TakenOver(Record, frozen=True, tag=46):
    """The site goes on from a copy of its journal at another site. It runs no jobs there."""

    host: Other


class Returned(Record, frozen=True, tag=47):
    """A site that was taken over is back on its own node."""


class Paused(Record, frozen=True, tag=32):
    """The peer handles no events until it is resumed. Its jobs run on."""


class Resumed(Record, frozen=True, tag=33):
    """The peer handles events again."""


class Resized(Record, frozen=True, tag=34):
    """Some of the site's nodes have gone down or come back."""

    slots: int  # This many nodes are up now.


class NodeDown(Record, frozen=True, tag=35):
    """A named node has gone down."""

    node: Other


class NodeUp(Record, frozen=True, tag=36):
    """A named node has come back."""

    node: Other


class Struck(Record, frozen=True, tag=62):
    """A fault that is aimed at a role, such as leader, hits this site because it has that role."""

    fault: Other  # the fault's index in `Plan.role_faults`
    start: int


class Listed(Record, frozen=True, tag=40):
    """A service has added a peer to the list that it keeps across restarts."""

    site: Other


class LimitReached(Record, frozen=True, tag=41):
    """A queue held more jobs than its scheduler or its protocol is set to look at."""

    limit: DepthLimit


# Written for a user's protocol, by any peer.


class Measured(Record, frozen=True):
    """A value of one of the protocol's own metrics."""

    metric: Other  # see `metric_id`
    bits: int  # the value, as the bits of a 64-bit float


class Counted(Measured, frozen=True, tag=60):
    """An amount to add to a counter."""


class Sampled(Measured, frozen=True, tag=61):
    """One sample of a metric."""


def metric_id(name: str) -> int:
    """The number that stands for a metric in rows, which cannot hold its name."""
    return digest(name) >> 1


def bits_of(value: float) -> int:
    return int(Packing("q").unpack(Packing("d").pack(value))[0])


def _register(record: type[Record]) -> dict[int, type[Record]]:
    """Gives this type and all its subclasses their columns and their `row` method.

    Returns the types that have a tag, by that tag.
    """
    columns = {f.name: "other" if f.type == Other else "value" for f in structs.fields(record)}
    record.columns = {name: name if name in FIELDS else column for name, column in columns.items()}
    below = {kind: t for sub in record.__subclasses__() for kind, t in _register(sub).items()}
    if not isinstance(tag := record.__struct_config__.tag, int):
        return below
    record.kind = tag
    cells: dict[str, object] = {"job": NOBODY, "attempt": 0, "other": NOBODY, "value": 0}
    cells |= {column: f"self.{name}" for name, column in record.columns.items()}
    # Code that is generated for each type, as a dataclass's is, runs several times as fast.
    row = ", ".join(map(str, ["time", tag, "peer", *cells.values()]))
    record.row = eval(f"lambda self, time, peer: ({row})")
    return below | {tag: record}


TYPES = _register(Record)


def record_in(row: Row) -> Record:
    """The record that a row holds."""
    record = TYPES[row[1]]
    cells = (int(row[FIELDS.index(column)]) for column in record.columns.values())
    return convert([record.kind, *cells], record, strict=False)
