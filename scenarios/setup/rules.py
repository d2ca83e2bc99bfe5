"""A site's machine and scheduler rules, from its keys."""

from functools import lru_cache
from typing import Any

from msgspec import structs

from peergrid.peers.grid import SiteSpec
from peergrid.policies.admission import Admission, Queue
from peergrid.policies.machine import Machine
from peergrid.policies.scheduler.calendar import WEEK, gaps, steady_from, unreserved
from peergrid.policies.scheduler.rules import (
    Owners,
    PriorityPeriod,
    Reservation,
    Rules,
    Weights,
    Window,
)
from peergrid.policies.timebase import from_seconds
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.spec.schema import Scenario
from .agreements import build_agreement
from .sites import ExpandedSite
from .topology import SiteNames

Keys = dict[str, Any]
_TIMES = (
    *("ageing", "half_life", "checkpoint", "quantum", "switch_cost", "skew"),
    *("at", "duration", "every", "max_time"),
)


def site_spec(
    number: int, site: ExpandedSite, scenario: Scenario, names: SiteNames, has_malleable_jobs: bool
) -> SiteSpec:
    table = site.table
    keys = _in_microseconds(scenario.scheduler.model_dump() | table.scheduler.model_dump())
    allocate = keys.pop("allocate") or (site.log.allocate if site.log else "nodes")
    machine = Machine(
        site.nodes,
        table.cpus_per_node,
        table.speed,
        allocate == "nodes",
        None if table.memory_per_node is None else round(table.memory_per_node),
        None if table.disk is None else round(table.disk),
        tuple(sorted(table.attributes.items())),
        price=table.price,
    )
    agreement = build_agreement(number, table, machine, scenario, names)
    queues = tuple(Queue(**_in_microseconds(queue)) for queue in keys.pop("queues"))
    rules = _rules(
        keys | {"rank": table.rank or "", "has_malleable_jobs": has_malleable_jobs}, machine
    )
    if problem := _contradiction(rules, machine):
        raise InputError(f"{scenario.source}: site.{table.name}.scheduler: {problem}")
    recurring = tuple(reservation for reservation in rules.reservations if reservation.window.every)
    if queues or recurring or table.requirements or agreement:
        room = _gaps(recurring, machine.slots, rules.layers) if recurring else None
        admission = Admission(table.requirements or "", queues, room, agreement, rules.stretch)
        machine = structs.replace(machine, admission=admission)
    return SiteSpec(site.name, machine, rules, tuple(sorted(table.node_labels.items())))


def _in_microseconds(keys: Keys) -> Keys:
    return keys | {key: from_seconds(keys[key]) for key in _TIMES if keys.get(key) is not None}


def _with_window(keys: Keys) -> Keys:
    keys = _in_microseconds(keys)
    window = Window(keys.pop("at"), keys.pop("duration"), keys.pop("every"))
    return keys | {"window": window}


def _rules(keys: Keys, machine: Machine) -> Rules:
    del keys["preset"]
    slots_per_node = machine.slots_per_node
    keys["weights"] = Weights(**keys["weights"])
    keys["periods"] = tuple(PriorityPeriod(**_with_window(period)) for period in keys["periods"])
    keys["reservations"] = tuple(
        Reservation(r["name"] or "", r["window"], (r["nodes"] or machine.nodes) * slots_per_node)
        for r in map(_with_window, keys["reservations"] if machine.nodes else ())
    )
    if owners := keys["owners"]:
        owners["nodes"] = min(owners["nodes"] or machine.nodes, machine.nodes)
        keys["owners"] = Owners(**_with_window(owners))
    return Rules(**keys)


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
    """A job is planned as if it shared its nodes throughout."""
    return tuple((width, time // layers) for width, time in gaps(recurring, slots))
