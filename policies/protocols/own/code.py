"""A user's class or function as it travels to peers, and the guard around each call of it."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from reprlib import repr as short_repr
from traceback import extract_tb
from typing import Any, TypeVar

from peergrid.policies.model import job as model
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.meter import Meter
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.quote import Quote
from .views import Bid, Job

Answer = TypeVar("Answer")
MAX_KEY = 1e18  # so that the keys of aged jobs are lower than any
SERVICE_PREFIX = "service."  # of the names of a protocol's own peers, outside its code


class PolicyError(Exception):
    """Its arguments are the code's label, the job's id or None, and what went wrong."""


class UsageError(ValueError):
    """What a user's code asked for is impossible. The text follows the code's name."""


@dataclass(frozen=True)
class Code:
    label: str
    pickled: bytes  # itself and its parameters, by value, so that no node needs a copy of its file
    digest: str  # of its sources; empty if it is one of ours
    services: Sequence[str] = ()
    metrics: Mapping[str, str] = field(default_factory=dict)  # with their units
    notices: Sequence[str] = ()


@dataclass(frozen=True)
class PeerNames:
    """The grid as users' code knows it."""

    names: Sequence[str]
    numbers: Mapping[str, int]  # of the sites, and of the protocol's own services
    machines: Sequence[Machine]
    meters: Sequence[Meter | None]


class Presenter:
    """Gives jobs and bids in their public form."""

    def __init__(self, peers: PeerNames) -> None:
        self.names, self.numbers, self.machines = peers.names, peers.numbers, peers.machines
        self._meters = peers.meters

    def job(self, job: model.Job, estimate: int | None = None) -> Job:
        terms = job.terms or model.PLAIN
        return Job(
            id=job.id,
            home=self.names[job.home],
            submit=job.submit / SECOND,
            cpus=job.request.cpus,
            estimate=(estimate or job.estimate) / SECOND,
            memory=job.request.memory,
            input=job.input,
            output=job.output,
            user=terms.user,
            account=terms.account,
            queue=terms.queue,
            priority=terms.priority,
            gpus=job.request.gpu_amount,
            rank=terms.rank,
            whole=job,
        )

    def bid(self, job: model.Job, now: int, site: int, quote: Quote, later: int = 0) -> Bid:
        machine, meter = self.machines[site], self._meters[site]
        start = now + later + max(quote.wait, quote.inward)
        run = machine.duration(job, job.estimate)
        bid = Bid(
            site=self.names[site],
            wait=(quote.wait + later) / SECOND,
            response=(quote.response + later) / SECOND,
            transfer=quote.inward / SECOND,
            utilization=quote.utilization,
            cpus=machine.cpus,
            speed=machine.speed,
            run=run / SECOND,
            **(meter.outlook(machine, job, start, run) if meter else {"price": machine.price}),
        )
        return replace(bid, **dict[str, Any](quote.stated)) if quote.stated else bid


class Guarded(Presenter):
    """Each has its own copy of the code, so that peers in one process share no variable."""

    def __init__(self, code: Code, peers: PeerNames) -> None:
        super().__init__(peers)
        self.code = code
        self.target, self.params = self.call(None, pickle.loads, code.pickled)

    def call(
        self, job: model.Job | None, function: Callable[..., Answer], *arguments: Any
    ) -> Answer:
        try:
            return function(*arguments)
        except PolicyError:
            raise
        except UsageError as error:
            raise self.error(job, f"{error}{_place(error)}") from error
        except (Exception, SystemExit) as error:
            raise self.error(job, f"raised {describe(error)}") from error

    def error(self, job: model.Job | None, problem: str) -> PolicyError:
        return PolicyError(self.code.label, job and job.id, problem)

    def choice(self, choose: Callable[..., object], job: model.Job, bids: Sequence[Bid]) -> int:
        """The place among the bids of the one that `choose` returns."""
        return self.call(job, chosen_bid, self.call(job, choose, self.job(job), list(bids)), bids)

    def order_key(self, job: model.Job, duration: int, seed: int) -> float:
        key = self.call(job, self.target, self.job(job, duration))
        if not (isinstance(key, Real) and key < MAX_KEY and not key <= -MAX_KEY):
            raise self.error(job, f"gave {short_repr(key)}: return a number within ±{MAX_KEY:g}")
        return float(key)


def chosen_bid(chosen: object, bids: Sequence[Bid]) -> int:
    if not isinstance(chosen, Bid) or chosen not in bids:
        bidders = short_repr([bid.site for bid in bids])
        shown = "a bid of its own making" if isinstance(chosen, Bid) else short_repr(chosen)
        raise UsageError(f"chose {shown}: return one of the bids, which are by {bidders}")
    return bids.index(chosen)


def describe(error: BaseException, *callers: str) -> str:
    return f"{type(error).__name__}: {error}{_place(error, *callers)}"


def _place(error: BaseException, *callers: str) -> str:
    """In the user's code, whose file is the first that is not ours or Python's."""
    ours = __file__.removesuffix("code.py")
    frames = extract_tb(error.__traceback__)
    theirs = [
        frame for frame in frames if not frame.filename.startswith((ours, "<frozen", *callers))
    ]
    last = [frame for frame in theirs if frame.filename == theirs[0].filename][-1:]
    return "".join(f" (line {frame.lineno}, in {frame.name})" for frame in last)
