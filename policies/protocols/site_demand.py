"""GRUBER's engine: whether a site is open to a job, as far as a broker knows."""

from collections import Counter
from collections.abc import Iterator

from peergrid.policies.model.shares.agreement import ALL_HOMES, Agreement
from peergrid.policies.model.shares.division import REST
from .status import Status

Tally = str | int | None  # an account; a borrowing home, or ALL_HOMES; None for every job


class SiteDemand:
    """A tally with nothing at the site lets one job through, so that no job waits for ever."""

    def __init__(self, status: Status, now: int) -> None:
        self._slots = status.slots
        self._agreement = agreement = status.machine.agreement or Agreement(status.site)
        self._period = agreement.period_at(now)
        self._demand = Counter[Tally]()  # slots, running or waiting
        for demand in status.demand:
            self.admit(demand.account, demand.home, demand.slots)

    def admit(self, account: str, home: int, width: int) -> None:
        for tally in (None, *(tally for tally, _, _ in self._bounds(account, home))):
            self._demand[tally] += width

    def is_open(self, account: str, home: int, width: int) -> bool:
        """Under its caps, and either within its share or into nodes that nobody waits for."""
        bounds = [(self._demand[tally], *rest) for tally, *rest in self._bounds(account, home)]
        is_capped = any(cap is not None and has and has + width > cap for has, _, cap in bounds)
        is_within = all(
            share is None or not has or has + width <= share for has, share, _ in bounds
        )
        return not is_capped and (is_within or self._demand[None] + width <= self._slots)

    def _bounds(self, account: str, home: int) -> Iterator[tuple[Tally, int | None, int | None]]:
        """Each tally that the job counts in, with its share and its cap."""
        agreement, cpu = self._agreement, self._agreement.cpu
        for whose, slots in agreement.lent:
            if home != agreement.site and whose in (ALL_HOMES, home):
                yield whose, None, slots
        if cpu is None:
            yield REST, self._slots, None
            return
        for charged in cpu.charged(account):
            allowance = charged.allowances[self._period]
            cap = None if allowance.cap is None else cpu.amount(allowance.cap)
            yield charged.name, cpu.amount(allowance.promised), cap
