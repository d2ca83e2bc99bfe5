"""The tree of accounts and users, and the three ways in which Slurm weighs use within it.

Its nodes are numbers. The root is 0, and every other node has a higher number than its parent.
Only the accounts above the users who are asked about are ever sorted.
"""

from array import array
from collections.abc import Collection
from math import exp2, inf, log
from math import pow as power
from typing import TypeVar

from peergrid.policies.model.accounting import AS_PARENT

ROOT_NODE = 0
Number = TypeVar("Number", int, float)


def grown(old: "array[Number]", size: int) -> "array[Number]":
    """Return a copy padded with zeros. An array cannot grow while compiled code views it."""
    return old + array(old.typecode, bytes(old.itemsize * (size - len(old))))


class FairTree:
    """A site's accounts and users, with the shares of each."""

    def __init__(self) -> None:
        self.size = 0
        self._as_parent = AS_PARENT
        self._counts_by_node = [array("q") for _ in range(8)]
        self._amounts_by_node = [array("d") for _ in range(4)]
        self._grow()
        self._is_laid_out = self._is_counted = False
        self._asked = 0  # This counts the calls of `rank` and `weigh`.
        self.add(ROOT_NODE, 1.0, False, True)

    def add(self, parent: int, shares: float, is_user: bool, is_member: bool) -> int:
        """Add an account or a user to the tree, and return its number.

        A node that is not a member is ignored, unless a member is beneath it, or a call of `rank`
        or `weigh` asks about it or about a user beneath it.
        """
        node = self.size
        if node == len(self._parent):
            self._grow()
        self.size += 1
        self._parent[node], self._shares[node] = parent, shares
        self._is_user[node], self._is_member[node] = is_user, is_member
        self._is_laid_out = self._is_counted = False
        return node

    def set_member(self, node: int, is_member: bool) -> None:
        if self._is_member[node] != is_member:
            self._is_member[node] = is_member
            self._is_counted = False

    def rank(self, use: "array[float]", users: Collection[int], ranks: "array[float]") -> int:
        """Rank users by Slurm's Fair Tree algorithm, and return how many users the tree has.

        For each of `users`, the number of users ahead of that user is written into `ranks`.
        """
        visitors = self._prepare(use, users)
        count = self._users[ROOT_NODE]
        if not self._is_laid_out:
            self._lay_out()
        self._rank_among(0, self._end[ROOT_NODE], 0, 0, self.size, ranks)
        self._dismiss(visitors)
        return count

    def weigh(
        self,
        use: "array[float]",
        users: Collection[int],
        is_depth_oblivious: bool,
        dampening: float,
        standings: "array[float]",
    ) -> None:
        """Write 1 minus Slurm's classic fair-share factor into `standings` for each of `users`."""
        visitors = self._prepare(use, users)
        for user in users:
            node = self._parent[user] if self._shares[user] == self._as_parent else user
            standings[user] = 1.0 - exp2(-self._ratio(node, is_depth_oblivious) / dampening)
        self._dismiss(visitors)

    def _grow(self) -> None:
        room = 2 * self.size + 16
        counts = self._counts_by_node = [grown(old, room) for old in self._counts_by_node]
        amounts = self._amounts_by_node = [grown(old, room) for old in self._amounts_by_node]
        self._parent, self._is_user, self._is_member = counts[0], counts[1], counts[2]
        self._users = counts[3]  # This counts the member users at or beneath each node.
        # This is the value of `_asked` when a user at or beneath the node was last asked about.
        self._wanted = counts[4]
        self._has_members = counts[5]  # This says whether any member is at or beneath the node.
        # A node's children lie between these two indexes in `_order`.
        self._first, self._end = counts[6], counts[7]
        self._shares = amounts[0]
        self._level = amounts[1]  # This is the sum of the shares of the node's children.
        self._total = amounts[2]  # This is the use of the node and of all the nodes beneath it.
        self._key = amounts[3]  # Siblings are sorted by it, the lowest first.

    def _prepare(self, use: "array[float]", users: Collection[int]) -> list[int]:
        """Sums use up the tree. Returns the users that were made members only for this call."""
        visitors = []
        self._asked += 1
        for user in users:
            if not self._is_member[user]:
                visitors.append(user)
                self.set_member(user, True)
            node = user
            while self._wanted[node] != self._asked:
                self._wanted[node] = self._asked
                node = self._parent[node]
        if not self._is_counted:
            self._count()
        total, parent = self._total, self._parent
        for node in range(self.size):
            total[node] = use[node]
        # Siblings often have adjacent numbers, so their sum is kept at hand.
        above, together = ROOT_NODE, 0.0
        for node in range(self.size - 1, 0, -1):
            if parent[node] != above:
                total[above] += together
                above, together = parent[node], 0.0
            together += total[node]
        total[above] += together
        return visitors

    def _dismiss(self, visitors: list[int]) -> None:
        for user in visitors:
            self.set_member(user, False)

    def _count(self) -> None:
        for node in range(self.size):
            self._has_members[node] = self._is_member[node]
            self._users[node] = self._is_member[node] * self._is_user[node]
            self._level[node] = 0.0
        for node in range(self.size - 1, 0, -1):
            if self._has_members[node]:
                parent = self._parent[node]
                self._has_members[parent] = 1
                self._users[parent] += self._users[node]
                self._level[parent] += max(self._shares[node], 0.0)
        self._is_counted = True

    def _lay_out(self) -> None:
        """Puts each node's children side by side in `_order`. Its second half is scratch space."""
        self._order = array("q", bytes(16 * self.size))
        for node in range(self.size):
            self._end[node] = 0
        for node in range(1, self.size):
            self._end[self._parent[node]] += 1
        place = 0
        for node in range(self.size):
            self._first[node] = place
            place += self._end[node]
            self._end[node] = self._first[node]
        for node in range(1, self.size):
            parent = self._parent[node]
            self._order[self._end[parent]] = node
            self._end[parent] += 1
        self._is_laid_out = True

    def _rank_among(
        self, first: int, end: int, ahead: int, best: int, spare: int, ranks: "array[float]"
    ) -> None:
        """Ranks the users at or beneath the nodes in one stretch of `_order`.

        `ahead` is the number of users who rank before all of these. The best of these get the rank
        `best`, which is less than `ahead` if they tie with users higher up in the tree. `_order` is
        free from `spare` on.
        """
        order, key, users = self._order, self._key, self._users
        self._set_keys(first, end, first >= self.size)
        self._sort(first, end)
        while first < end:
            # The next loop takes a run of nodes with equal keys. The users in that run share one
            # rank with the best users of the accounts in it.
            last, tied_users, beneath, accounts, is_wanted, account = first, 0, 0, 0, False, 0
            while last < end and key[order[last]] == key[order[first]]:
                node = order[last]
                last += 1
                if self._is_user[node]:
                    ranks[node] = best
                    tied_users += users[node]
                elif users[node]:
                    account, accounts, beneath = node, accounts + 1, beneath + users[node]
                    is_wanted = is_wanted or self._wanted[node] == self._asked
            ahead += tied_users
            if is_wanted and accounts == 1:
                self._rank_among(
                    self._first[account], self._end[account], ahead, best, spare, ranks
                )
            elif is_wanted:
                merged = self._merge(first, last, spare)
                self._rank_among(spare, merged, ahead, best, merged, ranks)
            first, ahead = last, ahead + beneath
            if tied_users + beneath:
                best = ahead

    def _merge(self, first: int, end: int, spare: int) -> int:
        """Copies the children of those nodes to `spare`, and returns where the copy ends."""
        for place in range(first, end):
            node = self._order[place]
            for child in range(self._first[node], self._end[node]):
                self._order[spare] = self._order[child]
                spare += 1
        return spare

    def _set_keys(self, first: int, end: int, are_merged: bool) -> None:
        """A key is the inverse of Slurm's level fair share: use over shares.

        Slurm takes both as fractions of the siblings' totals. That changes the order only if the
        children of several accounts are merged, so it is done only then.
        """
        for place in range(first, end):
            node = self._order[place]
            shares, key = self._shares[node], self._total[node]
            if shares <= 0.0:
                key = 0.0 if shares == self._as_parent else inf
            elif are_merged and key > 0.0:
                parent = self._parent[node]
                key = key / self._total[parent] * self._level[parent] / shares
            elif shares != 1.0:
                key /= shares
            self._key[node] = key

    def _sort(self, first: int, end: int) -> None:
        """Sort a stretch of `_order` by key.

        Decay does not change the order, so the stretch is usually almost sorted, and an insertion
        sort is enough. If that takes too many moves, Shell's sort takes over.
        """
        if not self._sort_with_gap(first, end, 1, 8 * (end - first)):
            gap = end - first
            while gap > 1:
                gap = max(1, gap * 5 // 11)
                self._sort_with_gap(first, end, gap, (end - first) * (end - first))

    def _sort_with_gap(self, first: int, end: int, gap: int, most_moves: int) -> bool:
        """Do one round of Shell's sort. Give up and return False after `most_moves` moves."""
        order, key = self._order, self._key
        for place in range(first + gap, end):
            node, hole = order[place], place
            while hole >= first + gap and key[order[hole - gap]] > key[node]:
                order[hole] = order[hole - gap]
                hole -= gap
                most_moves -= 1
            order[hole] = node
            if most_moves < 0:
                return False
        return True

    def _part(self, node: int) -> float:
        """The part of the whole machine that the node's shares come to."""
        if node == ROOT_NODE:
            return 1.0
        parent, shares = self._parent[node], self._shares[node]
        return self._part(parent) * shares / self._level[parent] if shares > 0.0 else 0.0

    def _ratio(self, node: int, is_depth_oblivious: bool) -> float:
        """Slurm's effective usage of the node, over its part of the machine."""
        if node == ROOT_NODE:
            return 1.0
        part, parent = self._part(node), self._parent[node]
        if part == 0.0:
            return inf
        own = self._total[node] / self._total[ROOT_NODE] / part if self._total[node] else 0.0
        if parent == ROOT_NODE:
            return own
        above = self._ratio(parent, is_depth_oblivious)
        if not is_depth_oblivious:
            return above + own * (1.0 - self._shares[node] / self._level[parent])
        if own == 0.0 or above == 0.0:
            return own
        local = self._total[node] / self._use_of_children(parent)
        local *= self._level[parent] / self._shares[node]
        if (above - 1.0) * (local - 1.0) >= 0.0:
            return above * local
        return above * power(local, 1.0 / (1.0 + power(5.0 * log(above), 2.0)))

    def _use_of_children(self, parent: int) -> float:
        """Return the total use of the node's children that have shares of their own."""
        if not self._is_laid_out:
            self._lay_out()
        use = 0.0
        for place in range(self._first[parent], self._end[parent]):
            if self._shares[self._order[place]] != self._as_parent:
                use += self._total[self._order[place]]
        return use
