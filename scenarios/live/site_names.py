"""The names that each live site knows: its queues and features, and its cluster's partitions."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from peergrid.peers.grid import SiteSpec
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.sbatch.naming import Access, Naming
from peergrid.policies.model.sbatch.options import read_options
from peergrid.scenarios.spec.batch_system import AccessTable, BatchSystemTable


def with_naming(
    sites: Sequence[SiteSpec], tables: Sequence[BatchSystemTable | None]
) -> list[SiteSpec]:
    clusters, named = frozenset(site for site, table in enumerate(tables) if table), []
    for number, (site, table) in enumerate(zip(sites, tables, strict=True)):
        table, machine = table or BatchSystemTable(), site.machine
        partitions = machine.cluster.partitions if machine.cluster else ()
        naming = Naming(
            number,
            clusters,
            _known(machine),
            next((partition.name for partition in partitions if partition.default), ""),
            tuple((kind, *pair) for kind, names in table.map.items() for pair in names.items()),
            tuple((name, value) for name, value, _ in read_options(table.options) if name),
            tuple(_access(*entry) for entry in table.access.items()),
        )
        named.append(replace(site, machine=structs.replace(machine, naming=naming)))
    return named


def _known(machine: Machine) -> frozenset[tuple[str, str]]:
    known = {("constraint", feature) for feature in machine.features()}
    if machine.admission:
        known |= {("partition", queue.name) for queue in machine.admission.queues}
    if cluster := machine.cluster:
        known |= {("partition", partition.name) for partition in cluster.partitions}
        known |= {("constraint", name) for kind in cluster.types for name in kind.features}
        known |= {("gpu", name) for kind in cluster.types for name in kind.gpu_types}
    return frozenset(known)


def _access(partition: str, table: AccessTable) -> Access:
    lists = table.allow_accounts, table.deny_accounts, table.allow_qos, table.deny_qos
    return Access(partition, table.open, table.preemptible, *map(tuple, lists))
