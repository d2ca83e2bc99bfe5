"""Really ends a site's Ray node when a fault says so, but only on a cluster made for tests."""

import time
from collections import deque
from collections.abc import Sequence

import psutil
import ray

from peergrid.peers.faults import NODE_KILL
from peergrid.peers.plan import Plan
from .placement import head_among, living_nodes, on_node

LABEL = "peergrid-test-cluster"  # on nodes that may be killed
KILL_SECONDS = 60


class NodeKills:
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
                    time.sleep(0.1)  # its actors answer for a moment more, and the run might end


def _kill_raylet() -> None:
    next(parent for parent in psutil.Process().parents() if parent.name() == "raylet").kill()
