"""What a reader sees and does in a run's report. One browser serves all these tests."""

import json
import re
from xml.etree import ElementTree

import pytest

import peergrid
from peergrid.scenarios.cli.overview import show_overview
from peergrid.scenarios.show.report import gantt_spans
from tests.browser import visit
from tests.helpers import job, make_scenario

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
frame.width = 400;
await pause();
await pause();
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
for (const id of ["j8", "s3/j3", " LATE25 ", "late39", "j"]) seen.found[id] = await search(gantt, id);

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
    seen = visit(folder, {n: folder / n / "report.html" for n in ("faulty", "gapped")}, SCRIPT)
    import pprint

    open("/tmp/w/page-out/seen.txt", "w").write(
        pprint.pformat({**seen, "svg": seen["svg"][:600]}, width=160)
    )
    return seen


def test_x(seen):
    pass
