"""Energy, carbon and prices in time, against sums worked out by hand."""

import json
from pathlib import Path

import pytest
from pytest import approx

import peergrid
from peergrid import InputError
from peergrid.scenarios.experiments.sweeps.trial import TrialPaths
from peergrid.scenarios.live.layout import config_for, layout_of
from peergrid.scenarios.report.page.writing import report_content
from peergrid.scenarios.running import Options
from tests.helpers import column, job

H = 3600
WATTS = {"idle": 100, "busy": 400}
STEPS = "time,value\n0,100\n1h,500\n2h,300\n9h,300\n"


def site(*jobs, **keys):
    return {"nodes": 2, "watts": WATTS, "jobs": jobs, **keys}


def notes(result):
    return "\n".join(result.summary["notices"])


def test_sums_follow_the_steps_of_a_series(run, write):
    summary = run({"a": site((0, H / 2, 2), (H / 2, 2 * H, 1), carbon=write(STEPS))}).summary
    # 800 W for half an hour, and then 500 W for two.
    assert summary["energy_kwh"] == summary["sites"]["a"]["energy_kwh"] == approx(1.4)
    assert summary["carbon_kg"] == approx((0.4 * 100 + 0.25 * 100 + 0.5 * 500 + 0.25 * 300) / 1000)
    assert (summary["job_energy_kwh"], summary["energy_seconds"]) == (approx(0.9), 2.5 * H)


@pytest.mark.parametrize("allocate", ["nodes", "cpus"])
def test_a_partly_used_node_draws_in_proportion(run, allocate):
    sites = {"a": site((0, H, 1), cpus_per_node=4, carbon=200)}
    summary = run(sites, {"scheduler.allocate": allocate}).summary
    assert (summary["energy_kwh"], summary["carbon_kg"]) == approx((0.275, 0.055))


def test_node_types_have_their_own_watts_and_gpus_count(run):
    gpu = {"name": "g", "cpus": 8, "gpus": 2, "watts": {"idle": 200, "busy": 1200}}
    jobs = job(0, H, 2, gpus=0), job(0, H, 1, gpus=1)
    sites = {"a": {"node_types": [{"name": "c", "cpus": 4}, gpu], "watts": WATTS, "jobs": jobs}}
    assert run(sites).summary["energy_kwh"] == approx(0.25 + 0.7)
    del sites["a"]["watts"]
    with pytest.raises(InputError, match=r"node_types\.c: has no watts"):
        run(sites)


def test_jobs_that_take_turns_on_a_node_share_its_draw(run):
    sites = {"a": site((0, H, 1), (0, H, 1), nodes=1)}
    summary = run(sites, {"scheduler.sharing": "gang", "scheduler.switch_cost": 0}).summary
    assert summary["energy_kwh"] == approx(0.8, rel=1e-3)


@pytest.mark.parametrize(
    "hardware", [{}, {"nodes": None, "node_types": [{"name": "n", "count": 2, "cpus": 2}]}]
)
def test_nodes_that_are_down_draw_nothing(run, hardware):
    fault = {"kind": "nodes", "site": "a", "nodes": 1, "at": 10, "duration": H}
    jobs = (0, 10 - 1e-6, 1), (2 * H - 1, 1, 1)
    summary = run({"a": site(*jobs, **hardware)}, {"fault": [fault]}).summary
    assert summary["energy_kwh"] - summary["job_energy_kwh"] == approx(0.3)


def test_lost_work_draws_power_and_a_dead_site_does_not(run):
    fault = {"kind": "kill", "site": "a", "at": H / 2, "duration": H}
    result = run({"a": site((0, H, 1))}, {"fault": [fault]})
    hours_up = column(result, "finish")[0] / H - 1
    assert result.summary["job_energy_kwh"] == approx(0.45)
    assert result.summary["energy_kwh"] == approx(0.45 + 0.2 * hours_up)


def test_a_warm_up_is_not_counted(run):
    sites = {"a": site((0, 2 * H, 1), (H, 2 * H, 1))}
    summary = run(sites, {"workload.warm_up": H}).summary
    assert (summary["energy_kwh"], summary["job_energy_kwh"]) == approx((0.8 + 0.5, 0.6))


def test_what_is_left_out_is_said(run, write):
    short = write("30m,100\n1h,200\n")
    sites = {"a": site((0, H, 2), (0, H, 2), carbon=short), "b": site(), "c": {"nodes": 1}}
    result = run(sites, {"grid.policy": "local"})
    assert result.summary["carbon_kg"] == approx(0.8 * 0.1 + 0.8 * 0.2)
    assert "energy_kwh" not in result.summary["sites"]["c"]
    for words in ("no watts: c", "state none: b", "used before 30.0 min", "used after 90.0 min"):
        assert words in notes(result)
    ideal = run(sites, {"grid.policy": "ideal"})
    assert "energy_kwh" not in ideal.summary
    assert "has no energy" in notes(ideal)


def test_a_series_may_repeat(run, write):
    carbon = {"file": write("0,100\n1h,300\n"), "repeat": "2h"}
    result = run({"a": site((H / 2, 4.5 * H, 2), carbon=carbon)})
    assert result.summary["carbon_kg"] == approx(0.8 * (2.5 * 0.1 + 2 * 0.3))
    assert not result.summary["notices"]


def test_dates_meet_those_of_the_log_in_any_window(run, write):
    carbon = write("time,g\n2024-06-01T08:00Z,100\n2024-06-01T10:00Z,500\n2024-06-01T12:00Z,0\n")
    jobs = ("2024-06-01 11:00", H, 2), ("2024-06-01 12:00", H, 2)
    sites, berlin = {"a": site(*jobs, carbon=carbon)}, {"workload.timezone": "Europe/Berlin"}
    assert run(sites, berlin).summary["carbon_kg"] == approx(0.8 * 0.6)
    assert run(sites, berlin | {"workload.from": H}).summary["carbon_kg"] == approx(0.8 * 0.5)
    sites["a"]["jobs"] = [("1997-01-01 00:00", H, 2)]
    with pytest.raises(InputError, match="covers none of the jobs, which begin on 1997-01-01"):
        run(sites)
    moved = run(sites, {"site.a.carbon": {"file": carbon, "start": "2024-06-01 10:00"}})
    assert moved.summary["carbon_kg"] == approx(0.8 * 0.5)
    sites["a"]["jobs"] = [(0, H, 2)]
    assert "time zero is taken as 2024-06-01 08:00:00" in notes(run(sites))


def test_work_costs_the_price_of_its_own_time(run, write):
    price = write("time,price\n0,1\n100,-0.5\n200,3\n")
    sites = {"a": {"nodes": 0, "jobs": [(0, 250, 2)]}, "b": {"nodes": 2, "price": price}}
    result = run(sites)
    start = column(result, "start")[0]
    cost = approx(2 * (100 - start - 50 + 3 * (50 + start)))
    assert column(result, "cost")[0] == result.summary["cost"] == cost
    assert result.summary["sites"]["a"]["spent"] == result.summary["sites"]["b"]["earned"] == cost


@pytest.mark.parametrize(
    "rules",
    [{"preempt": "suspend"}, {"preempt": "requeue", "checkpoint": 30}, {"sharing": "gang"}],
    ids=str,
)
def test_a_flat_series_costs_what_a_number_does(run, write, rules):
    jobs = job(0, 200, 2, priority=0), job(100, 50, 2, priority=9)
    costs = [
        column(run({"a": site(*jobs, price=price)}, {"scheduler": rules}), "cost")
        for price in (2, write("0,2\n77,2\n"))
    ]
    assert costs[1] == approx(costs[0])


@pytest.mark.parametrize(
    ("terms", "use"),
    [
        ({"budget": 5}, "deadlines and budgets"),
        ({"rank": "-site.price"}, r"site\.price in an expression"),
        ({"requirements": "site.carbon < 5"}, r"site\.carbon in an expression"),
    ],
)
def test_uses_that_need_one_number_are_refused(run, write, terms, use):
    with pytest.raises(InputError, match=use):
        run({"a": site(job(0, 1, **terms), price=write(STEPS), carbon=9)})


@pytest.mark.parametrize("key", ["policy", "selector"])
def test_a_bid_covers_the_forecast_run(run, write, key):
    code = """
import peergrid
def f(job, bids):
    raise ValueError([round(getattr(bids[0], k), 1) for k in ("run", "energy", "carbon", "price")])
class C(peergrid.Policy):
    choose = staticmethod(f)
"""
    file, steps = write(code, f"{key}.py"), write(STEPS)
    grid = {"policy": f"{file}:C"} if key == "policy" else {"policy": "central", key: f"{file}:f"}
    there = site(speed=2, carbon=steps, price=steps)
    sites = {"a": {"nodes": 0, "jobs": [(H / 2, 4 * H, 2, 4 * H)]}, "b": there}
    with pytest.raises(peergrid.RunError, match=r"\[7200.0, 1.2, 350.0, 350.0\]"):
        run(sites, {"grid": grid})


def test_the_example_lowers_carbon():
    file = Path(__file__).parents[3] / "examples/carbon_aware.toml"
    aware, sender = (
        peergrid.run(peergrid.load(file, set=keys), engine="inline").summary
        for keys in ({}, {"grid.policy": "sender"})
    )
    assert aware["job_carbon_kg"] < 0.9 * sender["job_carbon_kg"]
    assert aware["carbon_kg"] < sender["carbon_kg"]
    assert aware["job_energy_kwh"] == approx(sender["job_energy_kwh"])


def test_the_files_tell_it_and_know_the_series(cli, write, tmp_path):
    write(STEPS, "carbon.csv")
    write("submit,runtime,cpus\n0,3600,1\n", "jobs.csv")
    keys = 'nodes = 1\nwatts = { idle = 100, busy = 400 }\ncarbon = "carbon.csv"'
    file = write(f'[[site]]\nname = "a"\nworkload = "jobs.csv"\n{keys}', "s.toml")
    _, told, _ = cli("run", file, "--engine", "inline", "--no-report", "--out", "r")
    assert "Energy: 0.4 kWh, of which jobs add 0.3" in told
    assert "Carbon: 0.04 kg" in told
    table = report_content(tmp_path / "r").tables[1]
    assert table.rows()[0] == ("a", "0.40", "0.040", "0.30", "0.030")
    inputs = json.loads((tmp_path / "r/summary.json").read_text())["run"]["inputs"]
    assert "series" in [one["kind"] for one in inputs]
    before = TrialPaths(tmp_path).of(peergrid.load(file), Options())
    write("0,7\n", "carbon.csv")
    assert TrialPaths(tmp_path).of(peergrid.load(file), Options()) != before
    again = peergrid.run(peergrid.load("r/scenario.resolved.toml"), engine="inline")
    assert "have changed since the result was made" in notes(again)


def test_a_live_grid_reads_dates_by_the_wall_clock(scenario, write):
    carbon = write("2001-01-01,5\n2002-01-01,70\n2200-01-01,900\n")
    config = config_for(scenario({"a": site(carbon=carbon)}), None, [])
    assert layout_of(config, None, []).grid.sites[0].meter.carbon.mean(0, 10**9) == 70
