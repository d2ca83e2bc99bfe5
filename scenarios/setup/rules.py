"""Builds a site's `SiteSpec`, which holds its machine and its scheduler's rules, from its keys.

Times change from seconds to microseconds here. The helpers raise ValueError with a key and a cause,
and `site_spec` turns that into an InputError that names the file and the site.
"""

from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

from msgspec import structs

from peergrid.peers.grid import SiteSpec
from peergrid.policies.model.admission import OPEN_QUEUE, Admission, Queue
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import UNLIMITED, Cluster
from peergrid.policies.model.timebase import WEEK, from_seconds
from peergrid.policies.scheduler.calendar import gaps, overlap, steady_from, unreserved
from peergrid.policies.scheduler.rules import (
    Owners,
    PriorityPeriod,
    Reservation,
    Rules,
    Weights,
    Window,
)
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.hardware import MAX_NODES
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from .accounting import with_accounting
from .agreements import build_agreement
from .clock import in_local_time
from .clusters import build_cluster, node_names, nodes_named
from .expanded import ExpandedSite, Keys, SiteNames, scheduler_keys
from .recorded_reservations import with_recorded

_TIMES = (
    "ageing",
    "half_life",
    "checkpoint",
    "quantum",
    "switch_cost",
    "skew",
    "window",
    "max_age",
    "backfill_interval",
    "at",
    "duration",
    "every",
    "max_time",
)


def site_specs(
    sites: Sequence[ExpandedSite], scenario: Scenario, names: SiteNames, stated: Container[str]
) -> list[SiteSpec]:
    """Build all the sites. Plain copies of one table share their machine and their rules.

    That saves time and memory in a large grid, and makes its plan small to send.
    """
    specs: list[SiteSpec] = []
    plain: dict[Hashable, SiteSpec] = {}
    for number, site in enumerate(sites):
        has_own_facts = site.log or site.hardware or site.described
        kind = id(site.table), site.nodes, site.cpus_per_node, site.time_of_week
        if not has_own_facts and (like := plain.get(kind)):
            specs.append(replace(like, name=site.name))
            continue
        specs.append(spec := site_spec(number, site, scenario, names, stated))
        # Agreements and accounts hold their site's number, to tell its own jobs from guests.
        accounting = spec.rules.accounting
        if not (
            has_own_facts or spec.machine.agreement or accounting.qos or accounting.associations
        ):
            plain[kind] = spec
    return specs


def site_spec(
    number: int, site: ExpandedSite, scenario: Scenario, names: SiteNames, stated: Container[str]
) -> SiteSpec:
    """Build the site with that number. `stated` holds the columns of the grid's table of jobs."""
    try:
        return _site_spec(number, site, scenario, names, stated)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{scenario.source}: site.{site.table.name}.{error}") from None


def _site_spec(
    number: int, site: ExpandedSite, scenario: Scenario, names: SiteNames, stated: Container[str]
) -> SiteSpec:
    table = site.table
    keys = _in_microseconds(scheduler_keys(site, scenario))
    usual = site.log.allocate if site.log else "nodes"
    if site.hardware:
        usual = "cpus"
    whole_nodes = (keys.pop("allocate") or usual) == "nodes"
    hardware = site.hardware
    nodes = node_names(hardware) if hardware else ()
    cluster = build_cluster(number, table, hardware, whole_nodes, names) if hardware else None
    faults = (fault for fault in scenario.fault if fault.singles_out_nodes)
    named = any(one["node_names"] for one in keys["reservations"])
    if cluster and (any(faults) or named or site.outages or site.reservations):
        cluster = structs.replace(cluster, singles_out_nodes=True)
    if cluster and "gpu_share" in stated:
        cluster = structs.replace(cluster, shares_gpus=True)
    if table.partition_map and not cluster:
        raise ValueError("partition_map: the site has no partitions to map to")
    machine = Machine(
        site.nodes,
        site.cpus_per_node,
        table.speed,
        cluster.is_counted if cluster else whole_nodes,
        _memory_per_node(table, cluster),
        None if table.disk is None else round(table.disk),
        tuple(sorted(table.attributes.items())),
        price=table.price if isinstance(table.price, int | float) else 0,
        cluster=cluster,
    )
    agreement = build_agreement(number, site, machine, scenario, names)
    queues = tuple(Queue(**_in_microseconds(queue)) for queue in keys.pop("queues"))
    if limit := keys.pop("max_time"):
        queues = tuple(
            structs.replace(queue, max_time=min(limit, queue.max_time or limit))
            for queue in queues or (OPEN_QUEUE,)
        )
    del keys["long_jobs"], keys["restart_cost"]  # Set-up splits the jobs before the run.
    keys["has_malleable_jobs"] = "max_cpus" in stated
    keys = with_accounting(keys, number, site, scenario, machine)
    rules = _rules(keys | {"rank": table.rank or ""}, machine, nodes, site)
    if problem := _contradiction(rules, machine):
        raise ValueError(f"scheduler: {problem}")
    recurring = tuple(reservation for reservation in rules.reservations if reservation.window.every)
    limits = rules.accounting if rules.accounting.has_limits else None
    if queues or recurring or table.requirements or agreement or limits:
        room = _gaps(recurring, machine.slots, rules.layers) if recurring else None
        requirements = table.requirements or ""
        admission = Admission(requirements, queues, room, agreement, rules.stretch, limits)
        machine = structs.replace(machine, admission=admission)
    labels, is_cluster = tuple(sorted(table.node_labels.items())), bool(table.batch_system)
    return SiteSpec(site.name, machine, rules, labels, nodes, lets_jobs_run_on=is_cluster)


def _memory_per_node(table: SiteTable, cluster: Cluster | None) -> int | None:
    """Return the mean memory of the site's nodes, or None if it is not limited."""
    if cluster and all(kind.memory != UNLIMITED for kind in cluster.types):
        return sum(kind.count * kind.memory for kind in cluster.types) // len(cluster.type_of)
    return None if table.memory_per_node is None else round(table.memory_per_node)


def _in_microseconds(keys: Keys) -> Keys:
    return keys | {key: from_seconds(keys[key]) for key in _TIMES if keys.get(key) is not None}


def _with_window(keys: Keys, site: ExpandedSite) -> Keys:
    keys = _in_microseconds(keys)
    window = Window(keys.pop("at"), keys.pop("duration"), keys.pop("every"))
    return keys | {"window": in_local_time(window, site)}


def _rules(keys: Keys, machine: Machine, names: Sequence[str], site: ExpandedSite) -> Rules:
    del keys["preset"]
    keys["weights"] = Weights(**keys["weights"])
    keys["periods"] = tuple(
        PriorityPeriod(**_with_window(period, site)) for period in keys["periods"]
    )
    reservations: list[Reservation] = []
    for stated in keys["reservations"] if machine.nodes else ():
        reservations.append(_reservation(_with_window(stated, site), machine, names, reservations))
    if site.reservations and machine.named_nodes:
        reservations = with_recorded(reservations, site, machine.named_nodes, names)
    keys["reservations"] = tuple(reservations)
    if owners := keys["owners"]:
        owners["nodes"] = min(owners["nodes"] or machine.nodes, machine.nodes)
        if owners["nodes"] > MAX_NODES:
            raise ValueError(f"scheduler.owners: over the limit of {MAX_NODES:,} nodes")
        keys["owners"] = Owners(**_with_window(owners, site))
    return Rules(**keys)


def _reservation(
    keys: Keys, machine: Machine, names: Sequence[str], earlier: Sequence[Reservation]
) -> Reservation:
    """Build a reservation.

    At some sites it matters which nodes a reservation gets. There, a reservation that names no
    nodes takes the first nodes that no earlier reservation holds at the same time.
    """
    name, window, count = keys["name"] or "", keys["window"], keys["nodes"] or machine.nodes
    nodes: Sequence[int] = ()
    if keys["node_names"]:
        nodes = nodes_named(keys["node_names"], machine.cluster, names)
        count = len(nodes)
    if not (cluster := machine.named_nodes):
        return Reservation(name, window, count * machine.slots_per_node)
    if count > machine.nodes:
        raise ValueError(f"scheduler: a reservation takes more than its {machine.nodes:,} nodes")
    overlapping = (other for other in earlier if overlap([other.window, window]))
    taken = {node for other in overlapping for node in other.nodes}
    wanted = nodes or sorted(
        range(len(cluster.type_of)), key=lambda node: cluster.ranks[cluster.type_of[node]]
    )
    nodes = tuple(node for node in wanted if node not in taken)[:count]
    if len(nodes) < count:
        raise ValueError("scheduler: its reservations want the same nodes at some time")
    return Reservation(name, window, sum(cluster.slots_by_node[node] for node in nodes), nodes)


def _contradiction(rules: Rules, machine: Machine) -> str | None:
    if rules.skew >= rules.quantum:
        return "skew must be shorter than the quantum"
    until = steady_from(rules.reservations) + WEEK
    since = min((reservation.window.at for reservation in rules.reservations), default=0)
    if min(unreserved(rules.reservations, machine.slots, since, until).free) < 0:
        return f"its reservations take more than its {machine.nodes:,} nodes at some time"
    return None


@lru_cache(maxsize=64)
def _gaps(
    recurring: tuple[Reservation, ...], slots: int, layers: int
) -> tuple[tuple[int, int], ...]:
    """Return the widths and lengths of the gaps that recurring reservations leave for jobs.

    `layers` is how many jobs may take turns on a node under time sharing. The lengths are divided
    by `layers`, because a job is planned as if it had to take turns for its whole run.
    """
    return tuple((width, time // layers) for width, time in gaps(recurring, slots))
