"""A job as schedulers see it. Its true run time is known only to the executor."""

from typing import Any

from msgspec import Struct

Attributes = tuple[tuple[str, str], ...]


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """What only some jobs state, and only some sites heed."""

    user: str = ""
    queue: str = ""
    priority: float = 0.0
    preemptible: bool = True
    requirements: str = ""
    rank: str = ""
    not_before: int = 0
    after: tuple[int, ...] = ()
    is_parent: bool = False
    max_cpus: int = 0  # if it can grow beyond its `cpus`
    serial: float = 0.0  # the share of its work that more CPUs do not speed up
    done: int = 0  # in checkpoints, which its estimate no longer includes


PLAIN = Terms()


def speed_up(cpus: Any, serial: float) -> Any:
    """Amdahl's law, for a number of CPUs or a column of them."""
    return 1 / (serial + (1 - serial) / cpus)


class Job(Struct, frozen=True, array_like=True, gc=False):
    id: int  # unique in the grid
    home: int
    submit: int
    cpus: int
    estimate: int  # also its time limit
    speed: float = 1.0  # of the machine that the estimate is for
    memory: int = 0  # bytes, over all its nodes
    disk: int = 0
    input: int = 0
    output: int = 0
    requires: Attributes = ()
    user: int = 0  # unique in the grid; 0 if not known
    terms: Terms | None = None
