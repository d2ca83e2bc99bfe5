"""What commands ask of a live grid, and what it answers. The two sides share only these types.

Journals store several of these types by the names of their fields, so add fields and never rename
one. Times are in microseconds. A *wall time* counts from 1970, and any other time is on the grid's
clock, which counts from the grid's epoch.

A job's id holds the number of its home site and its serial number there. Users see it as a name
such as north-17.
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

# `grid/guard.py` imports this module, and importing `Grid` would make the guard's process large.
if TYPE_CHECKING:
    from peergrid.peers.grid import Grid

MAX_SITES = 256
GRID_FILE, ADDRESS_FILE = "grid.json", "running.json"  # These files are in the state folder.
ESTIMATE_PATIENCE = 5 * SECOND  # A bid waits this long for a batch system's estimate.
LAYOUT = "layout"  # This is the layout's key in the store on Ray's head.
REMARKS_KEPT, REMARK_LENGTH = 200, 300  # Remarks are limited because every save writes them again.
STREAMS = ("stdout", "stderr")
PIECE_BYTES = 4_000_000  # One call carries this much of an archive or a log.
Read = Callable[[str, int], bytes]  # It returns the piece of a named blob at an offset.
Write = Callable[[str, int, bytes], object]


class NoAnswer(EngineError):
    """No answer came in time. The request may still be carried out."""


class GatewayStuck(NoAnswer):
    """The gateway's process exists, but it is stopped or stuck."""


class InvalidSubmission(EngineError):
    """The submission itself is at fault, so repeating it cannot help."""


class SiteMoving(EngineError):
    """The site is moving to another node, where its successor will answer."""


class UnsoundJournal(EngineError):
    """A site's journal cannot be trusted.

    The first argument says what is wrong. The second says whether the journal is merely out of
    date, as opposed to damaged, missing or another site's.
    """

    @property
    def is_only_old(self) -> bool:
        return bool(self.args[1])

    def __str__(self) -> str:
        return str(self.args[0])


class TooFewCopies(UnsoundJournal):
    """Too few copies of a journal answer, and the others may be newer.

    This error passes when their nodes are back.
    """


class Address(Struct):
    """Where to find one run of a grid. A run lasts from an `up` to its `down`."""

    run: str
    key: str
    state: str  # This is the path of the state folder.
    home: str  # This temporary folder has a path that is short enough for sockets.
    cluster: str | None  # This is the Ray cluster's address, or None for a private Ray.

    @property
    def socket(self) -> Path:
        return Path(self.home, "gateway")


class Mark(Struct, frozen=True):
    """A high-water mark: how far a site's journal had got at some moment."""

    identity: str = ""  # It is drawn at random when the journal is first written.
    clock: int = 0
    serial: int = 0  # This is the serial number of the site's last job.


@dataclass(frozen=True)
class Layout:
    """All that a peer's process is told about its grid: the sites, the settings and the clock."""

    grid: "Grid"
    # The version goes up whenever the list of sites changes. Services are numbered after the sites,
    # so their numbers can change with it.
    version: int
    epoch: int  # This is the wall time at which the grid's clock shows 0.
    left: frozenset[int]  # These sites have left. Their numbers are never reused.
    # Jobs inherit these variables. With None, they inherit those of their site's node.
    environment: dict[str, str] | None
    # Each site that has a journal has a mark.
    marks: Mapping[int, Mark] = field(default_factory=dict)
    # These sites may go on with whatever is left of their journals.
    accepted_losses: frozenset[int] = frozenset()
    identity: str = ""  # It names the grid through all its runs.
    is_on_a_cluster: bool = False

    @property
    def can_move(self) -> bool:
        """Whether a site may come back on another node."""
        return self.is_on_a_cluster and self.grid.settings.replicas > 0

    @property
    def check_interval(self) -> int:
        """How often a site checks its journal's copies, and how long it waits for their answers."""
        return min(2 * SECOND, self.grid.settings.lease // 8)

    def labels_of(self, peer: int) -> dict[str, str]:
        """Returns the labels that a Ray node must have to host this peer."""
        sites = self.grid.sites
        return dict(sites[peer].node_labels) if peer < len(sites) else {}

    @property
    def peers(self) -> list[int]:
        """The peers that have an actor. The network peer has none, since the network is real."""
        absent = {*self.left, self.grid.network}
        return [peer for peer in range(len(self.grid.names)) if peer not in absent]

    @property
    def sites(self) -> list[int]:
        """The sites that have not left."""
        return [site for site in range(len(self.grid.sites)) if site not in self.left]

    def now(self) -> int:
        return grid_time(self.epoch)

    def place_of(self, peer: int) -> str:
        """Returns the name of the peer's actor, which is also its path in the state folder."""
        is_site = peer < len(self.grid.sites)
        return site_place(peer) if is_site else f"services/{self.version}-{peer}"


def variables_as_bytes(environment: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


def as_file(content: object) -> bytes:
    """Returns the content as indented JSON, for a file in the state folder."""
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def grid_time(epoch: int) -> int:
    """Returns the time now on a grid's clock, which showed 0 at the wall time `epoch`."""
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
    """An archive or a log. Its bytes are `head`, followed by what its site keeps under `name`."""

    size: int = 0
    head: bytes = b""
    name: str = ""
    # The journal and its copies on other nodes have this many bytes of the named part.
    copied: int = 0
    # This names the job that made it, if several jobs' archives are unpacked together.
    job: str = ""


class LogFiles(Struct):
    """The files to which a job's standard output and error are written, besides being kept."""

    host: str  # The job was submitted on this machine, where the files belong.
    folder: bytes
    stdout: bytes  # `stdout` and `stderr` are filename patterns as for sbatch, or are empty.
    stderr: bytes
    append: bool = False
    symbols: dict[str, int | str] = {}  # These are the values of the letters in those patterns.

    @property
    def is_one_stream(self) -> bool:
        return not self.stderr


class Invocation(Struct, omit_defaults=True):
    """What a job runs, and with which files and variables.

    Arguments and file names are bytes, since they need not be valid text.
    """

    command: list[bytes]
    environment: dict[bytes, bytes]
    inputs: list[Blob]  # Each is an archive.
    outputs: list[bytes]  # Each is a file name or a glob pattern.
    directory: bytes | None = None  # The job runs here, if it is not to get a folder of its own.
    # A task names the first job of its array, under which the rest of its invocation is stored.
    array: int | None = None
    # If this is set, the job does not start, and fails with this text as its reason.
    problem: str | None = None
    has_parents: bool = False
    slurm_variables: list[str] = []  # Only older journals list the variables that a script reads.
    # This many of the first inputs hold files that the command's arguments merely name.
    named_inputs: int = 0
    is_script: bool = False  # A script gets Slurm's variables and an `srun` at any site.
    # These are the submitter's variables. They are never sent to a cluster that is reached through
    # a prefix, such as `ssh login1`. With None, the job inherits its site's variables.
    inherited: dict[bytes, bytes] | None = None
    wants_login: bool = False  # The job inherits nothing, and starts from a login's variables.
    # This is the script as it was at submission. A copy of it runs, wherever the job does.
    script: bytes = b""
    script_word: int = 0  # The copy's path replaces the command's word at this index.
    log_files: LogFiles | None = None

    @property
    def blobs(self) -> list[Blob]:
        return self.inputs


class ExitStatus(Struct):
    """How an attempt ended."""

    ending: Ending
    started: int  # `started` and `ended` are wall times.
    ended: int
    exit_code: int | None = None
    remarks: list[str] = []
    is_assumed: bool = False  # Nobody saw the attempt end.
    cpu_time: int | None = None  # Not every executor can measure the CPU time and the memory.
    peak_memory: int | None = None  # This is the peak of its largest process, in bytes.


class Output(Struct, omit_defaults=True):
    """What an attempt made: its logs, and archives of its output files."""

    stdout: Blob = Blob()
    stderr: Blob = Blob()
    outputs: list[Blob] = []  # Each is an archive.
    # This lists which of the three fields above are incomplete because a disk was lost.
    lost: list[str] = []

    @property
    def blobs(self) -> list[Blob]:
        return [self.stdout, self.stderr, *self.outputs]


def piece_of(blob: Blob, read: Read, offset: int) -> bytes:
    """Returns the blob's next bytes from an offset, or no bytes at its end."""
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
    """What a live peer saves about itself, beside its records."""

    pid: int | None = None
    incarnation: int = msgspec.field(default=-1, name="life")
    clock: int = 0
    is_running: bool = False  # If this is true at a start, the last process died.
    mode: str = "up"  # The other modes are "draining" and "leaving".
    slots: int | None = None
    sent: dict[str, int] = msgspec.field(default_factory=dict)
    own_bytes: dict[str, int] = msgspec.field(default_factory=dict)  # of users' messages, by kind
    identity: str = ""
    least_serial: int = 0  # New jobs get serial numbers above this one.
    # This is when the user last accepted the loss of some of the site's records.
    loss: int | None = None
    host: str | None = None
    # This names the machine and the copy of the journal with which the site last started.
    place: str | None = None
    # These attempts were started under an earlier `place`, and may still be running there.
    unseen: list[tuple[int, int]] = []
    lease: int = 0  # This is the longest lease under which an attempt may still be running.
    # These remarks explain jobs' states to users. Each key names a job or a kind of pilot, and the
    # latest remark comes last.
    remarks: dict[str, str] = msgspec.field(default_factory=dict)

    def remark(self, subject: str, text: str | None) -> None:
        """Notes what only this site knows about a job, or about the pilots for one kind of job.

        With no text, it deletes the subject's remark.
        """
        self.remarks.pop(subject, None)
        if text:
            self.remarks[subject] = text[:REMARK_LENGTH]
        if len(self.remarks) > REMARKS_KEPT:
            del self.remarks[next(iter(self.remarks))]


class StoredJob(Struct, array_like=True):
    """A job as its home stores it: what was submitted, where it is now, and how it ended.

    `key` identifies the submission, so that repeating it adds no second job. `site` and `attempt`
    tell of the latest hand-off. `state` and `ended` are None while the job is open.
    """

    job: Job
    key: str | None
    command: list[bytes]
    site: int | None
    attempt: int
    # This counts the attempts that are over, except those that were merely refused or handed back.
    attempts: int
    is_cancelled: bool
    state: State | None
    ended: int | None
    exit_status: ExitStatus | None
    task: int | None = None  # This is its number in its array.

    @property
    def parents(self) -> tuple[int, ...]:
        return self.job.terms.after if self.job.terms else ()


class Submission(Struct):
    """A request to add a job or an array. A home makes only one job or array for each key."""

    key: str
    job: Job  # Its home gives it an id and a submit time.
    invocation: Invocation  # Its large files have been uploaded already.
    tasks: list[int] | None = None  # These are the task numbers of an array.


class Selection(Struct):
    """Which of a home's jobs a question is about."""

    # Each span is a first and a last id. None selects all jobs.
    spans: list[tuple[int, int]] | None = None
    states: list[State] = []  # An empty list selects every state.
    # This pattern must match the job's name, or its command if it has no name.
    name: str | None = None
    # Each pair is a job and an attempt that is running. A home does not know by itself whether
    # another site has started a job, so the caller says so.
    begun: list[tuple[int, int]] = []


class Overview(Struct):
    """The number of selected jobs in each state, with a few of those jobs."""

    counts: dict[State, int]
    stored_jobs: list[StoredJob]


class JobChange(Struct, frozen=True):
    """What `update` or `retry` changes in a job. Fields at their defaults change nothing."""

    time: int = 0  # This is the new time limit.
    priority: float | None = None
    is_held: bool | None = None
    is_unlimited: bool = False  # The job then has no limit, and `time` is only its estimate.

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
    # Each of these jobs maps to a parent that did not complete and is not being retried.
    failed_parents: dict[int, int] = {}


class SiteCondition(Struct):
    """What a running site reports about itself, for `status`."""

    state: LiveState
    open: int  # This counts the open jobs that were submitted here.
    assigned: int = 0  # This counts the attempts that wait or run here.
    # These attempts are running here, or their results are on the way home.
    begun: list[tuple[int, int]] = []
    busy_cpus: int = 0
    problem: str | None = None
    is_halted: bool = False  # Unless the site has halted, its problem may pass.
    copies: int = 0  # This counts the copies of its journal on other nodes.
    is_displaced: bool = False
    elapsed: dict[int, int] = {}  # This is how long each job that runs here has run.


class SiteStart(Struct):
    """What a site reports once it has started: where it is, and how it found its journal."""

    host: str
    mark: Mark
    is_displaced: bool
    has_broken_tie: bool
