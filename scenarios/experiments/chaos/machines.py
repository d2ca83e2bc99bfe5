"""Faults of what is under the peers: nodes, disks and clocks, within what is promised of each."""

from collections.abc import Iterator, Sequence
from random import Random

from peergrid.scenarios.spec.overrides import Document

MOST_DRIFT = 0.05  # two clocks that are this far out, each its own way, still keep a lease safe
_LOSSES: tuple[Document, ...] = (
    {"kind": "disk", "mode": "lost"},
    {"kind": "disk", "mode": "torn"},
    {"kind": "kill", "node": True},
    {"kind": "partition", "node": True},
    {"kind": "partition", "node": True},
)


def draw_node_faults(
    random: Random, sites: Sequence[str], span: tuple[float, float], lease: float
) -> Iterator[Document]:
    """Nodes may be away together. A disk is lost only while all the other nodes are up."""
    drawn: list[tuple[float, float, bool]] = []
    for loss in random.choices(_LOSSES, k=random.choice([0, 0, 1, 3, 6])):
        at = random.uniform(*span)
        at = random.choice([round(at, 3), at // 60 * 60])
        duration = round(lease * random.choice([0.001, 0.3, 0.8, 1.06, 2]), 3) or 0.001
        is_disk = loss["kind"] == "disk"
        meanwhile = [was_disk for a, z, was_disk in drawn if a <= at + duration and at <= z]
        if not (any(meanwhile) or (meanwhile and is_disk)):
            drawn.append((at, at + duration + 0.001, is_disk))
            yield loss | {"site": random.choice(sites), "at": at, "duration": duration}


def draw_clock_faults(
    random: Random,
    sites: Sequence[str],
    services: Sequence[str],
    span: tuple[float, float],
    lease: float,
) -> Iterator[Document]:
    """Steps may be of any size. Each peer drifts at most once, since drifts add up."""
    peers = [*sites, *services]
    for peer in random.sample(peers, min(len(peers), random.choice([0, 0, 1, 3]))):
        at = random.choice([0, round(random.uniform(*span), 3)])
        fault = {
            "kind": "clock",
            "site": peer,
            "at": at,
            "duration": lease * random.choice([1, 20]),
        }
        step = {"offset": lease * random.choice([-3, -0.2, 0.01, 0.6, 1.5, 10])}
        drift = {"drift": random.choice([-MOST_DRIFT, MOST_DRIFT])}
        yield fault | random.choice([step, drift, step | drift])
