"""One resource of a site, divided among a tree of accounts.

A top account is called a virtual organization (VO), and the accounts below it are its groups.

Shares are written as the Maui scheduler writes them. In `atlas=15.5, cms=10+, ops=5-`, the first is
a target, the second a floor and the third a ceiling, each in percent. A group's share is a part of
its VO's. The site's `sla` (service level agreement) decides which shares are also hard caps.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import fsum

from msgspec import Struct

TARGET, FLOOR, CEILING = "", "+", "-"
# This account stands for all the accounts that are not listed.
REST = "*"
_TERM = re.compile(r"([^=*]+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*%?\s*([+-]?)\s*%?")


class Share(Struct, frozen=True):
    """One account's share, as the user wrote it."""

    percent: float
    kind: str = TARGET

    @property
    def digits(self) -> str:
        return f"{self.percent:.9f}".rstrip("0").rstrip(".")


# Shares are kept by account, which is a VO or a path such as `atlas/higgs`.
Shares = dict[str, Share]


def account_name(text: str) -> str:
    return "/".join(filter(None, map(str.strip, text.split("/"))))


def parse_shares(text: str) -> Shares:
    """Parse the shares in a text. A bad share raises ValueError with the cause."""
    shares: Shares = {}
    for term in filter(None, map(str.strip, re.split(r"[,;\n]", text))):
        match = _TERM.fullmatch(term)
        if not match or not (name := account_name(match[1])) or not name.isprintable():
            raise ValueError(f"{term!r} is not a share: write like atlas=15.5, cms=10+, ops=5-")
        if float(match[2]) > 100:
            raise ValueError(f"{term!r}: a share is at most 100 percent")
        if name in shares:
            raise ValueError(f"{name!r} has two shares: remove one")
        shares[name] = Share(float(match[2]), match[3])
    return shares


def show_shares(shares: Shares) -> str:
    return ", ".join(f"{name}={share.digits}{share.kind}" for name, share in shares.items())


SLAS = ("none", "fixed", "extensible", "commitment")


class Allowance(Struct, frozen=True, array_like=True):
    """What an account may have during one period. Each amount is a fraction of the site."""

    kind: str
    promised: float
    # The account gets this much when every account wants its full share. It is less than was
    # promised if the shares add up to over 100%.
    entitled: float
    cap: float | None


class Account(Struct, frozen=True, array_like=True):
    """A VO, or one of its groups."""

    name: str
    # The usual allowance comes first, and then one for each period of the agreement.
    allowances: tuple[Allowance, ...]


class Division(Struct, frozen=True, array_like=True, cache_hash=True):
    """The accounts among which one resource is divided."""

    # This is the site's total of the resource, in slots or bytes. Bandwidth has no total, since
    # each link is shared out separately.
    whole: int
    accounts: tuple[Account, ...]

    @classmethod
    def of(cls, whole: int, periods: Sequence[Shares], sla: str, burst: float = 1) -> "Division":
        """Divide `whole` among the accounts, for each period.

        `periods` has the usual shares, and then the shares of each period. Every item lists the
        same accounts.
        """
        each = [dict(_allowances(shares, "", 1, 1, sla, burst)) for shares in periods]
        return cls(whole, tuple(Account(name, tuple(of[name] for of in each)) for name in each[0]))

    def amount(self, fraction: float) -> int:
        # In binary, 29% of 100 comes to a little under 29.
        return int(self.whole * fraction + 1e-6)

    def charged(self, path: str) -> tuple[Account, ...]:
        """The accounts that a job of this VO and group counts against, from the top down."""
        return _charged(self, path)


@lru_cache(maxsize=4096)
def _charged(division: Division, path: str) -> tuple[Account, ...]:
    by_name = {account.name: account for account in division.accounts}
    charged, above = [], ""
    for step in [*path.split("/"), REST]:
        if account := by_name.get(above + step) or by_name.get(above + REST):
            charged.append(account)
        if above + step not in by_name:
            break
        above += f"{step}/"
    return tuple(charged)


def _allowances(
    shares: Shares, above: str, promised: float, entitled: float, sla: str, burst: float
) -> Iterator[tuple[str, Allowance]]:
    level = {
        name: share
        for name, share in shares.items()
        if name.startswith(above) and "/" not in name.removeprefix(above)
    }
    if not level:
        return
    total = fsum(share.percent for share in level.values())
    for name, share in (level | {above + REST: Share(max(0.0, 100 - total))}).items():
        own = promised * share.percent / 100, entitled * share.percent / max(total, 100)
        yield name, Allowance(share.kind, *own, _cap(own[0], share.kind, sla, burst))
        yield from _allowances(shares, f"{name}/", *own, sla, burst)


def _cap(promised: float, kind: str, sla: str, burst: float) -> float | None:
    if sla == "none" or kind == FLOOR:
        return None
    if sla == "fixed" or kind == CEILING:
        return promised
    return min(1.0, promised * burst) if sla == "commitment" else None
