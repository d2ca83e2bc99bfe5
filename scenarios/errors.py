"""The two ways in which a command fails, and help with misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches

_NAMES_SHOWN = 12


class InputError(ValueError):
    """A scenario, workload or option is wrong. The message says where, why, and what to do."""


class RunError(RuntimeError):
    """A run could not finish, or broke a guarantee."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    names = list(known)
    by_lower = {known_name.lower(): known_name for known_name in names}
    if nearest := get_close_matches(str(name).lower(), by_lower, n=1):
        return f"unknown {what} {name!r}: did you mean {by_lower[nearest[0]]!r}?"
    if not names:
        return f"unknown {what} {name!r}: there are none"
    return f"unknown {what} {name!r}: choose from {some(names)}"


def some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _NAMES_SHOWN:,} more" if len(listed) > _NAMES_SHOWN else ""
    return ", ".join(listed[:_NAMES_SHOWN]) + more
