"""Where on a Ray cluster each actor goes."""

from typing import Any

import ray

from peergrid.peers.plan import Plan
from .outcome import EngineError


def labels_of(plan: Plan, host: int) -> dict[str, str]:
    sites = plan.grid.sites
    return {k: v for p in plan.groups[host] if p < len(sites) for k, v in sites[p].node_labels}


def node_for(plan: Plan, host: int) -> str:
    return node_with(labels_of(plan, host), plan.grid.names[plan.groups[host][0]], turn=host)


def living_nodes() -> dict[str, dict[str, Any]]:
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node for node in nodes if node["Alive"]}


def address_of(node: str) -> str:
    """Where Ray itself listens on that node, which is loopback under the private Ray."""
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return next(str(one["NodeManagerAddress"]) for one in nodes if one["NodeID"] == node)


def node_with(wanted: dict[str, str], name: str, turn: int, hostname: str | None = None) -> str:
    """One of the living nodes that have the labels that a peer asks for, in turn."""
    fitting = [n for n in living_nodes().values() if wanted.items() <= n["Labels"].items()]
    if not fitting:
        raise EngineError(f"no living Ray node has the labels {wanted}, which {name} asks for")
    fitting = [n for n in fitting if hostname in (None, n["NodeManagerHostname"])]
    if not fitting:
        raise EngineError(f"the journal of {name} is on {hostname}, which has no Ray node for it")
    # A head node without CPUs is not meant to do work.
    workers = [n for n in fitting if n["Resources"].get("CPU")] or fitting
    return str(sorted(node["NodeID"] for node in workers)[turn % len(workers)])


def on_node(node: str) -> dict[str, Any]:
    """Actor options. It takes no CPU from Ray's books, as it is idle most of the time."""
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}
