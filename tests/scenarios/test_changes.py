"""What a what-if can change: demand, dates, weights, time limits, and a budget at a priced site."""

import polars as pl
import pytest

import peergrid
from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.setup.delays import delays_in_logs, with_delays
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import as_toml, check, parse_pairs, revise

HOUR, DAY = 3600, 86_400
JANUARY_30 = 1_706_572_800  # This is midnight in UTC, in 2024.


@pytest.fixture
def load(tmp_path):
    def load(rows, *settings, header="submit,runtime,estimate,cpus"):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "a.csv").write_text("\n".join(lines))
        return peergrid.load(tmp_path / "a.csv", set=parse_pairs("--set", settings))

    return load


def run(scenario):
    return peergrid.run(scenario, engine="inline")


def test_growth_adds_that_much_work_at_the_same_times_of_the_week(load):
    rows = [(n * 4000, 10**6 // n, 10**6, 1 + n % 4) for n in range(1, 1001)]
    before, after = set_up(load(rows)), set_up(load(rows, "growth=+30%"))
    work = pl.col("runtime").dot("cpus")
    assert after.jobs.select(work).item() / before.jobs.select(work).item() == pytest.approx(
        1.3, abs=0.002
    )
    assert len(after.jobs) == pytest.approx(1300, abs=10)
    assert after.grid.sites == before.grid.sites
    same = ["name", "submit", "runtime"]
    copies = after.jobs.join(before.jobs, same, "anti")
    assert len(copies) == len(after.jobs) - 1000
    originals = copies.with_columns(pl.col("name").str.strip_suffix("+g1")).join(
        before.jobs, "name"
    )
    assert set((originals["submit"] - originals["submit_right"]).abs()) == {7 * DAY * 10**6}


@pytest.mark.parametrize(("growth", "jobs"), [("150%", 50), ("-25%", 15)])
def test_growth_of_a_model_is_stored(tmp_path, growth, jobs):
    site = {"name": "a", "nodes": 1, "workload": {"model": "bag", "jobs": 20, "runtime": 9}}
    (tmp_path / "s.toml").write_text(as_toml(check({"site": [site]}, "", {"growth": growth})))
    assert len(set_up(peergrid.load(tmp_path / "s.toml")).jobs) == jobs


DATED = [(f"2024-01-{day} 12:00", 13 * HOUR, 13 * HOUR, 1) for day in (10, 11, 12, 20)]


@pytest.mark.parametrize(
    ("date", "hours"),
    [("2024-01-12", 60), ("12 Jan 2024 06:00", 12 + 42), ("2024-01-11T23:00:00Z", 60)],
)
def test_maintenance_drains_from_a_date_in_the_logs_zone(load, date, hours):
    settings = "timezone=Europe/Stockholm", f"maintenance.at={date}", "maintenance.duration=2d"
    jobs = run(load(DATED, "nodes=2", *settings)).jobs
    waits = list((jobs["start"] - jobs["submit"]) / HOUR)
    # The second job would end at 01:00 on the 12th.
    assert waits == ([0, 60, 36, 0] if hours == 60 else [0, 0, 42, 0])
    assert set(jobs["attempts"]) == {1}


def test_other_times_take_dates_and_are_stored(load, tmp_path):
    fault = 'fault=[{kind="drain", site="a", at=2024-01-13, duration="1h"}]'
    scenario = load(
        DATED, "from=2024-01-11", "until=2024-01-13", "site.workload.not_before=2024-01-12", fault
    )
    (tmp_path / "s.toml").write_text(as_toml(scenario))
    setup = set_up(peergrid.load(tmp_path / "s.toml"))
    assert list(setup.jobs["submit"] / 10**6) == [DAY, 2 * DAY]
    assert set(setup.jobs["not_before"]) == {1.5 * DAY}
    assert setup.plan.faults[0].start == 2.5 * DAY * 10**6


@pytest.mark.parametrize(
    ("rows", "date", "problem"),
    [
        (DATED, "2024-03-01", "outside the log.*2024-01-10 12:00 to 2024-01-20 12:00"),
        (DATED, "2023-03-01", "outside the log"),
        (DATED, "01/02/2024", "day or the month first"),
        ([(0, 1, 1, 1)], "2024-03-01", "no simulated log has dates"),
    ],
)
def test_a_date_that_cannot_be_placed_is_refused(load, rows, date, problem):
    with pytest.raises(InputError, match=f"maintenance.at: .*{problem}"):
        set_up(load(rows, f'maintenance={{at="{date}", duration="2d"}}'))


def test_one_weight_or_limit_keeps_the_rest_of_a_preset(load):
    rules = set_up(load(DATED, "preset=slurm", "weights.age=2")).grid.sites[0].rules
    assert (rules.weights.age, rules.weights.fairshare, rules.weights.size) == (2, 1, 0.1)
    machine = set_up(load(DATED, "preset=pbs", "queues.medium.max_time=2h")).grid.sites[0].machine
    queues = [(q.name, q.max_time, q.priority) for q in machine.admission.queues]
    assert queues == [
        ("short", HOUR * 10**6, 2),
        ("medium", 2 * HOUR * 10**6, 1),
        ("long", None, 0),
    ]


@pytest.mark.parametrize(
    "setting", ["weights.fairshare=5", "half_life=3d", "users.ann.max_running=1", "long_jobs=split"]
)
def test_a_key_that_can_have_no_effect_says_so(load, setting):
    assert any("no effect" in notice for notice in set_up(load(DATED, setting)).diagnostics.notices)


LONG = [(0, 10 * HOUR, 12 * HOUR, 1), (HOUR, HOUR, 12 * HOUR, 1)]


def test_a_job_over_the_sites_time_limit_is_rejected_for_that(load):
    reasons = run(load(LONG, "max_time=4h")).jobs["reason"]
    assert set(reasons) == {"asks for 12.0 h, over the time limit of 4.0 h at its home"}


@pytest.mark.parametrize(
    "limit",
    [
        ["max_time=4h"],
        ["qos.normal.max_time=4h"],
        ['partitions=[{name="p"}]', "partitions.p.max_time=4h"],
    ],
)
def test_a_split_job_is_one_job_whose_wait_is_that_of_its_parts(load, limit):
    result = run(load(LONG, "nodes=1", "long_jobs=split", "restart_cost=30m", *limit))
    spans = result.jobs.select(pl.col("start", "finish") / HOUR).rows()
    # The parts do 4, 3.5 and 2.5 hours of the work. The short job runs after the first.
    assert spans == [(0, 4), (5, 9), (9, 12), (4, 5)]
    assert result.summary["states"] == {"completed": 2}
    assert result.summary["mean_wait"] == (1 + 3) / 2 * HOUR
    assert result.summary["mean_response"] == (12 + 4) / 2 * HOUR
    assert list(result._times()["wait"]) == [None, None, HOUR, 3 * HOUR]


def burst(load, *settings, price=1):
    rows = [(JANUARY_30 + n * 2 * HOUR, 4 * HOUR, 5 * HOUR, 1) for n in range(48)]
    cloud = f'site.cloud={{nodes=8, price="{price}/h", budget=50}}'
    return run(load(rows, "nodes=1", cloud, *settings))


@pytest.mark.parametrize("policy", sorted(PROTOCOLS.keys() - {"local", "ideal"}))
def test_a_budget_is_kept_and_no_job_is_lost(load, policy):
    result = burst(load, f"grid.policy={policy}")
    assert 30 <= result.summary["cost"] <= 50
    assert result.summary["states"] == {"completed": 48}


@pytest.mark.parametrize("failover", ["off", "10m"])
def test_a_budget_is_kept_by_a_home_that_restarts(load, failover):
    kills = 'fault=[{site="a", mtbf="20h", duration="1h", until="4d"}]'
    result = burst(load, kills, f"grid.failover={failover}")
    assert 0 < result.summary["cost"] <= 50
    assert result.summary["states"] == {"completed": 48}


def test_a_higher_price_moves_less_work(load):
    moved = [burst(load, price=p).summary["migrated_job_share"] for p in (0.001, 1, 1000)]
    assert moved[0] > moved[1] > moved[2] == 0


def test_a_budget_is_renewed_with_each_month_of_the_log(load):
    jobs = burst(load, "budget_period=month").jobs
    by_month = jobs.group_by(pl.col("submit") < 2 * DAY).agg(pl.sum("cost"))["cost"]
    assert len(by_month) == 2
    assert by_month.is_between(30, 50).all()


def test_money_is_left_for_later_jobs_that_would_wait_long(load):
    brief = [(n * 3 * HOUR + late, HOUR, HOUR, 1) for n in range(40) for late in (0, 3000)]
    crowd = [(130 * HOUR, 50 * HOUR, 50 * HOUR, 1), *[(131 * HOUR, HOUR, HOUR, 1)] * 20]
    cloud = 'site.cloud={nodes=8, price="1/h", budget=20}'
    early = [(0, 20 * HOUR, 20 * HOUR, 1), *[(1, HOUR, HOUR, 1)] * 4]
    jobs = run(
        load([*early, *((30 * HOUR + at, *rest) for at, *rest in brief + crowd)], "nodes=1", cloud)
    ).jobs
    assert jobs.tail(20)["cost"].sum() >= 5


def test_a_logged_hold_delays_the_first_part_and_the_copy_of_a_job(load):
    rows = [(n * DAY, 10 * HOUR, 10 * HOUR, 1, 2 * HOUR) for n in range(3)]
    scenario = load(rows, "nodes=8", header="submit,runtime,estimate,cpus,wait")
    split = {"max_time": "4h", "long_jobs": "split"}
    delays = delays_in_logs(set_up(scenario))
    for change, holds in ((split, [2, 0, 0] * 3), ({"growth": 1}, [2] * 6)):
        jobs = with_delays(set_up(revise(scenario, change)), delays).jobs
        assert list(jobs["counted_hold"] / HOUR / 10**6) == holds
    compared = peergrid.whatif(scenario, split, engine="inline").summary["compared"]
    assert (compared["jobs"], compared["added_jobs"]) == (3, 0)
