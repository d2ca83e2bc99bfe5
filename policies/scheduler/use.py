"""What a site's users and accounts have used of it, in a form that survives a restart."""

from collections.abc import Collection, Mapping

from msgspec import Struct, field

from peergrid.policies.kernel.entry import Entry, User
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import NEVER
from .fairshare import UserInAccount, Users
from .rules import Rules
from .vo_shares import VoShares


class PastUse(Struct, frozen=True):
    """What users and accounts had used by some time. Journals store it by its fields' names."""

    since: int
    users: dict[User, float]
    accounts: dict[str, float]
    # This is the slot-time that each account had spent in the epoch that includes `since`.
    spent: dict[str, int]
    associations: dict[UserInAccount, float] = field(default_factory=dict)


class Use:
    """The use of one site, by its users and by the accounts of its agreement."""

    def __init__(self, rules: Rules, machine: Machine) -> None:
        agreement = machine.agreement
        counts_users = rules.order == "fairshare" or rules.weights.fairshare != 0
        self.users = Users(rules, machine) if counts_users else None
        self.accounts = (
            VoShares(agreement, rules.half_life) if agreement and agreement.cpu else None
        )
        self._changed: dict[Entry, None] = {}
        self._since = 0
        self._past: PastUse | None = None

    @property
    def past(self) -> PastUse | None:
        """The use as of the last pass, if any rule counts it. It is worked out only on demand."""
        users, accounts = self.users, self.accounts
        if self._past is None and (users or accounts):
            by_account = (accounts.recent, accounts.spent_before) if accounts else ({}, {})
            alone, in_accounts = users.saved() if users else ({}, {})
            self._past = PastUse(self._since, alone, *by_account, in_accounts)
        return self._past

    def note(self, entry: Entry) -> None:
        """Note that a job has come, gone or changed its slots, for the next `settle` to count."""
        if self.users is not None:
            self._changed[entry] = None

    def settle(self, now: int, entries: Collection[Entry]) -> None:
        """Count use up to now. From now on, it accrues from the jobs in `entries`."""
        self._since, self._past = now, None
        if self.users is not None:
            self.users.settle(now, self._changed, entries)
            self._changed.clear()
        if self.accounts is not None:
            self.accounts.settle(now, entries)

    def spent(self, account: str, now: int) -> int:
        return self.accounts.spent(account, now) if self.accounts else 0

    def restore(self, past: PastUse, ends: Mapping[Entry, int]) -> None:
        """Load saved use, and add that of the jobs that were running then, each up to its end."""
        if self.users is not None:
            self.users.restore(past.since, past.users, past.associations)
        if accounts := self.accounts:
            accounts.recent, accounts.spent_before = past.accounts, past.spent
            accounts.since = past.since
        self._changed |= dict.fromkeys(ends)
        for time in [past.since, *sorted(set(ends.values()) - {NEVER})]:
            self.settle(time, {entry for entry, end in ends.items() if end > time})
            # The next `settle` drops these entries, since the scheduler makes its own for the same
            # jobs.
            self._changed |= dict.fromkeys(ends)
