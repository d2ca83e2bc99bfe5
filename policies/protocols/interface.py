"""The one interface of every protocol. `grid.policy` names one, by its line in `registry.py`.

A protocol is its messages (subclasses of `Message`), the settings that it reads, what a site does
(a subclass of `Protocol`), and any peers that it adds (subclasses of `Service`). Its class also
says all that the rest of peergrid needs to know of it, so nothing else tests its name.

It acts by calling its peer. The site does the hand-off, so the guarantees hold whatever it decides.
After a restart, its site asks it again about every job that has no site.
Users extend `own/api.py`, which is this in names and seconds, with every call checked.
"""

import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.protocols.own.code import Guarded
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.scheduler import Forecaster
from peergrid.topology.routes import Route, Topology
from .message import Message
from .quote import Quote
from .settings import Settings
from .status import Demand, Status

# wake(at, action, argument) replaces any timer with the same last two. None for `at` cancels.
Wake = Callable[[int | None, Callable[[Any], None], Hashable], None]
Advice = tuple[str, str] | None  # a cause, and a way out
# A job's state, its last runner, and the start and end of the attempt that gave its result.
Conclusion = tuple[str, int, tuple[int, int] | None]
# By type, what answers a message. It changes nothing, and the asker acts only on the last answer.
Questions = dict[type, Callable[[Any], Message]]
MANY_SITES = 200


class PublicSite(typing.Protocol):
    """What every peer is told of a site. Its load is not among that."""

    @property
    def machine(self) -> Machine: ...

    @property
    def rules(self) -> Rules: ...


class PublicGrid(typing.Protocol):
    @property
    def sites(self) -> Sequence[PublicSite]: ...


class PeerView(typing.Protocol):
    """What any peer knows without asking, and what it can do. Peers are numbered, sites first."""

    id: int
    now: int
    random: Random
    settings: Settings
    topology: Topology
    supervisor: int | None  # the service that has this peer among its members
    wake: Wake
    expect: Callable[[int], None]  # says that nothing happening until this time is not a stall
    saved_state: bytes | None

    @property
    def grid(self) -> PublicGrid: ...

    def send(self, to: Sequence[int], message: Message) -> None: ...

    def timeout(self, *peers: int) -> int:
        """How long to wait for the answers of these peers."""

    def route(self, job: Job, site: int) -> Route:
        """The links that count in a forecast of the job's transfers."""

    def save_state(self, state: bytes) -> None:
        """This alone outlives a restart."""

    def measure(self, metric: str, value: float, is_counter: bool) -> None: ...

    def note_bid_depth(self) -> None:
        """The protocol has looked no further than `scheduler.bid_depth`. The output will say so."""

    def services(self, role: "type[Service]") -> Sequence[int]: ...

    def own_code(self, key: str) -> Guarded | None:
        """The user's code that a key of `[grid]` names, if it names any."""


class HomeView(typing.Protocol):
    def award(
        self, job: Job, site: int, max_wait: int | None = None, bids: Sequence[tuple[int, int]] = ()
    ) -> None:
        """The site refuses if its wait has grown past `max_wait`. `bids` are (site, response)."""

    def award_parts(self, job: Job, parts: Mapping[int, Job]) -> None:
        """Give a job to several sites at once, each of which holds the nodes for its part."""

    def revise(self, job: Job) -> None:
        """Change a job's terms. They are saved with the award that follows."""

    def recall(self, job: int, even_if_running: bool = False) -> None:
        """Ask for a job back. If it comes, `place` is called for it again."""

    def reject(self, job: Job, offers: Sequence[tuple[int, int]] = ()) -> None:
        """End a job as rejected. `offers` are deadlines with budgets that would have done."""

    def veto(self, job: Job) -> None:
        """Reject a job by choice, though it may fit."""

    def note_overdue(self, job: Job) -> None: ...


class PlaceholdersView(typing.Protocol):
    def reserve(self, job: Job, is_counted: bool, inward: int, expires: int, hold: int = 0) -> None:
        """Queue a placeholder here, or renew one. See `peers/site/placeholders.py`."""

    def remove(self, job: int) -> None: ...


class SiteView(PeerView, typing.Protocol):
    partners: Sequence[int]
    knows_all_partners: bool

    home: HomeView
    placeholders: PlaceholdersView
    deferred: list[Callable[[], None]]  # called once the site has dealt with the current event

    @property
    def scheduler(self) -> Forecaster: ...

    def quote(self, job: Job) -> Quote | None:
        """This site's bid, or None if the job does not fit. A job that is here keeps its place."""

    def status(self, job: Job | None = None) -> Status:
        """With a job, only what the caps on that job leave."""

    def demand(self) -> tuple[Demand, ...]: ...

    def waiting(self) -> dict[int, Job]:
        """The jobs that are queued here, in order of arrival."""

    def running(self) -> list[tuple[Entry, int]]:
        """Each with its start."""

    def holds(self, job: int) -> bool:
        """Whether an attempt of it is at this site."""

    def has_started(self, job: int) -> bool:
        """At this site."""

    def owns(self, job: int) -> bool:
        """Whether it is one of home's, and has no outcome yet."""

    def bounces(self, job: int) -> int:
        """How many awards in a row of one of home's jobs no site took."""

    def runner_of(self, job: int, if_recallable: bool = False) -> int | None:
        """Where one of home's jobs is. One that has started or is out of hops is not recallable."""

    def give_up(self, job: Job) -> None:
        """No site within reach could ever run the job, so `fits_nowhere` is called."""


class Role:
    """What a site's protocol and a service have in common."""

    def __init__(self, peer: PeerView) -> None:
        self.peer, self.settings, self.random = peer, peer.settings, peer.random
        self.send, self.wake = peer.send, peer.wake
        self.handlers: dict[type, Callable[[int, Any], None]] = {}  # each takes (sender, message)

    @property
    def now(self) -> int:
        return self.peer.now

    def start(self, restarted: bool) -> None:
        """Called before anything else."""

    def tell(self, peer: int, message: Message) -> None:
        """Send a message, or handle it at once if it is for this peer."""
        if peer == self.peer.id:
            self.handlers[type(message)](peer, message)
        else:
            self.send((peer,), message)


class ServiceView(PeerView, typing.Protocol):
    spec: "ServiceSpec"
    listed: set[int]  # the one thing that a service keeps across a restart

    def list_peer(self, peer: int) -> None: ...


class Service(Role):
    """A peer that runs no jobs. It holds only offers and views, so its death loses no job."""

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.spec = peer.spec


@dataclass(frozen=True)
class Variety:
    """What makes a grid's sites differ for a job, apart from their load."""

    kinds: int  # of machine
    with_named_nodes: int  # sites
    moves_data: bool


@dataclass(frozen=True)
class ServiceSpec:
    name: str
    role: type[Service]
    members: Sequence[int] = ()  # the peers that report to it
    height: int = 1  # levels of services between it and the sites, itself included
    group: str = ""  # a name under which a fault hits it together with others
    is_essential: bool = False  # a home that can reach no such service places no job


class Protocol(Role):
    shares_jobs = True  # if not, sites never talk
    pools_machines = False  # all sites are simulated as one machine
    uses_selector = False
    reads_accounts = False  # even where no site has shares
    service_names = ""  # a pattern. Under other protocols, a fault on such a name is skipped.

    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.site = site
        self.questions: Questions = {}  # each has a handler too, which sends that answer

    @classmethod
    def services(cls, settings: Settings, sites: int) -> list[ServiceSpec]:
        """The peers that it adds, which are numbered from `sites` on."""
        return []

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        """Whether cost grows with the square of many sites."""
        return None

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        """If it puts each waiting job up for bids again and again: the key, and how often."""
        return None

    def place(self, job: Job, avoid: int | None) -> None:
        """Find a site for one of home's jobs. The site `avoid` has just failed to run it."""
        raise NotImplementedError

    def withdraw(self, job: Job) -> bool:
        """Stop seeking a site for a job, if that is easy, and say whether it has stopped.

        If it has not, home ignores the award that comes.
        """
        return False

    def reached(self, job: Job) -> None:
        """A placeholder here has got its nodes, and holds them for a moment."""

    def fits_nowhere(self, job: Job) -> None:
        self.site.home.reject(job)

    def concluded(self, job: Job, conclusion: Conclusion) -> None:
        """One of home's jobs has its outcome."""

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""


class Layer(Protocol):
    def __init__(self, inner: Protocol) -> None:
        super().__init__(inner.site)
        self.handlers |= inner.handlers
        self.questions = inner.questions
        self.inner, self.shares_jobs = inner, inner.shares_jobs

    def start(self, restarted: bool) -> None:
        self.inner.start(restarted)

    def place(self, job: Job, avoid: int | None) -> None:
        self.inner.place(job, avoid)

    def withdraw(self, job: Job) -> bool:
        return self.inner.withdraw(job)

    def reached(self, job: Job) -> None:
        self.inner.reached(job)

    def concluded(self, job: Job, conclusion: Conclusion) -> None:
        self.inner.concluded(job, conclusion)

    def load_changed(self) -> None:
        self.inner.load_changed()

    def fits_nowhere(self, job: Job) -> None:
        self.inner.fits_nowhere(job)
