"""Named nodes and their partitions, from jobs that say where they ran."""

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
from .node_sizes import Stays, without_overfilled_nodes
from .runs import gpus_needed, shards_per_gpu, with_shards_as_shares

_TYPE = pl.col("gpu_type")


def from_node_lists(runs: pl.DataFrame, source: str, remarks: list[str]) -> Hardware:
    """Every run has a node list."""
    listed = runs["node_list"].explode()
    written = sorted(listed.unique().to_list(), key=natural)
    stays = Stays(runs, listed.cast(pl.Enum(written)).to_physical().to_numpy().astype(np.int64))
    if (steady := without_overfilled_nodes(runs, stays, remarks)) is not runs:
        runs, stays = steady, Stays(steady, stays.nodes)
    cpus, memory = (stays.sizes(runs[key].to_numpy()) for key in ("cpus", "memory"))
    features, gpus = _features(runs, stays), gpus_of_nodes(runs, stays)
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
    for text, numbers in _seen_on(runs["partition"], stays, several=","):
        used, names = {hosts[number] for number in numbers}, text.split(",")
        # A job that names several partitions ran in one, and most likely in one with its nodes.
        likeliest = max(names, key=lambda name: len(used & partitions[name].hosts))
        partitions[likeliest].hosts |= used
    hardware = grouped(nodes, partitions, source)
    in_doubt = runs.with_row_index("job").filter(~_fit_where_they_ran(runs, stays, nodes, hosts))
    misfits = without_room(in_doubt, hardware).unique(NEEDS, keep="first", maintain_order=True)
    for job, *totals in misfits.select(
        "job", "cpus", pl.col("memory").fill_null(0), "gpus", "gpu_type"
    ).rows():
        _make_room(nodes, [hosts[number] for number in stays.of_job(job)], *totals)
    return grouped(nodes, partitions, source) if len(misfits) else hardware


def _fit_where_they_ran(
    runs: pl.DataFrame, stays: Stays, nodes: dict[str, Node], hosts: list[str]
) -> pl.Series:
    """In even shares. This settles most runs, far sooner than a search of their partitions."""
    fits = runs["nodes"].to_numpy() == stays.widths
    for key in ("cpus", "memory", "gpus"):
        sizes = np.array([getattr(nodes[host], key) or 0 for host in hosts], np.float64)
        least = np.minimum.reduceat(sizes[stays.nodes], stays.firsts)
        fits &= least * stays.widths >= runs[key].fill_null(0).to_numpy()
    is_mixed = np.array([bool(nodes[host].gpu_counts) for host in hosts])
    fits &= ~np.logical_or.reduceat(is_mixed[stays.nodes], stays.firsts)
    return pl.Series(fits | (stays.widths == 1))


def _make_room(
    nodes: dict[str, Node],
    hosts: list[str],
    cpus: float,
    memory: float,
    gpus: float,
    gpu_type: str | None,
) -> None:
    """A job that is spread freely needs its memory where its CPUs are, and both by its GPUs."""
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


def _features(runs: pl.DataFrame, stays: Stays) -> dict[int, set[str]]:
    """Of a job's alternatives, a node gets the one that adds least to what is known of it."""
    features = defaultdict[int, set[str]](set)
    for text, numbers in _seen_on(runs["features"], stays, several="|"):
        choices = [set(choice.split("&")) - {""} for choice in text.split("|")]
        for number in numbers:
            known = features[number]
            known |= min((choice - known for choice in choices), key=len)
    return features


def _seen_on(
    labels: pl.Series, stays: Stays, several: str = ","
) -> Iterator[tuple[str, list[int]]]:
    """Each label with its nodes. Those that leave a choice come after those that are certain."""
    if labels.null_count() == len(labels):
        return
    texts = sorted(labels.drop_nulls().unique(), key=lambda text: (text.count(several), text))
    codes = labels.cast(pl.Enum(texts)).to_physical().gather(stays.jobs)
    pairs = pl.DataFrame({"code": codes, "node": stays.nodes}).drop_nulls()
    for code, nodes in pairs.group_by("code").agg(pl.col("node").unique()).sort("code").rows():
        yield texts[code], nodes


def gpus_of_nodes(runs: pl.DataFrame, stays: Stays) -> dict[int, Node]:
    """By the number of each node that has any, a node with nothing but its GPUs."""
    whole = runs["whole_gpus"].to_numpy()
    totals = stays.sizes(whole)
    typed = defaultdict[int, dict[str, int]](dict)
    for name in runs["gpu_type"].drop_nulls().unique().sort():
        is_own = (runs["gpu_type"] == name).fill_null(False).to_numpy()
        sizes = stays.sizes(whole * is_own)
        for node in stays.most(1.0 * is_own).nonzero()[0].tolist():
            typed[node][name] = int(sizes[node])
    is_shared = stays.most(runs["gpus"].to_numpy() - whole) > 0
    nodes = {}
    for node in ((totals > 0) | is_shared).nonzero()[0].tolist():
        counts, total, shards = typed[node] or {"": 0}, int(totals[node]), {}
        if is_shared[node]:
            jobs = stays.of_node(node)
            own = runs[jobs].with_columns(pl.col("gpus") // stays.widths[jobs])
            shards = {name: shards_per_gpu(_could_use(own, name)) for name in counts}
            for name, count in counts.items():
                named = with_shards_as_shares(own.filter(name == _TYPE), shards[name])
                counts[name] = max(count, gpus_needed(named))
            total = max(total, gpus_needed(with_shards_as_shares(own, max(shards.values()))))
        # Runs that name no type may have used any. What more they need is of the commonest.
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
