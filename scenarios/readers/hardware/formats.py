"""Reads a site's hardware files, and recognizes the kind of each file by its contents.

Several files may describe one cluster, and where they disagree the later one wins. Notices tell the
user of nodes that are left out, and of settings that are ignored.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.collected import is_collection, read_collection
from peergrid.scenarios.readers.host_names import fold, natural
from peergrid.scenarios.spec.scheduler import SchedulerTable
from peergrid.scenarios.spec.validation import validated
from . import listings, slurm_conf
from .database import Database
from .hardware import Hardware, ListedPartition, Node, grouped, partition_table
from .ignored import ignored_of_nodes, ignored_settings
from .inventory import Inventory, Lines
from .slurm_accounts import accounts_of
from .slurm_conf import lines_of
from .slurm_config import is_config, read_config
from .slurm_history import of_one_cluster, read_history
from .slurm_nodes import has_mps_on_all_gpus, nodes_of
from .slurm_scheduler import counts_memory, partition_qos, partitions_of, scheduler_of
from .slurm_tables import SlurmTable, is_table, read_table

NODE_FILES = f"slurm.conf, or the output of: scontrol show nodes; {listings.COMMAND}; pbsnodes -a"
_OTHER_FILES = "scontrol show config; sacctmgr -P show qos, assoc, event or reservation; sshare -aP"
COLLECTION, TABLE, CONFIG, CONF = "collected.json", "table", "config", "slurm.conf"
PBSNODES, SCONTROL, SINFO = "pbsnodes", "scontrol", "sinfo"
_LISTINGS = {
    CONFIG: read_config,
    PBSNODES: listings.read_pbsnodes,
    SCONTROL: listings.read_scontrol,
    SINFO: listings.read_sinfo,
}


def read_hardware(paths: Sequence[Path], timezone: str | None = None, site: str = "") -> Hardware:
    """Reads a site's files. `timezone` is for dates that state no zone.

    A table from Slurm's database may have rows of several clusters, and only one cluster's rows are
    kept. The cluster's name is tried first, if a file states it. The name `site` is tried next.
    """
    inventory, database, tables = Inventory(), Database(), list[SlurmTable]()
    kinds = [_read(path, inventory, database, tables) for path in paths]
    source, name = ", ".join(map(str, paths)), some(path.name for path in paths)
    if inventory.nodes:
        hardware, remarks = _with_nodes(inventory, source)
    elif set(kinds) == {CONF}:
        raise InputError(f"{source}: describes no nodes. List it with {NODE_FILES}")
    else:
        hardware, remarks = _without_nodes(inventory, source), []
    if inventory.is_configured:
        hardware.scheduler = scheduler_of(inventory)

    collected = database.collection and database.collection.cluster
    cluster = inventory.settings.text("clustername") or collected
    names = [cluster, site] if cluster else [site]
    tables = [of_one_cluster(table, names, inventory.notices) for table in tables]
    accounts = accounts_of(tables, inventory)
    read_history(tables, timezone, database, accounts.ignored)
    hardware.database = replace(database, use=accounts.use)
    hardware.scheduler |= accounts.keys
    if "qos" in accounts.keys and (of_partitions := partition_qos(inventory)):
        hardware.scheduler["partition_qos"] = of_partitions
    validated(SchedulerTable, accounts.keys, source)

    remarks += accounts.remarks
    for what, ignored in (
        ("settings", ignored_settings(inventory, bool(accounts.keys))),
        ("keys of nodes and partitions", ignored_of_nodes(inventory)),
        ("parts of Slurm's database", list(dict.fromkeys(accounts.ignored))),
    ):
        if ignored:
            remarks.append(f"ignored these {what}: {', '.join(ignored[:40])}")
    name = paths[0].parent.name if database.collection else name
    hardware.notices = inventory.notices + [f"{name}: {remark}" for remark in remarks]
    return hardware


def kind_of(lines: Lines) -> str | None:
    """Tells what a file holds, by its lines."""
    for kind, recognizes in (
        (COLLECTION, lambda lines: is_collection("\n".join(line for _, line in lines))),
        (TABLE, is_table),
        (CONFIG, is_config),
        (PBSNODES, listings.is_pbsnodes),
        (SCONTROL, listings.is_scontrol),
        (SINFO, listings.is_sinfo),
        (CONF, slurm_conf.is_conf),
    ):
        if recognizes(lines):
            return kind
    return None


def _read(path: Path, inventory: Inventory, database: Database, tables: list[SlurmTable]) -> str:
    """Reads one file, and returns its kind."""
    lines = lines_of(path)
    if not (kind := kind_of(lines)):
        raise InputError(f"{path}: not a hardware file. Give {NODE_FILES}; {_OTHER_FILES}")
    if kind == COLLECTION:
        database.collection = read_collection(path)
    elif kind == TABLE:
        tables.append(read_table(path, lines))
    elif kind == CONF:
        slurm_conf.read_conf(path, inventory)
    else:
        _LISTINGS[kind](lines, inventory)
    return kind


def _with_nodes(inventory: Inventory, source: str) -> tuple[Hardware, list[str]]:
    has_memory = counts_memory(inventory.settings)
    stated = nodes_of(inventory, has_memory)
    partitions = partitions_of(inventory, stated, has_memory)
    nodes, remarks = _in_use(stated, partitions, inventory)
    if not nodes:
        raise InputError(f"{source}: no node can run jobs: {'; '.join(remarks)}")
    return grouped(nodes, partitions, source), remarks + _doubts(nodes, inventory, has_memory)


def _without_nodes(inventory: Inventory, source: str) -> Hardware:
    listed = partitions_of(inventory, {}, counts_memory=False).items()
    return Hardware([], [partition_table(name, None, source, **own.keys) for name, own in listed])


def _in_use(
    nodes: dict[str, Node], partitions: dict[str, ListedPartition], inventory: Inventory
) -> tuple[dict[str, Node], list[str]]:
    """Returns the nodes that can run jobs, in Slurm's order, and remarks on those left out."""
    members = {host for partition in partitions.values() for host in partition.hosts}
    hosts, remarks = set(nodes), []
    if unknown := members - hosts:
        remarks.append(f"partitions have {_listed(unknown)}, of which nothing is said")
    for why, left_out in (
        ("declared down or for the future", inventory.closed),
        ("with no CPUs for jobs", {host for host, node in nodes.items() if node.cpus < 1}),
        ("in no partition", hosts - members if partitions else set()),
    ):
        if left_out := left_out & hosts:
            remarks.append(f"left out {_listed(left_out)}, {why}")
            hosts -= left_out
    if empty := [name for name, partition in partitions.items() if not partition.hosts & hosts]:
        remarks.append(f"left out partitions with no nodes: {some(empty)}")
    return {host: nodes[host] for host in sorted(hosts, key=natural)}, remarks


def _doubts(nodes: dict[str, Node], inventory: Inventory, has_memory: bool) -> list[str]:
    """Returns remarks on what had to be assumed about the nodes that are kept."""
    unsized = [host for host, node in nodes.items() if has_memory and node.memory is None]
    is_on_all = has_mps_on_all_gpus(inventory)
    with_mps = [host for host, node in nodes.items() if not (is_on_all or all(node.mps))]
    doubts = [
        remark.format(_listed(hosts))
        for remark, hosts in (
            ("counted {}, though down or drained when listed", inventory.down & set(nodes)),
            ("no memory is stated for {}, so it is not limited", unsized),
            ("on {}, MPS is on one GPU of each type, as Slurm uses one at a time", with_mps),
        )
        if hosts
    ]
    if inventory.is_configured and "selecttype" not in inventory.settings:
        doubts.append("with no SelectType, jobs share nodes, as they do since Slurm 23.11")
    return doubts


def _listed(hosts: Collection[str]) -> str:
    names = fold(sorted(hosts, key=natural))
    names = names if len(names) <= 60 else f"{names[:57]}..."
    return f"{len(hosts):,} node{'s' if len(hosts) > 1 else ''} ({names})"
