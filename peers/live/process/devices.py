"""Which of its machine's CPUs and GPUs a site's attempt gets. The scheduler decides how many."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.requests import Layout
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Request

VISIBLE = "CUDA_VISIBLE_DEVICES"
_Device = TypeVar("_Device")


class Devices:
    def __init__(self) -> None:
        self._taken: dict[AttemptKey, tuple[list[int], list[str]]] = {}
        self._own: tuple[Layout, list[int], list[str] | None] | None = None

    def take(
        self, key: AttemptKey, request: Request, layout: Layout, site: int, visible: str | None
    ) -> tuple[list[int], list[str] | None]:
        """No CPUs mean any. None for GPUs means that the site states none."""
        if not self._own or self._own[0] is not layout:
            self._own = layout, *_part_of(layout, site, visible)
        _, cpus, gpus = self._own
        taken = self._taken.values()
        self._taken[key] = given = (
            _least_used(cpus, request.cpus, [cpu for one in taken for cpu in one[0]]),
            _least_used(gpus or [], request.gpus, [gpu for one in taken for gpu in one[1]]),
        )
        return given[0], None if gpus is None else given[1]

    def give_back(self, key: AttemptKey) -> None:
        self._taken.pop(key, None)


def _part_of(layout: Layout, site: int, visible: str | None) -> tuple[list[int], list[str] | None]:
    """On one machine, each site has a part. If they claim more CPUs than there are, all share."""
    machines = [spec.machine for spec in layout.grid.sites]
    here = [other for other in layout.sites if not layout.grid.sites[other].batch_system]
    sharing = [site] if layout.is_on_a_cluster else here
    before = [machines[other] for other in sharing if other < site]
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if sum(machines[other].cpus for other in sharing) > len(cpus):
        cpus = []
    cpus = cpus[sum(machine.cpus for machine in before) :][: machines[site].cpus]
    first, count = sum(map(_gpus_of, before)), _gpus_of(machines[site])
    gpus = visible.split(",") if visible else list(map(str, range(first + count)))
    return cpus, gpus[first:][:count] if count else None


def _gpus_of(machine: Machine) -> int:
    return machine.cluster.gpus if machine.cluster else 0


def _least_used(devices: Sequence[_Device], count: int, in_use: list[_Device]) -> list[_Device]:
    """One is in use twice only while a job is suspended, or is being stopped."""
    return sorted(devices, key=Counter(in_use).__getitem__)[:count]
