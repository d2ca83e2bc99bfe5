"""A job as schedulers see it. Its true run time is known only to the executor."""

from msgspec import Struct

Attributes = tuple[tuple[str, str], ...]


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
