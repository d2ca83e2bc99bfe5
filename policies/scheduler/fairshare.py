"""Tracks each user's recent use. The user with the least use for their share goes first.

Users are numbered as they come, and the use of all of them is one array, which accrues in one loop.
Under Slurm's modes a "user" is one user within one account, and accounts have numbers too.
"""

from array import array
from collections.abc import Collection, Container, Iterable, Mapping
from math import exp2, log

from peergrid.policies.kernel.entry import Entry, User
from peergrid.policies.model.accounting import AS_PARENT, ROOT, Member
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import SECOND
from .billing import Billing
from .fair_tree import FairTree, grown
from .rules import TREE_MODES, Rules

UserInAccount = tuple[int, str, str]  # This is a home site, a user's name there, and an account.
_GRAIN = 2.0**24  # Rates are rounded to multiples of 1 / _GRAIN, so that their sums are exact.
_NO_SHARES = 1e-9  # This replaces zero shares, since use is divided by shares.


class Users:
    """The recent use of each of a site's users, and their standing in fair share."""

    def __init__(self, rules: Rules, machine: Machine) -> None:
        self._rules, self._accounting = rules, rules.accounting
        self._billing = Billing(rules, machine)
        self._counts_slots = self._billing.counts_slots
        self._is_equal, self._is_up_down = rules.fairshare == "equal", rules.fairshare == "up-down"
        self._ranks = rules.fairshare == "tree"
        self._second = SECOND
        self._half_life = rules.half_life / SECOND
        self._since = 0
        self._latest = -1  # `_current` was worked out for this time.
        self._count = 0
        self._columns = [array("d") for _ in range(6)]
        self._grow()
        # This finds a user's number from the names that a job states.
        self._numbers: dict[UserInAccount, int] = {}
        self._members: dict[Member, int] = {}
        # This gives the user of each job that was here at the last `settle`.
        self._users: dict[Entry, int] = {}
        # For each user, this gives the rate at which each job that has slots adds to their use.
        self._holders: list[dict[Entry, float]] = []
        # These users are listed in the accounting, or have had a job here.
        self._seen: dict[int, Member] = {}
        # These users have past use whose account is not known. That use goes to the account of the
        # user's next job.
        self._unassigned: dict[User, int] = {}
        self._accounts: dict[str | tuple[int, str], int] = {}
        # For each listed account, this converts one share within that account into shares directly
        # under the root.
        self._parts: dict[str, float] = {}
        self._tree = FairTree() if rules.fairshare in TREE_MODES else None
        if self._tree is not None:
            self._accounts[ROOT] = self._append()
            self._add_accounts()
        self._add_past_use(machine.cpus_per_slot)

    def _grow(self) -> None:
        columns = self._columns = [grown(old, 2 * self._count + 16) for old in self._columns]
        self._standings = columns[0]
        self._use = columns[1]  # This is each user's use at the time `_since`.
        self._current = columns[2]  # This is each user's use at the time `_latest`.
        self._held = columns[3]  # This is the sum of the rates of each user's jobs.
        self._jobs = columns[4]  # This counts each user's jobs at this site.
        self._shares = columns[5]

    def number(self, entry: Entry) -> int:
        job = entry.job
        terms = job.terms or PLAIN
        key = job.home, terms.user, terms.account
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = self._number_of(self._accounting.member(*key))
        return number

    def settle(self, now: int, changed: Collection[Entry], present: Container[Entry]) -> None:
        """Count use up to now.

        The `changed` jobs have come, gone or been resized since the last call.
        """
        if now == self._since and not changed:
            return
        self._advance(now)
        for entry in changed:
            is_present, known = entry in present, self._users.get(entry)
            if known is None and not is_present:
                continue
            user = self._enter(entry) if known is None else known
            holders = self._holders[user]
            held = self._held[user] - holders.pop(entry, 0.0)
            if not is_present:
                del self._users[entry]
                self._jobs[user] -= 1
            elif entry.slots:
                rate = holders[entry] = self._rate(entry, entry.slots)
                held += rate
            self._held[user] = held if holders else 0.0
            if self._is_equal:
                self._use[user] = self._current[user] = self._held[user]

    def standings(
        self, waiting: Mapping[int, Collection[Entry]], now: int
    ) -> tuple["array[float]", float]:
        """Return the standings of the waiting users, and a number to divide them by.

        The array is indexed by the user's number. A user with a lower standing goes first.
        """
        self._look_at(now)
        if self._ranks:
            assert self._tree is not None
            return self._columns[0], self._tree.rank(self._current, waiting, self._standings)
        if self._tree is not None:
            is_oblivious, dampening = self._rules.fairshare != "classic", self._rules.dampening
            self._tree.weigh(self._current, waiting, is_oblivious, dampening, self._standings)
            return self._columns[0], 1.0
        # `lost` collects the rounding error of each addition, so that the total does not depend on
        # the order of the users.
        total = lost = 0.0
        for user in waiting:
            self._standings[user] = self._current[user] / self._shares[user]
            size = abs(self._standings[user])
            more = total + size
            lost += (total - more) + size if total >= size else (size - more) + total
            total = more
        return self._columns[0], total + lost or 1.0

    def next_turns(self, waiting: Iterable[int], now: int) -> dict[int, float]:
        """Return each user's use per share, plus what their running jobs have yet to add to it."""
        self._look_at(now)
        turns = {}
        for user in waiting:
            to_come = 0.0
            if not self._is_equal:  # The mode `equal` already counts a running job in full.
                holders = self._holders[user]
                for entry in holders:
                    to_come += self.charge(entry, user, self._since)
            turns[user] = self._current[user] / self._shares[user] + to_come
        return turns

    def charge(self, entry: Entry, user: int, now: int) -> float:
        """Return what the rest of the job would add to its user's use per share."""
        use = self._rate(entry, entry.width)
        seconds = entry.left_at(now) / self._second
        if self._is_up_down:
            use *= seconds
        elif not self._is_equal:
            left = exp2(-seconds / self._half_life)
            use -= use * left
        return use / self._shares[user]

    def saved(self) -> tuple[dict[User, float], dict[UserInAccount, float]]:
        """Return the use to save, in two parts: that without an account, and that with one."""
        alone: dict[User, float] = {}
        in_accounts: dict[UserInAccount, float] = {}
        for user, member in self._seen.items():
            if self._tree is not None:
                in_accounts[member.home, member.user, member.account] = self._use[user]
            elif self._use[user]:
                alone[member.home, member.user] = self._use[user]
        for name, user in self._unassigned.items():
            in_accounts.pop((*name, ""), None)
            alone[name] = self._use[user]
        return alone, in_accounts

    def restore(
        self, since: int, alone: Mapping[User, float], in_accounts: Mapping[UserInAccount, float]
    ) -> None:
        """Load the use that `saved` returned.

        A user's saved use already includes the past use that the accounting lists. So the saved
        use replaces that past use, and is not added to it.
        """
        self._advance(since)
        stated = [(Member(*name, ""), use) for name, use in alone.items()]
        stated += [(Member(*name), use) for name, use in in_accounts.items()]
        for member, _ in stated:
            user = self._number_of(member)
            self._use[user] = 0.0
        for user in self._unassigned.values():
            self._use[user] = 0.0
            self._forget(user)
        self._unassigned = {}
        for member, use in stated:
            self._add_use(member, use, (member.home, member.user) not in alone)

    # Use over time.

    def _advance(self, now: int) -> None:
        if now != self._since:
            self._look_at(now)
            self._use, self._current, self._since = self._current, self._use, now
            self._columns[1], self._columns[2] = self._columns[2], self._columns[1]
        self._latest = -1

    def _look_at(self, now: int) -> None:
        """Work out the use at `now` into `_current`, and leave `_use` as it is."""
        if now == self._latest:
            return
        self._latest = now
        use, held, current = self._use, self._held, self._current
        seconds = (now - self._since) / self._second
        if self._is_equal or now == self._since:
            for user in range(self._count):
                current[user] = use[user]
        elif self._is_up_down:
            # Use rises while the user has nodes, and falls while they are kept waiting. Otherwise
            # it moves towards zero.
            for user in range(self._count):
                if held[user]:
                    current[user] = use[user] + held[user] * seconds
                elif self._jobs[user] > len(self._holders[user]):
                    current[user] = use[user] - seconds
                else:
                    current[user] = use[user] - min(max(use[user], -seconds), seconds)
        else:
            left = exp2(-seconds / self._half_life)
            for user in range(self._count):
                current[user] = held[user] + (use[user] - held[user]) * left

    def _rate(self, entry: Entry, slots: int) -> float:
        if self._counts_slots:
            return slots
        return float(round(self._billing.rate(entry.job, slots, entry.shares) * _GRAIN)) / _GRAIN

    # Users and accounts as they become known.

    def _append(self) -> int:
        if self._count == len(self._columns[0]):
            self._grow()
        self._holders.append({})
        self._count += 1
        return self._count - 1

    def _enter(self, entry: Entry) -> int:
        user = self._users[entry] = self.number(entry)
        self._jobs[user] += 1
        if self._unassigned and entry.user in self._unassigned:
            earlier = self._unassigned.pop(entry.user)
            if earlier != user:
                self._use[user] += self._use[earlier]
                self._use[earlier] = 0.0
                self._forget(earlier)
        if user not in self._seen:
            self._remember(user, self._accounting.member_of(entry.job))
        return user

    def _remember(self, user: int, member: Member) -> None:
        self._seen[user] = member
        if self._tree is not None:
            self._tree.set_member(user, True)

    def _forget(self, user: int) -> None:
        assert self._tree is not None
        self._seen.pop(user, None)
        self._tree.set_member(user, False)

    def _number_of(self, member: Member) -> int:
        key = member if self._tree is not None else Member(member.home, member.user, "")
        if key not in self._members:
            self._members[key] = self._add_user(member)
        return self._members[key]

    def _add_user(self, member: Member) -> int:
        # Without a tree, a user's accounts are not told apart, so the first one sets the shares.
        if self._tree is None:
            member = self._accounting.member(member.home, member.user, "")
        lineage = self._accounting.lineage(member)
        shares = self._rules.user_shares.get(member.user, 1.0)
        if lineage and lineage[0].user:
            shares = lineage[0].shares
        worth = 1.0
        if self._tree is not None:
            account = self._accounts.get(member.account)
            if account is None:
                account = self._unlisted_account(member)
            self._tree.add(account, shares, True, False)
            worth = self._parts.get(member.account, 1.0)
        user = self._append()
        self._shares[user] = max(worth * (1.0 if shares == AS_PARENT else shares), _NO_SHARES)
        return user

    def _unlisted_account(self, member: Member) -> int:
        """Return the node of an account that the site does not list, and add it if it is new.

        Such an account gets one share under the root, and each home site's accounts are kept apart.
        A home's jobs that name no account are treated as one more such account.
        """
        assert self._tree is not None
        key = member.home, member.account
        if key not in self._accounts:
            self._tree.add(self._accounts[ROOT], 1.0, False, False)
            self._accounts[key] = self._append()
        return self._accounts[key]

    def _add_accounts(self) -> None:
        """Add the listed accounts to the tree.

        An account with Slurm's `Fairshare=parent` gets no node, and its children go under its
        parent.
        """
        assert self._tree is not None
        stands_for = {ROOT: ROOT}
        # This sums the shares of the users and accounts listed in each account.
        within: dict[str, float] = {}
        for one in self._accounting.associations:
            above = stands_for.get(one.account if one.user else one.parent, ROOT)
            if one.shares != AS_PARENT and one.account:
                within[above] = within.get(above, 0.0) + one.shares
            if not one.user and one.account != ROOT:
                stands_for[one.account] = above if one.shares == AS_PARENT else one.account
        for name, one in self._accounting.accounts.items():
            if stands_for[name] != name or name == ROOT:
                self._accounts[name] = self._accounts[stands_for[name]]
                self._parts[name] = self._parts.get(stands_for[name], 1.0)
            else:
                self._tree.add(self._accounts[one.parent], one.shares, False, True)
                self._accounts[name] = self._append()
                worth = one.shares * self._parts.get(one.parent, 1.0)
                self._parts[name] = worth / (within.get(name) or 1.0)

    def _add_past_use(self, cpus_per_slot: int) -> None:
        """Add the use that the accounting lists, converted from CPU time to an average of slots."""
        scale = 0.0 if self._is_equal else 1.0 if self._is_up_down else log(2) / self._half_life
        for one in self._accounting.associations:
            use = one.use * scale / cpus_per_slot
            if one.user and (one.account or use):
                member = Member(self._accounting.site, one.user, one.account)
                self._add_use(member, use, bool(one.account))
            elif not one.user and self._tree is not None:
                account = self._accounts[one.account]
                self._use[account] += use

    def _add_use(self, member: Member, use: float, is_assigned: bool) -> None:
        user = self._number_of(member)
        self._use[user] += use
        self._latest = -1
        self._remember(user, member)
        if self._tree is not None and not is_assigned and not member.account:
            self._unassigned[member.home, member.user] = user
