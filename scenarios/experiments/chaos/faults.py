"""Draws the faults of a chaos seed, as the `[[fault]]` tables of a scenario.

Every fault ends, and none goes beyond what peergrid guarantees to survive, so every job must still
get an outcome. Faults begin within `span`. Their lengths are drawn relative to the `lease`, because
races are likeliest when a fault ends at about the same time as a lease. `span` and `lease` are in
seconds. As in draw.py, the number and order of the calls to `random` must not change.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from peergrid.scenarios.spec.loading import Document

# A lease stays safe even if one clock runs this much fast and another this much slow.
MOST_DRIFT = 0.05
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
    """Draw one fault of a peer, of the network, of a site's nodes or of its jobs."""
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
    """Draw what users and operators do. A site that drains or leaves always comes back."""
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
    """Draw faults of the machines on which the sites' journals are kept.

    Several machines may be down or cut off together, but a disk is lost only while all the other
    machines are up.
    """
    drawn: list[tuple[float, float, bool]] = []
    for loss in random.choices(_LOSSES, k=random.choice([0, 0, 1, 3, 6])):
        at = random.uniform(*span)
        at = random.choice([round(at, 3), at // 60 * 60])
        duration = round(lease * random.choice([0.001, 0.3, 0.8, 1.06, 2]), 3) or 0.001
        is_disk = loss["kind"] == "disk"
        clashes = any(
            (is_disk or was_disk) and start <= at + duration and at <= end
            for start, end, was_disk in drawn
        )
        if not clashes:
            drawn.append((at, at + duration + 0.001, is_disk))
            yield loss | {"site": random.choice(sites), "at": at, "duration": duration}


def draw_clock_faults(
    random: Random,
    sites: Sequence[str],
    services: Sequence[str],
    span: tuple[float, float],
    lease: float,
) -> Iterator[Document]:
    """Draw clocks that jump, drift, or do both.

    A jump may be of any size. Each peer gets at most one fault, since two drifts could add up to
    more than `MOST_DRIFT`.
    """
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


def draw_failover(random: Random, lease: float) -> Document:
    """Draw the keys of `[grid]` for a seed that has failover."""
    keys: Document = {"failover": round(lease * random.choice([0, 0.01, 0.1, 0.1, 0.45, 1.1]), 3)}
    return keys | random.choice([{}, {}, {}, {"replicas": 1}, {"replicas": 2}])


def with_outages(
    random: Random,
    faults: Sequence[Document],
    sites: Sequence[str],
    span: tuple[float, float],
    lease: float,
) -> list[Document]:
    """Fit a seed's faults to failover, and add an outage of up to half of the sites.

    Under failover, a site that is down takes its copies of journals with it. So a disk is lost only
    while every site is up.
    """
    kinds: list[Document] = [{}, {"keep_jobs": True}, {"kind": "partition"}]
    outage = random.choice(kinds) | {
        "sites": random.sample(sites, random.randint(1, max(1, len(sites) // 2))),
        "at": round(random.uniform(*span), 3),
        "duration": lease * random.choice([0.3, 1.5, 3]),
    }
    outages = [f for f in faults if f["kind"] in ("kill", "pause", "partition")] + [outage]

    def is_safe(disk: Document) -> bool:
        return not any(
            one["at"] <= disk["at"] + disk["duration"] + 0.001
            and disk["at"] <= one["at"] + one["duration"] + 0.001
            for one in outages
        )

    return [*(fault for fault in faults if fault["kind"] != "disk" or is_safe(fault)), outage]


def draw_checkpoints(random: Random, lease: float) -> Document:
    """Draw the keys of `[scheduler]`, with which a quarter of the seeds have checkpoints."""
    return {"checkpoint": lease * random.choice([0, 0.1, 0.6])} if random.random() < 0.25 else {}


def draw_stated_faults(
    random: Random,
    sites: Sequence[str],
    span: tuple[float, float],
    lease: float,
    is_complete: bool,
    may_silence: bool,
) -> Iterator[Document]:
    """Draw up to three more faults, each for only some of the seeds.

    They are a cut of links, a fault that hits a share of the sites, and a `trace` of recorded
    failures.

    `is_complete` says whether every two sites are linked. Without `may_silence`, no site is killed,
    paused or partitioned.
    """

    def length() -> float:
        return round(lease * random.choice([0.1, 0.8, 1.06, 2]), 3) or 0.001

    def when() -> Document:
        once = {"at": round(random.uniform(*span), 3), "duration": length()}
        until = round(once["at"] + 6 * lease, 3)
        recurring = {"mtbf": 3 * lease, "until": until, "together": random.random() < 0.6}
        return once | random.choice([{}, recurring])

    if random.random() < 0.35 and len(sites) > 1:
        places: list[Document] = [{"share": random.choice([0.3, 0.6, 1])}]
        places += [{"site": random.choice(sites)}]
        places += [{"links": [random.sample(sites, 2)]}] if is_complete else []
        yield {"kind": "cut", **random.choice(places), **when()}
    kinds = ["kill", "kill", "pause", "partition"] if may_silence else ["jobs"]
    if random.random() < 0.2:
        yield {"kind": random.choice(kinds), "share": random.choice([0.3, 0.5, 1]), **when()}
    if random.random() < 0.2:
        rows = []
        for _ in range(random.randint(1, 4)):
            start = round(random.uniform(*span), 3)
            where = {"site": random.choice(sites), "node": random.choice(["x", "y"])}
            rows.append(where | {"start": start, "end": round(start + length(), 3)})
        yield {"kind": random.choice(["nodes", "nodes", kinds[0]]), "trace": rows}
