"""A protocol's own checks, `always` and `at_end`: what they are shown, and how they are judged.

Only a simulation in one process can see every site's instance. `peers/simulation/checks.py` decides
when the checks are called.
"""

import sys
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass
from reprlib import repr as short_repr
from types import FrameType
from typing import Any

import numpy as np

from .code import UsageError, line_of

CHECKS = ("always", "at_end")


@dataclass(frozen=True)
class Sites:
    """What a protocol's checks are given: the instance at each site that is up and not paused.

    A loop over it gives the instances, and `len` counts them. `sites["a"]` is the instance at a
    site or a service, and `"a" in sites` says whether there is one. `sites[0]` is the first.
    """

    now: float
    """The true time, in seconds. A site's own clock, `site.now`, may be wrong."""
    up: Mapping[str, Any]
    """The instance at each site that is up and not paused, by name."""
    paused: Mapping[str, Any]
    """The instance at each paused site, by name. Its timers wait for the pause to end."""
    down: tuple[str, ...]
    """The names of the sites that have no instance, because they are dead or have yet to start."""
    services: Mapping[str, Any]
    """The instance of each of the protocol's services that is up and not paused, by name."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self.up.values())

    def __len__(self) -> int:
        return len(self.up)

    def __contains__(self, name: object) -> bool:
        return name in self.up or name in self.services

    def __getitem__(self, name: str | int | slice) -> Any:
        if not isinstance(name, str):
            return list(self)[name]
        if name not in self:
            why = "down" if name in self.down else "no site or service that is up"
            why = "paused" if name in self.paused else why
            raise UsageError(f"looked up {name}, which is {why}: test `{name!r} in sites` first")
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        """The instance at a site or service, or `default` if it is down or paused."""
        return self.up.get(name, self.services.get(name, default))

    def keys(self) -> KeysView[str]:
        """The names of the sites that are up and not paused."""
        return self.up.keys()

    def values(self) -> ValuesView[Any]:
        """The instances at those sites."""
        return self.up.values()

    def items(self) -> ItemsView[str, Any]:
        """The name and the instance of each of those sites."""
        return self.up.items()


def breach_of(check: Callable[[Sites], object], sites: Sites) -> tuple[str, str] | None:
    """Call a check. If it does not hold, return its message and the place in the user's code."""
    try:
        answer = check(sites)
    except AssertionError as error:
        # pytest adds lines of detail to the message of an `assert` in a test's file.
        return str(error).partition("\n")[0], line_of(error)
    if answer is None or answer is True:
        return None
    if isinstance(answer, str):
        return (" ".join(answer.splitlines()), _line_of_return(check, sites)) if answer else None
    if not isinstance(answer, bool | np.bool_):
        raise UsageError(
            f"returned {short_repr(answer)} from a check{_line_of_return(check, sites)}: "
            "use assert, or return a bool, a message or None"
        )
    return None if answer else ("", _line_of_return(check, sites))


def _line_of_return(check: Callable[[Sites], object], sites: Sites) -> str:
    """Name the line at which a check returns. A return leaves no traceback, so it is run again."""
    line, before = "", sys.getprofile()

    def look(frame: FrameType, event: str, _: object) -> None:
        nonlocal line
        if event == "return":  # The check itself is the last function to return.
            line = f" (line {frame.f_lineno}, in {frame.f_code.co_name})"

    sys.setprofile(look)
    try:
        check(sites)
    finally:
        sys.setprofile(before)
    return line
