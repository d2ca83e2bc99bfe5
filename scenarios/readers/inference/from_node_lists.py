"""Infers named nodes and their partitions from jobs that say where they ran.

Each node gets the CPUs, memory, GPUs and features that its runs needed, and belongs to the
partitions that those runs were in.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np
import polars as pl

from peergrid.scenarios.readers.hardware.hardware import Hardware, ListedPartition, Node, grouped
from peergrid.scenarios.readers.host_names import MAX_NAME_LENGTH, natural
from .fitting import NEEDS, free_spread, without_room
from .node_sizes import Placements, without_overfilled_nodes
from .runs import gpus_needed, shards_per_gpu, with_shards_as_shares

_TYPE = pl.col("gpu_type")


def from_node_lists(runs: pl.DataFrame, source: str, remarks: list[str]) -> Hardware:
    """Returns the hardware for runs that all have a node list."""
    listed = runs["node_list"].explode()
    written = sorted(listed.unique().to_list(), key=natural)
    placements = Placements(
        runs, listed.cast(pl.Enum(written)).to_physical().to_numpy().astype(np.int64)
    )
    if (steady := without_overfilled_nodes(runs, placements, remarks)) is not runs:
        runs, placements = steady, Placements(steady, placements.nodes)
    cpus, memory = (placements.sizes(runs[key].to_numpy()) for key in ("cpus", "memory"))
    features, gpus = _features(runs, placements), _gpus_of_nodes(runs, placements)
    # PBS has names such as n1[0], which would be taken for a range.
    hosts = [re.sub(r"[\s,\[\]]", "_", host)[:MAX_NAME_LENGTH] or "_" for host in written]
    nodes = {
        host: replace(
            gpus.get(number, Node()),
            cpus=max(int(cpus[number]), 1),
            memory=float(memory[number]) or None,
            features=tuple(sorted(features[number])),
        )
        for number, host in enumerate(hosts)
    }
    partitions = defaultdict[str, ListedPartition](ListedPartition)
    for text, numbers in _seen_on(runs["partition"], placements, several=","):
        used, names = {hosts[number] for number in numbers}, text.split(",")
        # A job that names several partitions ran in only one of them. The likeliest is the
        # partition that already has the most of the job's nodes.
        likeliest = max(names, key=lambda name: len(used & partitions[name].hosts))
        partitions[likeliest].hosts |= used
    hardware = grouped(nodes, partitions, source)
    in_doubt = runs.with_row_index("job").filter(
        ~_fit_where_they_ran(runs, placements, nodes, hosts)
    )
    misfits = without_room(in_doubt, hardware).unique(NEEDS, keep="first", maintain_order=True)
    for job, *totals in misfits.select(
        "job", "cpus", pl.col("memory").fill_null(0), "gpus", "gpu_type"
    ).rows():
        _make_room(nodes, [hosts[number] for number in placements.of_job(job)], *totals)
    return grouped(nodes, partitions, source) if len(misfits) else hardware


def _fit_where_they_ran(
    runs: pl.DataFrame, placements: Placements, nodes: dict[str, Node], hosts: list[str]
) -> pl.Series:
    """Marks the runs that fit their own nodes in even shares, and so need no slower search."""
    fits = runs["nodes"].to_numpy() == placements.widths
    for key in ("cpus", "memory", "gpus"):
        sizes = np.array([getattr(nodes[host], key) or 0 for host in hosts], np.float64)
        least = np.minimum.reduceat(sizes[placements.nodes], placements.firsts)
        fits &= least * placements.widths >= runs[key].fill_null(0).to_numpy()
    is_mixed = np.array([bool(nodes[host].gpu_counts) for host in hosts])
    fits &= ~np.logical_or.reduceat(is_mixed[placements.nodes], placements.firsts)
    return pl.Series(fits | (placements.widths == 1))


def _make_room(
    nodes: dict[str, Node],
    hosts: list[str],
    cpus: float,
    memory: float,
    gpus: float,
    gpu_type: str | None,
) -> None:
    """Enlarges a job's nodes, so that each has the CPUs and memory for its part of the job."""
    count, (cpus_each, memory_each, _) = free_spread(cpus, memory, gpus)
    sizes = {host: _gpus_of(nodes[host], gpu_type) if gpus else nodes[host].cpus for host in hosts}
    for host, size in sizes.items():
        node, units = nodes[host], ceil(count * size / sum(sizes.values()))
        nodes[host] = replace(
            node,
            cpus=max(node.cpus, units * cpus_each),
            memory=node.memory and max(node.memory, units * memory_each),
        )


def _gpus_of(node: Node, gpu_type: str | None) -> int:
    return dict(node.gpu_counts).get(gpu_type or "", node.gpus)


def _features(runs: pl.DataFrame, placements: Placements) -> dict[int, set[str]]:
    """Returns each node's features.

    If a job accepts several sets of features, its node gets the set that adds the fewest new ones.
    """
    features = defaultdict[int, set[str]](set)
    for text, numbers in _seen_on(runs["features"], placements, several="|"):
        choices = [set(choice.split("&")) - {""} for choice in text.split("|")]
        for number in numbers:
            known = features[number]
            known |= min((choice - known for choice in choices), key=len)
    return features


def _seen_on(
    labels: pl.Series, placements: Placements, several: str = ","
) -> Iterator[tuple[str, list[int]]]:
    """Yields each label, such as a partition, with the nodes that jobs with that label ran on.

    Labels that list alternatives, with `several` between them, come last.
    """
    if labels.null_count() == len(labels):
        return
    texts = sorted(labels.drop_nulls().unique(), key=lambda text: (text.count(several), text))
    codes = labels.cast(pl.Enum(texts)).to_physical().gather(placements.jobs)
    pairs = pl.DataFrame({"code": codes, "node": placements.nodes}).drop_nulls()
    for code, nodes in pairs.group_by("code").agg(pl.col("node").unique()).sort("code").rows():
        yield texts[code], nodes


def _gpus_of_nodes(runs: pl.DataFrame, placements: Placements) -> dict[int, Node]:
    """Returns, by number, the nodes that need GPUs. Only their GPUs are filled in."""
    whole = runs["whole_gpus"].to_numpy()
    totals = placements.sizes(whole)
    typed = defaultdict[int, dict[str, int]](dict)
    for name in runs["gpu_type"].drop_nulls().unique().sort():
        is_own = (runs["gpu_type"] == name).fill_null(False).to_numpy()
        sizes = placements.sizes(whole * is_own)
        for node in placements.most(1.0 * is_own).nonzero()[0].tolist():
            typed[node][name] = int(sizes[node])
    is_shared = placements.most(runs["gpus"].to_numpy() - whole) > 0
    nodes = {}
    for node in ((totals > 0) | is_shared).nonzero()[0].tolist():
        counts, total, shards = typed[node] or {"": 0}, int(totals[node]), {}
        if is_shared[node]:
            jobs = placements.of_node(node)
            own = runs[jobs].with_columns(pl.col("gpus") // placements.widths[jobs])
            shards = {name: shards_per_gpu(_could_use(own, name)) for name in counts}
            for name, count in counts.items():
                named = with_shards_as_shares(own.filter(name == _TYPE), shards[name])
                counts[name] = max(count, gpus_needed(named))
            total = max(total, gpus_needed(with_shards_as_shares(own, max(shards.values()))))
        # Runs that name no type may have used GPUs of any type. If those runs need more GPUs, the
        # extra GPUs are of the node's commonest type.
        counts[max(counts, key=counts.__getitem__)] += max(total - sum(counts.values()), 0)
        nodes[node] = _node({name: count for name, count in counts.items() if count}, shards)
    return nodes


def _could_use(runs: pl.DataFrame, gpu_type: str) -> pl.DataFrame:
    return runs.filter(_TYPE.is_null() | (gpu_type == _TYPE))


def _node(counts: dict[str, int], shards: dict[str, int]) -> Node:
    return Node(
        gpus=sum(counts.values()),
        gpu_type=",".join(counts) or None,
        gpu_counts=tuple(counts.items()) if len(counts) > 1 else (),
        shards=tuple(
            shards[name]
            for name, count in counts.items()
            if any(shards.values())
            for _ in range(count)
        ),
    )
