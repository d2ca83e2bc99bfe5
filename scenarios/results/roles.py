"""Finds out from a history which sites were hit by the faults that strike roles."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from peergrid.peers import records as r
from peergrid.peers.faults import MESSAGE_FAULTS, Fault
from peergrid.peers.simulation.roles import aimed
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.setup.setup import Setup
from .history import History


def with_holders_named(setup: Setup, history: History) -> tuple[Setup, list[str]]:
    """Replace each fault against a role by ordinary faults of the sites that it struck.

    Return the new setup, and a notice for each role that nobody held when a fault was due.
    """
    plan = setup.plan
    if not plan.role_faults:
        return setup, []
    holders, starts = defaultdict[int, list[int]](list), dict[int, int]()
    struck = history.select(r.Struck, peer="peer", fault="fault", start="start")
    for peer, number, start in sorted(struck.select("peer", "fault", "start").rows()):
        holders[number].append(peer)
        starts[number] = start
    faults = list(plan.faults)
    for number, peers in sorted(holders.items()):
        fault = plan.role_faults[number]
        groups = [peers] if fault.kind in MESSAGE_FAULTS else [[peer] for peer in peers]
        faults += [aimed(fault, group, starts[number]) for group in groups]
    faults.sort(key=lambda fault: fault.start)
    notices = notices_of_misses(plan.role_faults, holders, history.header.end)
    return replace(setup, plan=replace(plan, faults=faults, role_faults=())), notices


def notices_of_misses(faults: Sequence[Fault], struck: Container[int], end: int) -> list[str]:
    """Describe the faults that were due by `end`, and whose indexes are not in `struck`."""
    due = Counter((fault.kind, fault.role) for fault in faults if fault.start <= end)
    missed = defaultdict[tuple[str, str], list[int]](list)
    for number, fault in enumerate(faults):
        if fault.start <= end and number not in struck:
            missed[fault.kind, fault.role].append(fault.start)
    notices = []
    for (kind, role), times in missed.items():
        first = show_duration(min(times) / SECOND)
        if due[kind, role] == 1:
            what = f"a {kind} fault at {first}"
        else:
            what = f"{len(times):,} of {due[kind, role]:,} {kind} faults, the first at {first},"
        notices.append(f"{what} struck nothing, as no site had the role {role!r} then")
    return notices
