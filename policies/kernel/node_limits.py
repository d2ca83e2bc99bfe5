"""Enforces limits on how many named nodes a set of jobs may use. A shared node counts once.

A plan over time cannot tell which nodes jobs will share, so it treats a limit of n nodes as a limit
on the CPUs that n nodes could have. This module makes the exact check when a job is about to start.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection

from peergrid.policies.model.nodes.cluster import Cluster
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.shares.agreement import Limit
from .entry import Entry
from .node_profile import NodeProfile


class NodeLimits:
    """How many running jobs are on each node, under each limit on nodes."""

    __slots__ = ("_jobs",)

    def __init__(self) -> None:
        # The counts are kept by limit, and then by node.
        self._jobs: defaultdict[str | int, Counter[int]] = defaultdict(Counter)

    def count(self, entry: Entry, times: int) -> None:
        """With +1 the job takes its nodes, and with -1 it leaves them."""
        for limit, _ in _on_nodes(entry):
            jobs = self._jobs[limit.whose]
            for share in entry.shares:
                jobs[share[0]] += times
                if not jobs[share[0]]:
                    del jobs[share[0]]

    def choose(
        self, entry: Entry, nodes: NodeProfile, now: int, duration: int
    ) -> NodeShares | None:
        """Return the shares of nodes on which the job can start now.

        Return an empty tuple if there is no room, and None if a limit on nodes forbids the start.
        """
        assert entry.fit
        if entry.is_pinned:
            shares = entry.shares if nodes.has_room(entry.shares, now, duration) else ()
        else:
            shares = nodes.choose(entry.fit.shapes, now, duration, False)
        if (full := self._passed(entry, shares)) is None:
            return shares
        if entry.is_pinned:
            return None
        shares = _moved(shares, full, entry.fit.cluster, nodes, now, duration)
        return shares if self._passed(entry, shares) is None else None

    def _passed(self, entry: Entry, shares: NodeShares) -> Collection[int] | None:
        """Find the first limit that the shares would exceed, and return the nodes in use under it.

        Return None if the shares exceed no limit.
        """
        for limit, binds in _on_nodes(entry):
            held = self._jobs[limit.whose]
            new = len([share for share in shares if share[0] not in held])
            if binds and new and held and len(held) + new > limit.most[0]:
                return held
        return None


def _on_nodes(entry: Entry) -> list[tuple[Limit, bool]]:
    """Return the job's limits on nodes. The rest of `node_limits` are on CPUs, and are planned."""
    return [(limit, binds) for limit, binds in entry.node_limits if limit.what == "nodes"]


def _moved(
    shares: NodeShares,
    held: Collection[int],
    cluster: Cluster,
    nodes: NodeProfile,
    now: int,
    duration: int,
) -> NodeShares:
    """Move each share, if possible, to a node of the same type that is already in `held`."""
    unused, firsts = sorted(set(held) - {share[0] for share in shares}), cluster.first_nodes
    moved = []
    for share in shares:
        kind = bisect(firsts, share[0]) - 1
        # Where partitions share CPUs differently, a node with room may still not suit the job.
        for node in () if share[0] in held or cluster.tallies[kind] else unused:
            there = (node, *share[1:])
            if firsts[kind] <= node < firsts[kind + 1] and nodes.has_room((there,), now, duration):
                moved.append(there)
                unused.remove(node)
                break
        else:
            moved.append(share)
    return tuple(sorted(moved))
