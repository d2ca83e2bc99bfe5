"""Draws a chaos seed's faults against roles, such as a kill of whichever site is the leader.

A protocol does not declare its roles. So the seed's grid first runs for a while without faults, to
show which roles its sites take.
"""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

from peergrid.peers.plan import Plan
from peergrid.peers.simulation.adapters import role_of
from peergrid.peers.simulation.host import Host
from peergrid.policies.model.timebase import from_seconds
from peergrid.policies.protocols.own.code import Code, PolicyError
from peergrid.scenarios.spec.loading import Document
from .watch import EndlessError, StuckError, WatchedHost, calls_limited

LOOKS = 100  # The sites' roles are read this many times.


def may_set_roles(code: Code | None) -> bool:
    """Whether a protocol uses the name `role`. Its pickle holds every name that its code uses."""
    return code is not None and b"role" in code.pickled


def roles_taken(plan: Plan, span: tuple[float, float]) -> list[str]:
    """The roles that sites hold during the span, in a run of this plan."""
    roles: set[str | None] = set()
    start, end = plan.origin, max(plan.origin, from_seconds(span[1]))
    # A mistake in the protocol is left for the seed's own run to report.
    with suppress(PolicyError, EndlessError, StuckError), calls_limited(has_own_code=True):
        host = Host(plan, 0)
        host.begin()
        watched = WatchedHost(host)
        for look in range(LOOKS + 1):
            until = start + (end - start) * look // LOOKS + 1
            while host.events.next_time < until:
                watched.step([(0, until, [])])
            roles.update(role_of(runtime.peer) for runtime in host.runtimes)
    return sorted(filter(None, roles))


def draw_role_faults(
    random: Random, roles: list[str], span: tuple[float, float], lease: float
) -> Iterator[Document]:
    """Draw kills, pauses and partitions of whichever sites hold a role."""
    for _ in range(random.randint(1, 4) if roles else 0):
        fault: Document = {
            "kind": random.choice(["kill", "pause", "partition"]),
            "role": random.choice(roles),
            "at": round(random.uniform(*span), 3),
            "duration": round(lease * random.choice([0.001, 0.1, 0.5, 1.06, 2, 4]), 3) or 0.001,
        }
        if fault["kind"] == "partition":
            fault["one_way"] = random.random() < 0.4
        yield fault
