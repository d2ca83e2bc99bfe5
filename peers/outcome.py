"""What every engine gives back."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

Keep = Callable[[bytes], None]  # called with packed records, each peer's in order
Progress = Callable[[int], None]  # called with the number of jobs that have an outcome


class EngineError(Exception):
    """A run could not go on, through no fault of the scenario."""


class Traffic(msgspec.Struct, frozen=True):
    sent: dict[str, int] = msgspec.field(default_factory=dict)  # by kind
    served: dict[int, int] = msgspec.field(
        default_factory=dict
    )  # by peer, where there is a service time

    def __add__(self, other: "Traffic") -> "Traffic":
        sent, served = Counter(self.sent), Counter(self.served)
        return Traffic(dict(sent + Counter(other.sent)), dict(served + Counter(other.served)))


@dataclass
class Actor:
    peers: list[int]
    node: str = ""
    pids: list[int] = field(default_factory=list)  # one for each incarnation


@dataclass
class Outcome:
    end: int  # later records do not count
    traffic: Traffic
    actors: list[Actor] = field(default_factory=list)
    actor_calls: int = 0
    real_kills: int = 0
    unplanned_deaths: int = 0
    lag: dict[str, float] | None = None
    notices: list[str] = field(default_factory=list)
