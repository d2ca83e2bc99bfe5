"""What a protocol that polls pays for each tick, counted in lines of Python and not in time."""

import sys

import pytest

from peergrid.peers.simulation.windows import run_inline
from peergrid.scenarios.setup.setup import set_up

POLLING = """
from dataclasses import dataclass
import peergrid

class Polling(peergrid.Protocol):
    @dataclass
    class Params:
        ticks: int

    def __init__(self):
        self.ticks = 0
        self.site.after(10, self.look)

    def place(self, job):
        self.site.keep(job)

    def look(self):
        site = self.site
        assert site.free_cpus + len(site.waiting) >= 0 and site.name in site.sites
        site.steal(next(name for name in site.partners if name != "busy"))
        self.ticks += 1
        if self.ticks < self.params.ticks:
            site.after(10, self.look)
"""


def lines_to_run(plan):
    lines, tracer = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal lines
        is_ours = frame.f_globals.get("__name__", "").startswith("peergrid.")
        lines += is_ours and event == "line"
        return count if is_ours else None

    sys.settrace(count)
    try:
        run_inline(plan, lambda rows: None)
    finally:
        sys.settrace(tracer)
    return lines


@pytest.fixture
def lines_for_a_tick(scenario, write):
    def measure(idle_sites, jobs, topology):
        busy = {"nodes": 1, "jobs": [(0, 100, 1)] * jobs}
        sites = {"idle": {"nodes": 1, "count": idle_sites}, "busy": busy}
        keys = {"grid.policy": f"{write(POLLING, 'polling.py')}:Polling", "topology.kind": topology}
        plans = [set_up(scenario(sites, keys | {"grid.params.ticks": n})).plan for n in (2, 4)]
        fewer, more = map(lines_to_run, plans)
        return (more - fewer) / (2 * (idle_sites + 1))

    return measure


def test_a_tick_costs_the_same_whatever_the_sites_partners_and_queue(lines_for_a_tick):
    least = lines_for_a_tick(3, 1, "complete")
    assert least > 30
    # A complete graph of over 200 sites has no lists of partners.
    for grid in [(3, 60, "complete"), (50, 1, "complete"), (201, 1, "complete"), (50, 1, "ring")]:
        assert lines_for_a_tick(*grid) < 1.15 * least, grid
