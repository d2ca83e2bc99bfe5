"""A gain is a range, which allows for the holds, caps and outages that the logs show."""

import json

import polars as pl
import pytest

import peergrid
from peergrid.scenarios import running
from peergrid.scenarios.results.gain import UNCHECKED, gain_range
from peergrid.scenarios.results.gain_words import effect
from peergrid.scenarios.setup.delays import delays_in_logs, with_delays
from peergrid.scenarios.setup.sampling import periods_of, sample_of
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import job

HOUR = 3600
IDLE = {"nodes": 8, "jobs": [job(0, 1, wait=0)]}
# The second job could have started after an hour, so it was held.
HELD = {"nodes": 1, "jobs": [job(0, HOUR, wait=0), job(0, HOUR, wait=10 * HOUR)]}
QUEUED = {"nodes": 1, "jobs": [job(0, HOUR, wait=0), job(0, HOUR, wait=HOUR)]}
# Nothing starts for ten hours, and then the jobs of four users start together.
DOWN = {
    "nodes": 4,
    "jobs": [job(0, HOUR, 4, wait=0, user="first")]
    + [job(2 * HOUR, HOUR, wait=10 * HOUR, user=user) for user in "abcd"],
}


@pytest.fixture
def compared(run):
    def summary_of(sites, changes=None):
        running.add_baseline(result := run(sites, changes))
        return result.summary

    return summary_of


@pytest.fixture
def runs(monkeypatch):
    """Lists the policy of each simulation."""
    policies, simulate = [], running.simulate

    def listed(setup, *others):
        policies.append(setup.grid.settings.policy)
        return simulate(setup, *others)

    monkeypatch.setattr(running, "simulate", listed)
    return policies


def between(low, high):
    return pytest.approx({"low": low, "high": high}, abs=0.01)


def test_sharing_does_not_cure_a_hold(compared):
    summary = compared({"a": HELD, "b": IDLE})
    assert summary["gain"] == between(0, 1)
    assert "Eligible" in summary["gain_notes"][1]
    assert summary["trust"]["verdict"] == "poor"  # The model with the hold would fit exactly.


def test_a_log_that_the_model_reproduces_gives_one_figure_and_no_further_run(compared, runs):
    summary = compared({"a": QUEUED, "b": IDLE})
    assert summary["gain"] == between(1, 1) and summary["gain_notes"] == []
    assert runs == ["sender", "local"]


def test_without_recorded_waits_the_figure_is_said_to_be_unchecked(compared, runs):
    summary = compared({"a": {"nodes": 1, "jobs": [(0, HOUR, 1)] * 3}, "b": {"nodes": 1}})
    assert summary["gain"]["low"] == summary["gain"]["high"] == pytest.approx(2 / 3, abs=0.01)
    assert summary["gain_notes"] == [UNCHECKED] and runs == ["sender", "local"]


def test_jobs_that_run_only_with_sharing_do_not_count(compared):
    jobs = [(0, HOUR, 1), (0, HOUR, 1)] + [(n * 100, 10, 2) for n in range(20)]
    sites = {
        "a": {"nodes": 1, "jobs": jobs},
        "b": {"nodes": 2, "requirements": "job.cpus == 2"},
    }
    summary = compared(sites)
    assert summary["mean_wait"] < summary["baseline"]["mean_wait"] / 5
    assert summary["gain"] == between(0, 0)


def test_sharing_can_cure_an_outage_that_the_plain_model_lacks(compared):
    assert compared({"a": DOWN, "b": IDLE})["gain"] == between(0, 1)


@pytest.mark.parametrize(
    "site", [{"nodes": 4}, {"node_types": [{"name": "n", "count": 2, "cpus": 2}]}]
)
def test_an_inferred_outage_delays_jobs_and_kills_none(scenario, site):
    site = site | {"jobs": DOWN["jobs"]}
    setup = set_up(scenario({"a": site}))
    delays = delays_in_logs(setup)
    assert delays.jobs["hold"].sum() == 0
    # The change adds maintenance within the outage, and a job that would be running as it begins.
    maintenance = {"scheduler.reservations": [{"at": "5h", "duration": "1h", "nodes": 1}]}
    jobs = [*DOWN["jobs"], job(1.5 * HOUR, HOUR, 1)]
    changed = set_up(scenario({"a": site | {"jobs": jobs}}, maintenance))
    result = running.simulate(with_delays(changed, delays), running.Options("inline"))
    assert result.summary["states"] == {"completed": 6} and not result.summary["replans"]
    assert result.jobs["start"].to_list() == [0, *[12 * HOUR] * 4, 13 * HOUR]


@pytest.mark.parametrize(("partner", "high"), [(8, 1), (1, 0)])
def test_a_user_escapes_a_cap_only_at_a_site_that_fits(compared, partner, high):
    jobs = [job(0, HOUR, 2, wait=n * HOUR, user="u") for n in range(6)]
    summary = compared({"a": {"nodes": 16, "jobs": jobs}, "b": IDLE | {"nodes": partner}})
    assert summary["gain"] == between(0, high)


def test_a_stated_cap_is_no_hold_so_a_whatif_can_lift_it(scenario):
    jobs = [job(0, HOUR, wait=n * HOUR, user="u") for n in range(6)]
    capped = {"scheduler.qos": [{"name": "normal", "max_running_per_user": 1}]}
    given = scenario({"a": {"nodes": 8, "jobs": jobs}}, capped)
    answer = peergrid.whatif(given, {"scheduler.qos": [{"name": "normal"}]}, engine="inline")
    assert answer.summary["gain"] == between(1, 1)


def test_more_nodes_do_not_cure_a_hold(scenario):
    answer = peergrid.whatif(scenario({"a": HELD}), {"site.a.nodes": 2}, engine="inline")
    assert answer.summary["gain"] == between(0, 1)


def _range_of(recorded, hold, after):
    logged = pl.DataFrame({"recorded": recorded, "hold": hold}, schema_overrides={"hold": float})
    logged = logged.with_columns(site=0, limit=0.0, may_escape=False)
    waits = pl.DataFrame({"before": recorded, "after": after})
    return gain_range(logged, waits, waits, is_as_logged=True)


def test_jobs_that_queued_are_taken_to_have_been_held_as_long_as_the_others():
    # The two jobs that did not queue were held for 1,000 s on average, and so are the others.
    found = _range_of([2000, 0, 4000, 4000], [2000, 0, 0, 0], [2000, 0, 0, 0])
    assert found == between(0.6, 0.8)


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (0.2, 0.354, "would fall by 20% to 35%"),
        (0.5, 0.501, "would fall by 50%"),
        (-1.5, -0.3, "would rise by 30% to 150%"),
        (-12, -0.3, "would be 1.3 to 13 times as long"),
        (-2, -2, "would be 3 times as long"),
        (-544, 0.2, "could fall by 20% or be 545 times as long"),
        (-0.1, 0.2, "could rise by 10% or fall by 20%"),
        (-0.001, 0.001, "would stay about the same"),
        (None, None, ""),
    ],
)
def test_the_words(low, high, words):
    assert effect({"low": low, "high": high}) == words


def test_the_report_adds_the_range_that_no_report_left_out(cli, scenario, tmp_path):
    # The logs barely overlap, which is a reason to doubt a gain.
    late = {"nodes": 8, "jobs": [job(n * 40 * 86400, 1, wait=0) for n in range(3)]}
    peergrid.run(scenario({"a": HELD, "b": late}), engine="inline", out="saved", report=False)
    _, bare, _ = cli("run", "saved/scenario.resolved.toml", "--engine", "inline", "--no-report")
    assert "gain" not in bare and "would fall" not in bare
    assert "gain" not in json.loads((tmp_path / "saved/summary.json").read_text())
    assert cli("report", "saved")[0] == 0
    heading = (tmp_path / "saved/report.html").read_text().split("<h1>")[1].split("</h1>")[0]
    assert "the mean wait would fall by 0% to 100%" in heading


def test_opening_a_result_runs_no_selector_to_find_the_range(scenario, write, tmp_path):
    mark = tmp_path / "loaded"
    code = f"open({str(mark)!r}, 'w').close()\ndef first(job, bids):\n    return bids[0].site\n"
    given = scenario({"a": HELD, "b": IDLE}, {"grid.selector": f"{write(code, 'own.py')}:first"})
    peergrid.run(given, engine="inline", out=tmp_path / "saved", report=False)
    mark.unlink()
    page = peergrid.report(tmp_path / "saved").read_text()
    assert "There is no range for the gain" in page and not mark.exists()


@pytest.mark.parametrize(("others_run_for", "is_said"), [(60, True), (9 * HOUR, False)])
def test_idle_partitions_that_would_gain_as_much_are_named(compared, others_run_for, is_said):
    site = {
        "node_types": [{"name": name, "count": 1, "cpus": 4} for name in ("s", "b")],
        "partitions": [{"name": name, "node_types": [name]} for name in ("s", "b")],
        "jobs": [job(0, others_run_for, 4, wait=0, partition="b")]
        + [job(100, HOUR, 4, wait=n * HOUR, partition="s") for n in range(2)],
    }
    notes = " ".join(compared({"a": site, "b": IDLE})["gain_notes"])
    assert ("a would gain about as much, or more, from its own idle partitions" in notes) == is_said


def test_a_long_run_is_sampled_with_the_jobs_that_last_into_each_period(scenario):
    bag = {"model": "bag", "jobs": 1, "runtime": 10**6, "cpus": 1}
    sites = {
        "long": {"nodes": 1, "workload": bag},
        "many": {"nodes": 1, "jobs": [(n, 1, 1) for n in range(32_000)]},
    }
    setup = set_up(scenario(sites))
    sample = sample_of(setup, periods_of(setup))
    assert sample.rows.count() == pytest.approx(16_000, abs=8) and sample.rows[0] is None
    assert len(sample.setup.jobs) == sample.rows.count() + 1
    used = setup.jobs.filter(sample.rows.is_not_null())["submit"]
    assert sample.setup.jobs["submit"].gather(sample.rows.drop_nulls()).equals(used)


def test_a_run_that_its_caller_steered_has_no_range(scenario):
    simulation = peergrid.Simulation(scenario({"a": HELD, "b": IDLE}))
    simulation.next_decision()
    simulation.choose("b")
    running.add_baseline(result := simulation.finish())
    assert "gain" not in result.summary and "no range" in result.summary["gain_notes"][0]
