"""Chooses the Ray node for each actor, and kills nodes of a test cluster when a fault says so.

A *host* of a plan is not a machine. It is an actor that simulates a group of the grid's peers.
"""

import errno
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import psutil
import ray
from ray.exceptions import RayError

from peergrid.peers.faults import NODE_KILL
from peergrid.peers.outcome import EngineError
from peergrid.peers.plan import Plan
from .node_check import check_nodes

# With these options, Ray restarts an actor and repeats its calls without limit. The last one stops
# Ray from keeping a record of each call.
LASTING = {"max_restarts": -1, "max_task_retries": -1, "enable_task_events": False}
Nodes = dict[str, dict[str, Any]]  # what Ray knows of each node, by the node's id
LABEL = "peergrid-test-cluster"  # Only nodes with this label may be killed.
KILL_SECONDS = 60


def labels_of(plan: Plan, host: int) -> dict[str, str]:
    """Returns the labels that a Ray node must have to run the sites that this host simulates."""
    sites = plan.grid.sites
    return {k: v for p in plan.groups[host] if p < len(sites) for k, v in sites[p].node_labels}


def node_for(plan: Plan, host: int, has_moved: bool = False) -> str:
    """Chooses the Ray node on which a host's actor runs.

    A simulated site runs nothing real, so if its node is lost and no other has its labels, any node
    will do.
    """
    labels = labels_of(plan, host)
    if has_moved and not fitting(living_nodes(), labels):
        labels = {}
    return checked(node_with(labels, plan.grid.names[plan.groups[host][0]], turn=host))


def checked(node: str) -> str:
    """Returns a node once its software has passed, since it may have joined after the run began."""
    check_nodes({one: facts for one, facts in living_nodes().items() if one == node})
    return node


def living_nodes() -> Nodes:
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node for node in nodes if node["Alive"]}


def address_of(node: str) -> str:
    """Where Ray itself listens on that node, which is loopback under the private Ray."""
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return next(str(one["NodeManagerAddress"]) for one in nodes if one["NodeID"] == node)


def cores_of(node: str) -> float:
    """How many CPUs Ray counts on that node, or 0 if the node has been lost."""
    return float(living_nodes().get(node, {"Resources": {}})["Resources"].get("CPU", 0))


def head_among(nodes: Nodes) -> str:
    return min(nodes, key=lambda node: "node:__internal_head__" not in nodes[node]["Resources"])


def fitting(nodes: Nodes, wanted: dict[str, str]) -> list[str]:
    """The nodes that have these labels. One without CPUs is used only if there is no other."""
    labelled = sorted(node for node in nodes if wanted.items() <= nodes[node]["Labels"].items())
    return [node for node in labelled if nodes[node]["Resources"].get("CPU")] or labelled


def node_with(wanted: dict[str, str], name: str, turn: int) -> str:
    """Chooses among the nodes that have these labels, so that successive `turn`s spread out.

    If there is no such node, the error names the site `name`.
    """
    if not (nodes := fitting(living_nodes(), wanted)):
        raise EngineError(f"no living Ray node has the labels {wanted}, which {name} asks for")
    return nodes[turn % len(nodes)]


def on_node(node: str) -> dict[str, Any]:
    """The options that pin an actor to a node. It reserves no CPU, since it is mostly idle."""
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


def call_on_host(host: str, function: Callable[..., None], *arguments: object) -> None:
    """Calls a function on the machine with this host name.

    Raises OSError if the function raises it, or if that machine has no living Ray node.
    """
    nodes = [node for node, facts in living_nodes().items() if facts["NodeManagerHostname"] == host]
    try:
        if nodes:
            ray.get(ray.remote(function).options(**on_node(nodes[0])).remote(*arguments))
            return
    except RayError as error:
        if isinstance(cause := getattr(error, "cause", None), OSError):
            raise cause from None
    raise OSError(errno.EHOSTUNREACH, f"{host} cannot be reached")


class NodeKills:
    """Really ends a site's Ray node when a fault says so, but only on a cluster made for tests."""

    def __init__(self, plan: Plan) -> None:
        faults = (fault for fault in plan.faults if fault.kind == NODE_KILL)
        self.coming = deque(sorted((fault.start, fault.peers[0]) for fault in faults))
        self._groups = plan.groups
        self._killed: set[str] = set()

    def strike(self, now: int, nodes_of_hosts: Sequence[str]) -> None:
        while self.coming and self.coming[0][0] <= now:
            site = self.coming.popleft()[1]
            node = next(n for n, g in zip(nodes_of_hosts, self._groups, strict=True) if site in g)
            nodes = living_nodes()
            is_ours = node in nodes and LABEL in nodes[node]["Labels"]
            if is_ours and node not in (head_among(nodes), *self._killed):
                self._killed.add(node)
                kill = ray.remote(_kill_raylet).options(max_retries=0, **on_node(node))
                ray.wait([kill.remote()], timeout=KILL_SECONDS)
                give_up = time.monotonic() + KILL_SECONDS
                while node in living_nodes() and time.monotonic() < give_up:
                    # Wait until Ray declares the node dead. Its actors go on answering for a
                    # moment, so the run might otherwise end before the loss is noticed.
                    time.sleep(0.1)


def _kill_raylet() -> None:
    next(parent for parent in psutil.Process().parents() if parent.name() == "raylet").kill()
