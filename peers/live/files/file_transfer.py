"""What travels between a job's home and its runner, besides the protocol's messages.

These are stored in journals, by the names of their fields: add fields, and never rename one.
"""

from msgspec import Struct

from peergrid.peers.records import Ending

STREAMS = ("stdout", "stderr")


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
