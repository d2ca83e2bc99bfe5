"""A runner's transfers: input from a job's home, and output back to it."""

from peers.grid import Grid
from peers.outbox import Outbox
from peers.services.network import AbortTransfer, Transfer, Transferred
from peers.site.held import Held
from policies.grid.quote import transfer_times
from policies.job import Job
from topology.atlas import Link


class Staging:
    def __init__(self, grid: Grid, out: Outbox) -> None:
        self.atlas = grid.atlas
        self.out = out
        self.flows: dict[Link, int] = {}  # the only traffic that this site knows of
        self._is_aware = grid.settings.data_aware
        self._network = grid.first("network")
        self._moving: dict[int, tuple[Transfer, int]] = {}  # by job, with when it began

    def estimate(self, job: Job) -> tuple[int, int]:
        """How long the job's input and output would take, as far as bids count that."""
        if not (job.input or job.output) or job.home == self.out.peer or not self._is_aware:
            return 0, 0
        return transfer_times(job, self.atlas.route(job.home, self.out.peer), self.flows)

    def begin(self, held: Held, outward: bool) -> None:
        job = held.job
        size = job.output if outward else job.input
        transfer = Transfer(job.id, held.attempt, outward, job.home, size)
        self._moving[job.id] = (transfer, self.out.now)
        self._count(transfer, +1)
        self._send(transfer)

    def finish(self, done: Transferred) -> int | None:
        """How long the transfer took, or None if nobody is waiting for it."""
        transfer, began = self._moving.get(done.job, (None, 0))
        if not transfer or (transfer.attempt, transfer.outward) != (done.attempt, done.outward):
            return None
        del self._moving[done.job]
        self._count(transfer, -1)
        return self.out.now - began

    def abort(self, job: int) -> None:
        if job in self._moving:
            transfer, _ = self._moving.pop(job)
            self._count(transfer, -1)
            self._send(AbortTransfer(job, transfer.attempt, transfer.outward))

    def resend(self) -> None:
        for transfer, _ in self._moving.values():
            self._send(transfer)

    def _send(self, message: Transfer | AbortTransfer) -> None:
        assert self._network is not None
        self.out.send(self._network, message)

    def _count(self, transfer: Transfer, change: int) -> None:
        for link, _ in self.atlas.route(transfer.home, self.out.peer):
            if flows := self.flows.pop(link, 0) + change:
                self.flows[link] = flows
