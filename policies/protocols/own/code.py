"""A user's class or function as it travels to peers, and the guard around each call of it.

When a grid is set up, the user's code is pickled as a `Code`. Each peer unpickles its own copy into
a `Guarded`, and makes every call through that object. Whatever goes wrong in a call becomes a
`PolicyError`, which names the code, the job and the user's line.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from reprlib import repr as short_repr
from traceback import walk_tb
from typing import Any, TypeVar

from peergrid.policies.model import job as model
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.meter import Meter
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.quote import Quote
from .views import Bid, Job

Answer = TypeVar("Answer")
# A user's queue order must give sort keys between -MAX_KEY and MAX_KEY. That leaves lower keys for
# the jobs that ageing moves to the front.
MAX_KEY = 1e18
SERVICE_PREFIX = "service."  # Outside a protocol's code, its services' names begin with this.


class PolicyError(Exception):
    """A user's code has failed.

    The arguments are the code's label, the job's id or None, and what went wrong.
    """


class UsageError(ValueError):
    """A user's code asked for something impossible.

    The message begins with a verb, as in "sent ...", since it is shown after the code's name.
    """


@dataclass(frozen=True)
class Code:
    """A user's class or function in pickled form, with what set-up has learnt about it."""

    label: str
    # The code and its parameters are pickled by value, so that no node needs a copy of its file.
    pickled: bytes
    digest: str  # This is a hash of the code, or empty if the code is part of peergrid.
    services: Sequence[str] = ()
    # This maps each metric's name to its unit.
    metrics: Mapping[str, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    checks: Sequence[str] = ()  # A protocol has these of `always` and `at_end`.
    # For code that was given in memory, this is the text of a file that does the same, if any does.
    source: str = ""
    source_name: str = ""  # This is the code's name in that text.


@dataclass(frozen=True)
class PeerNames:
    """The names of a grid's peers, and the facts about its sites that go into a `Bid`."""

    names: Sequence[str]
    numbers: Mapping[str, int]  # This has the sites, and the protocol's own services.
    machines: Sequence[Machine]
    meters: Sequence[Meter | None]


class Presenter:
    """Turns internal jobs and quotes into the `Job` and `Bid` that users see."""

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
            bag=terms.bag_name,
            parents=terms.after,
            deadline=None if terms.deadline is None else terms.deadline / SECOND,
            whole=job,
        )

    def bid(self, job: model.Job, now: int, site: int, quote: Quote, later: int = 0) -> Bid:
        """The public form of a site's quote, with `later` added to its wait and its response."""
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
    """One peer's own copy of a user's code, so that peers in one process share no variable."""

    def __init__(self, code: Code, peers: PeerNames) -> None:
        super().__init__(peers)
        self.code = code
        self.target, self.params = self.call(None, pickle.loads, code.pickled)

    def call(
        self, job: model.Job | None, function: Callable[..., Answer], *arguments: Any
    ) -> Answer:
        """Call a function, and turn any failure into a `PolicyError` about that job."""
        try:
            return function(*arguments)
        except PolicyError:
            raise
        except UsageError as error:
            raise self.error(job, f"{error}{line_of(error)}") from error
        except (Exception, SystemExit) as error:
            raise self.error(job, f"raised {describe(error)}") from error

    def error(self, job: model.Job | None, problem: str) -> PolicyError:
        return PolicyError(self.code.label, job and job.id, problem)

    def choice(self, choose: Callable[..., object], job: model.Job, bids: Sequence[Bid]) -> int:
        """Call a user's selector, and return the index of the bid that it chose."""
        return self.call(job, chosen_bid, self.call(job, choose, self.job(job), list(bids)), bids)

    def order_key(self, job: model.Job, duration: int, seed: int) -> float:
        """Call a user's queue order on a job, and check the key that it returns."""
        key = self.call(job, self.target, self.job(job, duration))
        if not (isinstance(key, Real) and key < MAX_KEY and not key <= -MAX_KEY):
            raise self.error(job, f"gave {short_repr(key)}: return a number within ±{MAX_KEY:g}")
        return float(key)


def chosen_bid(chosen: object, bids: Sequence[Bid]) -> int:
    """The index of the chosen bid. It is an error to choose anything that is not among them."""
    if not isinstance(chosen, Bid) or chosen not in bids:
        bidders = short_repr([bid.site for bid in bids])
        shown = "a bid of its own making" if isinstance(chosen, Bid) else short_repr(chosen)
        raise UsageError(f"chose {shown}: return one of the bids, which are by {bidders}")
    return bids.index(chosen)


def describe(error: BaseException, *callers: str) -> str:
    """An exception's type and message, with the line of the user's code that it came from."""
    return f"{type(error).__name__}: {error}{line_of(error, *callers)}"


def line_of(error: BaseException, *callers: str) -> str:
    """Name the line of the user's code that an exception came from, if there is one.

    The traceback is searched for the user's file. Files in this folder, files in the folders
    `callers`, and Python's frozen modules are skipped. The first file that is left is the user's.
    Each cell of a notebook is a file of its own, so other cells of the same module count too.
    """
    ours = __file__.removesuffix("code.py")
    theirs = [
        (frame.f_code, frame.f_globals.get("__name__"), line)
        for frame, line in walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith((ours, "<frozen", *callers))
    ]
    for code, module, line in reversed(theirs):
        # The methods that a dataclass is given have its module, but no lines that a user can see.
        is_a_cell = module == theirs[0][1] and code.co_filename != "<string>"
        if is_a_cell or code.co_filename == theirs[0][0].co_filename:
            return f" (line {line}, in {code.co_name})"
    return ""
