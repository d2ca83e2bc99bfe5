"""The three classes that users extend: `peergrid.Protocol`, `Policy` and `Service`.

Their methods are the hooks that peergrid calls. They act through `self.site` or `self.peer`, which
`handles.py` defines. Their manual is docs/extend/own-protocols.md, with own-policies.md beside it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import isroutine
from typing import Any, ClassVar

from .checks import Sites
from .code import UsageError
from .handles import PeerHandle, SiteHandle
from .messages import News, on
from .views import Bid, Job, Outcome


class Service:
    """A peer that a protocol adds to the grid. It runs no jobs.

    `self.peer` and `self.params` are set before `__init__` is called.
    """

    peer: PeerHandle
    """What the service can see and do."""
    params: Any
    """The protocol's `Params`, with the scenario's values."""

    metrics: ClassVar[Mapping[str, str]] = {}
    """The service's counters and series, which are added to the protocol's `metrics`."""


class Protocol:
    """Decides which site gets each job. Override what you need; the rest is as in `sender`.

    Each site makes its own instance, and a new one after a restart. `self.site` and `self.params`
    are set before `__init__` is called.
    """

    site: SiteHandle
    """What the protocol can see and do at its site."""
    params: Any
    """An instance of `Params`, with the scenario's values."""

    services: ClassVar[Mapping[str, type[Service]]] = {}
    """The peers that the protocol adds to the grid, by name."""
    metrics: ClassVar[Mapping[str, str]] = {}
    """The name and unit of each counter and series that the protocol keeps."""
    patience: ClassVar[float] = 86_400
    """A job that has had no site for this many seconds is placed as `sender` would place it."""

    @dataclass(frozen=True)
    class Params:
        """The keys of `[grid.params]`, with their types and defaults."""

    def place(self, job: Job) -> None:
        """One of this site's jobs needs a site. It stays unplaced until you give it one."""
        if self.site.starts_soon(job):
            self.site.keep(job)
        else:
            self.site.ask(job)

    def choose(self, job: Job, bids: Sequence[Bid]) -> Bid | None:
        """Return the winning bid, or None to leave the job unplaced. Home's own bid comes first."""
        return min(bids, key=lambda bid: bid.response)

    def bid(self, job: Job, bid: Bid) -> Bid | None:
        """Answer an `ask` with this site's true forecast, a changed copy of it, or None."""
        return bid

    def spare(self, thief: str, jobs: Sequence[Job]) -> Job | None:
        """Answer a `steal` with one of these jobs, which wait here and fit the thief, or None."""
        return jobs[0]

    def returned(self, job: Job, site: str) -> None:
        """That site could not take the job, fell silent or gave it back. `place` is called next."""

    def ended(self, job: Job, outcome: Outcome) -> None:
        """One of this site's jobs has its outcome, wherever it ran."""

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""

    def placeholder_ready(self, job: Job, site: str) -> None:
        """An unplaced job's placeholder has got its nodes at that site. See `site.reserve`."""
        self.site.award(job, site)

    def joined(self, site: str) -> None:
        """Another site has joined the grid. This is called on the instance that is made then."""

    def left(self, site: str) -> None:
        """Another site has left the grid. This is called on the instance that is made then."""

    @staticmethod
    def always(sites: Sites) -> bool | str | None:
        """Check what must hold after every event: use `assert`, or return False or a message."""
        return None

    @staticmethod
    def at_end(sites: Sites) -> bool | str | None:
        """Check what must hold once all jobs have ended, and the grid has had time to settle."""
        return None


class Policy(Protocol):
    """A protocol that only picks whom to ask for bids, and who wins.

    Override `ask`, `choose` or both. Here `choose` must return one of the bids.
    """

    def ask(self, job: Job, home: Bid | None) -> Sequence[str]:
        """Return the partners to ask for bids. With none, the job stays here if it fits.

        `home` is this site's own bid, or None if the job does not fit here.
        """
        return () if home and self.site.starts_soon(job) else self.site.some_partners()

    def heard(self, partner: str, news: Any) -> None:
        """A partner has sent this site something with `site.tell`."""

    def place(self, job: Job) -> None:
        """Ask the partners that `ask` names, or keep the job if it names none."""
        home = self.site.forecast(job)
        asked = _checked_partners(self.ask(job, home), self.site)
        if home and not asked:
            self.site.keep(job)
        else:
            self.site.ask(job, asked)

    @on(News)
    def _on_news(self, partner: str, message: News) -> None:
        self.heard(partner, message.news)


# Users' classes may well have these names for other things, such as a neighbour on the `left`. Each
# is given with the arguments that peergrid passes.
EVERYDAY_NAMES = {
    "joined": ("self", "site"),
    "left": ("self", "site"),
    "always": ("sites",),
    "at_end": ("sites",),
}


def has_hook(protocol: type[Protocol], name: str) -> bool:
    """Whether a class overrides one of `EVERYDAY_NAMES`. Data and message handlers do not count."""
    method = getattr(protocol, name)
    is_method = isroutine(method) and not hasattr(method, "handles")
    return is_method and method is not getattr(Protocol, name)


def overridden_hooks(protocol: Protocol) -> set[str]:
    """The hooks that a user has replaced, in the class or on this instance.

    The adapter calls only these hooks. In place of the others it runs `sender`'s own code, which is
    quicker. That code also heeds a job's rank and breaks ties between bids.
    """

    def is_replaced(name: str, base: type) -> bool:
        return getattr(getattr(protocol, name), "__func__", None) is not getattr(base, name)

    is_policy = isinstance(protocol, Policy)
    hooks = ("place", "choose", "bid", "returned", "ended")
    replaced = {name for name in hooks if is_replaced(name, Policy if is_policy else Protocol)}
    if is_policy and is_replaced("ask", Policy):
        replaced.add("place")
    return replaced | {name for name in EVERYDAY_NAMES if has_hook(type(protocol), name)}


def _checked_partners(names: object, site: SiteHandle) -> list[str]:
    """Check what a policy's `ask` returned, and leave out the site itself."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise UsageError(f"asked {names!r}: return a list of partners' names")
    asked = [name for name in names if name != site.name]
    partners = set(site.partners) if asked else set()
    for name in asked:
        if not isinstance(name, str) or name not in partners:
            raise UsageError(f"asked {name!r}, which is not a partner of {site.name}")
    return asked
