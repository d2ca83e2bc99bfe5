"""Runs a user's protocol and its services behind the interface that every protocol has.

The user's methods may act on any job, so they are called only once the site has finished with an
event. The exceptions are `bid` and `choose`, which an auction calls as it goes. Whatever a method
returns is checked.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from math import isfinite
from numbers import Real
from reprlib import repr as short_repr
from typing import Any

from msgspec import msgpack, structs

from peergrid.policies.model import job as model
from peergrid.policies.model.timebase import FAR, NEVER, SECOND, from_seconds
from peergrid.policies.protocols.bidding import Auction, Ranking
from peergrid.policies.protocols.interface import Conclusion, Service, ServiceView, SiteView
from peergrid.policies.protocols.quote import Quote
from . import api
from .code import SERVICE_PREFIX, Guarded, UsageError, chosen_bid
from .handles import PeerHandle, SiteHandle, could_run
from .memory import changes_of_members
from .messages import UserMessage, handlers_of
from .placer import Placer, Steal
from .views import Bid, Job, JobList, Outcome

# This maps the name of each time field in a `Bid` to the name of that field in a `Quote`.
_TIMES = {"wait": "wait", "response": "response", "transfer": "inward"}


class Instance:
    """One peer's instance of a user's class. Its attributes are set before `__init__` is called."""

    def __init__(self, code: Guarded, kind: type, **given: PeerHandle) -> None:
        self.code, self._handlers = code, handlers_of(kind)
        self.own: Any = object.__new__(kind)
        self.own.__dict__.update(given, params=code.params)
        self.has_started = False

    def start(self) -> None:
        self.has_started = True
        self.code.call(None, type(self.own).__init__, self.own)

    def receive(self, sender: int, packed: UserMessage) -> None:
        """Unpack a message, and call the method that is marked as its handler."""
        code, own = self.code, self.own
        if packed.own_kind not in self._handlers:
            raise code.error(
                None,
                f"sent {packed.own_kind} from {code.names[sender]} to a {type(own).__name__}, "
                "which has no method marked with @peergrid.on for it",
            )
        kind, method = self._handlers[packed.own_kind]
        message = code.call(None, partial(msgpack.decode, type=kind), packed.content)
        code.call(None, getattr(own, method), code.names[sender], message)


class ServiceAdapter(Service):
    """Runs a user's `Service` as a peer."""

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        code = peer.own_code("policy")
        assert code
        kind = code.target.services[self.spec.name.removeprefix(SERVICE_PREFIX)]
        self.instance = Instance(code, kind, peer=PeerHandle(peer, code, self._on_message))
        self.handlers[UserMessage] = self._on_message

    def start(self, restarted: bool) -> None:
        self.instance.start()

    def _on_message(self, sender: int, packed: UserMessage) -> None:
        self.instance.receive(sender, packed)


class ProtocolAdapter(Placer):
    """Runs a user's `Protocol` at a site.

    Wherever the user has not overridden a method, the adapter acts as `sender` does.
    """

    def __init__(self, site: SiteView) -> None:
        code = site.own_code("policy")
        assert code
        patience = code.target.patience
        super().__init__(site, from_seconds(patience) if patience * SECOND < FAR else NEVER)
        self.handlers |= {UserMessage: self._on_message, Steal: self._on_steal}
        # A user's `bid` may have side effects, so calls for bids must be handled one by one as
        # ordinary messages.
        self.questions.clear()
        self._code, self.handle = code, SiteHandle(self, code, self._on_message)
        self.instance = Instance(code, code.target, site=self.handle)
        self._own: api.Protocol = self.instance.own
        self._hooks = api.overridden_hooks(self._own)
        # The protocol may start late, if the site must first learn its partners from a directory.
        # Until it starts, calls of the user's code wait here.
        self._early: list[Callable[[], None]] | None = []

    def start(self, restarted: bool) -> None:
        self.site.deferred += [self._begin, *(self._early or [])]
        self._early = None

    def soon(self, action: Callable[[], None]) -> None:
        if self._early is None:
            super().soon(action)
        else:
            self._early.append(action)

    def place(self, job: model.Job, avoid: int | None) -> None:
        if avoid is not None and "returned" in self._hooks and not self.is_being_moved(job.id):
            self._call_soon(job, "returned", self._code.names[avoid])
        super().place(job, avoid)

    def decide(self, job: model.Job) -> None:
        if "place" in self._hooks:
            self._code.call(job, self._own.place, self._code.job(job))
        else:
            super().decide(job)

    def choose(self, auction: Auction) -> tuple[int, int | None, Ranking] | None:
        code, job, home = self._code, auction.job, self.site.id
        if "choose" not in self._hooks or job.is_overdue:
            return super().choose(auction)
        sites = sorted(auction.quotes, key=lambda site: (site != home, site))
        bids = [
            code.bid(job, self.now, s, auction.quotes[s], self.awarded_since(auction, s))
            for s in sites
        ]
        chosen = code.call(job, self._own.choose, code.job(job), list(bids))
        if chosen is None and not isinstance(self._own, api.Policy):  # A policy must pick a bid.
            self.watch(job.id)
            return None
        if job.id not in self.unplaced:
            raise code.error(job, "placed the job, and chose a bid as well: return None then")
        responses = [(s, round(bid.response * SECOND)) for s, bid in zip(sites, bids, strict=True)]
        winner = sites[code.call(job, chosen_bid, chosen, bids)]
        return winner, None, sorted(responses, key=lambda bid: bid[1])

    def forget(self, job: model.Job) -> None:
        super().forget(job)
        if "bid" in self._hooks:  # The job may fit some site that has withheld its bid.
            self.await_overdue(job.id)

    def concluded(self, job: model.Job, conclusion: Conclusion) -> None:
        super().concluded(job, conclusion)
        if "ended" in self._hooks:
            state, runner, ran = conclusion
            outcome = Outcome(
                state=state,
                site=self._code.names[runner] if ran else None,
                wait=(ran[0] - job.submit) / SECOND if ran else None,
                runtime=(ran[1] - ran[0]) / SECOND if ran else None,
            )
            self._call_soon(job, "ended", outcome)

    def claimed(self, job: model.Job, site: int) -> None:
        self.soon(partial(self._claim, job, site))

    def load_changed(self) -> None:
        self._code.call(None, self._own.load_changed)

    def _begin(self) -> None:
        self.instance.start()
        # The hooks are looked at again, since `__init__` may have set some.
        self._hooks = api.overridden_hooks(self._own)
        if "bid" in self._hooks:
            self.quote = self._own_quote
        if {"joined", "left"} & self._hooks:
            # The timer waits for any more changes of this instant, each of which restarts the site.
            self.wake(self.now, self._tell_of_members, None)

    def _tell_of_members(self, _: None) -> None:
        for hook, sites in zip(("joined", "left"), changes_of_members(self.site), strict=True):
            for site in sites if hook in self._hooks else ():
                method = getattr(type(self._own), hook)
                self._code.call(None, method, self._own, self._code.names[site])

    def _claim(self, job: model.Job, site: int) -> None:
        if job.id in self.unplaced:
            code = self._code
            code.call(job, self._own.placeholder_ready, code.job(job), code.names[site])

    def _call_soon(self, job: model.Job, hook: str, detail: object) -> None:
        code = self._code
        self.soon(lambda: code.call(job, getattr(self._own, hook), code.job(job), detail))

    def _on_message(self, sender: int, packed: UserMessage) -> None:
        self.soon(partial(self.instance.receive, sender, packed))

    def _on_steal(self, thief: int, steal: Steal) -> None:
        # Most thieves find an empty queue, which only a call that is put off could still fill.
        if self.site.waiting() or self.site.deferred or self._early is not None:
            self.soon(partial(self._spare, thief, steal.idle))

    def _spare(self, thief: int, idle: int) -> None:
        """Answer a `Steal`, by which the site `thief` asks for a job that fits its idle slots.

        The user's `spare` is shown the waiting jobs that fit, and the job that it picks is moved.
        """
        code, site, machine = self._code, self.site, self._code.machines[thief]
        jobs = {
            id_: job
            for id_, job in site.waiting().items()
            if machine.can_run_on(job, idle, ())
            and could_run(site, thief, job)
            and (job.home != site.id or site.runner_of(id_, if_recallable=True) is not None)
        }
        if not jobs:
            return
        offered = JobList(jobs, code.job)
        if (spared := code.call(None, self._own.spare, code.names[thief], offered)) is None:
            return
        if not (isinstance(spared, Job) and spared in offered):
            raise code.error(None, f"spared {short_repr(spared)}: return one of the jobs, or None")
        # The user's code may have given the job away itself.
        if site.holds(spared.id) and not site.has_started(spared.id):
            self.give(jobs[spared.id], thief)

    def _own_quote(self, job: model.Job) -> Quote | None:
        """Return this site's quote, after the user's `bid` has changed or withheld it."""
        code, quote = self._code, self.site.quote(job)
        if quote is None or job.is_overdue:
            return quote
        true = code.bid(job, self.now, self.site.id, quote)
        self.is_bidding = True
        made = code.call(job, self._own.bid, code.job(job), true)
        self.is_bidding = False
        if made is None or made is true:
            return quote if made else None
        return code.call(job, _changed_quote, quote, true, made)


def _changed_quote(quote: Quote, true: Bid, made: object) -> Quote:
    """Apply a bidder's changes to its quote.

    If the bidder changed the wait, the response changes by the same amount, unless the bidder
    changed the response too.
    """
    if not isinstance(made, Bid) or made.site != true.site:
        raise UsageError(f"bid {short_repr(made)}: return its own bid, a changed copy, or None")
    values = {field.name: getattr(made, field.name) for field in fields(Bid)}
    changed = {name: value for name, value in values.items() if value != getattr(true, name)}
    for name, value in changed.items():
        is_number = isinstance(value, Real) and isfinite(value)
        if not is_number or (name in _TIMES and not 0 <= value * SECOND < FAR):
            raise UsageError(f"bid {short_repr(value)} for {name}: give a finite number, from 0 up")
    if "wait" in changed:
        changed.setdefault("response", max(0.0, true.response + made.wait - true.wait))
    times = {
        _TIMES[name]: from_seconds(float(changed.pop(name))) for name in _TIMES & changed.keys()
    }
    stated = tuple((name, float(value)) for name, value in changed.items())
    return structs.replace(quote, **times, stated=stated)
