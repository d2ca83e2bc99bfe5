"""Slurm's Fair Tree: users are ranked by their account's use, and then by their own."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from .entry import Entry

FloatArray = NDArray[np.float64]


class FairTree:
    """Users and accounts are numbers here."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, str], int] = {}  # by home and name
        self.accounts: dict[int, int] = {}  # by user
        self._columns = _columns({})

    def file(self, user: int, latest: Entry) -> None:
        """A user belongs to the account of their latest job."""
        account = self._number(latest.job.home, latest.job.account.partition("/")[0])
        if self.accounts.get(user) != account:
            self.accounts[user] = account
            self._columns = _columns(self.accounts)

    def ranks(
        self, use: FloatArray, standings: FloatArray, waiting: Mapping[int, Collection[Entry]]
    ) -> tuple[FloatArray, float]:
        """By user, how many others are ahead; and how many there are in all."""
        users, accounts = self._columns
        if not waiting.keys() <= self.accounts.keys():
            strangers = {
                user: self._number(next(iter(jobs)).job.home, "")
                for user, jobs in waiting.items()
                if user not in self.accounts
            }
            users, accounts = _columns(self.accounts | strangers)
        keys = standings[users]
        if len(self._numbers) > 1:  # complex numbers sort as pairs do
            keys = np.bincount(accounts, use[users])[accounts] + 1j * keys
        ranks = np.zeros(len(use))
        ranks[users] = np.sort(keys).searchsorted(keys)
        return ranks, len(users)

    def _number(self, home: int, name: str) -> int:
        return self._numbers.setdefault((home, name), len(self._numbers))


def _columns(accounts: Mapping[int, int]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return np.fromiter(accounts, np.intp), np.fromiter(accounts.values(), np.intp)
