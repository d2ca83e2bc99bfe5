"""The interface between a protocol and the peer that runs it.

A protocol consists of its messages (subclasses of `Message`), its settings, what each site does (a
subclass of `Protocol`), and any peers that it adds (subclasses of `Service`). The `Protocol`
subclass also declares all that the rest of peergrid needs to know about the protocol, so no other
code tests a protocol's name.

A protocol acts by calling its peer, through the views at the top of this file. The protocol only
chooses a site for a job. The site's own code hands the job over, so no choice can lose a job or run
it in two places at once. A protocol need save nothing: after a restart, the site asks it again
about every job that has no site.

Here peers are numbers and times are microseconds, and no call is checked. Users extend the classes
in `own/api.py` instead, which work in names and seconds and check every call.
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

# `wake(at, action, argument)` sets a timer, which replaces any with the same action and argument.
# If `at` is None, it cancels that timer.
Wake = Callable[[int | None, Callable[[Any], None], Hashable], None]
# Advice is two phrases for a notice: the cause of a slow run, and a way to avoid it.
Advice = tuple[str, str] | None
# A conclusion has a job's final state, its last runner, and the start and end of the attempt that
# gave its result.
Conclusion = tuple[str, int, tuple[int, int] | None]
# This maps each type of message that is a *question*, such as a call for bids, to a function that
# returns the answer. A question must meet two conditions: answering it changes nothing, and the
# asker acts only once all the peers that it asked have answered. A simulation may then deliver all
# the questions in one event, and all the answers in another.
Questions = dict[type, Callable[[Any], Message]]
# With more sites than this, users are told of any cost that grows with the square of the sites.
MANY_SITES = 200


class PublicSite(typing.Protocol):
    """What every peer is told about a site. It does not include the site's load."""

    @property
    def machine(self) -> Machine: ...

    @property
    def rules(self) -> Rules: ...


class PublicGrid(typing.Protocol):
    """What every peer is told about the grid."""

    @property
    def sites(self) -> Sequence[PublicSite]: ...


class PeerView(typing.Protocol):
    """What any peer knows without asking, and what it can do.

    Peers are numbered, with the sites first and the services after them.
    """

    id: int
    now: int
    settings: Settings
    topology: Topology
    supervisor: int | None  # This is the service that this peer reports to, if any.
    wake: Wake
    # `expect(time)` says that a quiet spell until that time is normal, so that the run is not taken
    # to have stalled.
    expect: Callable[[int], None]
    saved_state: bytes | None

    @property
    def random(self) -> Random: ...

    @property
    def grid(self) -> PublicGrid: ...

    def send(self, to: Sequence[int], message: Message) -> None: ...

    def timeout(self, *peers: int) -> int:
        """How long to wait for the answers of these peers."""

    def route(self, job: Job, site: int) -> Route:
        """The links that count in a forecast of the job's transfers to and from that site."""

    def save_state(self, state: bytes) -> None:
        """Keep these bytes across a restart. They come back as `saved_state`."""

    def measure(self, metric: str, value: float, is_counter: bool) -> None:
        """Add to a counter, or add a point to a series."""

    def note_bid_depth(self) -> None:
        """Record that `scheduler.bid_depth` has cut a search short, so that users are told."""

    def services(self, role: "type[Service]") -> Sequence[int]:
        """The peers that run this kind of service."""

    def own_code(self, key: str) -> Guarded | None:
        """The user's code that a key of `[grid]` names, or None if it names a built-in."""


class HomeView(typing.Protocol):
    """What a protocol can do with the jobs that were submitted at its site."""

    def award(
        self, job: Job, site: int, max_wait: int | None = None, bids: Sequence[tuple[int, int]] = ()
    ) -> None:
        """Queue a job at a site, which refuses it if its wait has grown past `max_wait`.

        `bids` has each bidder with its response time, for the record.
        """

    def can_afford(self, job: Job, site: int) -> bool:
        """Whether the job is within this home's budget at that site, if there is such a budget."""

    def award_parts(self, job: Job, parts: Mapping[int, Job]) -> None:
        """Give a job to several sites at once, each of which holds the nodes for its part."""

    def revise(self, job: Job) -> None:
        """Change a job's terms. They are saved with the award that follows."""

    def recall(self, job: int, even_if_running: bool = False) -> None:
        """Ask the runner to give a job back. If it does, `place` is called for the job again."""

    def reject(self, job: Job, offers: Sequence[tuple[int, int]] = ()) -> None:
        """End a job as rejected.

        `offers` has pairs of a deadline and a budget that could be met instead.
        """

    def veto(self, job: Job) -> None:
        """Reject a job by choice, although it may fit some site."""

    def note_overdue(self, job: Job) -> None:
        """Record that a user's protocol found the job no site in time."""


class PlaceholdersView(typing.Protocol):
    """What a protocol can do with this site's placeholders.

    A *placeholder* keeps a place in the queue for a job that the site may or may not get.
    """

    def reserve(self, job: Job, is_counted: bool, inward: int, expires: int, hold: int = 0) -> None:
        """Queue a placeholder here, or renew one. See `peers/site/placeholders.py`."""

    def remove(self, job: int) -> None: ...


class SiteView(PeerView, typing.Protocol):
    """What a protocol can see and do at a site."""

    partners: Sequence[int]
    knows_all_partners: bool

    home: HomeView
    placeholders: PlaceholdersView
    # These are called once the site has finished with the current event.
    deferred: list[Callable[[], None]]

    @property
    def scheduler(self) -> Forecaster: ...

    @property
    def is_displaced(self) -> bool:
        """Whether the site has been taken over. It then runs no jobs, and must hand its own on."""

    def quote(self, job: Job) -> Quote | None:
        """This site's bid, or None if the job does not fit.

        A job that waits here already is quoted from its place in the queue.
        """

    def status(self, job: Job | None = None) -> Status:
        """Return this site's machine, and its plan of free slots over time.

        If a job is given, the plan shows only the slots that this job's caps would let it use.
        """

    def demand(self) -> tuple[Demand, ...]:
        """The slots that each account's jobs hold here, or wait for."""

    def waiting(self) -> Mapping[int, Job]:
        """The jobs that are queued here, in order of arrival. Later changes do not show in it."""

    def running(self) -> list[tuple[Entry, int]]:
        """The jobs that run here, each with its start."""

    def holds(self, job: int) -> bool:
        """Whether an attempt of the job is at this site."""

    def has_started(self, job: int) -> bool:
        """Whether an attempt of the job has started at this site."""

    def owns(self, job: int) -> bool:
        """Whether this site is the job's home, and the job has no outcome yet."""

    def bounces(self, job: int) -> int:
        """How many times in a row this home has awarded the job, and no site has taken it."""

    def runner_of(self, job: int, if_recallable: bool = False) -> int | None:
        """The site that has one of this home's jobs, or None if no site has it.

        With `if_recallable`, it is also None for a job that has been recalled `grid.max_hops`
        times, or that is known to have started.
        """

    def give_up(self, job: Job) -> None:
        """Say that no site within reach could ever run the job.

        This calls the protocol's `fits_nowhere`.
        """


class Role:
    """What a site's protocol and a service have in common."""

    def __init__(self, peer: PeerView) -> None:
        self.peer, self.settings = peer, peer.settings
        self.send, self.wake = peer.send, peer.wake
        # Each handler takes the sender and the message.
        self.handlers: dict[type, Callable[[int, Any], None]] = {}

    @property
    def now(self) -> int:
        return self.peer.now

    @property
    def random(self) -> Random:
        return self.peer.random

    def start(self, restarted: bool) -> None:
        """Called once when the peer starts or restarts, before any other method."""

    def tell(self, peer: int, message: Message) -> None:
        """Send a message, or handle it at once if it is for this peer."""
        if peer == self.peer.id:
            self.handlers[type(message)](peer, message)
        else:
            self.send((peer,), message)


class ServiceView(PeerView, typing.Protocol):
    """What a service can see and do at its peer."""

    spec: "ServiceSpec"
    listed: set[int]  # These peers were given to `list_peer`. The set outlives a restart.

    def list_peer(self, peer: int) -> None: ...


class Service(Role):
    """A peer that runs no jobs. It never owns a job, so no job is lost if it dies."""

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.spec = peer.spec


@dataclass(frozen=True)
class Variety:
    """What makes a grid's sites differ for a job, apart from their load."""

    kinds: int  # This many different machines are in the grid.
    with_named_nodes: int  # This many sites have named nodes.
    moves_data: bool


@dataclass(frozen=True)
class ServiceSpec:
    """One service of a grid: its name, its class, and its place among the other peers."""

    name: str
    role: type[Service]
    members: Sequence[int] = ()  # These peers report to the service.
    height: int = 1  # This counts the levels of services from this one down to the sites.
    group: str = ""  # A fault that names this group hits all the services in it.
    is_essential: bool = False  # A home that can reach no essential service places no job.


class Protocol(Role):
    """What one site does to find sites for its jobs, and how it answers other sites."""

    shares_jobs = True  # If this is false, sites never talk to each other.
    pools_machines = False  # If this is true, all sites are simulated as one machine.
    uses_selector = False
    # If this is true, jobs keep their accounts even where no site has shares.
    reads_accounts = False
    # This regular expression matches the names of the protocol's services. Under any other
    # protocol, a fault on such a name is skipped.
    service_names = ""

    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.site = site
        # Each question also has a handler, which sends the same answer.
        self.questions: Questions = {}

    @classmethod
    def services(cls, settings: Settings, sites: int) -> list[ServiceSpec]:
        """The peers that the protocol adds. They are numbered from `sites` on."""
        return []

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        """Why a run's cost would grow with the square of the sites, or None if it would not."""
        return None

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        """Return the name and value of the key that sets how often a waiting job gets new bids.

        The result is None if the protocol does not repeat its auctions.
        """
        return None

    def place(self, job: Job, avoid: int | None) -> None:
        """Find a site for one of this home's jobs.

        If `avoid` is not None, it is a site that has just failed to run the job.
        """
        raise NotImplementedError

    def withdraw(self, job: Job) -> bool:
        """Stop the search for a job's site, if that is easy, and return whether it has stopped.

        If the search goes on, home ignores any award that the search makes.
        """
        return False

    def reached(self, job: Job) -> None:
        """Called when a job's placeholder here has got its nodes, which it holds for a moment."""

    def fits_nowhere(self, job: Job) -> None:
        """Called when no single site within reach could ever run a job. By default, reject it."""
        self.site.home.reject(job)

    def concluded(self, job: Job, conclusion: Conclusion) -> None:
        """Called when one of this home's jobs has its outcome."""

    def load_changed(self) -> None:
        """Called after a job was queued, started or ended at this site."""


class Layer(Protocol):
    """A protocol that wraps another, and passes on whatever it does not handle itself."""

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
