"""What each account of a site's agreement holds and has used, and how that orders the queue.

These accounts are the virtual organizations (VOs) and groups of `policies/model/shares/`. Slurm's
tree of accounts is another thing, and is in `fairshare.py`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import exp2, inf

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.shares.agreement import Agreement
from peergrid.policies.model.shares.division import CEILING, FLOOR, Account


class VoShares:
    """The use that each account has made of its share of one site's CPUs."""

    def __init__(self, agreement: Agreement, half_life: int) -> None:
        assert agreement.cpu
        self._agreement, self._cpu = agreement, agreement.cpu
        self._half_life, self.are_enforced = half_life, agreement.sla != "none"
        self.since = 0
        self._held = Counter[str]()
        self.recent: dict[str, float] = {}  # This is a decaying average of the slots held.
        # This is the slot-time that each account spent from the start of the epoch until `since`.
        self.spent_before: dict[str, int] = {}

    def settle(self, now: int, entries: Iterable[Entry]) -> None:
        """Count use up to now. From now on, it accrues from the jobs in `entries`."""
        names = [account.name for account in self._cpu.accounts]
        self.recent = {name: self._recent_at(name, now) for name in names}
        if self._agreement.epoch:
            self.spent_before = {name: self.spent(name, now) for name in names}
        self.since, self._held = now, Counter()
        for entry in entries:
            for account in entry.accounts:
                self._held[account.name] += entry.slots

    def spent(self, name: str, now: int) -> int:
        """The slot-time that an account has used in the current epoch."""
        began = self._agreement.epoch_began(now)
        earlier = self.spent_before.get(name, 0) if self.since >= began else 0
        return earlier + self._held[name] * (now - max(self.since, began))

    def priorities(self, now: int) -> dict[str, float]:
        """Return by how many percentage points each account is short of its share, as in Maui."""
        period, priorities = self._agreement.period_at(now), {}
        for account in self._cpu.accounts:
            allowance = account.allowances[period]
            used = self._recent_at(account.name, now) / max(self._cpu.whole, 1)
            least, most = {FLOOR: (0, inf), CEILING: (-inf, 0)}.get(allowance.kind, (-inf, inf))
            priorities[account.name] = min(max(100 * (allowance.promised - used), least), most)
        return priorities

    def entitled_first(
        self, entries: Sequence[Entry], running: Iterable[Entry], now: int
    ) -> list[Entry]:
        """The jobs that are within their shares, in their order, and then the others.

        The others are sorted by how far each would take its account over its share. So idle nodes
        are divided in proportion to the shares. This also sets the `over_share` of each job.
        """
        held = Counter[str]()
        for entry in running:
            for account in entry.accounts:
                held[account.name] += entry.width
        period, ordered = self._agreement.period_at(now), list(entries)
        depth = max((len(entry.accounts) for entry in entries), default=0)
        excess: dict[Entry, tuple[float, ...]] = dict.fromkeys(entries, ())
        # Groups are sorted before VOs, so that a VO's share goes first to those of its groups that
        # are within their own shares.
        for level in reversed(range(depth)):
            for entry in ordered:
                over = 0.0
                for account in entry.accounts[level : level + 1]:
                    over = self._excess(account, period, held[account.name], entry.width)
                    held[account.name] += entry.width
                excess[entry] = (over, *excess[entry])
            ordered.sort(key=excess.__getitem__)
        for entry in entries:
            entry.over_share = sum(bool(over) << n for n, over in enumerate(excess[entry][::-1]))
        return ordered

    def _excess(self, account: Account, period: int, held: int, width: int) -> float:
        entitled = account.allowances[period].entitled
        if not entitled:
            return inf
        # A job counts as within its share if its account holds nothing else. Otherwise a wide job
        # could starve.
        return (
            (held + width) / entitled if held and held + width > self._cpu.amount(entitled) else 0
        )

    def _recent_at(self, name: str, now: int) -> float:
        held = self._held[name]
        return held + (self.recent.get(name, 0) - held) * exp2((self.since - now) / self._half_life)
