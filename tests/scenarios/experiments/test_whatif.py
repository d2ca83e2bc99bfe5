"""What-ifs on jobs so regular that the answers can be worked out by hand."""

import json
import random

import pytest

import peergrid
from peergrid.scenarios.experiments.whatif.search import Search, Trial
from peergrid.scenarios.results import whatif as words
from tests.helpers import job

# Eight jobs of one CPU and ten minutes come at once. On n nodes, the last waits 600 * (7 // n) s.
BURST = [job(0, 600, user=f"u{number // 4}") for number in range(8)]
BURST_CSV = "submit,runtime,cpus,wait\n" + "".join(f"0,600,1,{n // 2 * 600}\n" for n in range(8))


@pytest.fixture
def ask(scenario):
    def answer(change=None, jobs=BURST, site=None, **how):
        sites = {"a": {"nodes": 2, "jobs": jobs} | (site or {})}
        return peergrid.whatif(scenario(sites), change, engine="inline", **how)

    return answer


def said(answer):
    summary = answer.summary
    lines = [words.headline(summary), *words.warnings(summary), *words.premises(summary)]
    return " ".join([*lines, *words.explanation(summary, answer.changes)])


def test_more_nodes_cut_the_wait_and_the_winners_are_named(ask):
    answer = ask({"nodes": 4})
    summary = answer.summary
    assert (summary["before"]["mean_wait"], summary["after"]["mean_wait"]) == (900, 300)
    assert summary["gain"]["low"] == summary["gain"]["high"] == pytest.approx(2 / 3)
    assert summary["found"] is summary["lost"] is None
    by_user = answer.changes.filter(by="user")["name", "wait_before", "wait_after"]
    assert by_user.rows() == [("u0", 300, 0), ("u1", 1500, 600)]
    assert said(answer).startswith("The mean wait would fall by 67%")
    assert "a goes from 2 to 4 nodes" in said(answer)
    assert "by user: u1 (25.0 min to 10.0 min), u0" in said(answer)


def test_a_change_that_changes_nothing_says_so(ask):
    answer = ask({"scheduler.backfill": "none"})
    assert answer.summary["gain"] == {"low": 0, "high": 0}
    assert said(answer).startswith("The change makes no difference")


def test_rejected_jobs_lead_and_do_not_pass_for_a_gain(ask):
    # Only the long job waits, so the mean of the jobs that run falls to 0 without it.
    jobs = [job(0, 600, 2, user="quick"), job(0, 5400, 2, user="slow")]
    answer = ask({"scheduler.max_time": "1h"}, jobs)
    summary = answer.summary
    assert (summary["before"]["mean_wait"], summary["after"]["mean_wait"]) == (300, 0)
    assert not summary["gain"]["high"]
    assert said(answer).startswith("1 job would be rejected: 50% of the jobs, and 90% of the work")
    assert "the user slow (1)" in said(answer)
    assert "--change scheduler.long_jobs=split" in said(answer)
    split = ask({"scheduler.max_time": "1h", "scheduler.long_jobs": "split"}, jobs).summary
    assert (split["lost"], split["compared"]["jobs"]) == (None, 2)


def test_jobs_that_only_asked_for_too_long_are_told_apart(write):
    rows = "0,600,7200,1\n0,3600,7200,1\n0,5400,7200,1\n0,1200,1200,1\n"
    log = peergrid.load(write("submit,runtime,estimate,cpus\n" + rows), set={"nodes": 2})
    answer = peergrid.whatif(log, {"max_time": "1h"}, engine="inline")
    assert "2 jobs only asked for too long" in said(answer)
    assert "1 job really ran for longer than the limit, with 50% of the work" in said(answer)
    assert ("jobs whose waits are compared", "1", "1") in words.rows(answer.summary)


def test_a_duration_is_found_and_written_as_one(ask):
    site = {"scheduler": {"max_time": "95m"}}
    answer = ask(jobs=[job(0, 5400)], site=site, find="max_time", target={"mean_wait": "1h"})
    assert (answer.summary["found"], answer.summary["change"]) == (5400, {"max_time": "1h30m"})
    assert "takes max_time = 1h30m" in said(answer)


def test_an_outage_in_the_log_is_named_by_its_date(write):
    # A job comes every hour, but none starts from 08:00 until 16:00.
    rows = "".join(
        f"2026-03-02T{hour:02}:00:00,3000,1,{(16 - hour) * 3600 * (8 <= hour < 16)},u{hour % 5}\n"
        for hour in range(24)
    )
    log = peergrid.load(write("submit,runtime,cpus,wait,user\n" + rows))
    trust = peergrid.whatif(log, {"add_nodes": 1}, engine="inline").summary["trust"]
    assert "the largest at 2026-03-02 08:00" in trust["causes"][0]


def test_added_jobs_are_counted_right_after_the_headline(ask):
    # Sixteen jobs on two nodes wait from 0 to 70 minutes.
    summary = ask({"growth": "100%"}).summary
    assert words.headline(summary).startswith("The mean wait of today's jobs")
    assert "from 15.0 min to 35.0 min" in next(words.warnings(summary))


def test_a_model_draws_the_same_jobs_for_a_larger_site(scenario):
    sites = {"a": {"nodes": 16, "workload": {"model": "lublin", "jobs": 50}}}
    answer = peergrid.whatif(scenario(sites), {"nodes": 64}, engine="inline")
    assert answer.before.jobs["submit", "cpus"].equals(answer.after.jobs["submit", "cpus"])
    assert answer.summary["after"]["sites"]["a"]["nodes"] == 64


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_new_count_keeps_the_kind_of_node(scenario, nodes):
    sites = {"a": {"node_types": [{"name": "g", "count": 2, "cpus": 8, "gpus": 4}], "jobs": BURST}}
    site = peergrid.whatif(scenario(sites), {"nodes": nodes}, engine="inline").after.summary
    assert [site["sites"]["a"][key] for key in ("cpus", "gpus")] == [8 * nodes, 4 * nodes]


@pytest.mark.parametrize(
    ("change", "policies"),
    [
        ({"site.north.nodes": 4}, ("local", "local")),
        ({"grid.policy": "pool"}, ("local", "pool")),
        ({"site.north.lend": "50%"}, ("sender", "sender")),
    ],
)
def test_bare_logs_share_only_if_the_question_is_about_sharing(write, change, policies):
    logs = peergrid.load(write(BURST_CSV, "north.csv"), write(BURST_CSV, "south.csv"))
    summary = peergrid.whatif(logs, change, engine="inline").summary
    assert (summary["before"]["policy"], summary["after"]["policy"]) == policies
    assert summary["trust"]["verdict"] == "good"


def test_the_cost_of_bursting_is_shown(ask):
    answer = ask({"site.cloud": {"nodes": 6, "price": 0.01}})
    assert ("cost", "0.00", "36.00") in words.rows(answer.summary)
    table = {name: pair for name, *pair in words.rows(answer.summary)}
    assert table["utilization of a"] == ["100%", ">99.9%"]
    assert table["utilization of cloud"][0] == "-"
    unused = ask({"site.cloud": {"nodes": 6, "price": 0.01, "budget": 1}})
    assert "No job would run at cloud" in said(unused)
    assert "No job" not in said(answer)


@pytest.mark.parametrize(
    ("key", "start", "found"), [("nodes", 2, 4), ("nodes", 20, 4), ("add_nodes", 2, 2)]
)
def test_the_least_size_is_found_from_below_and_from_above(ask, key, start, found):
    answer = ask(site={"nodes": start}, find=key, target={"max_wait": "10m"})
    assert answer.summary["found"] == found
    assert answer.summary["after"]["sites"]["a"]["nodes"] == 4
    assert ("is met already" in said(answer)) == (start == 20)


@pytest.mark.parametrize("start", [2, 12])
def test_a_size_that_rejects_jobs_does_not_meet_a_target(ask, start):
    jobs = [job(0, 60, 1), job(100, 60, 7)]
    answer = ask(jobs=jobs, site={"nodes": start}, find="nodes", target={"mean_wait": "1h"})
    assert answer.summary["found"] == 7
    assert "6 leaves 1 job unable to run" in said(answer)


def test_holds_that_exceed_the_target_make_it_unreachable_at_once(ask):
    answer = ask(site={"holds": [{"lengths": ["2h"]}]}, find="nodes", target={"p90_wait": "1h"})
    assert answer.summary["found"] is None
    assert len(answer.summary["search"]["models"]["plain"]["curve"]) == 2
    assert said(answer).startswith("The target is unreachable")
    assert "the holds alone make the 90th percentile of the wait 2.0 h" in said(answer)


def test_holds_in_the_log_widen_the_answer_of_a_search(ask):
    # Each hour, four jobs come to two nodes. In the log, the nodes idle for the first half hour.
    jobs = [
        job(hour * 3600, 600, wait=1800 + 600 * (number // 2), user="u")
        for hour in range(4)
        for number in range(4)
    ]
    answer = ask(jobs=jobs, find="nodes", target={"max_wait": "35m"})
    models = answer.summary["search"]["models"]
    assert (answer.summary["found"], models["plain"]["found"]) == (1, 1)
    assert models["delayed"]["found"] == 4
    assert "takes nodes = 1 to 4" in said(answer)


def test_a_limit_that_nodes_do_not_lift_makes_a_target_unreachable(ask):
    limit = {"scheduler.queues": [{"name": "all", "max_running": 1}]}
    answer = ask(limit, find="nodes", target={"a.mean_wait": "1m"})
    assert answer.summary["found"] is None
    assert "mean wait at a is still 35.0 min" in said(answer)


def test_ray_tries_the_same_values_as_inline(scenario, cluster):
    grid = scenario({"a": {"nodes": 2, "jobs": BURST}})
    on_ray, inline = (
        peergrid.whatif(grid, find="nodes", target={"max_wait": "20m"}, engine=engine).summary
        for engine in ("ray", "inline")
    )
    assert (on_ray["found"], on_ray["search"]) == (3, inline["search"])


def searched(figure, start, is_whole=True):
    search = Search(100, start, [10**6], is_whole)
    while values := search.next_values():
        search.trials |= {value: Trial(figure(value), 0) for value in values}
    return search


def test_the_search_finds_any_threshold_in_few_trials():
    draw = random.Random(1)
    for _ in range(200):
        least, start = draw.randrange(5000), draw.randrange(5000)
        search = searched(lambda value, least=least: 200 * (value < least), start)
        assert search.found == least
        assert len(search.trials) <= 26
        amount = searched(lambda value, least=least: 200 * (value < least), start, False).found
        assert least <= amount <= 1.02 * least + 0.02


def test_the_search_looks_below_a_near_miss():
    assert searched(lambda value: {48: 99, 49: 101}.get(value, 150 - value), 10).found == 48


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "say what would change"),
        ("--change nodse=4", "did you mean 'nodes'"),
        ("--change scheduler.backfil=none", "did you mean 'backfill'"),
        ("--change nodes", "--change nodes: write KEY=VALUE"),
        ("--find nodes", "--target p90_wait=4h"),
        ("--change nodes=3 --target p90_wait=4h", "goes with --find"),
        ("--find nodes --target p90wait=4h", "did you mean 'p90_wait'"),
        ("--find nodes --target p90_wait=soon", "is not a duration"),
        ("--find nodse --target p90_wait=4h", "did you mean 'nodes'"),
        ("--find scheduler.backfill --target p90_wait=4h", "is not a number"),
        ("--find workload.scale --target p90_wait=4h", "changes the jobs"),
    ],
)
def test_a_bad_question_gets_one_line_before_ray_starts(cli, write, tmp_path, arguments, message):
    code, _, complaint = cli("whatif", write(BURST_CSV), *arguments.split())
    assert (code, complaint.count("\n")) == (2, 1)
    assert message in complaint
    assert not (tmp_path / "results").exists()


def test_the_folder_has_the_answer_and_both_runs(cli, write, tmp_path):
    log = write(BURST_CSV)
    question = ("--find", "nodes", "--target", "max_wait=10m", "--engine", "inline", "--out")
    code, output, _ = cli("whatif", log, *question, "answer")
    assert code == 0
    assert "3 20.0 min, missed 4 10.0 min, met" in " ".join(output.split())
    assert json.loads((tmp_path / "answer/summary.json").read_text())["found"] == 4
    page = (tmp_path / "answer/report.html").read_text()
    assert "takes nodes = 4</h1>" in page
    assert '<figure id="search">' in page
    assert cli("audit", "answer/after")[0] == 0
    assert (
        "name answer/before or answer/after"
        in cli("export", "answer", "--format", "swf", "--out", "x")[2]
    )
    assert "it holds a what-if's result" in cli("run", log, "--out", "answer")[2]
    assert "it holds a run's result" in cli("whatif", log, *question, "answer/after")[2]
