"""What commands ask of a live grid, and what it answers. The two sides share only these types.

Journals store several of them by the names of their fields: add fields, and never rename one.
"""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from peergrid.peers.outcome import EngineError
from peergrid.peers.records import Ending, State
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import SECOND
from .system_clocks import wall_time

if TYPE_CHECKING:  # the guard of a private Ray stays small without it
    from peergrid.peers.grid import Grid

MAX_SITES = 256
GRID_FILE, ADDRESS_FILE = "grid.json", "running.json"  # in the state folder
ESTIMATE_PATIENCE = 5 * SECOND  # for which a bid waits for a batch system's estimate
LAYOUT = "layout"  # its key in the head's store
REMARKS_KEPT, REMARK_LENGTH = 200, 300  # they are written again with every save
STREAMS = ("stdout", "stderr")
PIECE_BYTES = 4_000_000  # of an archive or a log, in one call
Read = Callable[[str, int], bytes]  # gives the piece of a named blob at an offset
Write = Callable[[str, int, bytes], object]


class NoAnswer(EngineError):
    """No answer came. What was asked may yet be done."""


class GatewayStuck(NoAnswer):
    """The gateway's process is there, and is stopped or stuck."""


class InvalidSubmission(EngineError):
    """The submission itself is at fault."""


class SiteMoving(EngineError):
    """The site has stepped aside. Its successor will answer."""


class UnsoundJournal(EngineError):
    """Its arguments are what is wrong, and whether the journal is only too old."""

    @property
    def is_only_old(self) -> bool:
        return bool(self.args[1])

    def __str__(self) -> str:
        return str(self.args[0])


class TooFewCopies(UnsoundJournal):
    """Copies that are out of reach may be newer. This passes when their nodes are back."""


class Address(Struct):
    """Where to find one run of a grid, which lasts from an `up` to its `down`."""

    run: str
    key: str
    state: str  # the folder
    home: str  # a temporary folder, with a path that is short enough for sockets
    cluster: str | None  # None for a private Ray

    @property
    def socket(self) -> Path:
        return Path(self.home, "gateway")


class Mark(Struct, frozen=True):
    """How far a site's journal had got."""

    identity: str = ""  # drawn when it was first written to
    clock: int = 0
    serial: int = 0  # of its last job


@dataclass(frozen=True)
class Layout:
    grid: "Grid"
    version: int  # services are numbered after the sites, so their numbers change with it
    epoch: int  # the wall time at which the grid's clock shows 0, in microseconds
    left: frozenset[int]  # sites keep their numbers for good
    environment: dict[str, str] | None  # of jobs; None for that of each site's node
    marks: Mapping[int, Mark] = field(default_factory=dict)  # of the sites that have a journal
    accepted_losses: frozenset[int] = frozenset()  # sites that go on with what is left of theirs
    identity: str = ""  # of the grid, through all its runs
    is_on_a_cluster: bool = False

    @property
    def can_move(self) -> bool:
        """Whether a site may come back on another node."""
        return self.is_on_a_cluster and self.grid.settings.replicas > 0

    @property
    def check_interval(self) -> int:
        """How often a site asks after its copies, and how long it waits for a sign of life."""
        return min(2 * SECOND, self.grid.settings.lease // 8)

    def labels_of(self, peer: int) -> dict[str, str]:
        sites = self.grid.sites
        return dict(sites[peer].node_labels) if peer < len(sites) else {}

    @property
    def peers(self) -> list[int]:
        """Those that have an actor. The real network stands in for the peer that models it."""
        absent = {*self.left, self.grid.network}
        return [peer for peer in range(len(self.grid.names)) if peer not in absent]

    @property
    def sites(self) -> list[int]:
        return [site for site in range(len(self.grid.sites)) if site not in self.left]

    def now(self) -> int:
        return grid_time(self.epoch)

    def place_of(self, peer: int) -> str:
        """Names the peer's actor, and its folder within the state folder."""
        is_site = peer < len(self.grid.sites)
        return site_place(peer) if is_site else f"services/{self.version}-{peer}"


def variables_as_bytes(environment: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


def as_file(content: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def grid_time(epoch: int) -> int:
    """What a grid's clock shows now, if it showed 0 at that wall time."""
    return wall_time() - epoch


def site_place(site: int) -> str:
    return f"sites/{site}"


def job_id(site: int, serial: int) -> int:
    return serial * MAX_SITES + site


def home_and_serial(job: int) -> tuple[int, int]:
    return job % MAX_SITES, job // MAX_SITES


def job_name(names: list[str], job: int) -> str:
    home, serial = home_and_serial(job)
    return f"{names[home]}-{serial}"


class Blob(Struct, frozen=True, omit_defaults=True):
    """An archive or a log. It is its head, followed by what its site keeps under its name."""

    size: int = 0
    head: bytes = b""
    name: str = ""
    copied: int = 0  # so much of the named part is in the journal, and so on other nodes too
    job: str = ""  # that made it, where the archives of several are unpacked together


class LogFiles(Struct):
    """Where a job's standard output and error are written, besides being kept."""

    host: str  # where it was submitted
    folder: bytes
    stdout: bytes  # this and the next are patterns, as for sbatch, or empty
    stderr: bytes
    append: bool = False
    symbols: dict[str, int | str] = {}  # what stands for each letter in them

    @property
    def is_one_stream(self) -> bool:
        return not self.stderr


class Invocation(Struct, omit_defaults=True):
    """What to run. Bytes, since arguments and file names need not be text."""

    command: list[bytes]
    environment: dict[bytes, bytes]
    inputs: list[Blob]  # archives
    outputs: list[bytes]  # names or patterns
    directory: bytes | None = None  # to run in, with only that environment
    array: int | None = None  # of a task: the first job of its array, with which all else is kept
    problem: str | None = None  # why it cannot run
    has_parents: bool = False
    slurm_variables: list[str] = []  # in older journals, those that its script reads
    named_inputs: int = 0  # how many of the first inputs hold files that its arguments merely name
    is_script: bool = False  # so it gets Slurm's variables and an srun at any site
    # The submitter's variables, which never go through a prefix. With None it gets its site's.
    inherited: dict[bytes, bytes] | None = None
    wants_login: bool = False  # it inherits nothing, and starts from a login's variables
    script: bytes = b""  # as it was at submission. A copy of it runs, wherever the job does.
    script_word: int = 0  # the word of the command that the copy's path replaces
    log_files: LogFiles | None = None

    @property
    def blobs(self) -> list[Blob]:
        return self.inputs


class ExitStatus(Struct):
    """How an attempt ended."""

    ending: Ending
    started: int  # this and the next are wall times
    ended: int
    exit_code: int | None = None
    remarks: list[str] = []
    is_assumed: bool = False  # nobody saw it end
    cpu_time: int | None = None  # this and the next are given where the executor can tell
    peak_memory: int | None = None  # of its largest process, in bytes


class Output(Struct, omit_defaults=True):
    stdout: Blob = Blob()
    stderr: Blob = Blob()
    outputs: list[Blob] = []  # archives
    lost: list[str] = []  # those of the three whose end was lost with a disk

    @property
    def blobs(self) -> list[Blob]:
        return [self.stdout, self.stderr, *self.outputs]


def piece_of(blob: Blob, read: Read, offset: int) -> bytes:
    if offset < len(blob.head) or offset >= blob.size:
        return blob.head[offset:]
    if not (piece := read(blob.name, offset - len(blob.head))):
        raise OSError(errno.ENODATA, "it was purged, or lost with a disk")
    return piece


def pieces_of(blob: Blob, read: Read, offset: int = 0) -> Iterator[bytes]:
    while piece := piece_of(blob, read, offset):
        offset += len(piece)
        yield piece


class LiveState(Struct):
    pid: int | None = None
    incarnation: int = msgspec.field(default=-1, name="life")
    clock: int = 0
    is_running: bool = False  # at a start, this means that it died
    mode: str = "up"  # or draining, or leaving
    slots: int | None = None
    sent: dict[str, int] = msgspec.field(default_factory=dict)
    identity: str = ""
    least_serial: int = 0  # new jobs' are above it
    loss: int | None = None  # when it last went on without some of its earlier records
    host: str | None = None
    place: str | None = None  # names the machine and the copy in which its attempts were started
    unseen: list[tuple[int, int]] = []  # attempts that were started in another, and may run on
    lease: int = 0  # the longest that something may still be running under
    remarks: dict[str, str] = msgspec.field(default_factory=dict)  # by subject; the latest are last

    def remark(self, subject: str, text: str | None) -> None:
        """Notes what only this site knows about a job, or about all the jobs with one need."""
        self.remarks.pop(subject, None)
        if text:
            self.remarks[subject] = text[:REMARK_LENGTH]
        if len(self.remarks) > REMARKS_KEPT:
            del self.remarks[next(iter(self.remarks))]


class StoredJob(Struct, array_like=True):
    job: Job
    key: str | None
    command: list[bytes]
    site: int | None
    attempt: int
    attempts: int  # that were taken up, and are over
    is_cancelled: bool
    state: State | None
    ended: int | None
    exit_status: ExitStatus | None
    task: int | None = None  # its number in its array

    @property
    def parents(self) -> tuple[int, ...]:
        return self.job.terms.after if self.job.terms else ()


class Submission(Struct):
    key: str
    job: Job  # its home gives it an id and a time
    invocation: Invocation  # its large files have been uploaded
    tasks: list[int] | None = None  # the numbers of an array's


class Selection(Struct):
    """Which of a home's jobs are asked about."""

    spans: list[tuple[int, int]] | None = None  # first and last ids; None for all jobs
    states: list[State] = []  # none for any
    name: str | None = None  # a pattern for its name, or for its command if it has none
    begun: list[tuple[int, int]] = []  # the jobs and attempts that run, which home cannot know


class Overview(Struct):
    counts: dict[State, int]
    stored_jobs: list[StoredJob]  # of a few of them


class JobChange(Struct, frozen=True):
    time: int = 0  # its limit, if that changes
    priority: float | None = None
    is_held: bool | None = None
    is_unlimited: bool = False  # then `time` is only what it is planned with

    def applied_to(self, job: Job) -> Job:
        if self.time:
            estimate = self.time + (job.terms or PLAIN).overrun
            job = msgspec.structs.replace(job, estimate=estimate)
            job = job.with_terms(limit="unlimited" if self.is_unlimited else "stated")
        if self.priority is not None:
            job = job.with_terms(priority=float(self.priority))
        return job if self.is_held is None else job.with_terms(is_held=self.is_held)


class RetryPlan(Struct):
    """Which jobs can run again, and which cannot."""

    jobs: list[int] = []
    purged: set[int] = set()
    failed_parents: dict[int, int] = {}  # by job: one that it follows, and that is not retried


class SiteCondition(Struct):
    state: LiveState
    open: int  # of the jobs that were submitted here
    held: int = 0
    begun: list[tuple[int, int]] = []  # jobs and attempts that run, or whose result is on its way
    busy_cpus: int = 0
    problem: str | None = None
    is_halted: bool = False  # else the problem may pass
    copies: int = 0  # of its journal, on other nodes
    is_displaced: bool = False
    elapsed: dict[int, int] = {}  # by job, of the attempts that run here


class SiteStart(Struct):
    """How a site found its journal."""

    host: str
    mark: Mark
    is_displaced: bool
    has_broken_tie: bool
