"""A job as schedulers see it. Its true run time is known only to the backend."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, structs

from .resources import Request

MONEY = 1_000_000  # money is whole millionths, so that sums are exact


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """What only some jobs state, and only some sites heed."""

    user: str = ""
    queue: str = ""
    priority: float = 0.0
    preemptible: bool = True
    requirements: str = ""
    rank: str = ""
    not_before: int = 0
    after: tuple[int, ...] = ()
    is_parent: bool = False
    max_cpus: int = 0  # if it can grow beyond its request
    serial: float = 0.0  # the share of its work that more CPUs do not speed up
    done: int = 0  # in checkpoints, which its estimate no longer includes
    account: str = ""  # its VO, and then its groups: `atlas/higgs`
    deadline: int | None = None
    budget: int | None = None  # in a bag, this job's part of it
    bag: int = 0  # jobs of one home and bag are agreed to together
    is_agreed: bool = False  # home has accepted its deadline and budget
    is_part: bool = False  # of a job that runs across several sites
    max_replans: int | None = None  # instead of the grid's; with 0, it never starts twice
    overrun: int = 0  # the part of its estimate that it did not ask for, but is allowed
    think: int | None = None  # it follows its parents by this long, however they end
    fails: bool = False  # when it has run to its end
    is_overdue: bool = False  # a user's protocol found it no site in time, and has no more say
    name: str = ""
    retries: int = 0  # how often it is run again after it exits with an error
    is_doomed: bool = False  # a parent, which `after` no longer names, did not complete
    # A live job may leave its time to the site, or ask for no limit. Its estimate is then a guess.
    limit: Literal["stated", "default", "unlimited"] = "stated"
    sbatch: tuple[str, ...] = ()  # options for a real Slurm, each as `--name` or `--name=value`
    after_any: tuple[int, ...] = ()  # those of `after` that it follows however they end
    is_held: bool = False  # it waits at home until it is revised
    retry_delay: int = 0  # from an exit with an error to the next attempt
    attempts_before: int = 0  # of a job that is accepted again, whose attempts number on from here
    array: int = 0  # of a task: the first job of its array
    array_limit: int = 0  # if above 0, how many of that array's tasks may run at once
    needs_slurm: str = ""  # why no other kind of site can run it, if its options do not tell
    qos: str = ""

    @property
    def are_only_labels(self) -> bool:
        """Whether only the order and admission at a site heed them."""
        labels = Terms(self.user, self.queue, account=self.account, qos=self.qos)
        return self == structs.replace(labels, overrun=self.overrun)


PLAIN = Terms()


def speed_up(cpus: Any, serial: float) -> Any:
    """Amdahl's law, for a number of CPUs or a column of them."""
    return 1 / (serial + (1 - serial) / cpus)


class Job(Struct, frozen=True, array_like=True, gc=False):
    id: int  # unique in the grid
    home: int
    submit: int  # once a held job is released, when it became eligible
    request: Request
    estimate: int  # also its time limit
    speed: float = 1.0  # of the machine that the estimate is for
    input: int = 0
    output: int = 0
    user: int = 0  # unique in the grid; 0 if not known
    terms: Terms | None = None

    @property
    def account(self) -> str:
        return self.terms.account if self.terms else ""

    @property
    def is_part(self) -> bool:
        return self.terms is not None and self.terms.is_part

    @property
    def is_overdue(self) -> bool:
        return self.terms is not None and self.terms.is_overdue

    @property
    def has_time_limit(self) -> bool:
        """Whether it is to be stopped at its estimate."""
        return self.terms is None or self.terms.limit == "stated"

    def asked_of(self, duration: int) -> int:
        """The part of its duration at some site that the limits of queues and partitions judge."""
        if not (self.terms and self.terms.overrun):
            return duration
        return duration * max(0, self.estimate - self.terms.overrun) // self.estimate

    def eligible_at(self, parents_ended: Iterable[int]) -> int:
        """When its holds are over, if its parents ended at those times."""
        terms = self.terms or PLAIN
        after_parents = (ended + (terms.think or 0) for ended in parents_ended)
        return max(self.submit, terms.not_before, *after_parents)

    def with_terms(self, **changes: Any) -> "Job":
        return structs.replace(self, terms=structs.replace(self.terms or PLAIN, **changes))

    def after_checkpoint(self, saved: int) -> "Job":
        """What is left to be done. The work that is kept has used up its part of the budget."""
        terms, left = self.terms or PLAIN, max(1, self.estimate - saved)
        budget = terms.budget and terms.budget * left // self.estimate
        rest = self.with_terms(done=terms.done + self.estimate - left, budget=budget)
        return structs.replace(rest, estimate=left)
