"""A request as the kernel sees it: so many equal units, and the nodes that can take them."""

from array import array
from collections.abc import Iterable, Sequence


class NodeRange:
    """The nodes of one type, numbered from `first` up to `end`, and how they take one shape.

    Nodes of a lower `rank` are chosen first. An empty node takes `most` units, each of so many
    `cpus` and so much `memory`.
    """

    def __init__(
        self, kind: int, first: int, end: int, rank: int, most: int, cpus: int, memory: int
    ) -> None:
        self.kind, self.first, self.end, self.rank = kind, first, end, rank
        self.most, self.cpus, self.memory = most, cpus, memory
        self.grain = self.memory_grain = 1
        self.pools = self.tally = 0

    def round_up(self, grain: int, memory_grain: int) -> None:
        """Make a job take a node's CPUs and memory in these multiples, such as whole cores."""
        self.grain, self.memory_grain = grain, memory_grain

    def use_pools(self, sizes: Sequence[int]) -> None:
        """Set how many parts of a GPU one piece takes in each pool. A 0 rules the pool out."""
        self.pools, self.sizes = len(sizes), array("q", sizes)

    def use_tally(self, place: int, untouched: Sequence[int]) -> None:
        """Also count the job's CPUs in its partition's tally, which is at `place` in a step.

        `untouched` gives, for each place in a step, an amount that must be free there although the
        job takes none of it.
        """
        self.tally, self.untouched = place, array("q", untouched)

    def cpus_for(self, units: int) -> int:
        return _rounded_up(units * self.cpus, self.grain)

    def memory_for(self, units: int) -> int:
        return _rounded_up(units * self.memory, self.memory_grain)


class Shape:
    """A request for `count` equal units, each with `gpus` whole GPUs and `pieces` from pools.

    A node takes one unit, or as many as fit if the shape is loose. `ranges` are in order of node.
    """

    def __init__(
        self,
        count: int,
        ranges: Iterable[NodeRange],
        gpus: int = 0,
        pieces: int = 0,
        is_loose: bool = False,
        spreads_load: bool = False,
    ) -> None:
        self.count, self.gpus, self.pieces, self.is_loose = count, gpus, pieces, is_loose
        self.spreads_load = spreads_load  # It takes the emptiest nodes, and not the fullest.
        self.ranges = list(ranges)
        # Only CPUs, whole GPUs and memory decide whether it fits.
        self.is_plain = not (pieces or sum([nodes.tally for nodes in self.ranges]))

    @property
    def nodes(self) -> int:
        """The number of nodes that can take a unit of this shape."""
        return sum([nodes.end - nodes.first for nodes in self.ranges])


def _rounded_up(amount: int, grain: int) -> int:
    if grain == 1:
        return amount
    return grain if amount <= grain else amount + -amount % grain
