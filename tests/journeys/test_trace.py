"""A user asks which messages moved a job. `logs.py` explains the right answers."""

import json

import polars as pl


def test_a_traced_run_shows_how_a_job_moved(peergrid, two_logs, result_folder, tmp_path):
    peergrid("run", *two_logs, "--trace", "--no-report", "--engine", "inline")
    folder = result_folder()
    messages = pl.read_parquet(folder / "messages.parquet")
    summary = json.loads((folder / "summary.json").read_text())
    assert dict(messages["kind"].value_counts().rows()) == summary["messages"]
    assert messages["sent"].is_sorted()
    awards = messages.filter(kind="award", sender="north", receiver="south", fate="delivered")
    assert len(awards) == 20_000

    story = peergrid("explain", folder, awards["jobs"][-1][0], "--diagram", "job.pdf")
    steps = ["→ south: call_for_bids", "→ north: bid", "→ south: award", "→ north: result"]
    assert sorted(steps, key=story.index) == steps
    assert (tmp_path / "job.pdf").read_bytes().startswith(b"%PDF")
