"""A request as the kernel sees it: so many equal units, and the nodes that can take them."""

from collections.abc import Iterable


class NodeRange:
    """The nodes of one type, numbered from `first` up to `end`, and how they take one shape.

    Nodes of a lower `rank` are chosen first. An empty node takes `most` units. The CPUs that a job
    takes of a node are rounded up to a multiple of `grain`, such as a core or the whole node.
    `pools` has a bit for each of a node's pools of GPUs that suits the job, and each piece of a
    unit takes `piece` from one of those.
    """

    def __init__(
        self,
        kind: int,
        first: int,
        end: int,
        rank: int,
        most: int,
        grain: int = 1,
        pools: int = 0,
        piece: int = 0,
    ) -> None:
        self.kind, self.first, self.end, self.rank = kind, first, end, rank
        self.most, self.grain, self.pools, self.piece = most, grain, pools, piece


class Shape:
    """`count` units, each of some CPUs, GPUs and memory, and of `pieces` from the pools of GPUs.

    A node takes one unit, or as many as fit if the shape is loose. `ranges` are in order of node.
    """

    def __init__(
        self,
        unit: tuple[int, int, int],
        count: int,
        ranges: Iterable[NodeRange],
        is_loose: bool = False,
        pieces: int = 0,
    ) -> None:
        self.cpus, self.gpus, self.memory = unit
        self.pieces, self.count, self.is_loose = pieces, count, is_loose
        self.ranges = list(ranges)

    @property
    def nodes(self) -> int:
        """How many suit it."""
        return sum([nodes.end - nodes.first for nodes in self.ranges])
