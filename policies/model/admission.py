"""The rules by which a site's administrator admits jobs, whatever the hardware could run.

A job that is not admitted can never run at the site. A job that is admitted may still have to wait
under the *caps* of its queue, its QOS and its association, which this module also finds.
"""

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from peergrid.policies.model.shares.agreement import Agreement, Limit
from .accounting import Accounting, Cap, Measure, Scope
from .job import PLAIN, Job

# A size is what a job takes at a site. GPUs are counted in parts, and one GPU has `GPU_PARTS`
# parts.
Size = dict[Measure, int]


class Queue(Struct, frozen=True, array_like=True):
    """A named queue, with the largest jobs that it takes and the most that it lets run."""

    name: str
    max_cpus: int | None = None
    max_time: int | None = None
    max_running: int | None = None
    max_running_per_user: int | None = None
    priority: float = 0.0
    preemptible: bool = True

    def takes(self, job: Job, duration: int) -> bool:
        is_short_enough = not self.max_time or job.asked_of(duration) <= self.max_time
        return is_short_enough and job.request.cpus <= (self.max_cpus or job.request.cpus)

    @property
    def caps(self) -> list[Cap]:
        stated: dict[Scope, int | None] = {
            "all": self.max_running,
            "user": self.max_running_per_user,
        }
        return [Cap(scope, "jobs", most) for scope, most in stated.items() if most]


OPEN_QUEUE = Queue("")


class Bound(Struct, frozen=True, cache_hash=True):
    """A cap of a queue, a QOS or an association, as it bears on one job."""

    cap: Cap
    # This names whose cap it is, such as "QOS normal".
    owner: str
    # The job shares this limit with other running jobs. It is None if the cap applies to each job
    # alone.
    limit: Limit | None
    # If this is false, another cap takes precedence, so this cap does not hold the job back. The
    # job's use is still counted towards it.
    binds: bool


class Admission(Struct, frozen=True, array_like=True, dict=True):
    """All of one site's terms of admission."""

    requirements: str = ""
    queues: tuple[Queue, ...] = ()
    # Each pair is the slots and the length of a gap between recurring reservations. A job must fit
    # in one of these gaps.
    gaps: tuple[tuple[int, int], ...] | None = None
    agreement: Agreement | None = None
    # Under time sharing, a job is planned for this many times its duration.
    stretch: int = 1
    # This is set only if some QOS or association has limits.
    accounting: Accounting | None = None

    @property
    def has_caps(self) -> bool:
        return self.accounting is not None or any(queue.caps for queue in self.queues)

    def route(self, job: Job, duration: int) -> Queue | None:
        """Return the queue that the job would enter, or None if no queue takes it.

        If the site has the queue that the job names, only that queue is tried. Otherwise the job
        enters the first queue that takes it.
        """
        wanted = (job.terms or PLAIN).queue
        queues = (
            [queue for queue in self.queues if queue.name == wanted] or self.queues or [OPEN_QUEUE]
        )
        return next((queue for queue in queues if queue.takes(job, duration)), None)

    def obstacle(self, job: Job, width: int, duration: int) -> Limit | None:
        """Return a limit of the agreement that the job would exceed even alone, or None."""
        agreement = self.agreement
        return agreement.obstacle(job, width, duration * self.stretch) if agreement else None

    def has_room(self, job: Job, width: int, duration: int) -> bool:
        """Whether the agreement, some queue and some gap in the calendar all take the job."""
        if self.obstacle(job, width, duration):
            return False
        return self.route(job, duration) is not None and (
            self.gaps is None or any(width <= w and duration <= d for w, d in self.gaps)
        )

    def bounds(self, job: Job, queue: Queue, partition: str) -> tuple[Bound, ...]:
        """Every cap that bears on the job, in that queue and that partition."""
        terms = job.terms or PLAIN
        key = job.home, terms.user, terms.account, terms.qos, queue.name, partition
        if (bounds := self._bounds.get(key)) is None:
            whose = {"user": f"{job.home}/{terms.user}"}
            bounds = tuple(_bound(cap, f"queue {queue.name}", whose, True) for cap in queue.caps)
            if self.accounting:
                bounds += tuple(_in_slurms_order(self.accounting, job, partition))
            self._bounds[key] = bounds
        return bounds

    def exceeded(self, job: Job, partition: str, size: Size) -> Bound | None:
        """Return a cap that the job would exceed even if it were alone, or None."""
        for bound in self.bounds(job, OPEN_QUEUE, partition):
            if bound.binds and size[bound.cap.measure] > bound.cap.most:
                return bound
        return None

    def most_nodes(self, job: Job, partition: str) -> list[int]:
        bounds = self.bounds(job, OPEN_QUEUE, partition)
        return [bound.cap.most for bound in bounds if bound.binds and bound.cap.measure == "nodes"]

    def lifts_time_limits(self, job: Job) -> bool:
        """Whether the job's QOS frees it from the time limits of partitions."""
        qos = self.accounting.qos_of(job) if self.accounting else None
        return qos is not None and qos.over_partition_time

    @cached_property
    def _bounds(self) -> dict[tuple[int | str, ...], tuple[Bound, ...]]:
        return {}


def _in_slurms_order(accounting: Accounting, job: Job, partition: str) -> Iterator[Bound]:
    """The caps of a job's QOS and association, by Slurm's order of precedence.

    If several caps have the same scope and measure, only the first is enforced. The exception is an
    association's cap on all its jobs together (Slurm's Grp limits), which is enforced at every
    level of the tree.
    """
    member = accounting.member_of(job)
    user = f"{member.home}/{member.user}"
    is_listed = member.account in accounting.accounts
    account = member.account if is_listed else f"{member.home}/{member.account}"
    of_qos: set[tuple[Scope, Measure]] = set()
    for qos in accounting.qos_in_order(job, partition):
        for cap in qos.caps:
            binds = (cap.scope, cap.measure) not in of_qos
            of_qos.add((cap.scope, cap.measure))
            if binds or cap.scope != "job":
                yield _bound(cap, f"QOS {qos.name}", {"user": user, "account": account}, binds)
    # In Slurm, a QOS's cap on an account's jobs also replaces the MaxJobs of an association.
    if ("account", "jobs") in of_qos:
        of_qos.add(("user", "jobs"))
    inherited: set[tuple[Scope, Measure]] = set()
    for association in accounting.lineage(member):
        for cap in association.caps:
            if (kind := (cap.scope, cap.measure)) in inherited:
                continue
            if cap.scope != "all":
                inherited.add(kind)
            if (binds := kind not in of_qos) or cap.scope != "job":
                yield _bound(cap, association.title, {"user": f"{user} in {account}"}, binds)


def _bound(cap: Cap, owner: str, members: dict[str, str], binds: bool) -> Bound:
    """Make the `Bound` that a cap puts on one job.

    `members` maps a scope to the user or the account whose jobs share the cap with this job.
    """
    whose = f"{cap.key} of {owner}: {members.get(cap.scope, '')}"
    limit = None if cap.scope == "job" else Limit(cap.measure, whose, (cap.most,))
    return Bound(cap, owner, limit, binds)
