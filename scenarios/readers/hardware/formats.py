"""Reads a site's hardware files, and recognizes the kind of each file by its contents.

Several files may describe one cluster, and where they disagree the later one wins. Notices tell the
user of nodes that are left out, and of settings that are ignored.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.host_names import fold, natural
from . import listings, slurm_conf
from .hardware import Hardware, ListedPartition, Node, grouped
from .ignored import ignored_of_nodes, ignored_settings
from .inventory import Inventory
from .slurm_conf import lines_of
from .slurm_nodes import has_mps_on_all_gpus, nodes_of
from .slurm_scheduler import counts_memory, partitions_of, scheduler_of

_KINDS = f"slurm.conf, or the output of: scontrol show nodes; {listings.COMMAND}; pbsnodes -a"


def read_hardware(paths: Sequence[Path]) -> Hardware:
    inventory = Inventory()
    for path in paths:
        _read(path, inventory)
    source = ", ".join(map(str, paths))
    if not inventory.nodes:
        raise InputError(f"{source}: describes no nodes. List it with {_KINDS}")
    has_memory = counts_memory(inventory.settings)
    stated = nodes_of(inventory, has_memory)
    partitions = partitions_of(inventory, stated, has_memory)
    nodes, remarks = _in_use(stated, partitions, inventory)
    if not nodes:
        raise InputError(f"{source}: no node can run jobs: {'; '.join(remarks)}")
    hardware = grouped(nodes, partitions, source)
    remarks += _doubts(nodes, inventory, has_memory)
    if inventory.is_configured:
        hardware.scheduler = scheduler_of(inventory)
    for what, ignored in (
        ("settings", ignored_settings(inventory)),
        ("keys of nodes and partitions", ignored_of_nodes(inventory)),
    ):
        if ignored:
            remarks.append(f"ignored these {what}: {', '.join(ignored[:40])}")
    name = some(path.name for path in paths)
    hardware.notices = inventory.notices + [f"{name}: {remark}" for remark in remarks]
    return hardware


def _read(path: Path, inventory: Inventory) -> None:
    lines = lines_of(path)
    if listings.is_pbsnodes(lines):
        listings.read_pbsnodes(lines, inventory)
    elif listings.is_scontrol(lines):
        listings.read_scontrol(lines, inventory)
    elif listings.is_sinfo(lines):
        listings.read_sinfo(lines, inventory)
    elif slurm_conf.is_conf(lines):
        slurm_conf.read_conf(path, inventory)
    else:
        raise InputError(f"{path}: not a hardware file. Give {_KINDS}")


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
