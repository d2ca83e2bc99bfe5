"""What a chaos seed draws. Jobs, leases and faults last about as long, so that they collide."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.policies.scheduler.order import ORDERS
from peergrid.scenarios.spec.overrides import Document
from peergrid.scenarios.spec.schema import KINDS
from .agreements import add_agreements
from .batch import add_accounts, draw_job_terms, draw_rules, draw_site_terms
from .hardware import add_hardware

SPAN = 3600  # seconds in which jobs are submitted
_POLICIES = [name for name, protocol in PROTOCOLS.items() if not protocol.pools_machines]


def draw_scenario(random: Random, seed: int) -> Document:
    sites = [_site(random, number) for number in range(random.randint(2, 6))]
    if seed % 3 == 0:
        _make_batch_systems(random, sites)
    scenario = {
        "seed": seed,
        "grid": {
            "policy": random.choice([*_POLICIES, "sender", "late"]),
            "threshold": random.choice([0, 10, 60]),
            "fanout": random.choice([0, 0, 1, 2]),
            "interval": random.choice([30, 120, 300]),
            "hold": random.choice([300, 1800]),
            "data_aware": random.random() < 0.8,
            "partners": random.choice(["graph", "graph", "graph", "directory"]),
            "discovery": random.choice(["push", "pull", "push-pull"]),
            "selector": random.choice(list(SELECTORS)),
            "branching": 2,
            "reoffer": random.choice([60, 300, None]),
            "service_time": random.choice([0, 0, 0.01]),
            "lease": random.choice([180, 300, 900]),
            "max_replans": random.choice([0, 2, 4, 20]),
        },
        "topology": {"kind": random.choice(KINDS), "degree": 2},
        "network": {"latency": random.choice([0.001, 0.05, 1, 5])},
        "workload": {"data_per_cpu_second": random.choice([0, 0, 1e3, 1e5]), "daily_cycle": False},
        "site": sites,
    }
    if seed % 4 == 1:
        add_agreements(random, scenario)
    if seed % 5 == 3:
        add_hardware(random, scenario)
    if seed % 7 in (2, 5):  # at a cluster, a job that has started outlasts its lease
        for site in random.sample(sites, random.randint(1, len(sites))):
            site["backend"] = "slurm"
    if seed % 11 in (1, 3, 6, 9):
        add_accounts(random, sites)
    return scenario


def _make_batch_systems(random: Random, sites: list[Document]) -> None:
    for site in sites:
        if random.random() < 0.8:
            site["scheduler"] |= draw_rules(random, site["nodes"])
        site |= draw_site_terms(random)
        if workload := site.get("workload"):
            workload |= draw_job_terms(random, workload["model"])


def _site(random: Random, number: int) -> Document:
    nodes = random.choice([0, 1, 2, 4, 8, 16] if number else [2, 4, 8])
    site: Document = {
        "name": f"s{number}",
        "nodes": nodes,
        "cpus_per_node": random.choice([1, 1, 2]),
        "speed": random.choice([1, 1, 0.5, 1.7]),
        "scheduler": {
            "order": random.choice(list(ORDERS)),
            "backfill": random.choice(["none", "easy", "conservative"]),
            "ageing": random.choice([300, None]),
            "allocate": random.choice(["nodes", "cpus"]),
        },
    }
    kind = random.choice(["lublin", "lublin", "bag", "none"] if number else ["lublin", "bag"])
    if kind == "lublin":
        width = random.choice([max(nodes, 1), 8])
        site["workload"] = {
            "model": "lublin",
            "jobs": random.randint(5, 40),
            "duration": SPAN,
            "nodes": width,
            "mean_work": random.choice([100, 400]) * width,
            "estimates": random.choice(["exact", "inflated"]),
        }
    elif kind == "bag":  # round times, so that faults meet exact starts and ends
        site["workload"] = {
            "model": "bag",
            "jobs": random.randint(3, 30),
            "runtime": random.choice([60, 300, 600]),
            "estimate": random.choice([300, 600, 1200]),
            "cpus": random.choice([1, 2, 4]),
            "at": 60 * random.randrange(30),
        }
    return site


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
