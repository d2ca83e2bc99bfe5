"""What a chaos seed draws. Jobs, leases and faults last about as long, so that they collide."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from peergrid.scenarios.spec.loading import Document

MOST_DRIFT = 0.05  # two clocks that are this far out, each its own way, still keep a lease safe
_LOSSES: tuple[Document, ...] = (
    {"kind": "disk", "mode": "lost"},
    {"kind": "disk", "mode": "torn"},
    {"kind": "kill", "node": True},
    {"kind": "partition", "node": True},
    {"kind": "partition", "node": True},
)


def draw_fault(
    random: Random, sites: list[str], services: list[str], span: tuple[float, float], lease: float
) -> Document:
    """It begins within the span, and it ends."""
    peers = [*sites, *services]
    at = random.uniform(*span)
    kind = random.choice(["kill"] * 3 + ["partition"] * 2 + ["pause", "loss", "nodes", "jobs"])
    fault: dict[str, Any] = {
        "kind": kind,
        "at": random.choice([round(at, 3), at // 60 * 60]),
        "duration": round(lease * random.choice([0.001, 0.1, 0.5, 0.8, 1, 1.06, 1.2, 2, 4]), 3)
        or 0.001,
    }
    if kind == "partition":
        cut = random.sample(peers, random.randint(1, max(1, len(peers) // 2)))
        return fault | {"sites": cut, "one_way": random.random() < 0.4}
    if kind == "loss":
        return fault | {
            "duration": lease * random.choice([1, 4, 10]),
            "rate": random.choice([0, 0.1, 0.3, 0.6]),
            "duplicates": random.choice([0.1, 0.5]),
            "delay": lease * random.choice([0, 0.01, 0.3, 1.5]),
        }
    if kind == "nodes":
        return fault | {"site": random.choice(sites), "share": random.choice([0.25, 0.5, 1])}
    if kind == "jobs":
        mode = random.choice(["crash", "hang"])
        return fault | {"site": random.choice(sites), "rate": random.choice([0.3, 1]), "mode": mode}
    if kind == "kill":
        fault |= {"keep_jobs": random.random() < 0.4, "after_save": random.random() < 0.4}
    return fault | {"site": random.choice(peers)}


def draw_operations(
    random: Random, sites: Sequence[str], span: tuple[float, float], lease: float
) -> Iterator[Document]:
    """What users and operators do. A site that drains or leaves comes back."""
    for kind in random.choices(
        ["cancel", "cancel", "drain", "leave", "join"], k=random.randint(0, 4)
    ):
        at = random.uniform(*span)
        operation = {"kind": kind, "site": random.choice(sites)}
        if kind == "cancel":
            operation["rate"] = random.choice(["20%", "50%", "100%"])
        elif kind != "join":
            operation["duration"] = f"{lease * random.choice([0.01, 0.5, 1.06, 4]):.3f}s"
        yield operation | {"at": random.choice([round(at, 3), at // 60 * 60])}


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
