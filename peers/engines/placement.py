"""Where on a Ray cluster each actor goes."""

from typing import Any

import ray

from peers.engines.outcome import EngineError
from peers.plan import Plan


def labels_of(plan: Plan, host: int) -> dict[str, str]:
    sites = plan.grid.sites
    return {k: v for p in plan.groups[host] if p < len(sites) for k, v in sites[p].node_labels}


def node_for(plan: Plan, host: int) -> str:
    """One of the living nodes that have the labels that the host's sites ask for, in turn."""
    wanted = labels_of(plan, host)
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    fitting = [n for n in nodes if n["Alive"] and wanted.items() <= n["Labels"].items()]
    if not fitting:
        name = plan.grid.names[plan.groups[host][0]]
        raise EngineError(f"no living Ray node has the labels {wanted}, which {name} asks for")
    # A head node without CPUs is not meant to do work.
    workers = [n for n in fitting if n["Resources"].get("CPU")] or fitting
    return str(sorted(node["NodeID"] for node in workers)[host % len(workers)])


def on_node(node: str) -> dict[str, Any]:
    """Actor options. It takes no CPU from Ray's books, as it is idle most of the time."""
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}
