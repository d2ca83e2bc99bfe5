"""What commands ask of a live site, and what it answers."""

from msgspec import Struct

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.files.file_transfer import Invocation
from peergrid.peers.live.site.store import LiveState
from peergrid.policies.job import Job
from .layout import Mark


class Unacceptable(EngineError):
    """The submission itself is at fault."""


class Moving(EngineError):
    """The site has stepped aside. Its successor will answer."""


class Submission(Struct):
    key: str
    job: Job  # its home gives it an id and a time
    invocation: Invocation  # its large files have been uploaded
    tasks: list[int] | None = None  # the numbers of an array's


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


class SiteStart(Struct):
    """How a site found its journal."""

    host: str
    mark: Mark
    is_displaced: bool
    has_broken_tie: bool
