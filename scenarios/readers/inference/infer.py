"""Infers a site's node types and partitions from its log, and describes them to the user.

Every recorded run must fit the result. Hardware that no job used cannot be seen, so the result is a
lower bound, and the notices say so.
"""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from peergrid.scenarios.readers.hardware.hardware import Hardware, distinct, partition_table
from peergrid.scenarios.readers.workloads.log import GPU_COUNTS
from peergrid.scenarios.readers.workloads.recorded_use import MARGIN
from peergrid.scenarios.spec.hardware import NodeTypeTable
from peergrid.scenarios.spec.validation import validated
from .fitting import without_room
from .from_counts import TypeKeys, from_counts, tells_of_nodes
from .from_node_lists import from_node_lists
from .node_sizes import without_rare_peaks
from .runs import runs_of, shards_per_gpu, use_of, with_shards_as_shares

_DEFAULT = "default"  # If only some jobs name a partition, the other jobs go to this partition.
_TELLING = {"node_list", *GPU_COUNTS, "partition", "nodes", "features"}

_SHOWN = 4


def infer_hardware(jobs: pl.DataFrame, name: str) -> Hardware | None:
    """Returns the hardware, or None if the log tells nothing beyond a count of CPUs."""
    if jobs.is_empty() or not _TELLING & set(jobs.columns):
        return None
    runs = runs_of(jobs)
    widths = runs["node_list"].list.len().fill_null(0)
    is_listed = widths > 0
    has_lists = is_listed.sum() * 2 >= len(runs)
    has_partitions = runs["partition"].drop_nulls().str.split(",").list.first().n_unique() > 1
    has_needs = runs["gpus"].sum() > 0 or runs["features"].count() > 0
    if not (has_lists or has_partitions or has_needs or tells_of_nodes(runs)):
        return None
    has_default = 0 < runs["partition"].count() < len(runs)
    if has_default:
        sole = None if has_partitions else runs["partition"].drop_nulls()[0].split(",")[0]
        default = sole or _DEFAULT
        runs = runs.with_columns(pl.col("partition").fill_null(default))
    source = f"{name}: what its log shows"
    remarks: list[str] = []
    if has_lists:
        hardware = from_node_lists(runs.filter(is_listed), source, remarks)
        unplaced = without_room(runs.filter(~is_listed | (pl.col("nodes") < widths)), hardware)
    else:
        hardware, unplaced = Hardware([]), without_rare_peaks(runs, remarks)
    _add_counted(hardware, unplaced.drop("node_list"), source, remarks)
    if runs["only_gpus"].any():
        hardware.node_types = [
            table.model_copy(update={"cpus": max(table.cpus, table.gpu_count)})
            for table in hardware.node_types
        ]
    if has_default:
        hardware.partitions = [
            table.model_copy(update={"default": table.name == default})
            for table in hardware.partitions
        ]
    hardware.scheduler = {"allocate": "cpus"}  # The sizes were inferred for nodes that jobs share.
    how = "its log's node lists" if has_lists else "its log's peak use"
    if not jobs.get_column("wait", default=pl.Series([None])).count():
        how += " if no job waits"
    hardware.notices = _describe(hardware, name, how, has_lists, remarks)
    return hardware


def _add_counted(hardware: Hardware, runs: pl.DataFrame, source: str, remarks: list[str]) -> None:
    """Adds nodes for these runs to their partitions.

    A job that names several partitions is counted in the first of them.
    """
    partitions = {table.name: table.node_types or [] for table in hardware.partitions}
    runs = runs.with_columns(pl.col("partition").str.split(",").list.first()).sort("partition")
    shards = shards_per_gpu(runs)
    found = _types_by_partition(with_shards_as_shares(runs, shards), remarks)
    stems = (_stem(owners, keys.get("gpus"), keys.get("gpu_type")) for owners, keys in found)
    # A new node is named after its type, with a number. The prefix keeps such names apart from the
    # names of the nodes in the log.
    stems = (f"unnamed-{stem}" if hardware.node_types else stem for stem in stems)
    names = distinct(stems, (table.name for table in hardware.node_types))
    for name, (owners, keys) in zip(names, found, strict=True):
        own = keys | {"name": name, "shards": shards * keys.get("gpus", 0) or None}
        hardware.node_types.append(validated(NodeTypeTable, own, source))
        for partition in owners:
            partitions.setdefault(partition, []).append(name)
    hardware.partitions = [partition_table(*entry, source) for entry in partitions.items()]


def _types_by_partition(runs: pl.DataFrame, remarks: list[str]) -> list[tuple[list[str], TypeKeys]]:
    """Returns a pair for each node type: the partitions that it is in, and its keys."""
    parts, names = runs.partition_by("partition"), runs["partition"].drop_nulls().unique().sort()
    if len(parts) > 1 and not _share_nodes(runs, parts):
        wheres = (f" in partition {name}" for name in names)
        return [
            ([own["partition"][0]], keys)
            for own, where in zip(parts, wheres, strict=True)
            for keys in from_counts(without_rare_peaks(own, remarks, where))
        ]
    return [(names.to_list(), keys) for keys in from_counts(runs)] if parts else []


def _share_nodes(runs: pl.DataFrame, parts: list[pl.DataFrame]) -> bool:
    """Tells whether the partitions share their nodes, which must then be counted only once.

    They are taken to share if one common set of nodes would need clearly fewer CPUs than a set for
    each partition, unless the waits say otherwise.

    A job that waited while its partition was full and the machine had room speaks against sharing.
    A job that waited while the machine was full and its partition had room speaks for sharing.
    """

    def cpus_for(own: pl.DataFrame) -> int:
        return sum(keys.get("count", 1) * keys["cpus"] for keys in from_counts(own))

    if sum(map(cpus_for, parts)) <= MARGIN * cpus_for(runs):
        return False
    whole, votes = use_of(runs, pl.col("cpus")), 0
    for own in parts:
        waiting = own.filter(pl.col("start") > pl.col("queued"))
        moments, cpus = waiting["queued"].to_numpy(), waiting["cpus"].to_numpy()
        for use, sign in ((whole, 1), (use_of(own, pl.col("cpus")), -1)):
            votes += sign * int((use.at(moments) + cpus > use.peak).sum())
    return votes >= 0


def _stem(partitions: list[str], gpus: int | None, gpu_type: str | None) -> str:
    kind = gpu_type or ("gpu" if gpus else "cpu")
    return f"{partitions[0]}-{kind}" if len(partitions) == 1 and partitions != [kind] else kind


def _describe(
    hardware: Hardware, name: str, how: str, has_lists: bool, remarks: list[str]
) -> list[str]:
    """Returns notices of what was inferred, in a few lines however large the cluster is."""
    types = hardware.node_types
    shapes = defaultdict[tuple[object, ...], list[NodeTypeTable]](list)
    for table in types:
        shapes[table.cpus, *table.gpus_by_type.items()].append(table)
    # Nodes with GPUs are few, but users look for them, so up to half of the list is kept for them.
    ranked = sorted(shapes.values(), key=lambda like: -_nodes(like))
    shown = [like for like in ranked if like[0].gpus][: _SHOWN // 2]
    shown = [like for like in ranked if like not in shown][: _SHOWN - len(shown)] + shown
    kinds = list(map(_shape, shown))
    if others := _nodes(types) - sum(map(_nodes, shown)):
        kinds.append(f"{others:,} of other sizes")
    totals = _counted(sum(table.count * table.cpus for table in types), "CPU")
    if gpus := sum(table.count * table.gpu_count for table in types):
        totals += f" and {_counted(gpus, 'GPU')}"
    notices = [
        f"{name} gets {_counted(_nodes(types), 'node')} with {totals}, from {how}: "
        + "; ".join(kinds)
    ]
    if len(hardware.partitions) > 1:
        notices.append(f"{name} has {_partitions(hardware)}")
    notices += [f"{name}: {remark}" for remark in remarks[:_SHOWN]]
    caveat = "that is an estimate" if remarks else "that is a lower bound"
    if has_lists:
        caveat += ": what no job used is not seen"
    else:
        caveat += ", with no limit on memory"
        if len(hardware.partitions) > 1:
            is_shared = all(len(p.node_types or ()) == len(types) for p in hardware.partitions)
            caveat += f"; its partitions seem to share {'all' if is_shared else 'no'} nodes"
        if any(table.features for table in types):
            caveat += "; every node has every feature of its partition"
    advice = 'To correct it, give the site hardware = "slurm.conf", or edit: peergrid init NAME LOG'
    return [*notices, f"{name}: {caveat}. {advice}"]


def _partitions(hardware: Hardware) -> str:
    counts = {table.name: table.count for table in hardware.node_types}
    sizes = [
        (table.name, sum(counts[name] for name in table.node_types or ()))
        for table in hardware.partitions
    ]
    sizes.sort(key=lambda entry: -entry[1])
    listed = ", ".join(f"{name} ({_counted(size, 'node')})" for name, size in sizes[:_SHOWN])
    more = f" and {len(sizes) - _SHOWN:,} more" if len(sizes) > _SHOWN else ""
    return f"the partitions {listed}{more}"


def _shape(like: Sequence[NodeTypeTable]) -> str:
    first = like[0]
    parts = [_counted(first.cpus, "CPU")]
    parts += [_counted(n, f"{name} GPU".strip()) for name, n in first.gpus_by_type.items()]
    if shards := max(sum(g.count * g.shards for g in table.gpu_groups) for table in like):
        parts.append(("up to " if len(like) > 1 else "") + _counted(shards, "shard"))
    if memories := {table.memory for table in like if table.memory}:
        most = f"{max(memories) / 2**30:,.4g} GiB"
        parts.append(most if len(memories) == 1 else f"up to {most}")
    return f"{_nodes(like):,} of {', '.join(parts)}"


def _nodes(types: Sequence[NodeTypeTable]) -> int:
    return sum(table.count for table in types)


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
