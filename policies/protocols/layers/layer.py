"""A protocol that passes on whatever it does not handle itself."""

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.interface import Conclusion, Protocol


class Layer(Protocol):
    def __init__(self, inner: Protocol) -> None:
        super().__init__(inner.site)
        self.handlers |= inner.handlers
        self.questions = inner.questions
        self.inner, self.shares_jobs = inner, inner.shares_jobs

    def start(self, restarted: bool) -> None:
        self.inner.start(restarted)

    def place(self, job: Job, avoid: int | None) -> None:
        self.inner.place(job, avoid)

    def withdraw(self, job: Job) -> bool:
        return self.inner.withdraw(job)

    def reached(self, job: Job) -> None:
        self.inner.reached(job)

    def concluded(self, job: Job, conclusion: Conclusion) -> None:
        self.inner.concluded(job, conclusion)

    def load_changed(self) -> None:
        self.inner.load_changed()

    def fits_nowhere(self, job: Job) -> None:
        self.inner.fits_nowhere(job)
