"""The least hardware that a log's recorded runs need, for a site that states none."""

import polars as pl

from peergrid.scenarios.read.spec.hardware import NodeTypeTable
from peergrid.scenarios.read.spec.loading import validated
from .describing import describe
from .fitting import without_room
from .from_counts import from_counts, tells_of_nodes
from .from_node_lists import from_node_lists
from .hardware import Hardware
from .nodes import distinct, partition_table
from .runs import runs_of

_DEFAULT = "default"  # the partition of jobs that name none, where others do
_TELLING = {"node_list", "gpus", "partition", "nodes", "features"}


def infer_hardware(jobs: pl.DataFrame, name: str) -> Hardware | None:
    """None if the log tells of nothing beyond a count of CPUs."""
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
    if has_lists:
        hardware = from_node_lists(runs.filter(is_listed), source)
        unplaced = without_room(runs.filter(~is_listed | (pl.col("nodes") < widths)), hardware)
    else:
        hardware, unplaced = Hardware([]), runs
    _add_counted(hardware, unplaced.drop("node_list"), source)
    if has_default:
        hardware.partitions = [
            table.model_copy(update={"default": table.name == default})
            for table in hardware.partitions
        ]
    hardware.scheduler = {"allocate": "cpus"}  # sizes are those of nodes that jobs share
    how = "its log's node lists" if has_lists else "its log's peak use"
    if not jobs.get_column("wait", default=pl.Series([None])).count():
        how += " if no job waits"
    hardware.notices = describe(hardware, name, how, has_lists)
    return hardware


def _add_counted(hardware: Hardware, runs: pl.DataFrame, source: str) -> None:
    """Gives each partition of these runs nodes of its own. A job counts in its first."""
    partitions = {table.name: table.node_types or [] for table in hardware.partitions}
    runs = runs.with_columns(pl.col("partition").str.split(",").list.first()).sort("partition")
    found = [
        (own["partition"][0], keys)
        for own in runs.partition_by("partition")
        for keys in from_counts(own)
    ]
    stems = (_stem(partition, keys.get("gpus"), keys.get("gpu_type")) for partition, keys in found)
    # Nodes are numbered after their type, which must not give them a name that the log has.
    stems = (f"unnamed-{stem}" if hardware.node_types else stem for stem in stems)
    names = distinct(stems, (table.name for table in hardware.node_types))
    for name, (partition, keys) in zip(names, found, strict=True):
        hardware.node_types.append(validated(NodeTypeTable, keys | {"name": name}, source))
        if partition is not None:
            partitions.setdefault(partition, []).append(name)
    hardware.partitions = [partition_table(*entry, source) for entry in partitions.items()]


def _stem(partition: str | None, gpus: int | None, gpu_type: str | None) -> str:
    kind = gpu_type or ("gpu" if gpus else "cpu")
    return kind if partition in (None, kind) else f"{partition}-{kind}"
