"""The history: one stream of records, which is also each peer's journal.

A record is seven whole numbers, so that millions of them stay cheap. The numbers of the
enums below are stored in result folders and journals: add to them, and never change one.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from itertools import starmap
from struct import Struct

FIELDS = ("time", "kind", "peer", "job", "attempt", "other", "value")
Record = tuple[int, int, int, int, int, int, int]
NOBODY = -1


def packer(records: int) -> Callable[..., bytes]:
    """Packs the fields of that many records, given one after the other."""
    return Struct(f"{records * len(FIELDS)}q").pack


def pack_records(records: Iterable[Record]) -> bytes:
    return b"".join(starmap(packer(1), records))


class Kind(IntEnum):
    # Written by a job's home.
    ACCEPTED = 1  # value: the losses at which it fails, if not the grid's max_replans + 1
    BID = 2  # other: the bidder; value: its ART
    AWARDED = 3  # other: the runner
    GRANTED = 4  # other: the runner. Only the first grant of an attempt is recorded.
    REPLACED = 5  # other: the runner; value: Cause
    OUTCOME = 6  # other: the runner; value: State
    CHECKPOINTED = 7  # other: the runner; value: the time of work that is kept, at home's speed
    PART = 8  # this attempt is one of several at once; other: the first of them; value: its CPUs
    COUNTERED = 9  # a refused job would have done with these; other: deadline; value: budget
    CALLED_OFF = 50  # its user has cancelled it
    # Written by the site that holds an attempt.
    QUEUED = 10  # home's award to itself stands for this
    STAGED = 11  # the input is here; value: how long it took
    STARTED = 12  # other: the slots it takes; value: how long it was blocked on its input
    SHIPPED = 13  # the output is home; value: how long it took
    RELEASED = 14  # given up before it started; value: Ending
    DROPPED = 15  # the runner has forgotten another home's attempt
    EVICTED = 16  # value: as CHECKPOINTED, which home has yet to accept
    DISK_TAKEN = 17  # under a quota; value: bytes
    DISK_FREED = 18
    # Written by the executor, whatever state the peer is in.
    ENDED = 20  # value: Ending
    DEADLINE = 21  # in journals only; value: when the grant ends
    PACED = 22  # other: the slots that it has now; value: its rate, out of FULL_RATE
    # Written by the host.
    KILLED = 30  # other: 1 if between a save and a send; value: 1 if running jobs go on
    RESTARTED = 31  # value: 1 after a death that no fault asked for
    PAUSED = 32
    RESUMED = 33
    RESIZED = 34  # value: the slots that are up
    # Written by the directory.
    LISTED = 40  # other: the site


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


LOSSES = (Cause.STOPPED, Cause.SILENT)  # these count towards max_replans
TAKEN_UP = (*LOSSES, Cause.PREEMPTED)  # users count only these as attempts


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
