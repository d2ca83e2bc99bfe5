"""The interface between a site and its grid policy."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any, Protocol

from peergrid.policies.job import Job
from peergrid.policies.protocols.intents import Intents, Refuse
from peergrid.policies.protocols.quote import Link, Quote
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.protocols.status import Demand, Status
from peergrid.policies.scheduler.scheduler import LocalScheduler


class SiteView(Protocol):
    """All that a policy knows without asking: its own site, and how far away others are."""

    id: int
    grid_size: int
    partners: Sequence[int]
    knows_all_partners: bool
    scheduler: LocalScheduler

    def quote(self, job: Job, now: int) -> Quote | None:
        """This site's bid, or None if the job does not fit. A job that is here keeps its place."""

    def recallable_from(self, job: int) -> int | None:
        """Where one of home's jobs is, unless it is known to have started or is out of hops."""

    def runner_of(self, job: int) -> int | None:
        """Which site has the current attempt of one of home's jobs."""

    def status(self, now: int, job: Job | None = None) -> Status:
        """With a job, only what the caps on that job leave."""

    def demand(self) -> tuple[Demand, ...]: ...

    def route(self, job: Job, site: int) -> Sequence[tuple[Link, float]]:
        """The links that count in a forecast of the job's transfers."""

    def latency(self, peer: int) -> int: ...

    def service(self, role: str) -> int:
        """The pool, the directory, the first broker, or the topmost scheduler."""

    def supervisor(self) -> int:
        """The service that this site reports to."""


class GridPolicy:
    """Keeps no journal: after a restart, its site asks it again about every unplaced job."""

    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        self.site = site
        self.settings = settings
        self.random = random
        # By message type: handler(now, sender, message).
        self.handlers: dict[type, Callable[[int, int, Any], Intents]] = {}

    def start(self, now: int, restarted: bool) -> Intents:
        return ()

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        """Find a site for one of home's jobs. `avoid` has just failed to run it."""
        raise NotImplementedError

    def reached(self, now: int, job: Job) -> Intents:
        """A placeholder here has got its nodes, and holds them for a moment."""
        return ()

    def fits_nowhere(self, now: int, job: Job) -> Intents:
        """The last word on a job that was rejected."""
        return (Refuse(job),)

    def load_changed(self, now: int) -> Intents:
        """A job was queued, started or ended at this site."""
        return ()
