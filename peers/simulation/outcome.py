"""What every engine gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .counters import Traffic

Keep = Callable[[bytes], None]  # called with packed records, each peer's in order
Progress = Callable[[int], None]  # called with the number of jobs that have an outcome


class EngineError(Exception):
    """A run could not go on, through no fault of the scenario."""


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
