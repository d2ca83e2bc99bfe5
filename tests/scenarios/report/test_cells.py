"""What a notebook gets: overviews, figures, and the report of a result that is in memory."""

import json
import pickle
import re
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import polars as pl
import pytest

import peergrid
from peergrid import InputError

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>$a$"
# The second job would wait 1,000 s at home.
SITES = {"a": {"nodes": 1, "jobs": [(0, 1000, 1), (0, 1000, 1)]}, "b": {"nodes": 1}}
CHART = "application/vnd.vegalite.v5+json"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def result(run):
    return run(SITES)


def headline(page):
    return " ".join(re.search(r"(?s)<h1>(.*?)</h1>", page.read_text())[1].split())


def texts(svg):
    return {text for element in ElementTree.parse(svg).iter() for text in [element.text] if text}


@pytest.mark.parametrize(
    ("rows", "changes", "waits", "responses"),
    [
        pytest.param("0,10,1,\n1,10,1,\n2,10,9,", {}, [0, 9, None], [10, 19, None], id="rejected"),
        pytest.param("0,10,1,\n0,10,1,4", {}, [0, 6], [10, 16], id="held"),
        pytest.param(
            "0,10,1,\n6,10,1,", {"workload.warm_up": 5}, [None, 4], [None, 14], id="warm-up"
        ),
        pytest.param(
            "0,20,1,\n1,5,1,",
            {"scheduler.max_time": 10, "scheduler.long_jobs": "split"},
            [None, 5, 9],
            [None, 25, 14],
            id="split",
        ),
        pytest.param(
            "0,10,1,\n1,10,1,",
            {"fault": [{"kind": "kill", "site": "w", "at": 15}]},
            [0, None],
            [10, None],
            id="unfinished",
        ),
    ],
)
def test_jobs_have_the_waits_that_the_summary_averages(write, rows, changes, waits, responses):
    log = write(f"submit,runtime,cpus,not_before\n{rows}\n")
    result = peergrid.run(peergrid.load(log, set={"site.w.nodes": 1} | changes), engine="inline")
    assert result.jobs["wait"].to_list() == waits
    assert result.jobs["response"].to_list() == responses
    for column in ("wait", "response"):
        assert result.jobs[column].mean() == result.summary[f"mean_{column}"]


def test_a_result_that_is_not_saved_gets_a_folder_and_its_comparison(result):
    before = json.dumps(result.summary)
    page = peergrid.report(result)
    assert page.parent.parent == Path("results") and (page.parent / "changes.csv").exists()
    assert headline(page).startswith("Sharing cuts the mean wait from 8.3 min")
    assert peergrid.report(result) == page
    assert json.dumps(result.summary) == before


def test_the_page_goes_where_the_result_is_saved_unless_another_has_replaced_it(result, run):
    result.save("kept")
    assert peergrid.report(result) == Path("kept/report.html")
    assert headline(Path("kept/report.html")).startswith("Sharing cuts")
    run(SITES, {"grid.policy": "local"}).save("kept")
    assert peergrid.report(result).parent.parent == Path("results")
    assert json.loads(Path("kept/summary.json").read_text())["policy"] == "local"


def test_out_names_a_folder_or_only_the_page(result):
    assert peergrid.report(result, "pages/one.html") == Path("pages/one.html")
    assert list(Path("pages").iterdir()) == [Path("pages/one.html")]
    assert peergrid.report(result, "all") == Path("all/report.html")
    assert headline(peergrid.report("all", "two.html")) == headline(Path("pages/one.html"))
    assert not Path("results").exists()


def test_a_log_that_has_changed_since_the_run_is_not_compared(write):
    log = write("submit,runtime,cpus\n0,1000,1\n0,1000,1\n")
    sites = [{"name": "a", "nodes": 1, "workload": str(log)}, {"name": "b", "nodes": 1}]
    result = peergrid.run(peergrid.load(log, set={"site": sites}), engine="inline")
    write("submit,runtime,cpus\n0,9000,1\n0,1000,1\n")
    notices = []
    assert headline(peergrid.report(result, notify=notices.append)).startswith("Jobs wait")
    assert notices == [
        f"there is no comparison with local: its inputs have changed since the run: {log}"
    ]


class Anywhere(peergrid.Protocol):
    def choose(self, job, bids):
        return min(bids, key=lambda bid: bid.response)


def test_a_run_of_a_class_on_a_numbered_graph_is_compared_without_a_notice(tmp_path):
    jobs = pl.DataFrame({"submit": 0, "runtime": [1000, 1000], "cpus": 1, "estimate": 1000})
    sites = [{"name": "a", "nodes": 1, "workload": jobs}, {"name": "b", "nodes": 1}]
    scenario = {"site": sites, "topology": nx.path_graph(2), "grid": {"policy": Anywhere}}
    peergrid.report(peergrid.run(scenario, engine="inline"), tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [one["kind"] for one in summary["run"]["inputs"]].count("code") == 1
    assert (summary["baseline"]["mean_wait"], summary["notices"]) == (500, [])


def test_report_refuses_a_wrong_argument_and_writes_nothing(result):
    for arguments, keywords, words in [
        ([result.jobs], {}, "not this DataFrame"),
        ([peergrid.load("demo")], {}, "not this Scenario: run it first"),
        ([result], {"figures": True}, "figures: should be a path, not this bool"),
        (["saved", "elsewhere"], {}, "name a page that ends in .html"),
    ]:
        with pytest.raises(InputError, match=words):
            peergrid.report(*arguments, **keywords)
    assert not Path("results").exists()


def test_users_text_stays_text_in_every_cell(scenario):
    given = scenario({"a": SITES["a"], MARKUP: {"nodes": 1}})
    result = peergrid.run(given, engine="inline")
    answer = peergrid.whatif(given, {f"site.{MARKUP}.nodes": 2}, engine="inline")
    for shown in (given, result, answer, result.figures["timeline"].views):
        assert "&lt;img" in shown._repr_html_() and "<img" not in shown._repr_html_()
        assert len(repr(shown)) < 200
    figure = result.figures["timeline"].views[MARKUP]
    assert f"Utilization: {MARKUP}" in texts(figure.save("one.svg"))
    assert "<img src=x" not in figure.save("one.html").read_text()


def test_a_large_scenario_shows_a_few_rows():
    sites = [{"name": f"s{number}", "nodes": 1, "count": 100} for number in range(1000)]
    scenario = peergrid.load("demo", set={"site": sites})
    assert str(scenario) == "<Scenario of 100,000 sites under sender, with seed 1>"
    assert "first 16 of 1,000" in scenario._repr_html_() and len(scenario._repr_html_()) < 8000


def test_only_the_figures_that_compare_make_the_run_under_local(result):
    timeline = result.figures["timeline"]
    assert "_compared" not in vars(result)
    assert "simulated alone (local)" in result.figures["waits"].data["waits"]["series"]
    assert dict(result.figures)["timeline"] is timeline is timeline.views["all sites"]
    assert "<td" in result.figures._repr_html_() and "gantt" in repr(result.figures)
    assert not Path("results").exists()


def test_a_wrong_name_suggests_the_right_one(result):
    assert "none such" not in result.figures
    for name in ("timelime", "Utilization"):
        with pytest.raises(InputError, match=r"^unknown figure .*: did you mean 'timeline'"):
            result.figures[name]


def test_changes_to_a_figure_last_and_show_and_reach_no_other(result):
    figure = result.figures["timeline"]
    figure.title, figure.caption, figure.width, figure.height = "Load", "Mine", 400, 100
    figure.spec["config"]["axis"]["gridColor"] = "#123456"
    figure.data["means"] = figure.data["means"].with_columns(mean=pl.lit(42.0))
    bundle, about = result.figures["timeline"]._repr_mimebundle_()
    assert bundle[CHART]["title"] == {"text": "Load", "subtitle": "Mine"}
    assert {row["mean"] for row in bundle[CHART]["datasets"]["means"]} == {42}
    assert bundle["image/png"].startswith("iVBOR") and about["image/png"]["width"] == 400
    drawn = figure.save("load.svg").read_text()
    assert "#123456" in drawn and drawn == figure.save("again.svg").read_text()
    assert (
        set(re.findall(r"url\(#(.*?)\)", drawn)) == set(re.findall(r' id="(.*?)"', drawn)) != set()
    )
    assert {"Load", "Mine"} <= texts("load.svg")
    assert figure.save("in/load.pdf").read_bytes().startswith(b"%PDF")
    assert json.loads(figure.save("load.json").read_text()) == figure.spec
    assert "#123456" not in json.dumps(result.figures["queue"].spec)


def test_a_figure_refuses_what_it_cannot_draw_or_write(result):
    figure = result.figures["queue"]
    with pytest.raises(InputError, match="should be pixels"):
        figure.width = "wide"
    with pytest.raises(InputError, match=r"one of \.svg"):
        figure.save("queue.gif")
    figure.spec = {"mark": "none such"}
    with pytest.raises(InputError, match="cannot be drawn"):
        figure.save("queue.svg")
    assert not list(Path().glob("queue.*"))


def test_a_what_if_that_is_not_saved_has_figures_and_a_report(scenario, capfd):
    alone = scenario({"a": SITES["a"]})
    answer = peergrid.whatif(alone, {"site.a.nodes": 2}, engine="inline")
    assert capfd.readouterr() == ("", "")
    assert answer.figures["before_and_after"].data["waits"]["label"][0] == "8.3 min"
    assert headline(peergrid.report(answer)) in answer._repr_html_()


def test_a_sweep_that_is_not_saved_has_figures_and_a_report(cluster, scenario):
    found = peergrid.sweep(scenario(SITES), {"grid.policy": ["local", "sender"]}, seeds=1)
    waits = found.figures["wait_and_response"].views["mean wait"].data["variants"]
    assert waits["row", "label"].row(0) == ("local", "8.3 min")
    page = peergrid.report(pickle.loads(pickle.dumps(found)))
    assert headline(page) in found._repr_html_()
    assert len(list((page.parent / "sweep-runs").iterdir())) == 2
