"""What every engine gives back: records and progress during a run, and an outcome at its end."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .critical_path import CriticalPath

# An engine calls this with packed rows. The rows of each peer come in order. If the run is traced,
# it calls a second one with each batch of the trace.
Keep = Callable[[bytes], None]
# An engine calls this with the number of jobs that have an outcome so far.
Progress = Callable[[int], None]
# This is a function and its arguments, for an engine's actor to call.
Call = tuple[Callable[..., Any], tuple[Any, ...]]


class Watcher(ABC):
    """A `Progress` that also follows the run's records and its clock, and may hold the run back."""

    def __call__(self, done: int) -> None:  # noqa: B027
        """Does nothing, since the records say which jobs are done."""

    @abstractmethod
    def see(self, packed: bytes) -> None:
        """Takes new rows, as `Keep` does."""

    @abstractmethod
    def reach(self, now: int) -> int:
        """Hears that all before `now` has happened, and returns when it next wants to hear so."""


class EngineError(Exception):
    """A run could not go on, through no fault of the scenario."""


class Traffic(msgspec.Struct, frozen=True):
    """Counts of the messages of a run."""

    # This counts the messages that were sent, by their kind.
    sent: dict[str, int] = msgspec.field(default_factory=dict)
    # If the grid sets a `service_time`, this counts how many messages each peer has served.
    served: dict[int, int] = msgspec.field(default_factory=dict)
    # This has the bytes of the messages of a user's protocol that were sent, by their kind.
    own_bytes: dict[str, int] = msgspec.field(default_factory=dict)

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            dict(Counter(self.sent) + Counter(other.sent)),
            dict(Counter(self.served) + Counter(other.served)),
            dict(Counter(self.own_bytes) + Counter(other.own_bytes)),
        )


@dataclass
class Actor:
    """One Ray actor of a run: its peers, and where it ran."""

    peers: list[int]
    node: str = ""
    # This has the id of each process that the actor has had.
    pids: list[int] = field(default_factory=list)


@dataclass
class Outcome:
    """What an engine knows of a finished run, besides its records."""

    end: int  # Records after this time do not count.
    traffic: Traffic
    actors: list[Actor] = field(default_factory=list)
    actor_calls: int = 0
    real_kills: int = 0  # processes that were really ended, as a fault ordered
    unplanned_deaths: int = 0  # processes that died though no fault ordered it
    path: CriticalPath | None = None  # how long the run would take on more cores
    lag: dict[str, float] | None = None  # how late events ran in real time, in seconds
    notices: list[str] = field(default_factory=list)
    checked: Sequence[str] = ()  # These of the protocol's own checks were called.
    breaches: list[str] = field(default_factory=list)  # This says how they failed, if they did.
