"""One resource of a site, divided among accounts: VOs, their groups, and so on down."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import fsum

from msgspec import Struct

from .syntax import CEILING, FLOOR, REST, Share, Shares

SLAS = ("none", "fixed", "extensible", "commitment")


class Allowance(Struct, frozen=True, array_like=True):
    """Each is a fraction of the whole site."""

    kind: str
    promised: float
    entitled: float  # when all want theirs: less than was promised, if shares are over-subscribed
    cap: float | None


class Account(Struct, frozen=True, array_like=True):
    name: str
    allowances: tuple[Allowance, ...]  # the standing one, and then one for each period


class Division(Struct, frozen=True, array_like=True, cache_hash=True):
    whole: int  # slots or bytes; bandwidth is shared link by link, and has none
    accounts: tuple[Account, ...]

    @classmethod
    def of(cls, whole: int, periods: Sequence[Shares], sla: str, burst: float = 1) -> "Division":
        """Each of the periods, of which the first is the standing one, lists the same names."""
        each = [dict(_allowances(shares, "", 1, 1, sla, burst)) for shares in periods]
        return cls(whole, tuple(Account(name, tuple(of[name] for of in each)) for name in each[0]))

    def amount(self, fraction: float) -> int:
        return int(self.whole * fraction + 1e-6)  # 29% of 100 is not quite 29 in binary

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
