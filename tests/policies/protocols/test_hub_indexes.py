"""A hub's indexes make the choices that weighing every site and every offer makes, for less."""

import pytest

from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols import hub_view
from peergrid.policies.protocols.hub import HeldOffers
from peergrid.policies.protocols.hub_view import SiteForecast
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from tests.helpers import history_on

pytestmark = pytest.mark.slow

FLAT_HUBS = ["pool", "central", "broker"]


def assert_same_without_indexes(scenario, monkeypatch):
    monkeypatch.setattr(hub_view, "FEW", 0)
    indexed, in_order = history_on(scenario, 1), HeldOffers.in_order
    monkeypatch.setattr(hub_view, "FEW", NEVER)
    monkeypatch.setattr(HeldOffers, "in_order", lambda self, _: in_order(self, lambda _: True))
    assert history_on(scenario, 1) == indexed


@pytest.mark.parametrize("policy", FLAT_HUBS)
@pytest.mark.parametrize("seed", range(2, 5))
def test_any_small_grid_has_the_same_history(policy, seed, monkeypatch):
    changes = {"grid.policy": policy, "grid.selector": "art", "workload.data_per_cpu_second": 0}
    assert_same_without_indexes(chaos_scenario(seed, changes=changes), monkeypatch)


@pytest.mark.parametrize("policy", FLAT_HUBS)
def test_busy_sites_of_two_kinds_have_the_same_history(policy, scenario, monkeypatch):
    work = {"model": "lublin", "jobs": 12, "duration": "1h", "mean_work": 3000}
    sites = {
        "a": {"count": 10, "nodes": 8, "workload": work | {"estimates": "inflated"}},
        "b": {"count": 10, "nodes": 4, "cpus_per_node": 2, "workload": work},
    }
    assert_same_without_indexes(scenario(sites, {"grid.policy": policy}), monkeypatch)


@pytest.mark.parametrize("policy", FLAT_HUBS)
def test_a_hub_weighs_a_few_of_many_sites_for_each_job(policy, run, monkeypatch):
    weighed, candidate = [], SiteForecast.candidate
    monkeypatch.setattr(SiteForecast, "candidate", lambda *a: weighed.append(1) or candidate(*a))
    sites = {
        "home": {"nodes": 0, "jobs": [(10 * n, 500, 1 + n % 4) for n in range(100)]},
        "site": {"count": 60, "nodes": 4},
    }
    result = run(sites, {"grid.policy": policy})
    assert result.summary["messages"]["placement"] == 100 <= len(weighed) < 300
