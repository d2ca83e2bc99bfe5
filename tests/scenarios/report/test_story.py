"""`explain` tells a job's messages, and draws them."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import peergrid
from peergrid.scenarios.report.diagram import diagram
from peergrid.scenarios.report.story import Note, Receiver, Sending

ODD = "<b>&'x{a}"
SITES = {
    "a": {"nodes": 1, "jobs": [{"id": "1", "submit": 0, "runtime": 90_000, "cpus": 1}]},
    "b": {"nodes": 1},
    "c": {"nodes": 1},
}
SITES["a"]["jobs"].append({"id": ODD, "submit": 60, "runtime": 36_000, "cpus": 1})


@pytest.fixture
def folder(scenario, cli):
    given = scenario(SITES, {"fault": [{"site": "c", "at": 10, "duration": 100}]})
    peergrid.run(given, engine="inline", trace=True, out="out", report=False)
    return Path("out")


def test_the_story_and_its_diagram_have_messages_records_and_faults(folder, cli):
    code, story, _ = cli("explain", folder, f"a/{ODD}", "--diagram", "new/job.svg")
    told = [
        "[was killed]",
        "accepted the job",
        "call_for_bids (receiver down: c; took 50 ms)",
        "bid (took 50 ms) asked=60 wait=0 response=36000",
        "awarded it to b",
        f"held=[[a/{ODD}, 1]]",
        "[restarted]",
        "more of the same, for 8.7 h: 27 grant_request, 27 grant",
        "result (took 50 ms) attempt=1 ending=completed",
        "outcome: completed",
    ]
    drawn = "\n".join(ElementTree.parse("new/job.svg").getroot().itertext())
    assert code == 0
    assert sorted(told, key=story.index) == sorted(told, key=drawn.index) == told
    assert "20.0 min later" in drawn
    assert "→" not in cli("explain", folder, "a/1")[1]


def test_bad_input_is_named(folder, cli):
    assert ".svg or .pdf" in cli("explain", folder, "a/1", "--diagram", "out/jobs.csv")[2]
    (folder / "messages.parquet").write_text("cut short")
    assert "messages.parquet: is damaged" in cli("explain", folder, "a/1")[2]
    (folder / "messages.parquet").unlink()
    hint = "To get one: peergrid run out/scenario.resolved.toml --trace\n"
    for options, expected in (((), 0), (("--diagram", "job.svg"), 2)):
        code, _, said = cli("explain", folder, "a/1", *options)
        assert (code, said.count("\n"), said.endswith(hint)) == (expected, 1, True)


def test_a_huge_story_is_drawn_at_a_size_that_can_be_read():
    names = [f"site-{number}" for number in range(1000)]
    call = Sending(0, "home", "call", "", tuple(Receiver(name, "lost", None) for name in names))
    bids = [Sending(1, name, "bid", "", (Receiver("home", "delivered", 0.05),)) for name in names]
    spec = diagram([Note(0, "home", "accepted"), call, *bids, Note(2, "site-999", "started")])
    lifelines = [name["text"] for name in spec["datasets"]["above"]]
    assert (lifelines[:2], lifelines[-1]) == (["home", "site-999"], "942 others")
    assert sum(sign["shape"] == "cross" for sign in spec["datasets"]["signs"]) == 59
    assert spec["width"] < 2000
    assert len(spec["datasets"]["times"]) == 600
