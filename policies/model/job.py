"""A job as schedulers see it.

A job has an estimate, which is also its time limit. Its true run time is known only to the backend,
so no scheduler or protocol can use it. The fields that most jobs leave unset are kept apart in
`Terms`, so that a plain job stays small.
"""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, structs

from .resources import Request

# Money is counted in whole millionths, so that sums are exact.
MONEY = 1_000_000


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """The optional fields of a job. Only some jobs set them, and only some sites use them."""

    user: str = ""
    queue: str = ""
    priority: float = 0.0
    preemptible: bool = True
    requirements: str = ""
    rank: str = ""
    not_before: int = 0
    # These are the ids of the job's *parents*, which are the jobs that it waits for.
    after: tuple[int, ...] = ()
    is_parent: bool = False
    # If the job can grow beyond its request, this is the most CPUs that it can use.
    max_cpus: int = 0
    # This is the share of the job's work that more CPUs do not speed up.
    serial: float = 0.0
    # Checkpoints have saved this much of the job's work. The estimate no longer includes that work.
    done: int = 0
    # The account is the job's virtual organization (VO), which is a top account, and then its
    # groups, as in `atlas/higgs`.
    account: str = ""
    deadline: int | None = None
    # If the job is in a bag, this is the job's own part of the bag's budget.
    budget: int | None = None
    # A *bag* is the jobs of one home that have the same number here, other than 0. They share a
    # deadline and a budget, which their home accepts or rejects for all of them together.
    bag: int = 0
    # The job's home has accepted the deadline and the budget.
    is_agreed: bool = False
    # This job is one part of a larger job that runs across several sites.
    is_part: bool = False
    # This replaces `grid.max_replans`, which limits how often a job is placed again. With 0, the
    # job never starts twice.
    max_replans: int | None = None
    # The job may run this much longer than it asked for. The estimate includes this time.
    overrun: int = 0
    # If this is set, the job becomes eligible this long after its parents end, even if they fail.
    think: int | None = None
    # The job counts as failed when it has run to its end.
    fails: bool = False
    # A user's protocol did not find the job a site in time, and has no more say over it.
    is_overdue: bool = False
    name: str = ""
    # The job is run again this often after it exits with an error.
    retries: int = 0
    # A parent that had to complete did not, so the job is to be cancelled. `after` no longer names
    # that parent.
    is_doomed: bool = False
    # A live job may leave its time to the site, or ask for no limit. Its estimate is then a guess.
    limit: Literal["stated", "default", "unlimited"] = "stated"
    # These are options for a real Slurm, each written as `--name` or `--name=value`.
    sbatch: tuple[str, ...] = ()
    # These parents, which are also in `after`, need only end and may fail, as with Slurm's
    # afterany.
    after_any: tuple[int, ...] = ()
    # The job's owner has put it on hold, so it waits at home until it is released.
    is_held: bool = False
    # This is the time from an exit with an error to the next attempt.
    retry_delay: int = 0
    # If the job has been accepted again, it had this many attempts before. New attempts are
    # numbered after those.
    attempts_before: int = 0
    # If the job is a task of an array, this is the id of the first task.
    array: int = 0
    # If this is above 0, only so many of that array's tasks may run at once.
    array_limit: int = 0
    # This says why only a Slurm site can run the job, if the reason is not an option in `sbatch`.
    needs_slurm: str = ""
    qos: str = ""
    # This is the bag's name in the workload. Only a user's code reads it.
    bag_name: str = ""

    @property
    def are_only_labels(self) -> bool:
        """Whether these terms matter only to the order and the admission of jobs at a site."""
        labels = Terms(self.user, self.queue, account=self.account, qos=self.qos)
        return self == structs.replace(labels, overrun=self.overrun, bag_name=self.bag_name)


PLAIN = Terms()


def speed_up(cpus: Any, serial: float) -> Any:
    """Return the speed-up by Amdahl's law. `cpus` is a number, or a column of numbers."""
    return 1 / (serial + (1 - serial) / cpus)


class Job(Struct, frozen=True, array_like=True, gc=False):
    """One job, from its submission until it has an outcome."""

    # The id is unique in the grid.
    id: int
    # This is the site at which the job was submitted.
    home: int
    # If the job has waited for a time or for its parents, this is when it became eligible.
    submit: int
    request: Request
    # The estimate is also the job's time limit.
    estimate: int
    # This is the speed of the machine that the estimate is for.
    speed: float = 1.0
    input: int = 0
    output: int = 0
    # The user's number is unique in the grid, and 0 if the user is not known.
    user: int = 0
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
        """Whether the job is to be stopped at its estimate."""
        return self.terms is None or self.terms.limit == "stated"

    def asked_of(self, duration: int) -> int:
        """The part of a duration that the job asked for, without the overrun that it is allowed.

        The time limits of queues and partitions judge only that part.
        """
        if not (self.terms and self.terms.overrun):
            return duration
        return duration * max(0, self.estimate - self.terms.overrun) // self.estimate

    def eligible_at(self, parents_ended: Iterable[int]) -> int:
        """Return when the job becomes eligible to run, given the times when its parents ended."""
        terms = self.terms or PLAIN
        after_parents = (ended + (terms.think or 0) for ended in parents_ended)
        return max(self.submit, terms.not_before, *after_parents)

    def with_terms(self, **changes: Any) -> "Job":
        return structs.replace(self, terms=structs.replace(self.terms or PLAIN, **changes))

    def after_checkpoint(self, saved: int) -> "Job":
        """The job that is left once a checkpoint has saved that much work.

        The saved work has used up its part of the budget.
        """
        terms, left = self.terms or PLAIN, max(1, self.estimate - saved)
        budget = terms.budget and terms.budget * left // self.estimate
        rest = self.with_terms(done=terms.done + self.estimate - left, budget=budget)
        return structs.replace(rest, estimate=left)
