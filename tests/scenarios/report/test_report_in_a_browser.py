"""What a reader sees and does in a report. One browser serves all these tests."""

import csv
import json
import re
from itertools import product
from xml.etree import ElementTree

import polars as pl
import pytest

import peergrid
from peergrid.cli.console import show
from peergrid.policies.model.units import show_time
from peergrid.scenarios.report.page import gantt_spans
from peergrid.scenarios.report.page.encodings import GREY
from peergrid.scenarios.results.overview import run_overview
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
# Two hours of work, a year apart, at the first site; more sites; and one with no jobs.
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
    "twin": {"nodes": 1, "jobs": [job(0, 60, id="late39"), job(0, 60, id="j1")]},
    "unused": {"nodes": 1},
}
HOSTILE = "</script><img src=x onerror=document.title='hit'>\"a.b[0]\\"
TWINS = [f"institute-for-theoretical-{side}-and-computational-chemistry" for side in ("a", "b")]
# Forty sites with awkward names. A kill costs a job that had started at once, and others follow.
CROWDED = {
    "constructor": {"nodes": 1, "jobs": [job(0, 7200, id="long")]},
    **{name: {"nodes": 1, "jobs": [job(0, 60)] * 3} for name in (HOSTILE, "2024", *TWINS)},
    "site": {"nodes": 1, "count": 35},
}
KILLS = [
    {"kind": "kill", "site": "constructor", "at": at, "duration": 5} for at in (600, 610, 620, 1000)
]
POLICIES = ["local", "central", "sender", "receiver"]
PAGES = ("faulty", "gapped", "crowded", "trifling", "dots", "curves")
SCRIPT = """
const seen = {};
let frame = await load("faulty", 1280);
let gantt = figureIn(frame, "Gantt chart");
seen.tables = tables(frame);
const opening = "main > p:not(.source, #faults, #gain)";
seen.words = frame.contentDocument.querySelector(opening).textContent;
seen.wide = unreadable(frame);
seen.hovers = {};
for (const figure of figures(frame)) seen.hovers[titleOf(figure)] = hovers(figure);
seen.boxes = pointable(gantt).map(pointAt);
seen.outages = all(gantt, `.mark-rect [fill="#d55e00"]`).map((band) => box(band).width);
const [domain, pointer] = [() => gantt.chart.view.scale("x").domain(), box(plotOf(gantt))];
const at = { bubbles: true, clientX: pointer.x + 600, clientY: pointer.y + 200, deltaY: -400 };
seen.zooms = [domain()];
for (const [kind, ctrlKey] of [["wheel", false], ["wheel", true], ["dblclick", false]]) {
  pointable(gantt)[0].dispatchEvent(new frame.contentWindow.WheelEvent(kind, { ...at, ctrlKey }));
  await pause();
  seen.zooms.push(domain());
}
seen.svg = await saved(gantt);
await resize(frame, 400);
seen.narrow = unreadable(frame);

frame = await load("gapped", 400);
gantt = figureIn(frame, "Gantt chart");
seen.narrowGapped = unreadable(frame);
seen.lines = Object.fromEntries(["Utilization", "GPU utilization"].map((title) => {
  const figure = figureIn(frame, title);
  const rows = figure.chart.view.data("means");
  const [x, y] = [rows.map((row) => row.x), rows.map((row) => row.mean)];
  const busy = x.slice(1).reduce((sum, end, at) => sum + (y[at] > 0) * (end - x[at]), 0);
  const peak = Math.max(...y);
  return [title, { busy: busy / (x.at(-1) - x[0]), peak, ticks: ticks(figure, "x") }];
}));
seen.choices = all(gantt, "select > option").map((option) => option.text);
seen.caption = gantt.querySelector("figcaption").textContent;
seen.gpuHover = hovers(gantt)[0];
await choose(gantt, "s9");
seen.lastSite = pointable(gantt).map(pointAt);
seen.found = {};
const ids = ["j8", "s3/j3", " LATE25 ", "late39", "j1", "gpu/late39", "j"];
for (const id of ids) seen.found[id] = await search(gantt, id);

await choose(gantt, "s9");
const state = () => {
  const figure = figureIn(frame, "Gantt chart");
  return [chosen(figure), hovers(figure)[0], figure.querySelector("input").value];
};
await navigate(frame, () => frame.contentWindow.location.assign("about:blank"));
await navigate(frame, () => history.back());
seen.back = state();
await choose(figureIn(frame, "Gantt chart"), "s9");
await navigate(frame, () => frame.contentWindow.location.reload());
seen.reloaded = state();

frame = await load("crowded", 1280);
gantt = figureIn(frame, "Gantt chart");
const crowded = () => {
  const marks = all(gantt, ".fault_marks path");
  const boxes = pointable(gantt).filter((mark) => !marks.includes(mark));
  return {
    unreadable: unreadable(frame),
    faults: marks.map(pointAt),
    hidden: overlaps([...marks, ...boxes]).filter((pair) => marks.includes(pair[0])).length,
    boxes: boxes.map(pointAt),
    topology: texts(figureIn(frame, "Replay"), ".label_marks text"),
  };
};
seen.crowded = [crowded()];
seen.names = ticks(figureIn(frame, "Mean wait by site"), "y");
seen.hostile = pointable(figureIn(frame, "Replay")).map(pointAt);
seen.crowdedSites = tables(frame).Sites;
seen.images = all(frame.contentDocument, "img").length;
seen.svgs = [];
for (const figure of figures(frame)) seen.svgs.push(await saved(figure));
await resize(frame, 400);
seen.crowded.push(crowded());

frame = await load("trifling", 400);
const changes = figureIn(frame, "Change in mean wait with sharing");
const aboutBar = (bar) => [box(bar).width, bar.getAttribute("fill"), pointAt(bar)];
seen.trifles = pointable(changes).map(aboutBar);
const series = figureIn(frame, "Series: backlog");
seen.series = [texts(series, ".role-axis-title text"), hovers(series), unreadable(frame)];

seen.sweeps = {};
const lookOf = (line) => `${line.getAttribute("stroke")} ${line.getAttribute("stroke-dasharray")}`;
for (const name of ["dots", "curves"]) {
  frame = await load(name, 1280);
  const [waits, work] = ["Wait and response", "Work done"].map((title) => figureIn(frame, title));
  const wide = unreadable(frame);
  await resize(frame, 400);
  seen.sweeps[name] = {
    unreadable: [...wide, ...unreadable(frame)],
    titles: texts(waits, ".role-axis-title text"),
    labels: texts(waits, ".role-mark text"),
    ticks: [waits, work].map((figure) => [ticks(figure, "x"), ticks(figure, "y")]),
    curves: all(work, ".mark-line path").map(lookOf),
    hover: hovers(waits)[0],
    caption: waits.querySelector("figcaption").textContent,
    table: frame.contentDocument.querySelector("section.table p").textContent,
  };
  await choose(waits, "wait over local's (NAWT)");
  seen.sweeps[name].ratio = waits.querySelector("figcaption").textContent;
}
return seen;
"""


def make_trifling(folder):
    """A result in which sharing adds 0.1 ms to each wait, and a protocol has recorded a series."""
    sites = {name: {"nodes": 1, "jobs": [job(0, 600), job(0, 600)]} for name in "ab"}
    out = folder / "trifling"
    summary = peergrid.run(make_scenario(folder, sites, {}), engine="inline", out=out).summary
    jobs = pl.read_csv(out / "jobs.csv")
    alone = jobs.select(wait=pl.col("start") - pl.col("submit") - 1e-4, response="returned")
    alone.write_parquet(out / "baseline.parquet")
    metrics = {"metrics": {"backlog": 3}, "metric_units": {"backlog": "CPU-hours"}}
    (out / "summary.json").write_text(json.dumps(summary | metrics))
    rows = "time,site,metric,kind,value\n0,a,backlog,series,2\n600,a,backlog,series,4\n"
    (out / "metrics.csv").write_text(rows)
    peergrid.report(out)


def make_sweep(folder, varied):
    """Write the files of a sweep in which each policy waits a tenth as long as the one before."""
    rows = []
    for *values, seed in product(*varied.values(), (1, 2, 3)):
        label = dict(zip(varied, values, strict=True))
        ratio = 0.1 ** POLICIES.index(label["grid.policy"])
        lost = label.get("fault.kills.share", 0) * (label.get("grid.failover") == "off")
        figures = {"mean_wait": (1620 + 30 * seed) * ratio, "nawt": ratio, "nart": ratio}
        figures |= {"completed_share": 1 - lost, "lost_share": lost, "jobs": 9}
        rows.append(label | {"seed": seed, "error": ""} | figures)
    folder.mkdir()
    with (folder / "sweep.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    about = {"format": 1, "title": "Sweep", "notices": [], "moves_data": True}
    (folder / "sweep.json").write_text(json.dumps(about | {"runs": [dict.fromkeys(varied)]}))
    peergrid.report(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    peergrid.run(make_scenario(folder, FAULTY, FAULTS), engine="inline", out=folder / "faulty")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gantt_spans, "STARTS_IN_A_SPAN", 10)
        patch.setattr(gantt_spans, "MOST_ITEMS", 194)
        scenario = make_scenario(folder, GAPPED, {"grid.policy": "local"})
        peergrid.run(scenario, engine="inline", out=folder / "gapped")
    changes = {"fault": KILLS, "topology.kind": "small-world"}
    peergrid.run(make_scenario(folder, CROWDED, changes), engine="inline", out=folder / "crowded")
    make_trifling(folder)
    make_sweep(folder / "dots", {"grid.policy": POLICIES})
    killed = {"fault.kills.share": [0, 0.1, 0.3, 0.5], "grid.failover": ["off", "5m"]}
    make_sweep(folder / "curves", killed | {"grid.policy": POLICIES})
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    return visit(folder, {n: folder / n / "report.html" for n in PAGES}, SCRIPT)


def test_a_box_tells_its_jobs_wait_and_what_it_held(seen):
    lost = "down/3 | waited 10.0 min, ran 15.0 min | 1 CPU, 1 node; lost"
    assert lost in seen["boxes"]
    assert seen["gpuHover"] == "gpu/early35 | waited 0 s, ran 3.0 min | 4 CPUs, 1 GPU, 1 node (g2)"


def test_a_search_goes_to_the_jobs_site_and_span(seen):
    found = seen["found"]
    assert (found["j8"]["view"], found["s3/j3"]["view"]) == ("s8", "s3")
    assert found["j8"]["answer"].startswith("s8/j8 waited 10.0 min, ran 60 s")
    assert found[" LATE25 "]["view"] == "gpu, 525,630.0 to 525,645.0 minutes"
    assert [found[query]["marks"] for query in ("j8", "s3/j3", " LATE25 ")] == [1, 1, 1]


@pytest.mark.parametrize("query", ["gpu/late39", "j"])
def test_a_search_says_when_the_job_is_not_in_the_page(seen, query):
    answer, marks = seen["found"][query]["answer"], seen["found"][query]["marks"]
    assert answer.startswith(f"Job {query} is not in this page.")
    assert answer.endswith(f"peergrid explain . {query}")
    assert not marks
    assert "This page holds 92 of 102 starts" in seen["caption"]


def test_every_site_can_be_chosen_or_is_named(seen):
    assert seen["choices"] == list(GAPPED)[:-1]
    assert seen["lastSite"][1].startswith("s9/j9")
    assert "Nothing ran at unused." in seen["caption"]


def test_the_gantt_chart_draws_outages(seen):
    assert max(seen["outages"]) > 20
    assert "nodes: down, at 25.00 minutes, for 2.0 h" in seen["hovers"]["Gantt chart"]


def test_all_can_be_read_on_a_phone_and_on_a_desk(seen):
    assert seen["wide"] == seen["narrow"] == seen["narrowGapped"] == []


@pytest.mark.parametrize("after", ["back", "reloaded"])
def test_the_choice_and_the_chart_agree(seen, after):
    choice, first_box, query = seen[after]
    assert first_box.startswith(f"{choice}/")
    assert not query


def test_a_sites_waits_are_the_terminals(seen, folder, capsys):
    show(run_overview(json.loads((folder / "faulty/summary.json").read_text())))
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
            assert re.search(r"\d(%| (s|min|h|minutes|jobs?|messages)\b)", label), title


def test_a_rows_change_is_the_difference_of_the_waits_beside_it(seen):
    headings, down, *_ = seen["tables"]["Sites"]
    at = headings.index("Change, same jobs")
    assert headings[at - 2 : at] == ["Same jobs alone", "Same jobs shared"]
    assert down[at - 2 : at + 1] == ["5.0 min", "2.5 min", "-2.5 min"]


def test_tables_write_times_as_the_terminal_does(seen, folder):
    headings, *rows = seen["crowdedSites"]
    sites = json.loads((folder / "crowded/summary.json").read_text())["sites"]
    waits = [row[headings.index("Wait shared")] for row in rows]
    assert waits == [show_time(site["mean_wait"]) for site in sites.values()]
    assert len({wait.split()[1] for wait in waits if wait != "-"}) > 1


def test_the_wheel_zooms_only_with_ctrl_and_a_double_click_goes_back(seen):
    whole, scrolled, zoomed, back = seen["zooms"]
    assert whole == scrolled == back
    assert whole[0] < zoomed[0] < zoomed[1] < whole[1]


def test_a_bare_id_names_every_site_that_has_it(seen):
    answer = seen["found"]["j1"]["answer"]
    assert "2 sites have a job j1. This page has s1/j1, twin/j1. This is 1 of 2" in answer
    answer = seen["found"]["late39"]["answer"]
    assert "2 sites have a job late39. This page has twin/late39, but not gpu/late39." in answer


def test_marks_of_faults_neither_overlap_nor_lie_on_jobs(seen):
    for page in seen["crowded"]:
        assert page["hidden"] == 0
        assert " | ".join(page["faults"]).count("kill: constructor") == len(KILLS)
        assert 1 < len(page["faults"]) < len(KILLS)


def test_a_lost_attempt_has_its_own_wait(seen):
    first, *_, last = sorted(seen["crowded"][0]["boxes"], key=lambda label: "again" in label)
    assert first.startswith("constructor/long | waited 0 s, ran 10.0 min")
    assert re.match(r"constructor/long \| started again [\d.]+ min after it was queued", last)


def test_forty_sites_have_labels_that_can_be_read_and_told_apart(seen):
    for page in seen["crowded"]:
        assert page["unreadable"] == []
        assert len(set(page["topology"])) == 40


def test_names_stay_text(seen):
    assert {"constructor", "2024"} <= set(seen["names"])
    assert any(tip.startswith(f"{HOSTILE} | ") for tip in seen["hostile"])
    assert seen["images"] == 0
    assert len(seen["svgs"]) >= 9
    assert all(ElementTree.fromstring(svg).findall(".//{*}path") for svg in seen["svgs"])


def test_a_trifling_change_is_no_red_bar(seen):
    assert seen["trifles"] == [[pytest.approx(0, abs=1), GREY, f"{site}: 0 s"] for site in "ab"]


def test_a_series_has_units(seen):
    titles, labels, unreadable = seen["series"]
    assert titles == ["time (minutes)", "backlog (CPU-hours)"]
    assert (labels, unreadable) == (["a: 4 CPU-hours | at 10 minutes"], [])


def test_a_sweeps_logarithmic_axis_says_so_and_has_whole_numbers(seen):
    dots = seen["sweeps"]["dots"]
    assert "mean wait (minutes), logarithmic scale" in dots["titles"]
    assert dots["ticks"][0][0] == ["0.01", "0.1", "1", "10", "100"]
    assert dots["labels"] == ["28.0 min", "2.8 min", "16.8 s", "1.68 s"]


def test_a_sweep_explains_its_bars_and_ratios(seen):
    for page in seen["sweeps"].values():
        assert page["unreadable"] == []
        assert "its bar is the 95% interval" in page["caption"]
        assert re.search(r"mean wait: [\d.]+ (s|min) \| 95% interval: ", page["hover"])
        assert "NAWT, the normalized average wait time" in page["ratio"]
        assert re.search("NAWT, the normalized.*NART, the normalized", page["table"])


def test_a_sweep_over_the_share_killed_gives_a_curve_for_each_policy_and_setting(seen):
    page = seen["sweeps"]["curves"]
    assert len(set(page["curves"])) == len(page["curves"]) == 8
    (wait_across, _), (across, completed) = page["ticks"]
    assert across == wait_across == ["0", "10", "30", "50"]
    assert (completed[0], completed[-1]) == ("0", "100")


def test_a_saved_svg_has_its_title(seen):
    svg = ElementTree.fromstring(seen["svg"])
    assert svg.find("{*}title").text == svg.find("{*}text").text == "Gantt chart: down"
