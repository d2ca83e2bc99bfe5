"""Reserves disk space for an attempt's files, and transfers them from and to the job's home.

An attempt first takes its space under the site's disk quotas, and then fetches its input. It cannot
start until it has both. After it has run, it sends its output to the job's home, and then frees its
space.
"""

from collections import Counter
from collections.abc import Callable

from peergrid.peers.grid import Grid
from peergrid.peers.network import AbortTransfer, Transfer, Transferred
from peergrid.peers.outbox import Outbox
from peergrid.peers.records import DiskFreed, DiskTaken
from peergrid.policies.model.job import Job
from peergrid.policies.model.shares.agreement import DISK, Agreement, Limit
from peergrid.topology.routes import Link, Route
from .state import Attempt, SiteState


class Quota:
    """A site's disk quotas. An attempt takes all the disk space that it will need at once.

    So an attempt that has its space can always finish, and no attempt holds some space while it
    waits for more. Attempts that want the same quota get it in order of arrival.
    """

    def __init__(
        self, agreement: Agreement, state: SiteState, proceed: Callable[[Attempt], None]
    ) -> None:
        self._agreement, self._state, self._proceed = agreement, state, proceed
        self._used = Counter[Limit]()
        self._waiting: dict[int, Attempt] = {}

    def request(self, attempt: Attempt) -> None:
        """Calls `proceed` for the attempt, either now or once there is room."""
        if attempt.has_disk or not self._limits(attempt.job):
            self._proceed(attempt)
        else:
            self._waiting[attempt.job.id] = attempt
            self.serve()

    def recount(self) -> bool:
        """Counts the disk that attempts have, and returns whether the old count was right."""
        before, self._used = self._used, Counter()
        for attempt in self._state.attempts.values():
            self._count(attempt, attempt.has_disk)
        return before == self._used

    def free(self, attempt: Attempt) -> None:
        """Frees an attempt's disk. Other attempts get the room only at the next `serve`."""
        self._waiting.pop(attempt.job.id, None)
        if attempt.has_disk:
            self._count(attempt, -1)
            self._state.record(DiskFreed(attempt.job.id, attempt.number))

    def serve(self) -> None:
        """Gives space to the waiting attempts, in order of arrival under each quota."""
        period = self._agreement.period_at(self._state.out.now)
        full: set[Limit] = set()
        served = []
        for job, attempt in list(self._waiting.items()):
            need, limits = self._agreement.disk_for(attempt.job), self._limits(attempt.job)
            if full.isdisjoint(limits):
                full.update(at for at in limits if self._used[at] + need > at.most[period])
            if full.isdisjoint(limits):
                self._count(self._waiting.pop(job), +1)
                self._state.record(DiskTaken(job, attempt.number, need))
                served.append(attempt)
        for attempt in served:
            self._proceed(attempt)

    def is_kept_by_queued(self, job: Job) -> bool:
        """Whether the job can get its space only after some queued attempt has run."""
        kept = Counter[Limit]()
        for attempt in self._state.attempts.values():
            if attempt.has_disk and not attempt.paces and attempt.job.id != job.id:
                for limit in self._limits(attempt.job):
                    kept[limit] += self._agreement.disk_for(attempt.job)
        need, period = self._agreement.disk_for(job), self._agreement.period_at(self._state.out.now)
        return any(kept[at] and kept[at] + need > at.most[period] for at in self._limits(job))

    def _limits(self, job: Job) -> list[Limit]:
        return [limit for limit, _ in self._agreement.claims(job, 0) if limit.what == DISK]

    def _count(self, attempt: Attempt, times: int) -> None:
        for limit in self._limits(attempt.job):
            self._used[limit] += times * self._agreement.disk_for(attempt.job)


class Transfers:
    """A runner's transfers that are under way. The network service carries them out."""

    def __init__(self, grid: Grid, out: Outbox) -> None:
        self.grid = grid
        self.out = out
        # This counts the site's own transfers on each link. It knows of no other traffic.
        self.flows: dict[Link, int] = {}
        # The forecast rate to each home is cached until that traffic changes.
        self.rates: dict[int, float] = {}
        self._network = grid.network
        # Each job has at most one transfer, which is kept with its start time and its route.
        self.moving: dict[int, tuple[Transfer, int, Route]] = {}

    def begin(self, attempt: Attempt, outward: bool) -> None:
        job = attempt.job
        size = job.output if outward else job.input
        account = job.account
        transfer = Transfer(job.id, attempt.number, outward, job.home, size, account)
        route = self.grid.route(job.home, self.out.peer, account, self.out.now)
        self.moving[job.id] = (transfer, self.out.now, route)
        self._count(route, +1)
        self._send(transfer)

    def finish(self, done: Transferred) -> int | None:
        """Returns how long the transfer took, or None if no attempt is waiting for it."""
        transfer, began, route = self.moving.get(done.job, (None, 0, ()))
        if not transfer or (transfer.attempt, transfer.outward) != (done.attempt, done.outward):
            return None
        del self.moving[done.job]
        self._count(route, -1)
        return self.out.now - began

    def abort(self, job: int) -> None:
        if job in self.moving:
            transfer, _, route = self.moving.pop(job)
            self._count(route, -1)
            self._send(AbortTransfer(job, transfer.attempt, transfer.outward))

    def resend(self) -> None:
        """Asks for every transfer again, after the network service has restarted."""
        for transfer, _, _ in self.moving.values():
            self._send(transfer)

    def _send(self, message: Transfer | AbortTransfer) -> None:
        assert self._network is not None
        self.out.send(self._network, message)

    def _count(self, route: Route, change: int) -> None:
        self.rates.clear()
        for link, _ in route:
            flows = self.flows.pop(link, 0) + change
            if flows:
                self.flows[link] = flows
