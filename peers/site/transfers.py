"""A runner's transfers: input from a job's home, and output back to it."""

from peergrid.peers.grid import Grid
from peergrid.peers.network import AbortTransfer, Transfer, Transferred
from peergrid.peers.outbox import Outbox
from peergrid.topology.routes import Link, Route
from .state import Held


class Transfers:
    def __init__(self, grid: Grid, out: Outbox) -> None:
        self.grid = grid
        self.out = out
        self.flows: dict[Link, int] = {}  # the only traffic that this site knows of
        self.rates: dict[int, float] = {}  # forecasts by home, kept until that traffic changes
        self._network = grid.network
        self.moving: dict[int, tuple[Transfer, int, Route]] = {}  # by job, with when it began

    def begin(self, held: Held, outward: bool) -> None:
        job = held.job
        size = job.output if outward else job.input
        account = job.account
        transfer = Transfer(job.id, held.attempt, outward, job.home, size, account)
        route = self.grid.route(job.home, self.out.peer, account, self.out.now)
        self.moving[job.id] = (transfer, self.out.now, route)
        self._count(route, +1)
        self._send(transfer)

    def finish(self, done: Transferred) -> int | None:
        """How long the transfer took, or None if nobody is waiting for it."""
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
        for transfer, _, _ in self.moving.values():
            self._send(transfer)

    def _send(self, message: Transfer | AbortTransfer) -> None:
        assert self._network is not None
        self.out.send(self._network, message)

    def _count(self, route: Route, change: int) -> None:
        self.rates.clear()
        for link, _ in route:
            if flows := self.flows.pop(link, 0) + change:
                self.flows[link] = flows
