"""What a site's administrator lets in, apart from what its hardware can run."""

from msgspec import Struct

from peergrid.policies.shares.agreement import Agreement, Limit
from .job import PLAIN, Job


class Queue(Struct, frozen=True, array_like=True):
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


OPEN_QUEUE = Queue("")


class Admission(Struct, frozen=True, array_like=True):
    requirements: str = ""
    queues: tuple[Queue, ...] = ()
    # The (slots, duration) of the gaps between recurring reservations. A job must fit in one.
    gaps: tuple[tuple[int, int], ...] | None = None
    agreement: Agreement | None = None
    stretch: int = 1  # how many times its duration a job is planned for

    def route(self, job: Job, duration: int) -> Queue | None:
        """The queue that the job names, or else the first that takes it."""
        wanted = (job.terms or PLAIN).queue
        queues = (
            [queue for queue in self.queues if queue.name == wanted] or self.queues or [OPEN_QUEUE]
        )
        return next((queue for queue in queues if queue.takes(job, duration)), None)

    def obstacle(self, job: Job, width: int, duration: int) -> Limit | None:
        agreement = self.agreement
        return agreement.obstacle(job, width, duration * self.stretch) if agreement else None

    def has_room(self, job: Job, width: int, duration: int) -> bool:
        if self.obstacle(job, width, duration):
            return False
        return self.route(job, duration) is not None and (
            self.gaps is None or any(width <= w and duration <= d for w, d in self.gaps)
        )
