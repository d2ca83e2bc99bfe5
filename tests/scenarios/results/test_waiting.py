"""Why jobs waited in a log, from its recorded schedule alone."""

import json

import numpy as np
import polars as pl
import pytest

import peergrid
from peergrid.policies.model.machine import Machine
from peergrid.scenarios.setup.waiting.causes import CAUSES, explain_waits
from tests.helpers import job

HOUR, DAY = 3600, 86400
CAP = {"qos": [{"name": "normal", "max_running_per_user": 2}]}
WHOLE = {"reservations": [{"at": "3d", "duration": "1d"}]}
PARTIAL = {"reservations": [{"at": "2d", "duration": "3d", "nodes": 20}]}
SHARED_NODES = {"node_types": [{"name": "n", "count": 4, "cpus": 8}]}


def drawn_jobs(count=400):
    """Jobs of six users that keep 32 CPUs about two thirds busy for eight days."""
    rng = np.random.default_rng(1)
    runtime = rng.exponential(2 * HOUR, count).round() + 60
    jobs = {
        "submit": np.sort(rng.uniform(0, 8 * DAY, count)).round(),
        "runtime": runtime,
        "estimate": (runtime * rng.uniform(1, 3, count)).round(),
        "cpus": rng.choice([1, 2, 4, 8, 16], count, p=[0.25, 0.2, 0.2, 0.2, 0.15]),
        "user": rng.choice(list("uuuvwxyz"), count),
    }
    return pl.DataFrame(jobs)


@pytest.fixture
def replayed(run, tmp_path):
    """Return the result of a site that replays these jobs."""

    def replay(jobs, changes=None, **site):
        jobs.write_csv(tmp_path / "log.csv")
        size = {} if "node_types" in site else {"nodes": 32}
        keys = {"workload": str(tmp_path / "log.csv"), **size, **site}
        return run({"a": keys}, {"grid.policy": "local", **(changes or {})})

    return replay


@pytest.fixture
def log_under(replayed):
    """Return the log that a scheduler with these keys writes."""

    def log(scheduler, jobs=None, holds=0, **site):
        jobs = drawn_jobs() if jobs is None else jobs
        held = jobs.with_row_index("id").with_columns(pl.col("submit") + holds)
        ran = replayed(held, scheduler=scheduler, **site).jobs.sort(pl.col("job").cast(int))
        return jobs.with_columns(wait=ran["start"] - jobs["submit"])

    return log


def shares(result):
    found = result.summary["sites"]["a"]["recorded_waiting"]
    assert sum(found.values()) == pytest.approx(1)
    return found


def unscheduled(result):
    """Return the share of the waiting that no scheduler would have caused."""
    return sum(shares(result)[cause] for cause in ("limit", "outage", "held"))


def explained(rows, nodes):
    return explain_waits(pl.from_dicts(rows, infer_schema_length=None), Machine(nodes))


def test_a_wait_is_split_into_full_behind_and_held():
    waiting = explained(
        [
            job(0, 4 * HOUR, 3, wait=0),
            job(0, HOUR, 4, wait=4 * HOUR),
            job(HOUR, 9 * HOUR, 1, wait=4 * HOUR),  # It would have delayed the wide job.
            job(6 * HOUR, HOUR, 1, wait=2 * HOUR),
            job(20 * HOUR, HOUR, 1, wait=None),
        ],
        nodes=4,
    )
    assert (waiting.jobs.select(CAUSES) / HOUR).rows() == [
        (0, 0, 0, 0, 0),
        (4, 0, 0, 0, 0),
        (1, 3, 0, 0, 0),
        (0, 0, 0, 0, 2),
        (None,) * 5,
    ]
    assert (waiting.jobs["held_until"] / HOUR).to_list() == [0, 0, 1, 8, None]


@pytest.mark.parametrize(
    "scheduler",
    [{}, {"backfill": "none"}, {"backfill": "conservative"}, {"order": "fairshare"}],
    ids=str,
)
def test_a_plain_scheduler_holds_nothing(replayed, log_under, scheduler):
    assert unscheduled(replayed(log_under(scheduler))) < 0.05


def test_idle_cpus_in_pieces_are_no_room_for_a_whole_node(replayed, log_under):
    jobs = drawn_jobs().with_columns(nodes=(pl.col("cpus") / 8).ceil())
    site = SHARED_NODES | {"scheduler": {"allocate": "cpus"}}
    assert unscheduled(replayed(log_under(jobs=jobs, **site), **site)) < 0.03


def test_jobs_wait_for_their_own_partition_and_for_gpus(replayed):
    site = {
        "node_types": [
            {"name": "c", "count": 8, "cpus": 8},
            {"name": "g", "count": 1, "cpus": 8, "gpus": 1},
        ],
        "partitions": [{"name": name, "node_types": [name]} for name in "cg"],
    }
    rows = [job(0, HOUR, gpus=1, partition="g", wait=n * HOUR) for n in range(3)]
    rows.append(job(0, HOUR, gpus=0, partition="c", wait=HOUR))
    found = shares(replayed(pl.from_dicts(rows), **site))
    assert (found["full"], found["held"]) == (0.75, 0.25)


@pytest.mark.parametrize(
    ("scheduler", "cause"), [(CAP, "limit"), (WHOLE, "outage"), (PARTIAL, "outage")]
)
def test_a_cap_or_an_outage_is_named_whether_or_not_it_is_stated(
    replayed, log_under, scheduler, cause
):
    log = log_under(scheduler)
    for result in (replayed(log), replayed(log, scheduler=scheduler)):
        assert shares(result)[cause] > max(0.15, 0.8 * unscheduled(result))


def test_the_inferred_cap_and_outage_are_the_real_ones(log_under):
    caps = explain_waits(log_under(CAP), Machine(32)).caps
    assert ("user", "u", "jobs", 2) in caps["by", "name", "measure", "most"].rows()
    whole = explain_waits(log_under(WHOLE), Machine(32)).outages.filter(share=1)
    assert whole["end"].to_list() == [4 * DAY]
    assert 2.8 * DAY < whole["start"][0] <= 3.05 * DAY


def test_holds_are_found_without_users_or_estimates(replayed, log_under):
    rng = np.random.default_rng(2)
    holds = pl.Series((rng.exponential(6 * HOUR, 400) * (rng.random(400) < 0.3)).round())
    log = log_under({}, holds=holds)
    for own in (log, log.drop("user", "estimate")):
        # A hold cannot be seen while the machine is full, so only a part is found.
        assert 0.5 < shares(replayed(own))["held"] / (holds.sum() / log["wait"].sum()) < 1.1


def test_a_cap_or_a_reservation_that_the_log_breaks_explains_nothing(replayed, log_under):
    log = log_under({})
    cap = {"qos": [{"name": "normal", "max_running_per_user": 1}]}
    assert shares(replayed(log, scheduler=cap | WHOLE)) == shares(replayed(log))


def test_a_cut_log_or_missing_waits_do_not_look_like_holds(replayed, log_under):
    log = log_under({})
    longest = log.sort("wait")["submit"][-1]
    span = {"workload.from": longest - HOUR, "workload.until": longest + HOUR}
    assert unscheduled(replayed(log, span)) == 0
    some = log.with_columns(pl.when(pl.int_range(pl.len()) % 5 > 0).then("wait"))
    assert unscheduled(replayed(some)) < 0.05


def test_slurms_reason_says_what_kind_of_hold_it_was():
    reasons = ["QOSMaxJobsPerUserLimit", "ReqNodeNotAvail, Reserved for maintenance", "BeginTime"]
    rows = [job(n * DAY, HOUR, wait=HOUR, wait_reason=why) for n, why in enumerate(reasons)]
    times = explained(rows, nodes=4).jobs.select("limit", "outage", "held") / HOUR
    assert times.rows() == [(1, 0, 0), (0, 1, 0), (0, 0, 1)]


def test_logs_with_no_waiting_or_of_another_load_have_no_shares(replayed):
    jobs = drawn_jobs(20)
    for result in (
        replayed(jobs),
        replayed(jobs.with_columns(wait=0)),
        replayed(jobs.with_columns(wait=HOUR), {"workload.scale": 2}),
    ):
        assert "recorded_waiting" not in result.summary["sites"]["a"]


def test_the_terminal_the_files_and_the_report_say_why(cli, log_under, tmp_path):
    log = log_under(CAP).with_columns(pl.col("user").replace("u", "=<b>u"))
    log.write_csv(tmp_path / "north.csv")
    command = "run north.csv --engine inline --no-report --out out --set site.north.nodes=32"
    code, out, _ = cli(*command.split())
    words, folder = " ".join(out.split()), tmp_path / "out"
    found = json.loads((folder / "summary.json").read_text())["sites"]["north"]["recorded_waiting"]
    sentence = (
        f"In the log of north, only {found['full']:.0%} of the waiting was for lack of nodes: "
        f"{found['limit']:.0%} was at limits"
    )
    assert code == 0
    assert sentence in words
    assert "at limits, such as 2 running jobs for one user: state them" in words
    users = pl.read_csv(folder / "waiting.csv").filter(by="user")
    assert (users["name"][0], users["jobs"].sum()) == ("'=<b>u", 400)

    page = peergrid.report(folder).read_text()
    assert page.index(sentence) < page.index('<figure id="waiting">') < page.index("<h2>Sites")
    assert "Why jobs waited, by user" in page
    assert "<b>u" not in page
    # A result from before waits were explained has no such file.
    (folder / "waiting.csv").unlink()
    assert '<figure id="waiting">' not in peergrid.report(folder).read_text()
