"""A policy that passes on whatever it does not handle itself."""

from peergrid.policies.job import Job
from peergrid.policies.protocols.intents import Intents
from peergrid.policies.protocols.interface import GridPolicy


class Layer(GridPolicy):
    def __init__(self, inner: GridPolicy) -> None:
        super().__init__(inner.site, inner.settings, inner.random)
        self.handlers |= inner.handlers
        self.inner = inner

    def start(self, now: int, restarted: bool) -> Intents:
        return self.inner.start(now, restarted)

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        return self.inner.place(now, job, avoid)

    def reached(self, now: int, job: Job) -> Intents:
        return self.inner.reached(now, job)

    def load_changed(self, now: int) -> Intents:
        return self.inner.load_changed(now)

    def fits_nowhere(self, now: int, job: Job) -> Intents:
        return self.inner.fits_nowhere(now, job)
