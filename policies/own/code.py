"""A user's class or function as it travels to peers, and the guard around each call of it."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from reprlib import repr as short_repr
from traceback import extract_tb
from typing import Any, TypeVar

from peergrid.policies.job import PLAIN, Job
from peergrid.policies.machine import Machine
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.timebase import SECOND
from . import api

Answer = TypeVar("Answer")
MAX_KEY = 1e18  # so that the keys of aged jobs are lower than any


class PolicyError(Exception):
    """Its arguments are the code's label, the job's id or None, and what went wrong."""


@dataclass(frozen=True)
class Code:
    label: str
    pickled: bytes  # by value, so that other nodes need no copy of its file
    digest: str  # of its sources


class Presenter:
    """Gives jobs and bids in their public form."""

    def __init__(self, names: Sequence[str], machines: Sequence[Machine]) -> None:
        self.names, self._machines = names, machines

    def job(self, job: Job, estimate: int | None = None) -> api.JobView:
        terms = job.terms or PLAIN
        return api.JobView(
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
            gpus=job.request.gpus,
        )

    def bid(self, site: int, quote: Quote, later: int = 0) -> api.Bid:
        machine = self._machines[site]
        return api.Bid(
            site=self.names[site],
            wait=(quote.wait + later) / SECOND,
            response=(quote.response + later) / SECOND,
            transfer=quote.inward / SECOND,
            utilization=quote.utilization,
            cpus=machine.cpus,
            speed=machine.speed,
            price=machine.price,
        )


class Guarded(Presenter):
    def __init__(self, code: Code, names: Sequence[str], machines: Sequence[Machine]) -> None:
        super().__init__(names, machines)
        self.code = code
        self.target = self.call(None, _unpickled, code.pickled)

    def call(self, job: Job | None, function: Callable[..., Answer], *arguments: Any) -> Answer:
        try:
            return function(*arguments)
        except PolicyError:
            raise
        except (Exception, SystemExit) as error:
            raise self.error(job, f"raised {describe(error)}") from error

    def error(self, job: Job | None, problem: str) -> PolicyError:
        return PolicyError(self.code.label, job and job.id, problem)

    def choice(self, choose: Callable[..., object], job: Job, bids: Sequence[api.Bid]) -> int:
        """The place among the bids of the one that `choose` returns."""
        chosen = self.call(job, choose, self.job(job), list(bids))
        if not isinstance(chosen, api.Bid) or chosen not in bids:
            bidders = short_repr([bid.site for bid in bids])
            shown = "a bid of its own making" if isinstance(chosen, api.Bid) else short_repr(chosen)
            raise self.error(job, f"chose {shown}: return one of the bids, which are by {bidders}")
        return bids.index(chosen)

    def order_key(self, job: Job, duration: int, seed: int) -> float:
        key = self.call(job, self.target, self.job(job, duration))
        if not (isinstance(key, Real) and key < MAX_KEY and not key <= -MAX_KEY):
            raise self.error(job, f"gave {short_repr(key)}: return a number within ±{MAX_KEY:g}")
        return float(key)


def describe(error: BaseException, *callers: str) -> str:
    """With the place in the user's code: its file is the first that is not ours or Python's."""
    ours = __file__.removesuffix("code.py")
    frames = extract_tb(error.__traceback__)
    theirs = [
        frame for frame in frames if not frame.filename.startswith((ours, "<frozen", *callers))
    ]
    last = [frame for frame in theirs if frame.filename == theirs[0].filename][-1:]
    place = "".join(f" (line {frame.lineno}, in {frame.name})" for frame in last)
    return f"{type(error).__name__}: {error}{place}"


@cache
def _unpickled(pickled: bytes) -> Any:
    return pickle.loads(pickled)
