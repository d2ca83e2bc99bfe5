"""Applies a site's `add_nodes` and `partition_changes` to the hardware that it otherwise has.

A mistake raises ValueError with the key and the cause, and the caller adds the file and the site.
"""

from dataclasses import replace
from itertools import count, islice

from peergrid.scenarios.errors import some, unknown
from peergrid.scenarios.readers.hardware.hardware import Hardware, distinct
from peergrid.scenarios.readers.host_names import fold
from peergrid.scenarios.spec.hardware import SHARED_GRES, AddedNodesTable, NodeTypeTable
from peergrid.scenarios.spec.validation import validated
from .clusters import names_of, node_names
from .expanded import ExpandedSite, Keys


def alter_hardware(site: ExpandedSite, notices: list[str]) -> None:
    """Change the site's `hardware`, or only its `nodes` if the site needs no node types."""
    site.size_before = site.nodes, site.cpus_per_node
    for added in site.table.add_nodes or ():
        _add_nodes(site, added, notices)
    for change in site.table.partition_changes or ():
        hardware = site.hardware
        by_name = {one.name: one for one in hardware.partitions} if hardware else {}
        if not hardware or change.name not in by_name:
            raise ValueError(f"partitions: {unknown('partition', change.name, by_name)}")
        keys = change.model_dump(exclude_unset=True)
        by_name[change.name] = by_name[change.name].model_copy(update=keys)
        site.hardware = replace(hardware, partitions=list(by_name.values()))


def _add_nodes(site: ExpandedSite, added: AddedNodesTable, notices: list[str]) -> None:
    own = added.model_dump(exclude={"like", "count"}, exclude_none=True)
    hardware = site.hardware
    if added.count < 0 and own:
        raise ValueError(f"add_nodes: a negative count takes nodes away: leave out {some(own)}")
    if not hardware:
        if added.like:
            raise ValueError("add_nodes: the site is a plain count of nodes: leave out like")
        if site.nodes + added.count < 0:
            raise ValueError(f"add_nodes: the site has only {site.nodes:,} nodes to take away")
        if own in ({}, {"cpus": site.cpus_per_node}) or not added.count:
            site.nodes += added.count
            return
        if not site.nodes:
            raise ValueError("add_nodes: the site has no nodes to copy: give it node_types")
        plain = NodeTypeTable(name="n", count=site.nodes, cpus=site.cpus_per_node)
        allocate = site.log.allocate if site.log else "nodes"
        hardware = Hardware([plain], scheduler={"allocate": allocate})
    models = _models(hardware, added.like)
    if not added.count:
        return
    model = max(models, key=lambda kind: kind.count)
    if added.count < 0:
        site.hardware = _without(hardware, model, -added.count)
        return
    new = _like(model, own, added.count, hardware)
    kinds, partitions = list(hardware.node_types), hardware.partitions
    if own:
        kinds.append(new)
        partitions = [
            one.model_copy(update={"node_types": [*one.node_types, new.name]})
            if one.node_types and model.name in one.node_types
            else one
            for one in partitions
        ]
    else:
        # The existing type grows. A site with one node type is scheduled by counting nodes, so a
        # second type would change its scheduling, and spoil the comparison with the old site.
        names = fold([*names_of(model), *names_of(new)])
        grown = model.model_copy(update={"count": model.count + new.count, "names": names})
        kinds[kinds.index(model)] = grown
    site.hardware = replace(hardware, node_types=kinds, partitions=partitions)
    joined = [p.name for p in partitions if not p.node_types or model.name in p.node_types]
    notices.append(
        f"{site.name}: add_nodes adds {new.count:,} like {model.name} ({_size(new)} each)"
        + (f", in the partitions {some(joined)}" if joined else "")
    )


def _without(hardware: Hardware, model: NodeTypeTable, nodes: int) -> Hardware:
    """Return the hardware without the last nodes of one type."""
    if nodes >= model.count:
        raise ValueError(
            f"add_nodes: at least one of the {model.count:,} nodes of type {model.name} must stay"
        )
    names = fold(names_of(model)[:-nodes])
    shrunk = model.model_copy(update={"count": model.count - nodes, "names": names})
    kinds = [shrunk if kind is model else kind for kind in hardware.node_types]
    return replace(hardware, node_types=kinds)


def _like(model: NodeTypeTable, own: Keys, nodes: int, hardware: Hardware) -> NodeTypeTable:
    """Return a new type of node, which has the model's keys except for those in `own`."""
    keys = model.model_dump(exclude_none=True)
    if "gpus" in own:
        for key in SHARED_GRES:
            keys.pop(key, None)
        if isinstance(own["gpus"], dict) or not own["gpus"]:
            keys.pop("gpu_type", None)
        # Where a log states no CPUs, a node has one for each of its GPUs.
        if isinstance(own["gpus"], int):
            keys["cpus"] = max(model.cpus, own["gpus"] * (model.threads or 1))
    elif "gpu_type" in own:
        keys["gpus"] = model.gpu_count
    (name,) = distinct(["added"], (kind.name for kind in hardware.node_types))
    taken = set(node_names(hardware))
    hosts = islice((host for n in count(1) if (host := f"added{n}") not in taken), nodes)
    keys |= own | {"name": name, "count": nodes, "names": fold(list(hosts))}
    return validated(NodeTypeTable, keys, "add_nodes")


def _models(hardware: Hardware, like: str | None) -> list[NodeTypeTable]:
    """Return the node types that `like` names. They differ only in their names and partitions."""
    kinds = hardware.node_types
    members = {one.name: one.node_types for one in hardware.partitions}
    if like is not None:
        found = [kind for kind in kinds if kind.name == like]
        found = found or [kind for kind in kinds if like in names_of(kind)]
        if not found and like in members:
            found = [kind for kind in kinds if kind.name in (members[like] or [kind.name])]
        if not found:
            partitions = f". Its partitions are {some(members)}" if members else ""
            raise ValueError(
                f"add_nodes: no node type, node or partition is named {like!r}. "
                f"The site's node types are {_listed(kinds)}{partitions}"
            )
        kinds = found
    if len({repr(kind.model_dump(exclude={"name", "count", "names"})) for kind in kinds}) > 1:
        whose = "the site's nodes" if like is None else f"the nodes of partition {like}"
        raise ValueError(f"add_nodes: {whose} differ, so name one of these: {_listed(kinds)}")
    return kinds


def _listed(kinds: list[NodeTypeTable]) -> str:
    """List node types with their sizes. Those with GPUs come first, and then the commonest."""
    ordered = sorted(kinds, key=lambda kind: (not kind.gpus, -kind.count))
    return some(f"{kind.name} ({kind.count:,} of {_size(kind)})" for kind in ordered)


def _size(kind: NodeTypeTable) -> str:
    amounts = ((kind.cpus, "CPU"), (kind.gpu_count, "GPU"))
    return " and ".join(f"{n:,} {unit}{'s' * (n > 1)}" for n, unit in amounts if n)
