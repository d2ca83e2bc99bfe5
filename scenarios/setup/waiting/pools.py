"""Divides a site's jobs by the nodes that they compete for, and says what each takes of them.

A *pool* is a set of nodes that shares no job with the site's other nodes. A *supply* is one thing
that can run out in a pool: the CPUs, GPUs or memory of all its nodes, or of those to which some
jobs are confined.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import UNLIMITED, Cluster
from peergrid.policies.model.nodes.demand import default_memory
from peergrid.policies.model.nodes.fit import fits_of
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.setup.requests import REQUEST_COLUMNS, request_of
from .steps import Floats, Indices

# Each supply costs several passes over the log, so only the commonest sets of node types count.
MOST_SETS = 6
_MEGABYTE = 2**20
_GRAIN = 1 / 16  # To find a job's nodes, its memory is rounded down by at most twice this share.


@dataclass(frozen=True)
class Supply:
    """How much there is of one resource, and how much of it each of the pool's jobs takes."""

    capacity: float
    amounts: Floats
    per_node: Floats  # A node of each of the site's types has this much of it.
    is_whole: bool = True  # This supply covers all the pool's nodes, and not only some of them.
    # For each job, this much more than the job needs may be idle while the job still has no room,
    # because what is idle lies in small pieces on several nodes.
    scattered: Floats | None = None


@dataclass(frozen=True)
class Pool:
    rows: Indices  # These are the rows of its jobs in the site's table.
    supplies: list[Supply]  # The first is that of all its CPUs.
    node_types: tuple[str, ...] = ()


def pools_of(jobs: pl.DataFrame, machine: Machine) -> list[Pool]:
    if cluster := machine.named_nodes:
        return list(_of_cluster(jobs, cluster))
    cpus, size = pl.col("cpus").cast(float), machine.cpus_per_node
    if machine.whole_nodes:
        nodes = (cpus / size).ceil()
        if machine.cluster:
            kind = machine.cluster.types[0]
            by_gpus = column_or("gpus", 0) / kind.gpus if kind.gpus else pl.lit(0)
            by_memory = column_or("memory", 0) / kind.memory
            nodes = pl.max_horizontal(nodes, column_or("nodes", 0), by_gpus, by_memory).ceil()
        cpus = nodes * size
    elif machine.memory_per_node:
        by_memory = column_or("memory", 0) / machine.memory_per_node * size
        cpus = pl.max_horizontal(cpus, by_memory.ceil())
    amounts = jobs.select(cpus).to_series().to_numpy()
    return [Pool(np.arange(len(jobs)), [Supply(machine.cpus, amounts, np.array([size], float))])]


def _of_cluster(jobs: pl.DataFrame, cluster: Cluster) -> Iterator[Pool]:
    asked = [name for name in ("cpus", "memory", *REQUEST_COLUMNS) if name in jobs.columns]
    memory = jobs.select(column_or("memory", 0).cast(float)).to_series().to_numpy()
    # Nearly every job may ask for another amount of memory, and each distinct request costs a fit.
    fractions, exponents = np.frexp(memory)
    requests = jobs.select(asked).with_columns(
        memory=np.ldexp(fractions // _GRAIN * _GRAIN, exponents)
    )
    kinds = requests.unique(maintain_order=True)
    numbered = kinds.with_row_index("kind")
    kind = requests.join(numbered, kinds.columns, nulls_equal=True, maintain_order="left")["kind"]
    sets: dict[frozenset[int], int] = {}
    facts = []
    for row in kinds.iter_rows(named=True):
        types, *sizes = _needs(row, cluster)
        facts.append((sets.setdefault(types, len(sets)), *sizes))
    by_job = np.array(facts, float)[kind.to_numpy()].T
    set_of, nodes, units, amounts = by_job[0].astype(np.intp), by_job[1], by_job[2], by_job[3:]
    amounts[2] = np.where(memory > 0, memory // _MEGABYTE, amounts[2])
    commonest = [list(sets)[n] for n in np.argsort(-np.bincount(set_of), kind="stable")]
    counts, runtimes = np.array([k.count for k in cluster.types]), jobs["runtime"].to_numpy()
    scattered = np.zeros_like(amounts)
    for whole in _joined(commonest):
        rows = np.flatnonzero(np.array([own <= whole for own in sets])[set_of])
        usual = amounts[:, rows] @ runtimes[rows] / (nodes[rows] @ runtimes[rows])
        for types in (own for own in sets if own <= whole):
            alike = rows[set_of[rows] == sets[types]]
            for resource, per_node in enumerate(_per_node(cluster, types)):
                unit = amounts[resource, alike] / units[alike]
                scattered[resource, alike] = _scattered(unit, usual[resource], per_node, counts)
        supplies: list[Supply] = []
        for part in [whole, *(own for own in commonest if own < whole)][:MOST_SETS]:
            is_confined = np.array([own <= part for own in sets])[set_of[rows]]
            for resource, per_node in enumerate(_per_node(cluster, part)):
                capacity, taken = per_node @ counts, amounts[resource, rows] * is_confined
                if not supplies or (capacity and taken.any()):
                    spare = scattered[resource, rows] * (capacity - taken).clip(0)
                    supplies.append(Supply(capacity, taken, per_node, part == whole, spare))
        yield Pool(rows, supplies, tuple(cluster.types[n].name for n in sorted(whole)))


def _needs(
    row: dict[str, Any], cluster: Cluster
) -> tuple[frozenset[int], int, int, int, float, int]:
    """Return the node types that suit a request, and its nodes, units, CPUs, GPUs and megabytes.

    A *unit* is a part of the request that must lie on one node.
    """
    request = request_of(row)
    fits = fits_of(cluster, request, cluster.site)
    gpus, memory = row.get("gpus") or 0, request.memory // _MEGABYTE
    if not fits:  # The job ran, although the model has no nodes for it.
        named = cluster.partitions_named(cluster.site, request.partition or "")
        types = frozenset(cluster.partitions[named[0] if named else 0].types)
        return types, request.nodes or 1, request.cpus, request.cpus, gpus, memory
    usable, best = fits if request.partition else fits[:1], fits[0]
    types = frozenset(n.kind for fit in usable for shape in fit.shapes for n in shape.ranges)
    memory = memory or default_memory(request, best.partition) // _MEGABYTE
    return types, best.nodes, sum(shape.count for shape in best.shapes), best.cpus, gpus, memory


def _scattered(units: Floats, usual: float, per_node: Floats, counts: Indices) -> Floats:
    """Return the share of a resource that may lie idle in pieces that are too small for each unit.

    A node with no room for a unit has less than a unit idle. It also has some job on it, which
    takes the `usual` amount.
    """
    sizes, size_of = np.unique(units, return_inverse=True)
    idle = np.minimum.outer(np.ceil(sizes) - 1, per_node - usual).clip(0)
    shares: Floats = idle @ counts / max(1.0, float(per_node @ counts))
    return shares[size_of]


def _joined(sets: list[frozenset[int]]) -> list[frozenset[int]]:
    """Merge the sets that overlap, even by way of others."""
    merged: list[frozenset[int]] = []
    for own in sets:
        union = own.union(*(other for other in merged if other & own))
        merged = [*(other for other in merged if not other & own), union]
    return merged


def _per_node(cluster: Cluster, numbers: frozenset[int]) -> Floats:
    """Return the CPUs, GPUs and megabytes of a node of each type, or 0 for types not in `numbers`.

    Memory is 0 throughout unless all those types state it.
    """
    sizes = np.zeros((3, len(cluster.types)))
    is_stated = all(cluster.types[number].memory < UNLIMITED for number in numbers)
    for number in numbers:
        kind = cluster.types[number]
        memory = kind.memory // _MEGABYTE * is_stated
        sizes[:, number] = cluster.slots_by_type[number], kind.gpus, memory
    return sizes
