"""The audit must fail on bad histories, each made by spoiling one good one."""

import polars as pl
import pytest

from peergrid.peers import records as r
from peergrid.peers.records import FIELDS, Cause, Ending, State
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import Header, History

A, B = 0, 1
GOOD = {
    "accept": (0, r.Accepted.kind, A, 0, 0, -1, 0),
    "award": (1, r.Awarded.kind, A, 0, 1, B, 0),
    "grant": (2, r.Granted.kind, A, 0, 1, B, 0),
    "start": (3, r.Started.kind, B, 0, 1, 2, 0),
    "end": (10, r.Ended.kind, B, 0, 1, -1, Ending.LOST),
    "replace": (12, r.Replaced.kind, A, 0, 1, B, Cause.SILENT),
    "award2": (12, r.Awarded.kind, A, 0, 2, A, 0),
    "start2": (13, r.Started.kind, A, 0, 2, 2, 0),
    "end2": (20, r.Ended.kind, A, 0, 2, -1, Ending.COMPLETED),
    "outcome": (20, r.Concluded.kind, A, 0, 2, A, State.COMPLETED),
}


def verdict(records, max_replans=1):
    rows = [tuple(map(int, record)) for record in records.values() if record]
    table = pl.LazyFrame(rows, dict.fromkeys(FIELDS, pl.Int64), orient="row")
    history = History(
        Header(["a", "b"], [2, 2], 1, max_replans, 20, [1, 1]), [table], pl.Series(["a/x"])
    )
    return [str(violation) for violation in audit(history)]


def test_a_good_history_passes():
    assert verdict(GOOD) == []


def test_an_empty_history_fails():
    assert verdict({}) == ["the history is empty, which proves nothing"]


@pytest.mark.parametrize(
    ("spoiled", "rule"),
    [
        ({"outcome": None}, "lost, or given more than one outcome"),
        ({"again": GOOD["outcome"]}, "lost, or given more than one outcome"),
        ({"accept": None}, "not accepted exactly once"),
        ({"end": (14, r.Ended.kind, B, 0, 1, -1, Ending.LOST)}, "ran in two places at once"),
        (
            {"end": (13, r.Ended.kind, B, 0, 1, -1, Ending.LOST)},
            "still running after home replaced",
        ),
        ({"again": GOOD["award"]}, "awarded, started or ended twice"),
        ({"end": None}, "lacks its start or its end"),
        ({"start": None}, "lacks its start or its end"),
        ({"grant": None}, "without home's award and grant"),
        ({"award": None}, "without home's award and grant"),
        ({"grant": (4, r.Granted.kind, A, 0, 1, B, 0)}, "without home's award and grant"),
        (
            {"outcome": (20, r.Concluded.kind, A, 0, 1, B, State.COMPLETED)},
            "not the result of the current",
        ),
        (
            {"end2": (20, r.Ended.kind, A, 0, 2, -1, Ending.TIMEOUT)},
            "not the result of the current",
        ),
        ({"outcome": (20, r.Concluded.kind, A, 0, 2, -1, State.FAILED)}, "max_replans"),
        ({"start": (3, r.Started.kind, B, 0, 1, 3, 0)}, "over its capacity"),
        ({"shrink": (5, r.Resized.kind, B, -1, 0, -1, 1)}, "over its capacity"),
        ({"kill": (5, r.Killed.kind, B, -1, 0, 0, 0)}, "through a kill"),
    ],
)
def test_each_rule_names_its_offender(spoiled, rule):
    assert any(rule in line and line.endswith(": a/x") for line in verdict(GOOD | spoiled))


def test_going_on_past_max_replans_fails():
    assert "max_replans" in verdict(GOOD, max_replans=0)[0]
