import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peergrid
from peergrid.policies.protocols.layers.mapping import STRATEGIES
from tests.helpers import POLICIES, column, job, make_scenario

SITES = {
    "cheap": {"nodes": 1, "price": 1},
    "twin": {"nodes": 1, "price": 1},
    "dear": {"nodes": 4, "price": 3},
}


def bag(**request):
    return {"nodes": 0, "workload": {"model": "bag", "jobs": 4, "runtime": 100, **request}}


@pytest.mark.parametrize(
    ("strategy", "request_", "sites", "cost"),
    [
        ("cost", {"deadline": 1000}, ["cheap"] * 4, 400),
        ("cost", {"deadline": 350}, ["cheap"] * 3 + ["twin"], 400),
        ("cost", {"deadline": 150}, ["cheap", "dear", "dear", "twin"], 800),
        ("cost-time", {"deadline": 1000}, ["cheap", "cheap", "twin", "twin"], 400),
        ("time", {"budget": 5000}, ["cheap", "dear", "dear", "twin"], 800),
        ("time", {"budget": 600}, ["cheap", "cheap", "dear", "twin"], 600),
    ],
)
def test_nimrods_strategies(run, strategy, request_, sites, cost):
    result = run(SITES | {"h": bag(**request_)}, {"grid.strategy": strategy})
    assert (sorted(column(result, "site")), result.summary["cost"]) == (sites, cost)
    assert result.summary.get("deadlines_met", 4) == 4
    assert result.summary["sites"]["h"]["spent"] == cost


def test_an_impossible_request_is_refused_at_once_with_offers_that_work(run):
    result = run(SITES | {"h": bag(deadline=150, budget=500)})
    assert result.summary["states"] == {"rejected": 4}
    assert result._history.header.end < 2_000_000
    offers = re.findall(r"deadline (\d+) with budget (\d+)", column(result, "reason")[0])
    assert offers == [("150", "800"), ("201", "500")]
    for deadline, budget in offers:
        again = run(SITES | {"h": bag(deadline=int(deadline), budget=int(budget))})
        assert again.summary["deadlines_met"] == 4


def test_a_job_that_is_planned_again_stays_within_its_budget(run):
    sites = {"cheap": SITES["cheap"], "dear": SITES["dear"]}
    fault = {"site": "cheap", "at": 50, "duration": "3h"}
    result = run(sites | {"h": {"nodes": 0, "jobs": [job(0, 100, budget=200)]}}, {"fault": [fault]})
    assert result.jobs.select("site", "cost", "attempts").rows() == [("cheap", 100, 2)]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*(st.integers(1, top) for top in (200, 100, 4, 900))), min_size=1),
    st.sampled_from(list(STRATEGIES)),
    st.sampled_from(POLICIES),
)
def test_no_budget_is_ever_passed(tmp_path_factory, rows, strategy, policy):
    jobs = [job(*row[:3], budget=row[3]) for row in rows]
    sites = SITES | {"h": {"nodes": 2, "price": 5, "speed": 2, "jobs": jobs}}
    changes = {"grid.strategy": strategy, "grid.policy": policy}
    scenario = make_scenario(tmp_path_factory.mktemp("budget"), sites, changes)
    table = peergrid.run(scenario, engine="inline").jobs
    prices = {"cheap": 2, "twin": 2, "dear": 6, "h": 5}  # for a second of work at home
    for (_, runtime, cpus, budget), site in zip(
        sorted(rows, key=lambda r: r[0]), table["site"], strict=True
    ):
        able = ["h"] * (cpus <= 2) + (["dear"] + ["cheap"] * (cpus == 1)) * (policy != "local")
        affordable = [name for name in able if prices[name] * runtime * cpus <= budget]
        assert prices[site] * runtime * cpus <= budget if site else not affordable


def test_rows_of_a_bag_must_agree(run):
    jobs = [job(0, 1, bag="x", budget=5), job(0, 1, bag="x", budget=6)]
    with pytest.raises(peergrid.InputError, match="differ in budget"):
        run({"a": {"nodes": 1, "jobs": jobs}})


def test_a_request_that_a_distant_site_refuses_is_not_sent_there_for_ever(run):
    """The site's gaps and its period of larger shares never meet, which only the site can tell."""
    far = {
        "nodes": 10,
        "shares": "a=10",
        "sla": "fixed",
        "share_periods": [{"duration": "30m", "every": "1h", "shares": "a=100"}],
        "scheduler": {"reservations": [{"duration": "30m", "every": "1h"}]},
    }
    home = {"nodes": 0, "jobs": [job(0, 100, 5, vo="a", deadline=9000)]}
    sites = {"home": home, "between": {"nodes": 0}, "far": far}
    line = [["home", "between"], ["between", "far"]]
    result = run(sites, {"grid.policy": "broker", "topology.edges": line})
    assert column(result, "state") == ["rejected"]
    assert result.summary["messages"]["refusal"] <= 2
