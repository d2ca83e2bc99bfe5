"""An attempt as its runner holds it."""

from enum import Enum, auto

from msgspec import Struct

from peergrid.peers.records import Ending
from peergrid.policies.job import Job
from peergrid.policies.scheduler.free_slots import Entry
from peergrid.policies.timebase import NEVER


class Stage(Enum):
    BLOCKED = auto()  # in the queue, but without its grant or its input
    READY = auto()
    RUNNING = auto()
    SHIPPING = auto()  # its output is on the way home
    REPORTING = auto()  # its result awaits a receipt


WAITING = (Stage.BLOCKED, Stage.READY)


class Held(Struct, gc=False):
    job: Job
    attempt: int
    stage: Stage
    entry: Entry | None = None
    since: int = 0  # when it was accepted, or restored
    deadline: int = NEVER  # it may not run past this; home's own jobs have none
    granted: bool = True
    has_input: bool = True  # and its disk
    is_staged: bool = False
    blocked_on_input: int = 0
    could_start: int = 0  # when it would have started if its input had been here
    ending: Ending | None = None
    saved: int = 0  # at its eviction
    reports: int = 0  # times its result was sent
