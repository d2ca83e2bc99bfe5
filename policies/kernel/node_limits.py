"""Limits on how many named nodes some jobs may be on. A node that they share counts once.

A plan over time cannot tell which nodes jobs will share, so it has each such limit as one on as
many CPUs as those nodes could have. This module has the last word when a job is to start.
"""

from collections import Counter, defaultdict

from peergrid.policies.resources import NodeShares
from .entry import Entry
from .node_profile import NodeProfile


class NodeLimits:
    def __init__(self) -> None:
        self._jobs = defaultdict[str | int, Counter[int]](Counter)  # by limit, and then by node

    def count(self, entry: Entry, times: int) -> None:
        """With +1 the job takes its nodes, and with -1 it leaves them."""
        for limit, _ in entry.node_limits:
            jobs = self._jobs[limit.whose]
            for share in entry.shares:
                jobs[share[0]] += times
                if not jobs[share[0]]:
                    del jobs[share[0]]

    def allow(self, entry: Entry, shares: NodeShares) -> bool:
        for limit, binds in entry.node_limits:
            held = self._jobs[limit.whose]
            new = sum(share[0] not in held for share in shares)
            if binds and new and held and len(held) + new > limit.most[0]:
                return False
        return True

    def moved(
        self, entry: Entry, shares: NodeShares, nodes: NodeProfile, now: int, duration: int
    ) -> NodeShares:
        """The same shares, each moved if it can be to a like node that counts already."""
        assert entry.fit
        cluster = entry.fit.cluster
        binding = [(limit, self._jobs[limit.whose]) for limit, binds in entry.node_limits if binds]
        _, held = min(binding, key=lambda pair: pair[0].most[0] - len(pair[1]))
        unused = sorted(held.keys() - {share[0] for share in shares})
        result = []
        for share in shares:
            kind = cluster.type_of[share[0]]
            # Where partitions share CPUs differently, a node with room may still not suit the job.
            may_move = share[0] not in held and not cluster.tallies[kind]
            alike = (node for node in unused if may_move and cluster.type_of[node] == kind)
            elsewhere = ((node, *share[1:]) for node in alike)
            found = next((to for to in elsewhere if nodes.has_room((to,), now, duration)), share)
            if found is not share:
                unused.remove(found[0])
            result.append(found)
        return tuple(sorted(result))
