"""Which node each live peer should be on.

A site starts where its journal is, if that still counts, since it has a vote among the copies.
It moves later, and only while it is idle: to a node that it is pinned to, or to a less crowded one.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from peergrid.peers.journal.holder import Standing
from peergrid.peers.ray.placement import Nodes, fitting


def with_a_vote(own: Mapping[str, Standing], copies: Collection[Standing]) -> list[str]:
    """Of the nodes on which a site has had its journal, those where it is still a member."""
    if not own:
        return []
    furthest = max([*own.values(), *copies], key=lambda standing: standing.position)
    return [node for node in own if any(own[node].name in voters for voters in furthest.voters)]


def first_node(
    nodes: Nodes, labels: dict[str, str], load: Counter[str], among: Collection[str]
) -> str:
    """With no node that has its labels, any other stands in."""
    usable = {node: nodes[node] for node in among} or nodes
    return min(fitting(usable, labels) or fitting(usable, {}), key=load.__getitem__)


def better_node(nodes: Nodes, labels: dict[str, str], load: Counter[str], now: str) -> str | None:
    suitable = fitting(nodes, labels)
    best = min(suitable, key=load.__getitem__, default=None)
    return best if best and (now not in suitable or load[now] > load[best] + 1) else None
