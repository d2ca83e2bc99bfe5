"""What a site's users and accounts have used of it, in a form that survives a restart."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from peergrid.policies.shares.agreement import Agreement
from peergrid.policies.timebase import NEVER
from .accounts import Accounts
from .entry import Entry, User
from .fairshare import Users
from .rules import Rules


class PastUse(Struct, frozen=True):
    """What users and accounts had used by some time. Journals store it, by its fields' names."""

    since: int
    users: dict[User, float]
    accounts: dict[str, float]
    spent: dict[str, int]  # by account, in that epoch


class Use:
    def __init__(self, rules: Rules, agreement: Agreement | None) -> None:
        self.users = Users(rules)
        self.accounts = (
            Accounts(agreement, rules.half_life) if agreement and agreement.cpu else None
        )
        self.past: PastUse | None = None  # as of the last pass, if any rule counts use
        self._counts_users = rules.order == "fairshare" or rules.weights.fairshare != 0

    def settle(self, now: int, entries: Collection[Entry]) -> None:
        """Count use up to now, and go on from these jobs."""
        if self._counts_users:
            self.users.settle(now, entries)
            self.past = PastUse(now, self.users.use, {}, {})
        if accounts := self.accounts:
            accounts.settle(now, entries)
            self.past = PastUse(now, self.users.use, accounts.recent, accounts.spent_before)

    def spent(self, account: str, now: int) -> int:
        return self.accounts.spent(account, now) if self.accounts else 0

    def restore(self, past: PastUse, ends: Mapping[Entry, int]) -> None:
        """Go on from there, with the jobs that were running then, each until its end."""
        self.users.use, self.users.since = past.users, past.since
        if accounts := self.accounts:
            accounts.recent, accounts.spent_before = past.accounts, past.spent
            accounts.since = past.since
        for time in [past.since, *sorted(set(ends.values()) - {NEVER})]:
            self.settle(time, [entry for entry, end in ends.items() if end > time])
