"""Shares as Maui writes them: `atlas=15.5, cms=10+, ops=5-` is a target, a floor and a ceiling."""

import re

from msgspec import Struct

TARGET, FLOOR, CEILING = "", "+", "-"
REST = "*"  # the account of all who are not listed
_TERM = re.compile(r"([^=*]+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*%?\s*([+-]?)\s*%?")


class Share(Struct, frozen=True):
    percent: float
    kind: str = TARGET

    @property
    def digits(self) -> str:
        return f"{self.percent:.9f}".rstrip("0").rstrip(".")


Shares = dict[str, Share]  # by account: a VO, or a path such as `atlas/higgs`


def account_name(text: str) -> str:
    return "/".join(filter(None, map(str.strip, text.split("/"))))


def parse_shares(text: str) -> Shares:
    """Raises ValueError with the cause."""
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
