"""What a user's code can see and do: `self.site` in a protocol, and `self.peer` in a service.

Each call is checked before it has any effect, and an impossible one raises `UsageError`. The
handles also convert between the user's names and seconds and the peer's numbers and microseconds.

A protocol that polls makes the same few calls millions of times, mostly at idle sites. So reading
the site's load, setting a timer and sending run no Python for each site, partner or waiting job.
A list of names is only copied.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import count
from math import isfinite
from numbers import Real
from random import Random
from reprlib import repr as short_repr
from typing import Any

from peergrid.policies.kernel import POOLS
from peergrid.policies.model import job as model
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import FAR, SECOND, from_seconds
from peergrid.policies.protocols.interface import PeerView
from peergrid.policies.scheduler.admitter import Admitter
from peergrid.topology.routes import Others
from .code import Guarded, UsageError
from .memory import Memory
from .messages import News, UserMessage, encode_message
from .placer import Placer, Steal
from .views import Bid, Job, JobList

# A peer may ask for at most this many events at one instant. The events that count are timers
# without a delay, the peer's messages to itself, and calls of `ask` with nobody to ask.
MOST_AT_AN_INSTANT = 200_000
_NUMBER = (float, int, Real)  # The usual types come first, since the test for `Real` is slow.


def could_run(peer: PeerView, site: int, job: model.Job) -> bool:
    """Whether a site's public facts say that it could ever run a job.

    This uses the same code as that site's scheduler, so that the two always agree.
    """
    if site in peer.topology.left:
        return False
    spec = peer.grid.sites[site]
    return not Admitter(spec.machine, spec.rules).never_fits(job, peer.now)


class PeerHandle:
    """What any peer can see and do. A service has one as `self.peer`."""

    name: str
    """The name of this site or service."""
    random: Random
    """A seeded generator. Use no other, or runs will not repeat."""

    def __init__(
        self, peer: PeerView, code: Guarded, receive: Callable[[int, UserMessage], None]
    ) -> None:
        self.name = code.names[peer.id]
        self.random = peer.random
        self._peer, self._code, self._receive = peer, code, receive
        self._numbers = count()
        topology = peer.topology
        # A service reaches every site, and so does a site in a grid that is all of one piece.
        self._reaches_all = peer.id >= topology.sites or len(topology.island_sites) == 1
        self._is_counter: dict[str, bool] = {}  # The key is a metric's name.
        self._at_once = (0, 0)  # This is an instant, and the number of events asked for in it.

    @property
    def now(self) -> float:
        """The time, in seconds."""
        return self._peer.now / SECOND

    @property
    def sites(self) -> list[str]:
        """All the sites in the grid that a message from here can reach, including this one."""
        topology, names = self._peer.topology, self._code.names
        if self._reaches_all and not topology.left:
            return self._names_of_all_sites()
        near: Sequence[int] = range(topology.sites)
        if not self._reaches_all:
            near = topology.island_sites[topology.island(self._peer.id)]
        return [names[n] for n in near if n not in topology.left]

    @property
    def absent(self) -> list[str]:
        """The sites that would be in `sites`, had they not left the grid or yet to join it."""
        return [self._code.names[n] for n in sorted(self._peer.topology.left) if self._reaches(n)]

    @property
    def saved(self) -> Any:
        """What `save` was last given, even before a restart. At first it is None."""
        return Memory.of(self._peer).state

    def can_run(self, job: Job, site: str) -> bool:
        """Whether a site's hardware, rules and calendar would take a job if all nodes were up."""
        number, internal = self._site_number(site), self._internal(job)
        island = self._peer.topology.island
        return island(number) == island(internal.home) and self._takes(number, internal)

    def send(self, to: str | Iterable[str], message: object) -> None:
        """Send a message to one site or service, or to several.

        It takes time to arrive, and faults can lose, repeat or delay it.
        """
        peer, packed = self._peer, encode_message(message)
        receivers = [self._number(to)] if isinstance(to, str) else list(map(self._number, to))
        if peer.id in receivers:
            self._count_at_once()
            peer.wake(peer.now, self._receive_own, (next(self._numbers), packed))
            receivers = [receiver for receiver in receivers if receiver != peer.id]
        if receivers:
            peer.send(receivers, packed)

    def after(self, seconds: float, method: Callable[..., object], *arguments: Hashable) -> None:
        """Call a method later. This replaces any timer with the same method and arguments."""
        if not (isinstance(seconds, _NUMBER) and 0 <= seconds * SECOND < FAR):
            raise UsageError(f"set a timer for {short_repr(seconds)}: give seconds, from 0 up")
        peer, timer = self._peer, self._timer(method, arguments)
        if not (delay := from_seconds(float(seconds))):
            self._count_at_once()
        peer.wake(peer.now + delay, self._fire_timer, timer)

    def cancel(self, method: Callable[..., object], *arguments: Hashable) -> None:
        """End the timer with this method and these arguments, if there is one."""
        self._peer.wake(None, self._fire_timer, self._timer(method, arguments))

    def save(self, state: object) -> None:
        """Keep plain data across a restart. It is saved before any later message is sent."""
        try:
            Memory(state, Memory.of(self._peer).members).save(self._peer)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"cannot save {short_repr(state)}: {error}") from None

    def count(self, metric: str, amount: float = 1) -> None:
        """Add to a counter."""
        self._measure(metric, amount, is_counter=True)

    def record(self, metric: str, value: float) -> None:
        """Add a point to this peer's series."""
        self._measure(metric, value, is_counter=False)

    def _takes(self, site: int, job: model.Job) -> bool:
        return could_run(self._peer, site, job)

    def _measure(self, metric: str, value: float, is_counter: bool) -> None:
        if metric not in self._code.code.metrics:
            raise UsageError(f"used the metric {metric!r}: declare it in `metrics`, with its unit")
        if not (isinstance(value, _NUMBER) and isfinite(value)):
            raise UsageError(f"gave {metric} the value {short_repr(value)}: give a finite number")
        if self._is_counter.setdefault(metric, is_counter) != is_counter:
            raise UsageError(f"used {metric} with both `count` and `record`: declare one for each")
        self._peer.measure(metric, float(value), is_counter)

    def _count_at_once(self) -> None:
        """Count an event that takes no time. Endless such events would stop the clock."""
        now, (instant, events) = self._peer.now, self._at_once
        self._at_once = now, events + 1 if instant == now else 1
        if self._at_once[1] > MOST_AT_AN_INSTANT:
            raise UsageError(f"keeps {self.name} busy for ever at one instant: add a delay")

    def _timer(self, method: Callable[..., object], arguments: tuple[Hashable, ...]) -> Hashable:
        if not callable(method):
            raise UsageError(
                f"set a timer on {short_repr(method)}: give a method, without calling it"
            )
        try:
            hash(timer := (method, arguments))
        except TypeError as error:
            raise UsageError(f"set a timer whose arguments can change ({error})") from None
        return timer

    def _fire_timer(self, timer: tuple[Callable[..., object], tuple[Hashable, ...]]) -> None:
        method, arguments = timer
        if arguments:
            self._code.call(None, method, *arguments)
        else:  # Python makes this usual call much faster than one with a star.
            self._code.call(None, method)

    def _receive_own(self, numbered: tuple[int, UserMessage]) -> None:
        self._receive(self._peer.id, numbered[1])

    def _names_of_all_sites(self) -> list[str]:
        names = list(self._code.names)
        del names[self._peer.topology.sites :]  # The rest are services.
        return names

    def _reaches(self, other: int) -> bool:
        topology, me = self._peer.topology, self._peer.id
        return max(me, other) >= topology.sites or topology.island(me) == topology.island(other)

    def _number(self, name: object) -> int:
        number = self._code.numbers.get(name) if isinstance(name, str) else None
        if number is None:
            raise UsageError(f"named {short_repr(name)}, which is no site or service")
        if not (self._reaches_all or self._reaches(number)):
            raise UsageError(f"named {name}, to which {self.name} has no path")
        return number

    def _site_number(self, name: object) -> int:
        if (number := self._number(name)) >= self._peer.topology.sites:
            raise UsageError(f"named {name}, which is a service and runs no jobs")
        return number

    def _internal(self, job: object) -> model.Job:
        if not (isinstance(job, Job) and job.whole):
            raise UsageError(f"passed {short_repr(job)} for a job: pass one that peergrid gave you")
        return job.whole


class SiteHandle(PeerHandle):
    """What a site can see and do. A protocol has one as `self.site`."""

    threshold: float
    """The value of `grid.threshold`."""
    cpus: int
    """All the CPUs that this site has."""
    gpus: int
    """All the GPUs that this site has."""

    def __init__(
        self, placer: Placer, code: Guarded, receive: Callable[[int, UserMessage], None]
    ) -> None:
        super().__init__(placer.site, code, receive)
        self._placer, self._site = placer, placer.site
        self.threshold = placer.settings.threshold / SECOND
        self.cpus = placer.site.scheduler.machine.cpus
        self.gpus = placer.site.scheduler.machine.gpus
        self._role: str | None = None
        self._cpus_per_slot = placer.site.scheduler.machine.cpus_per_slot
        # These are the partners and the queue as they were last asked for, and what users saw.
        self._partners: Sequence[int] = ()
        self._partner_names: list[str] = []
        self._queue: Mapping[int, model.Job] = {}
        self._waiting = JobList(self._queue, code.job)

    @property
    def role(self) -> str | None:
        """A name that you assign, such as "leader", for faults to strike. A restart ends it."""
        return self._role

    @role.setter
    def role(self, role: str | None) -> None:
        if not (role is None or isinstance(role, str)):
            raise UsageError(f'took the role {short_repr(role)}: give text like "leader", or None')
        self._role = role

    # The next methods say what the site sees.

    @property
    def partners(self) -> Sequence[str]:
        """The sites that this one asks for bids. Assign a list to change them until a restart."""
        partners = self._placer.partners
        if partners is not self._partners:
            if type(partners) is Others:  # To keep all names at each site would fill the memory.
                names = self._names_of_all_sites()
                del names[self._site.id]
                return names
            self._partners = partners
            self._partner_names = [self._code.names[partner] for partner in partners]
        return self._partner_names.copy()  # The user may shuffle it.

    @partners.setter
    def partners(self, names: Iterable[str]) -> None:
        self._placer.chosen_partners = self._others(names)

    def some_partners(self) -> list[str]:
        """As many partners as `grid.fanout` allows, drawn at random."""
        return [self._code.names[n] for n in self._placer.some_of(self._placer.partners)]

    @property
    def unplaced(self) -> Sequence[Job]:
        """This site's jobs that `place` was called for, and that have no site yet."""
        return JobList(self._placer.unplaced, self._code.job)

    @property
    def waiting(self) -> Sequence[Job]:
        """The jobs of any home in the queue here, in order of arrival."""
        if (queue := self._site.waiting()) is not self._queue:
            self._queue, self._waiting = queue, JobList(queue, self._code.job)
        return self._waiting

    @property
    def running(self) -> dict[Job, float]:
        """The jobs of any home that run here, each with its start."""
        return {self._code.job(entry.job): start / SECOND for entry, start in self._site.running()}

    @property
    def utilization(self) -> float:
        """The share of this site that is in use now, from 0 to 1."""
        return self._site.scheduler.utilization

    @property
    def free_cpus(self) -> int:
        """The CPUs that are idle here now."""
        return self._site.scheduler.idle * self._cpus_per_slot

    @property
    def free_gpus(self) -> int:
        """The GPUs that are wholly idle here now."""
        scheduler = self._site.scheduler
        if not (self.gpus and (cluster := scheduler.machine.named_nodes)):
            return scheduler.idle * self.gpus // max(scheduler.machine.slots, 1)
        shares = [share for entry, _ in self._site.running() for share in entry.shares]
        taken = sum(share[2] for share in shares)
        if cluster.shares_gpus:  # A GPU that is partly in use is not free.
            parts = Counter[tuple[int, int]]()
            for share in shares:
                pools = enumerate(share[POOLS : POOLS + cluster.pool_count])
                parts.update({(share[0], pool): amount for pool, amount in pools})
            taken = sum(-(-amount // GPU_PARTS) for amount in parts.values())
        return max(0, self.gpus - taken - int(cluster.capacity[1, list(scheduler.down)].sum()))

    def where(self, job: Job) -> str | None:
        """The site that has one of this site's jobs, or None if it is unplaced or has ended."""
        runner = self._site.runner_of(self._internal(job).id)
        return None if runner is None else self._code.names[runner]

    def forecast(self, job: Job) -> Bid | None:
        """This site's true bid for any job, or None if the job does not fit here now."""
        internal = self._internal(job)
        quote = self._site.quote(internal)
        return self._code.bid(internal, self._site.now, self._site.id, quote) if quote else None

    def starts_soon(self, job: Job) -> bool:
        """Whether a job fits this site now, and would start here within `threshold`."""
        return self._placer.starts_soon(self._internal(job))

    # The next methods act on an unplaced job.

    def ask(self, job: Job, sites: Iterable[str] | None = None) -> None:
        """Gather bids for an unplaced job, by default from `some_partners`, and call `choose`."""
        placer = self._placer
        asked = None if sites is None else sorted(self._others(sites))
        if found := self._unplaced(job, "asked for bids on"):
            invited = placer.some_of(placer.partners) if asked is None else asked
            if not invited:
                self._count_at_once()
            placer.ask(found, invited)

    def award(self, job: Job, site: str, max_wait: float | None = None) -> None:
        """Queue an unplaced job at a site.

        The job comes back if it does not fit, or if it would wait longer than `max_wait` at a site
        other than this one.
        """
        number = self._site_number(site)
        if not (max_wait is None or (isinstance(max_wait, Real) and 0 <= max_wait * SECOND < FAR)):
            raise UsageError(f"gave a max_wait of {max_wait!r}: give seconds, from 0 up")
        limit = None if max_wait is None else from_seconds(float(max_wait))
        if found := self._unplaced(job, "awarded"):
            if number == self._site.id and not self._takes(number, found):
                raise UsageError(f"kept a job that {self.name} cannot run: see `can_run`")
            self._placer.award(found, number, limit)

    def keep(self, job: Job) -> None:
        """Queue an unplaced job at this site."""
        self.award(job, self.name)

    def reserve(self, job: Job, sites: Iterable[str | Bid]) -> None:
        """Queue placeholders for an unplaced job at these sites, or at the sites of these bids.

        `placeholder_ready` is called when one gets its nodes. The job stays unplaced until it is
        awarded, which withdraws the other placeholders. A later call replaces the list of sites.
        """
        if isinstance(sites, str | Bid) or not isinstance(sites, Iterable):
            raise UsageError(f"passed {short_repr(sites)} for several sites: pass a list")
        names = (site.site if isinstance(site, Bid) else site for site in sites)
        numbers = dict.fromkeys(map(self._site_number, names))
        if found := self._unplaced(job, "reserved places for"):
            self._placer.reserve(found, [n for n in numbers if n not in self._site.topology.left])

    def reject(self, job: Job) -> None:
        """End an unplaced job without running it."""
        if found := self._unplaced(job, "rejected"):
            self._site.home.veto(found)

    # The next methods move a waiting job. If the job starts first, it stays where it is.

    def give(self, job: Job, site: str) -> None:
        """Move a job that waits here, or one of this site's that waits anywhere."""
        internal = self._movable(job, "gave away")
        if self._site.has_started(internal.id):
            raise UsageError("gave away a job that has started here: check that it is in `waiting`")
        if internal.id in self._placer.unplaced:
            self.award(job, site)
        else:
            self._placer.give(internal, self._site_number(site))

    def recall(self, job: Job) -> None:
        """Send a waiting job back to its home, which calls `place` for it again."""
        internal = self._movable(job, "recalled")
        if not self._site.has_started(internal.id):
            self._placer.give(internal, None)

    def steal(self, site: str) -> None:
        """Ask that site to `spare` a waiting job that fits the CPUs that are idle here."""
        thief, victim = self._site, self._site_number(site)
        if victim != thief.id and victim not in thief.topology.left:
            thief.send((victim,), Steal(thief.scheduler.idle))

    def tell(self, partner: str, news: object) -> None:
        """Send plain data to the `heard` method of a partner's `Policy`.

        Like any message, it takes time, and faults can lose it.
        """
        number = self._code.numbers.get(partner) if isinstance(partner, str) else None
        if number is None or number not in self._placer.partners:
            raise UsageError(f"told {partner!r}, which is not a partner of {self.name}")
        self.send(partner, News(news))

    def _takes(self, site: int, job: model.Job) -> bool:
        """Whether a site could ever run a job.

        For this site, the scheduler itself is asked. It knows more than the site's public rules
        say, such as what its batch system has refused.
        """
        if site == self._site.id:
            return not self._site.scheduler.never_fits(job, self._site.now)
        return super()._takes(site, job)

    def _others(self, names: Iterable[str]) -> list[int]:
        """Return the numbers of the named sites.

        Repeats are dropped, and so are this site and any sites that have left the grid.
        """
        if isinstance(names, str):
            raise UsageError(f"passed {names!r} for several sites: pass a list of names")
        numbers = dict.fromkeys(map(self._site_number, names))
        left = self._site.topology.left
        return [number for number in numbers if number != self._site.id and number not in left]

    def _to_act_on(self, job: Job, action: str) -> model.Job:
        if self._placer.is_bidding:
            raise UsageError(f"{action} a job while making a bid: leave that to `after(0, ...)`")
        return self._internal(job)

    def _unplaced(self, job: Job, action: str) -> model.Job | None:
        """Check that a job is this home's to place, and return it.

        A job that has ended gives None and no error, since a user may cancel a job at any time.
        """
        internal = self._to_act_on(job, action)
        if internal.home != self._site.id:
            raise UsageError(f"{action} a job of {job.home} at {self.name}: only its home can")
        if internal.id not in self._placer.unplaced and self._site.owns(internal.id):
            raise UsageError(f"{action} a job that is placed already: see `unplaced`")
        return self._placer.unplaced.get(internal.id)

    def _movable(self, job: Job, action: str) -> model.Job:
        """Check that a job is this home's or is at this site, and return it."""
        internal = self._to_act_on(job, action)
        if internal.home != self._site.id and not self._site.holds(internal.id):
            raise UsageError(f"{action} a job of {job.home} that is not at {self.name}")
        return internal
