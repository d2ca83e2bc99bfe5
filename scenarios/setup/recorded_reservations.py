"""Fits a site's recorded reservations in beside the ones that its scenario states.

Slurm lets reservations overlap, as when maintenance covers the nodes of a course. In the scheduler
a node is in only one reservation at a time. So each reservation gets only the nodes that the
earlier ones in the list have not taken.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from peergrid.policies.model.nodes.cluster import Cluster
from peergrid.policies.model.timebase import from_seconds
from peergrid.policies.scheduler.rules import Reservation, Window
from peergrid.scenarios.readers.hardware.database import RecordedReservation
from .expanded import ExpandedSite
from .recorded import queue_of


def with_recorded(
    stated: Sequence[Reservation], site: ExpandedSite, cluster: Cluster, names: Sequence[str]
) -> list[Reservation]:
    numbers = {name: number for number, name in enumerate(names)}
    reservations = list(stated)
    for one in site.reservations:
        for window, nodes in list(_pieces(one, reservations, cluster, numbers)):
            slots = sum(cluster.slots_by_node[node] for node in nodes)
            reservations.append(Reservation(queue_of(one.name, site), window, slots, nodes))
    return reservations


def _pieces(
    one: RecordedReservation,
    earlier: Sequence[Reservation],
    cluster: Cluster,
    numbers: dict[str, int],
) -> Iterator[tuple[Window, tuple[int, ...]]]:
    """Yield the reservation's nodes for each span in which the earlier ones do not change."""
    since, until = from_seconds(one.start), from_seconds(one.end or 0)
    others = [(*span, other) for other in earlier for span in other.window.spans(since, until)]
    edges = {time for start, end, _ in others for time in (start, end) if since < time < until}
    named = sorted(numbers[name] for name in one.nodes if name in numbers)
    anywhere = sorted(numbers.values(), key=lambda node: cluster.ranks[cluster.type_of[node]])
    last, last_nodes = Window(since, 0), tuple[int, ...]()
    for start, end in pairwise(sorted({since, until, *edges})):
        taken = {node for a, b, other in others if a <= start < b for node in other.nodes}
        if one.nodes:
            nodes = tuple(node for node in _enough(named, one.cpus, cluster) if node not in taken)
        else:
            nodes = _enough([node for node in anywhere if node not in taken], one.cpus, cluster)
        if nodes != last_nodes:
            if last_nodes:
                yield last, last_nodes
            last, last_nodes = Window(start, 0), nodes
        last = Window(last.at, end - last.at)
    if last_nodes:
        yield last, last_nodes


def _enough(nodes: Sequence[int], cpus: int, cluster: Cluster) -> tuple[int, ...]:
    """Return the first nodes that have that many CPUs together, or all of them if `cpus` is 0.

    Slurm can reserve some cores of a node, but the scheduler reserves only whole nodes.
    """
    total = 0
    for count, node in enumerate(nodes, 1):
        total += cluster.types[cluster.type_of[node]].cpus
        if 0 < cpus <= total:
            return tuple(nodes[:count])
    return tuple(nodes)
