"""Estimates how long a run on actors would take on more cores, from the CPU time that they used.

A run is a series of *stages*, such as its windows. The actors of a stage work at the same time, and
the next stage begins when the last of them is done. So a stage lasts at least as long as its
slowest actor, and at least as long as all its work spread evenly over the cores. The sum of those
times over the stages is the run's *critical path*.

The estimate leaves out the time that messages spend between machines, and the seconds in which Ray
and the actors start, or start again.
"""

from collections.abc import Sequence

from msgspec import Struct, field

CORES = (1, 2, 4, 16, 64)
# To send one report over a socket and to read one takes this much CPU time, as measured on an AMD
# EPYC. A run cannot measure that for itself: if its actors share cores, it would mostly measure
# the switching between them.
SECONDS_PER_EXCHANGE = 0.00001


class CriticalPath(Struct):
    """The running totals of a run's stages."""

    work: float = 0.0
    # This is the path's length on each number of cores in CORES.
    seconds: list[float] = field(default_factory=lambda: [0.0] * len(CORES))

    def add(self, stage: Sequence[float], overhead: float = 0.0) -> None:
        """Adds a stage, from the CPU seconds of each actor's work in it.

        Each of the actors also spends `overhead` seconds, which one process would not spend.
        """
        work = sum(stage)
        longest, total = max(stage) + overhead, work + len(stage) * overhead
        self.work += work
        for index, cores in enumerate(CORES):
            self.seconds[index] += max(longest, total / cores)

    def add_beside(self, seconds: float) -> None:
        """Adds CPU time that nobody waited for, and that one process would not spend."""
        self.seconds = [sofar + seconds / n for sofar, n in zip(self.seconds, CORES, strict=True)]

    def extend(self, later: "CriticalPath") -> None:
        self.work += later.work
        self.seconds = [sum(pair) for pair in zip(self.seconds, later.seconds, strict=True)]

    def as_json(self) -> dict[str, object]:
        by_cores = dict(zip(map(str, CORES), self.seconds, strict=True))
        return {
            "work_seconds": round(self.work, 3),
            "seconds": {cores: round(seconds, 3) for cores, seconds in by_cores.items()},
            "speedup": {cores: round(self.work / s, 2) for cores, s in by_cores.items()},
        }
