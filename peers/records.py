"""Records: the facts from which a peer's state, its journal and a run's history are all made.

Each is stored as a *row* of seven whole numbers, so that millions of them stay cheap. Its tag is
the row's `kind`, a field marked `Other` goes in the column `other`, and any further field goes in
`value`. Tags and the numbers of the enums are stored in users' files: add some, and change none.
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
NOBODY = -1
_ROW = Packing(f"{len(FIELDS)}q")


def pack_rows(rows: Iterable[Row]) -> bytes:
    return b"".join(starmap(_ROW.pack, rows))


def unpack_rows(packed: bytes) -> Iterator[Row]:
    return _ROW.iter_unpack(packed)


class Ending(IntEnum):
    """How an attempt left its runner."""

    COMPLETED = 1
    TIMEOUT = 2
    LOST = 3  # its site or its nodes went down
    EXPIRED = 4  # its grant ran out
    CRASHED = 5
    HUNG = 6
    RETURNED = 7  # not started, and it no longer fits
    RECALLED = 8  # not started, and home asked for it
    PREEMPTED = 9
    ERRED = 10  # a real command ran to its end, and failed
    CANCELLED = 11
    RUNNING = 12  # not yet over, in a view of a live grid


class Cause(IntEnum):
    """Why home replaced an attempt."""

    REFUSED = 1
    UNANSWERED = 2
    RETURNED = 3
    STOPPED = 4  # the runner reported that it ended without a result
    SILENT = 5  # home's wait for a renewal ran out
    RECALLED = 6
    PREEMPTED = 7
    WITH_OTHER_PARTS = 8  # the last of them to be replaced gives the cause
    ERRED = 9  # and it has a retry left


LOSSES = (Cause.STOPPED, Cause.SILENT)  # these count towards max_replans
BOUNCES = (Cause.REFUSED, Cause.UNANSWERED)  # no site had taken the attempt
TAKEN_UP = (*LOSSES, Cause.PREEMPTED, Cause.ERRED)  # users count only these as attempts


class State(IntEnum):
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
        """To users, a command that exits with an error has failed too."""
        return "failed" if self is State.ERRED else self.name.lower()


RESULTS = {
    Ending.COMPLETED: State.COMPLETED,
    Ending.TIMEOUT: State.TIMEOUT,
    Ending.ERRED: State.ERRED,
}
WITH_OUTPUT = (*RESULTS, Ending.CANCELLED)  # after these, what the attempt made goes home


class Record(Struct, frozen=True, array_like=True, gc=False):
    kind: ClassVar[int]
    columns: ClassVar[dict[str, str]]  # by field
    row: ClassVar[
        Callable[["Record", int, int], Row]
    ]  # a method, which takes the time and the peer


class JobRecord(Record, frozen=True):
    job: int


class AttemptRecord(JobRecord, frozen=True):
    attempt: int


# Written by a job's home.


class Accepted(JobRecord, frozen=True, tag=1):
    fatal_losses: int  # 0 stands for the grid's max_replans + 1


class BidReceived(AttemptRecord, frozen=True, tag=2):
    bidder: Other
    response: int


class Awarded(AttemptRecord, frozen=True, tag=3):
    runner: Other  # if that is home itself, this also stands for Queued


class Granted(AttemptRecord, frozen=True, tag=4):
    runner: Other  # only the first grant of an attempt is recorded


class Replaced(AttemptRecord, frozen=True, tag=5):
    runner: Other
    cause: Cause


class Concluded(AttemptRecord, frozen=True, tag=6):
    runner: Other
    state: State


class Checkpointed(AttemptRecord, frozen=True, tag=7):
    runner: Other
    kept: int  # the time of work, at home's speed


class PartAwarded(AttemptRecord, frozen=True, tag=8):
    first: Other  # of the attempts that run together as one job
    cpus: int


class Countered(JobRecord, frozen=True, tag=9):
    deadline: Other  # with this and that budget, a rejected job would have been taken
    budget: int


class CancelRequested(JobRecord, frozen=True, tag=50):
    """It is also the event by which a user asks."""


class Vetoed(JobRecord, frozen=True, tag=51):
    """A user's protocol rejects it by choice."""


class Overdue(JobRecord, frozen=True, tag=52):
    """A user's protocol found it no site in time, so it is placed as by `sender`."""


class HoldRequested(JobRecord, frozen=True, tag=53):
    """Home is to keep the job from starting, so that its user can hold it or change it."""


# Written by the runner.


class Queued(AttemptRecord, frozen=True, tag=10):
    pass


class Staged(AttemptRecord, frozen=True, tag=11):
    took: int  # until its input was here


class Started(AttemptRecord, frozen=True, tag=12):
    slots: Other
    blocked: int  # how long it waited for its input alone


class Taken(AttemptRecord, frozen=True):
    """Where nodes are named, these follow a start, and say what the attempt has of each."""

    node: Other
    amount: int


class CpusTaken(Taken, frozen=True, tag=23):
    pass


class GpusTaken(Taken, frozen=True, tag=24):
    pass


class MemoryTaken(Taken, frozen=True, tag=25):
    pass


class PoolTaken(AttemptRecord, frozen=True, tag=27):
    """It follows those of its node, for each pool of GPUs or tally of CPUs that the job is in."""

    place: Other  # the node's number, plus POOL_STEP times that of a pool. Tallies follow pools.
    parts: int  # of a GPU, or CPUs in a tally


TAKEN = (CpusTaken, GpusTaken, MemoryTaken)  # in the order of a share's amounts
POOL_STEP = 2**32


def taken_records(job: int, attempt: int, shares: NodeShares) -> Iterator[Taken | PoolTaken]:
    for node, *amounts in shares:
        for record, amount in zip(TAKEN, amounts, strict=False):
            if amount:
                yield record(job, attempt, node, amount)
        for pool, parts in enumerate(amounts[len(TAKEN) :]):
            if parts:
                yield PoolTaken(job, attempt, node + pool * POOL_STEP, parts)


def with_taken(shares: NodeShares, record: Taken | PoolTaken) -> NodeShares:
    """The reverse, a record at a time. Each node's CPUs come first.

    A share so made ends at the last pool that it has something of.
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
    took: int  # until its output was home


class Released(AttemptRecord, frozen=True, tag=14):
    ending: Ending  # it was given up before it started


class Dropped(AttemptRecord, frozen=True, tag=15):
    """The runner has forgotten another home's attempt."""


class Evicted(AttemptRecord, frozen=True, tag=16):
    kept: int  # as in Checkpointed, which home has yet to write


class DiskTaken(AttemptRecord, frozen=True, tag=17):
    size: int


class DiskFreed(AttemptRecord, frozen=True, tag=18):
    pass


class Paced(AttemptRecord, frozen=True, tag=22):
    slots: Other  # that it has from now on
    rate: int  # out of FULL_RATE


# Written by the backend, whatever state the peer is in.


class Ended(AttemptRecord, frozen=True, tag=20):
    ending: Ending  # it is also the event by which the peer hears of it


class EndAssumed(AttemptRecord, frozen=True, tag=26):
    """Nobody saw this attempt end, so the time of its `Ended` is a guess."""


class DeadlineSet(AttemptRecord, frozen=True, tag=21):
    deadline: int  # when the grant ends. It is in journals only, and in no history.


# Written by the runtime, or by a service.


class Killed(Record, frozen=True, tag=30):
    is_mid_step: Other  # 1 if between a save and a send
    keeps_jobs: bool


class Restarted(Record, frozen=True, tag=31):
    is_unplanned: bool


class Paused(Record, frozen=True, tag=32):
    pass


class Resumed(Record, frozen=True, tag=33):
    pass


class Resized(Record, frozen=True, tag=34):
    slots: int  # that are up


class NodeDown(Record, frozen=True, tag=35):
    node: Other


class NodeUp(Record, frozen=True, tag=36):
    node: Other


class Listed(Record, frozen=True, tag=40):
    site: Other


class LimitReached(Record, frozen=True, tag=41):
    """A queue was deeper than its scheduler or its protocol looks."""

    limit: DepthLimit


# Written for a user's protocol, by any peer.


class Measured(Record, frozen=True):
    metric: Other  # see `metric_id`
    bits: int  # of a 64-bit float


class Counted(Measured, frozen=True, tag=60):
    pass


class Sampled(Measured, frozen=True, tag=61):
    pass


def metric_id(name: str) -> int:
    return digest(name) >> 1


def bits_of(value: float) -> int:
    return int(Packing("q").unpack(Packing("d").pack(value))[0])


def _register(record: type[Record]) -> dict[int, type[Record]]:
    """Works out the columns of this type and of all below it, and returns those by kind."""
    columns = {f.name: "other" if f.type == Other else "value" for f in structs.fields(record)}
    record.columns = {name: name if name in FIELDS else column for name, column in columns.items()}
    below = {kind: t for sub in record.__subclasses__() for kind, t in _register(sub).items()}
    if not isinstance(tag := record.__struct_config__.tag, int):
        return below
    record.kind = tag
    cells: dict[str, object] = {"job": NOBODY, "attempt": 0, "other": NOBODY, "value": 0}
    cells |= {column: f"self.{name}" for name, column in record.columns.items()}
    # Written out for each type, as a dataclass's methods are, it is several times as fast.
    row = ", ".join(map(str, ["time", tag, "peer", *cells.values()]))
    record.row = eval(f"lambda self, time, peer: ({row})")
    return below | {tag: record}


TYPES = _register(Record)


def record_in(row: Row) -> Record:
    record = TYPES[row[1]]
    cells = (int(row[FIELDS.index(column)]) for column in record.columns.values())
    return convert([record.kind, *cells], record, strict=False)
