"""A researcher replays a cluster's recorded outages on its log."""

import json

import polars as pl

from tests.journeys import logs


def test_recorded_outages_cost_only_the_work_since_a_checkpoint(peergrid, tmp_path, result_folder):
    (tmp_path / "north.txt").write_text(logs.north())
    # Each outage comes 270 s after four jobs of 16 CPUs have started.
    (tmp_path / "outages.csv").write_text(
        "Cluster;Down at;Up at\n"
        "north;02.03.2026 10:04:30;02.03.2026 10:20:00\n"
        "north;15.06.2026 03:04:30;15.06.2026 03:05:00\n"
    )
    keys = ["fault.kill.trace=outages.csv", "scheduler.checkpoint=2m"]
    peergrid("run", "north.txt", *(f"--set={k}" for k in keys), "--engine=inline", "--no-report")
    folder = result_folder()
    faults = pl.read_csv(folder / "faults.csv")
    assert faults["start"].to_list() == [10 * 3600 + 270, (105 * 24 + 3) * 3600 + 270]
    assert faults["wasted_cpu_seconds"].to_list() == [30 * 64] * 2
    assert json.loads((folder / "summary.json").read_text())["states"] == {"completed": 40_000}
    assert str(tmp_path / "outages.csv") in (folder / "scenario.resolved.toml").read_text()
