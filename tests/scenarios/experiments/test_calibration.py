"""Logs whose waits come from our own simulation, under settings that calibration is not told."""

import re
import tomllib
from functools import cache
from pathlib import Path

import polars as pl
import pytest

import peergrid
from peergrid.policies.model.timebase import DAY, HOUR, NEVER, SECOND
from peergrid.scenarios.experiments.calibration import findings, samples
from peergrid.scenarios.experiments.calibration.calibration import (
    Calibration,
    calibrate_site,
    find_subjects,
)
from peergrid.scenarios.experiments.calibration.findings import fitted_scenario
from peergrid.scenarios.experiments.calibration.moves import Moves, quietest_hour
from peergrid.scenarios.experiments.calibration.replay import replay
from peergrid.scenarios.experiments.workers import workers
from peergrid.scenarios.results.trust import factor
from peergrid.scenarios.spec.loading import check

pytestmark = pytest.mark.slow

HIDDEN = {
    "nothing": {},
    "sjf": {"scheduler.order": "sjf"},
    "no backfilling": {"scheduler.backfill": "none"},
    "a limit": {"scheduler.queues": [{"name": "q", "max_running_per_user": 2}]},
    "nodes down": {"fault": [{"kind": "nodes", "site": "w", "share": "25%"}]},
    "holds": {"site.w.holds": [{"max_cpus": 2, "share": "50%", "lengths": ["1d", "2d"]}]},
}
HIDDEN_LIMIT = [{"name": "all", "max_running_per_user": 2}]
QUICK = ("--engine", "inline", "--trials", 5, "--set", "site.w.nodes=16")


@cache
def log_with(hidden, jobs=240):
    model = {"model": "lublin", "jobs": jobs, "load": 1.0, "nodes": 12, "users": 4}
    site = {"name": "w", "nodes": 16, "workload": model | {"estimates": "inflated"}}
    result = peergrid.run(check({"site": [site]}, "test", HIDDEN[hidden]), engine="inline")
    asked = result._setup.jobs.select(
        pl.col("submit", "runtime", "estimate") / SECOND, "cpus", "user"
    )
    return asked.with_columns(wait=(result.jobs["start"] - result.jobs["submit"]).round(6))


@pytest.fixture
def subject(write):
    def of(log, changes=None):
        sized = {"site.w.nodes": 16} if changes is None else changes
        return find_subjects(peergrid.load(write(log.write_csv()), set=sized))[0][0]

    return of


def calibrated(subject, trials=5):
    with workers("inline", None) as map_calls:
        return calibrate_site(subject, trials, map_calls)


@pytest.mark.parametrize(
    ("hidden", "keys"),
    [
        ("sjf", {"order": "sjf"}),
        ("no backfilling", {"backfill": "none"}),
        ("a limit", {"queues": HIDDEN_LIMIT}),
        ("nodes down", {"nodes_down": 4}),
    ],
)
def test_hidden_settings_are_recovered_and_the_file_runs_them(hidden, keys, cli, write, subject):
    log = log_with(hidden)
    fitted = calibrated(subject(log))
    assert (fitted.keys, fitted.after["verdict"]) == (keys, "good")
    assert fitted.after["jobs"] == 80
    assert fitted.before["simulated_wait"] != pytest.approx(fitted.after["simulated_wait"])
    code, out, _ = cli("calibrate", "w.csv", *QUICK)
    assert code == 0
    assert "a fit and not a discovery" in out
    jobs = peergrid.run(peergrid.load("fitted.toml"), engine="inline").jobs
    assert (jobs["start"] - jobs["submit"] - log["wait"]).abs().max() < 0.01


def test_samples_from_the_middle_of_a_log_start_as_it_was_then(subject, monkeypatch):
    monkeypatch.setattr(samples, "LARGE", 200)
    monkeypatch.setattr(samples, "SMALL", 100)
    site = subject(log_with("no backfilling", 600))
    small, large = samples.tuning_samples(site.seen, site.cut)
    assert len(small.jobs) < len(large.jobs) < len(site.seen)
    for sample in (small, large):
        starts, _ = replay(site.plan({"backfill": "none"}, sample), 0, sample.until, 1e9)
        assert max(sample.errors(starts, starts)) < 0.001
    fitted = calibrated(site, 9)
    assert (fitted.keys, fitted.trials) == ({"backfill": "none"}, 9)


def test_the_unseen_part_is_never_tuned_to_and_a_loss_is_told(subject):
    """The site changes its order just as the unseen part begins."""
    log = pl.concat([log_with("no backfilling").head(160), log_with("nothing").tail(80)])
    fitted = calibrated(subject(log))
    assert fitted.keys == {"backfill": "none"}
    assert fitted.before["verdict"] == "good"
    assert findings.conclusion(fitted).startswith(
        "Calibration did not help: the unseen part fits worse than before."
    )


def spaced_log(is_held):
    """Jobs of 1 and 4 CPUs that never compete. Those that are held wait two hours."""
    log = pl.DataFrame({"n": range(900)}).with_columns(cpus=1 + 3 * (pl.col("n") % 2))
    return log.select("cpus", submit=pl.col("n") * 10_000, runtime=600, wait=is_held * 7200)


def test_holds_are_learnt_by_class_and_a_run_of_the_file_gives_the_same_figure(cli, write):
    write(spaced_log(pl.col("cpus") == 4).write_csv())
    code, out, steps = cli("calibrate", "w.csv", *QUICK)
    (site,) = tomllib.loads(Path("fitted.toml").read_text())["site"]
    narrow, wide = site["holds"]
    assert (code, "scheduler" in site) == (0, False)
    assert (narrow["max_cpus"], narrow["share"]) == (1, "0%")
    assert (wide["share"], set(wide["lengths"])) == ("100%", {"2h"})
    assert re.search(r"after +60.0 min .* good", out)
    assert re.search("(?s)reading.*round 1.*holds.*judging on 300", steps)
    fit = peergrid.run(peergrid.load("fitted.toml"), engine="inline").summary["sites"]["w"]["fit"]
    assert (fit["jobs"], fit["simulated_wait"]) == (300, 3600)


def test_hidden_holds_on_a_busy_site_are_not_taken_for_another_setting(subject):
    fitted = calibrated(subject(log_with("holds", 600)))
    assert list(fitted.keys) == ["holds"]
    assert factor(fitted.after, "wait") < 1.5 < factor(fitted.before, "wait")


def test_holds_that_only_the_tuned_jobs_show_are_not_kept(subject):
    # The 600 seen jobs make blocks of 50, and every third block is set aside.
    assert calibrated(subject(spaced_log(pl.col("n") // 50 % 3 < 2))).keys == {}


def test_a_setting_that_only_the_tuned_jobs_show_is_not_kept(subject):
    def log(is_sjf):
        # In each group, a long job and then a short one arrive while the first is running.
        runs = pl.DataFrame({"at": [0, 1, 2], "runtime": [100, 900, 10]})
        jobs = pl.DataFrame({"n": range(180)}).join(
            runs.with_columns(fcfs=pl.Series([0, 99, 998]), sjf=pl.Series([0, 109, 98])),
            how="cross",
        )
        wait = pl.when(is_sjf).then("sjf").otherwise("fcfs")
        return jobs.select("runtime", submit=pl.col("n") * 2000 + pl.col("at"), cpus=16, wait=wait)

    assert calibrated(subject(log(True))).keys == {"order": "sjf"}
    assert calibrated(subject(log(pl.col("n") // 10 % 3 < 2))).keys == {}


def test_nothing_that_happens_after_the_cut_changes_what_is_learnt(subject):
    log = log_with("holds", 600)
    site = subject(log)
    starts_later = pl.col("submit") + pl.col("wait") >= site.cut / SECOND
    assert len(log.head(400).filter(starts_later))
    other = log.with_columns(pl.col("wait") + starts_later * 1e6)
    assert calibrated(subject(other)).keys == calibrated(site).keys


def test_settings_that_fit_are_left_alone(subject):
    fitted = calibrated(subject(log_with("nothing")))
    assert (fitted.keys, fitted.trials) == ({}, 1)
    assert "not needed" in findings.conclusion(fitted)


def keys_tried(site):
    return {key for _, keys in Moves(site).first() for key in keys}


def test_what_is_stated_is_not_searched(subject, write):
    log = log_with("nodes down")
    assert {"order", "backfill", "depth", "queues", "nodes_down"} < keys_tried(subject(log))
    stated = {"scheduler.order": "fcfs", "site.w.scheduler.depth": 2, "scheduler.queues": []}
    left = keys_tried(subject(log, stated | {"site.w.nodes": 16} | HIDDEN["nodes down"]))
    assert left <= {"reservations"}
    conf = write("NodeName=n[1-16] CPUs=1\nPartitionName=p Nodes=ALL Default=YES\n", "slurm.conf")
    left = keys_tried(subject(log, {"site.w.hardware": str(conf)}))
    assert left - {"reservations"} == {"queues", "nodes_down"}


def test_no_limit_or_down_time_is_tried_that_the_log_contradicts(subject):
    def tried(hidden, key):
        return [keys[key] for _, keys in Moves(subject(log_with(hidden))).first() if key in keys]

    assert (tried("nodes down", "nodes_down"), tried("nothing", "nodes_down")) == ([4], [])
    assert tried("a limit", "queues") == [HIDDEN_LIMIT]


def test_a_weekly_stop_is_found_where_the_log_has_it():
    hours = [hour for hour in range(5 * 168) if 4 <= hour % 168 < 164]
    jobs = pl.DataFrame({"submit": [hour * HOUR for hour in hours]})
    jobs = jobs.with_columns(wait=0.0, cpus=1, runtime=HOUR, estimate=HOUR)
    jobs = jobs.with_columns(is_scored=True)
    assert quietest_hour(jobs, 8, 0) == 164
    assert quietest_hour(jobs.filter(pl.col("submit") < 15 * DAY), 8, 0) is None


def test_a_trial_that_overloads_the_site_is_given_up(subject):
    log = pl.DataFrame({"submit": range(3000)}).with_columns(runtime=1000, cpus=16, wait=0)
    site = subject(log)
    plan = site.plan({"backfill": "conservative"}, samples.Sample(site.jobs))
    assert replay(plan, 0, NEVER, 100_000).starts is None
    lost = Calibration("w", {"backfill": "conservative"}, 2000, 9, 1, [], None, None)
    assert "no verdict" in findings.conclusion(lost)
    assert findings.rows(lost)[-1][-1] == "given up"


def test_rules_that_the_logs_own_queue_makes_costly_are_left_out_and_named(subject):
    log = pl.DataFrame({"submit": range(2400)}).with_columns(runtime=1000, cpus=16)
    fitted = calibrated(subject(log.with_columns(wait=pl.col("submit") % 2 * 5000)), 6)
    assert fitted.given_up == 0
    assert "too long to try every kind of backfill" in findings.method(fitted)


def test_the_file_keeps_the_users_settings_and_runs_from_another_folder(cli, write, monkeypatch):
    write(log_with("sjf").write_csv())
    write(
        'seed = 7\n[grid]\npolicy = "pool"\n[scheduler]\nbackfill = "easy"\n'
        '[[site]]\nname = "w.1"\nnodes = 16\nworkload = "w.csv"\n'
        '[[site]]\nname = "idle"\nnodes = 4\nworkload = { model = "bag", jobs = 1, runtime = 5 }\n',
        "mine.toml",
    )
    code, _, notes = cli("calibrate", "mine.toml", *QUICK[:4], "--out", "new/f.toml")
    assert code == 0
    assert "idle has no recorded waits" in notes
    assert "not searched: backfill" in notes
    written = tomllib.loads(Path("new/f.toml").read_text())
    assert (written["seed"], written["grid"]) == (7, {"policy": "pool"})
    assert written["site"][0] == {
        "name": "w.1",
        "nodes": 16,
        "workload": {"file": "../w.csv"},
        "scheduler": {"order": "sjf"},
        "calibrated_until": int(log_with("sjf")["submit"][160]),
    }
    monkeypatch.chdir("new")
    alone = peergrid.load("f.toml", set={"grid.policy": "local"})
    fit = peergrid.run(alone, engine="inline").summary["sites"]["w.1"]["fit"]
    assert (fit["verdict"], fit["jobs"]) == ("good", 80)


def test_every_kind_of_file_is_named_from_the_new_folder(write, tmp_path):
    mine = write(
        'watch = "data.txt"\n[topology]\nfile = "net.gml"\n[scheduler]\norder = "my.py:key"\n'
        '[[site]]\nname = "a"\nhardware = "slurm.conf"\nagreement = "a.xml"\n'
        '[[site]]\nname = "b"\nhardware = ["x.conf", "y.conf"]\n',
        "mine.toml",
    )
    scenario = peergrid.load(mine, set={"site.b.workload": str(tmp_path / "b.csv")})
    text = fitted_scenario(scenario, [], tmp_path / "new")
    assert sorted(re.findall(r'"\.\./(.+?)"', text)) == [
        *("a.xml", "b.csv", "data.txt", "my.py:key", "net.gml", "slurm.conf", "x.conf", "y.conf")
    ]


def test_a_file_is_replaced_only_when_told(cli, write):
    write(log_with("nothing").write_csv())
    mine = write("mine", "fitted.toml")
    code, _, complaint = cli("calibrate", "w.csv", *QUICK)
    assert (code, mine.read_text()) == (2, "mine")
    assert "--force" in complaint
    assert cli("calibrate", "w.csv", *QUICK, "--force")[0] == 0
    assert "calibrated_until" in mine.read_text()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda log: log.drop("wait"), (), "has no recorded waits"),
        (lambda log: log.head(50), (), "too few jobs"),
        (lambda log: log.with_columns(submit=0), (), "too few jobs"),
        (lambda log: log, ("--set", "site.w.count=2"), r"add a \[\[site\]\] named 'w-1'"),
        (lambda log: log, ("--out", "results"), "ends in .toml"),
        (lambda log: log, ("--out", "w.csv/f.toml"), "cannot be written"),
        (lambda log: log, ("--engine", "realtime"), "unknown engine"),
    ],
)
def test_bad_input_names_its_cause(change, options, cause, cli, write):
    write(change(log_with("nothing")).write_csv())
    code, _, complaint = cli("calibrate", "w.csv", *QUICK, *options)
    assert code == 2
    assert re.search(cause, complaint)
    assert not Path("fitted.toml").exists()


def test_ray_gives_the_same_file(cluster, cli, write):
    write(log_with("sjf").write_csv())
    assert cli("calibrate", "w.csv", *QUICK, "--out", "inline.toml")[0] == 0
    assert cli("calibrate", "w.csv", *QUICK[2:], "--address", cluster.address)[0] == 0
    assert Path("fitted.toml").read_text() == Path("inline.toml").read_text()
