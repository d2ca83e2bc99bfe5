"""What the report says of faults, and its replay of the run."""

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.report.page.outages import ROWS_SHOWN, about_faults, outages_tables
from peergrid.scenarios.report.page.replay import replay
from peergrid.scenarios.report.page.table import ReportColumn, ReportTable
from peergrid.scenarios.report.paper.drawing import render
from peergrid.scenarios.results.stored import StoredRun
from tests.browser import visit
from tests.helpers import make_scenario

NAMES = [f"university-{n}" for n in range(40)]
A, B, C = NAMES[:3]
# The run lasts 12,000 s, so a frame is 100 s. The job of A is too wide for it, and runs at B.
SITES = {name: {"nodes": 1} for name in NAMES} | {
    A: {"nodes": 1, "jobs": [(250, 3600, 2)]},
    B: {"nodes": 2},
    C: {"nodes": 1, "jobs": [(0, 12_000, 1)]},
}
FAULTS = [
    {"kind": "kill", "site": B, "at": 2050, "duration": 1},
    {"kind": "cut", "links": [[NAMES[20], NAMES[21]]], "at": 2010, "duration": 500},
    {"kind": "nodes", "site": NAMES[30], "nodes": 1, "at": 9050, "duration": 0.01},
]
SCRIPT = """
const seen = {};
for (const width of [1280, 400]) {
  const frame = await load("ring", width);
  const [page, figure] = [frame.contentDocument, figureIn(frame, "Replay")];
  const marks = (layer) => all(figure, `.${layer}_marks > *`);
  const tips = (layer) => marks(layer).map((mark) => mark.__data__.tooltip.split("\\n")[0]);
  const now = () => ({
    words: [...marks("time"), ...marks("trouble")].map((text) => text.textContent),
    ...Object.fromEntries(["state", "cut", "move"].map((layer) => [layer, tips(layer)])),
  });
  const slider = figure.querySelector("input[type=range]");
  const slide = async (value) => {
    slider.value = value;
    slider.dispatchEvent(new Event("input"));
    await pause();
    return now();
  };
  const labels = marks("label");
  const boxes = labels.map((label) => label.getBoundingClientRect());
  const one = (seen[width] = {
    about: page.querySelector("#faults").textContent,
    bottom: page.querySelector("#faults").getBoundingClientRect().bottom,
    outages: tables(frame).Outages,
    labels: labels.map((label) => label.textContent),
    collisions: overlaps(labels).length,
    outside: boxes.filter((a) => a.left < 0 || a.right > width).length,
    opening: now(),
  });
  const play = figure.querySelector(".play");
  play.click();
  for (let turn = 0; turn < 100 && slider.value !== "2"; turn++) await pause();
  play.click();
  one.played = now();
  one.late = await slide(90);
}
return seen;
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    scenario = make_scenario(folder, SITES, {"topology.kind": "ring", "fault": FAULTS})
    peergrid.run(scenario, engine="inline").save(folder / "ring", report=True)
    return folder / "ring"


@pytest.fixture(scope="module")
def seen_at_both_widths(folder):
    return visit(folder, {"ring": folder / "report.html"}, SCRIPT)


@pytest.fixture(params=["1280", "400"])
def seen(request, seen_at_both_widths):
    return seen_at_both_widths[request.param]


@pytest.mark.slow
def test_the_first_screen_says_what_failed_and_what_it_cost(seen):
    assert seen["about"].startswith(
        f"There were 3 faults: 1 kill at {B}; 1 link cut from {NAMES[20]} to"
    )
    assert "They hit 1 job, and wasted 1.0 CPU-hours" in seen["about"]
    assert seen["bottom"] < 600
    assert [row[:2] for row in seen["outages"][1:]] == [
        [f"{NAMES[20]} to {NAMES[21]}", "cut"],
        [B, "kill"],
        [NAMES[30], "nodes"],
    ]
    assert seen["outages"][2][2:6] == ["34.2 min", "1 s", "1", "1.00"]


@pytest.mark.slow
def test_the_replay_opens_at_the_costliest_fault_and_can_be_played(seen):
    opening = seen["opening"]
    assert opening["words"] == [
        "At 33 minutes, for 100 s; jobs moved: 1",
        "links cut: 1, sites down: 1",
    ]
    assert opening["state"] == [f"{B}: down"]
    assert opening["cut"] == [f"The link from {NAMES[20]} to {NAMES[21]} is cut"]
    assert seen["played"]["move"] == [f"{A} to {B}: 1 job"]
    assert seen["played"]["state"] == seen["played"]["cut"] == []
    # This outage lasted a hundredth of a second.
    assert seen["late"]["state"] == [f"{NAMES[30]}: nodes down"]


@pytest.mark.slow
def test_each_of_forty_sites_has_a_label_of_its_own(seen):
    assert len(set(seen["labels"])) == 40
    assert seen["collisions"] == seen["outside"] == 0


def test_the_replay_is_saved_at_the_same_moment(folder):
    files = render(replay(StoredRun(folder)).spec).by_format
    assert b"links cut: 1, sites down: 1" in files["svg"]
    assert files["pdf"].startswith(b"%PDF")
    assert render(replay(StoredRun(folder)).spec).by_format["pdf"] == files["pdf"]


def test_a_frame_has_the_mean_load_of_its_span(run, tmp_path):
    sites = {"a": {"nodes": 2, "jobs": [(0, 150, 2), (0, 11_850, 1)]}, "b": {"nodes": 1}}
    run(sites, {"grid.policy": "local"}).save(tmp_path / "out")
    loads = replay(StoredRun(tmp_path / "out")).data["loads"].filter(n=0)
    assert loads["use", "queue"].head(3).rows() == [(100, 1), (75, 0.5), (50, 0)]


def test_many_outages_and_older_results(run, tmp_path):
    faults = [{"kind": "kill", "site": "a", "at": 100 * n, "duration": 1} for n in range(1, 31)]
    run({"a": {"nodes": 1, "jobs": [(2950, 100, 1)]}}, {"fault": faults}).save(tmp_path / "out")
    [table] = outages_tables(StoredRun(tmp_path / "out"))
    assert len(table.rows()) == ROWS_SHOWN
    assert table.rows()[-1] == ("a", "kill", "50.0 min", "1 s", "1", "0.014", "1 s")
    assert "the 20 costliest of 30" in table.caption

    pl.read_csv(path := tmp_path / "out/faults.csv")[:, :4].write_csv(path)
    older = StoredRun(tmp_path / "out")
    assert about_faults(older) == (
        "There were 30 kills at a. The run wasted 50 CPU-seconds, with 1 re-plan."
    )
    assert len(outages_tables(older)[0].columns) == 4


def test_faults_at_many_sites_are_told_in_plain_sentences(run, tmp_path):
    sites = {name: {"nodes": 1, "jobs": [(0, 100, 1)]} for name in "abcde"}
    faults = [{"share": 1, "at": 50, "duration": 1}]
    run(sites, {"fault": faults, "grid.policy": "local"}).save(tmp_path / "out")
    assert about_faults(StoredRun(tmp_path / "out")).startswith(
        "There were 5 kills at a, b, c and 2 other sites. "
        "They hit 5 jobs (counting a job once for each fault), and wasted 250 CPU-seconds"
    )


def test_a_negative_time_in_a_table_has_a_unit_that_suits_it():
    column = ReportColumn("change in wait", "time", [600], intervals=[(-7200, 8400)])
    assert ReportTable("", "", [column]).rows() == [("10.0 min (-2.0 h to 2.3 h)",)]
