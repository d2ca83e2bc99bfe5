"""What was inferred, in a few lines however large the cluster is."""

from collections import defaultdict
from collections.abc import Sequence

from peergrid.scenarios.spec.hardware import NodeTypeTable
from .hardware import Hardware

_SHOWN = 4


def describe(
    hardware: Hardware, name: str, how: str, has_lists: bool, remarks: list[str]
) -> list[str]:
    types = hardware.node_types
    shapes = defaultdict[tuple[object, ...], list[NodeTypeTable]](list)
    for table in types:
        shapes[table.cpus, *table.gpus_by_type.items()].append(table)
    # Nodes with GPUs are few, but they are what a reader looks for.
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
        parts.append("up to " * (len(like) > 1) + _counted(shards, "shard"))
    if memories := {table.memory for table in like if table.memory}:
        most = f"{max(memories) / 2**30:,.4g} GiB"
        parts.append(most if len(memories) == 1 else f"up to {most}")
    return f"{_nodes(like):,} of {', '.join(parts)}"


def _nodes(types: Sequence[NodeTypeTable]) -> int:
    return sum(table.count for table in types)


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
