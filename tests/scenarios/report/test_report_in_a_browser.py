"""What a reader sees and does in a run's report. One browser serves all these tests."""

import json
import re
from xml.etree import ElementTree

import pytest

import peergrid
from peergrid.cli.run import show_overview
from peergrid.scenarios.report.page import gantt_spans
from tests.browser import visit
from tests.helpers import job, make_scenario

pytestmark = pytest.mark.slow

YEAR = 365 * 86400
LONG_NAME = "institute-for-theoretical-and-computational-chemistry"
# The first site goes down for good, so some of its jobs run only with sharing.
FAULTY = {
    "down": {"nodes": 1, "jobs": [job(0, 600), job(0, 600), job(0, 7200), job(0, 600)]},
    "up": {"nodes": 1, "jobs": [job(0, 300), job(0, 900, 2)]},
    LONG_NAME: {"nodes": 2, "shares": "x=50", "jobs": [job(0, 900, 2, vo="x")] * 2},
}
FAULTS = {"fault": [{"kind": "nodes", "site": "down", "nodes": 1, "at": 1500}]}
# Two hours of work, a year apart, at the first site; ten more sites; and one with no jobs.
GAPPED = {
    "gpu": {
        "node_types": [{"name": "g", "count": 2, "cpus": 4, "gpus": 2}],
        "jobs": [
            job(day + 90 * number, 180, 4, gpus=1, id=f"{name}{number}")
            for name, day in (("early", 0), ("late", YEAR))
            for number in range(40)
        ],
    },
    **{f"s{n}": {"nodes": 1, "jobs": [job(0, 600), job(0, 60, id=f"j{n}")]} for n in range(10)},
    "unused": {"nodes": 1},
}
SCRIPT = """
const seen = {};
let frame = await load("faulty", 1280);
let gantt = figureIn(frame, "Gantt chart");
seen.tables = tables(frame);
seen.words = frame.contentDocument.querySelector("main > p:not(.source)").textContent;
seen.wide = unreadable(frame);
seen.hovers = {};
for (const figure of figures(frame)) seen.hovers[titleOf(figure)] = await hovers(figure);
seen.outages = all(gantt, ".shapelayer path").map((band) => band.getBBox().width);
seen.svg = await saved(gantt);
await resize(frame, 400);
seen.narrow = unreadable(frame);

frame = await load("gapped", 400);
gantt = figureIn(frame, "Gantt chart");
seen.narrowGapped = unreadable(frame);
seen.lines = Object.fromEntries(["Utilization", "GPU utilization"].map((title) => {
  const [figure, { x, y }] = [figureIn(frame, title), plotOf(figureIn(frame, title)).data[0]];
  const busy = x.slice(1).reduce((sum, end, at) => sum + (y[at] > 0) * (end - x[at]), 0);
  const ticks = all(figure, ".xtick").map((tick) => tick.textContent);
  return [title, { busy: busy / (x.at(-1) - x[0]), peak: Math.max(...y), ticks }];
}));
seen.choices = all(gantt, "select > option").map((option) => option.text);
seen.caption = gantt.querySelector("figcaption").textContent;
seen.gpuHover = (await hovers(gantt))[0];
await choose(gantt, "s9");
seen.lastSite = plotOf(gantt).data[0].hovertext;
seen.found = {};
const ids = ["j8", "s3/j3", " LATE25 ", "late39", "j"];
for (const id of ids) seen.found[id] = await search(gantt, id);

await choose(gantt, "s9");
const state = () => {
  const figure = figureIn(frame, "Gantt chart");
  return [chosen(figure), plotOf(figure).data[0].hovertext[0], figure.querySelector("input").value];
};
await navigate(frame, () => frame.contentWindow.location.assign("about:blank"));
await navigate(frame, () => history.back());
seen.back = state();
await choose(figureIn(frame, "Gantt chart"), "s9");
await navigate(frame, () => frame.contentWindow.location.reload());
seen.reloaded = state();
return seen;
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    peergrid.run(make_scenario(folder, FAULTY, FAULTS), engine="inline", out=folder / "faulty")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gantt_spans, "STARTS_IN_A_SPAN", 10)
        patch.setattr(gantt_spans, "MOST_ITEMS", 190)
        scenario = make_scenario(folder, GAPPED, {"grid.policy": "local"})
        peergrid.run(scenario, engine="inline", out=folder / "gapped")
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    return visit(folder, {n: folder / n / "report.html" for n in ("faulty", "gapped")}, SCRIPT)


def test_a_box_tells_its_jobs_wait_and_what_it_held(seen):
    lost = "down/3 | waited 25.0 min, ran 15.0 min | 1 CPU, 1 node; lost"
    assert lost in seen["hovers"]["Gantt chart"]
    assert (
        seen["gpuHover"] == "gpu/early35 | waited 0 s, ran 3.0 min | 4 CPUs, 1 GPU, 1 node | (g2)"
    )


def test_a_search_goes_to_the_jobs_site_and_span(seen):
    found = seen["found"]
    assert (found["j8"]["view"], found["s3/j3"]["view"]) == ("s8", "s3")
    assert found["j8"]["answer"].startswith("s8/j8 waited 10.0 min, ran 60 s")
    assert found[" LATE25 "]["view"] == "gpu, 525,630.0 to 525,645.0 minutes"
    assert [found[query]["marks"] for query in ("j8", "s3/j3", " LATE25 ")] == [1, 1, 1]


@pytest.mark.parametrize("query", ["late39", "j"])
def test_a_search_says_when_the_job_is_not_in_the_page(seen, query):
    answer, marks = seen["found"][query]["answer"], seen["found"][query]["marks"]
    assert answer.startswith(f"Job {query} is not in this page.")
    assert answer.endswith(f"peergrid explain . {query}")
    assert not marks
    assert "This page holds 90 of 100 starts" in seen["caption"]


def test_every_site_can_be_chosen_or_is_named(seen):
    assert seen["choices"] == list(GAPPED)[:-1]
    assert seen["lastSite"][1].startswith("s9/j9")
    assert "Nothing ran at unused." in seen["caption"]


def test_the_gantt_chart_draws_outages(seen):
    assert max(seen["outages"]) > 20
    assert "nodes: down | at 25.00 minutes, for 2.0 h" in seen["hovers"]["Gantt chart"]


def test_all_can_be_read_on_a_phone_and_on_a_desk(seen):
    assert seen["wide"] == seen["narrow"] == seen["narrowGapped"] == []


@pytest.mark.parametrize("after", ["back", "reloaded"])
def test_the_choice_and_the_chart_agree(seen, after):
    choice, first_box, query = seen[after]
    assert first_box.startswith(f"{choice}/")
    assert not query


def test_a_sites_waits_are_the_terminals(seen, folder, capsys):
    show_overview(json.loads((folder / "faulty/summary.json").read_text()))
    lines = map(str.split, capsys.readouterr().out.splitlines())
    terminal = next(" ".join(words[3:7]) for words in lines if words[:1] == ["down"])
    row = dict(zip(*seen["tables"]["Sites"][:2], strict=True))
    assert f"{row['Wait alone']} {row['Wait shared']}" == terminal == "5.0 min 11.3 min"
    assert row["Change, same jobs"] == "-2.5 min"
    assert "That compares the 5 jobs that ran both ways" in seen["words"]


def test_timelines_cut_a_long_gap_short_and_show_gpus(seen):
    for line in seen["lines"].values():
        assert line["busy"] > 0.9
        assert {"0", "525,600"} <= set(line["ticks"])
    assert seen["lines"]["GPU utilization"]["peak"] == 50


def test_every_hover_label_has_a_unit(seen):
    assert len(seen["hovers"]) >= 10
    for title, labels in seen["hovers"].items():
        assert labels, title
        for label in labels:
            assert re.search(r"\d(%| (s|min|h|minutes|jobs|messages)\b)|CPUs: \d", label), title


def test_no_column_mixes_units(seen):
    assert len(seen["tables"]) >= 3
    for _, *rows in seen["tables"].values():
        for cells in list(zip(*rows, strict=True))[1:]:
            assert len({cell.partition(" ")[2] for cell in cells if cell != "-"}) == 1, cells


def test_a_saved_svg_has_its_title(seen):
    svg = ElementTree.fromstring(seen["svg"])
    assert svg.find("{*}title").text == svg.find("{*}text").text == "Gantt chart: down"
