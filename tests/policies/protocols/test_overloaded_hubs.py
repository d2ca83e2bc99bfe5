"""Peers that take 30 s over each message are slow, and still finish every job."""

import pytest

from peergrid.peers.handoff import Receipt
from peergrid.peers.simulation.runtime import Inbox
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.hub import Placement
from peergrid.policies.protocols.settings import Settings

HUBS = ["pool", "central", "hierarchical", "broker"]
BURST = [(0, 600, 1 + n % 4) for n in range(60)]
GRIDS = {
    "one home": {"home": {"nodes": 0, "jobs": BURST}, "runner": {"count": 3, "nodes": 16}},
    "one runner": {"home": {"count": 3, "nodes": 0, "jobs": BURST[:25]}, "runner": {"nodes": 64}},
}


@pytest.mark.parametrize("policy", HUBS)
@pytest.mark.parametrize("grid", GRIDS)
def test_a_burst_of_jobs_that_must_move_is_finished(run, policy, grid):
    summary = run(GRIDS[grid], {"grid.policy": policy, "grid.service_time": 30}).summary
    assert summary["completed_share"] == 1 and summary["violations"] == []
    assert summary["makespan"] > 30 * summary["jobs"]


def test_a_long_line_of_first_reports_is_not_a_stall(run):
    sites = {"site": {"count": 1000, "nodes": 1}, "home": {"nodes": 0, "jobs": [(9000, 1, 1)]}}
    result = run(sites, {"grid.policy": "central", "grid.service_time": 1000})
    assert result.jobs["state"].to_list() == ["completed"]
    assert result.jobs["start"][0] > 1000 * 1000


def test_only_a_swamped_peer_merges_repeats_and_serves_out_of_turn():
    inbox = Inbox(Settings(service_time=30 * SECOND))
    early = [Placement(0, 1), Placement(0, 1), *(Receipt(job, 1) for job in range(6))]
    late = [Placement(1, 1), Receipt(9, 1), Placement(1, 2)]
    times = [inbox.add(0, 7, message) for message in early + late]
    assert times == [*range(30 * SECOND, 301 * SECOND, 30 * SECOND), None]
    assert [inbox.serve()[1] for _ in range(10)] == [Receipt(9, 1), *early, Placement(1, 2)]
