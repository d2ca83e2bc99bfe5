"""Real commands on a live grid."""

import json

import pytest


@pytest.fixture
def grid(peergrid, tmp_path):
    (tmp_path / "lab.toml").write_text(
        'site = [{ name = "north", nodes = 2 }, { name = "south", nodes = 2 }]'
    )
    peergrid("up", "lab.toml")
    yield
    peergrid("down")


def test_a_pipeline_adds_up_what_its_tasks_made(grid, peergrid, tmp_path):
    (tmp_path / "task.sh").write_text(
        '#!/bin/sh\necho $((PEERGRID_TASK * PEERGRID_TASK)) > "part-$PEERGRID_TASK"\n'
    )
    tasks = peergrid("submit", "--array", "1-50", "--output", "part-*", "--", "./task.sh").strip()
    add_up = ["awk", "{ sum += $1 } END { print sum }", *(f"part-{n}" for n in range(1, 51))]
    last = peergrid("submit", "--after", tasks, "--", *add_up).strip()
    peergrid("wait", "--check")
    assert peergrid("logs", last) == f"{50 * 51 * 101 // 6}\n"
    jobs = json.loads(peergrid("status", "--json"))["jobs"]
    assert [(job["state"], job["attempts"]) for job in jobs] == [("completed", 1)] * 51
    assert "51 jobs" in peergrid("audit", ".peergrid")
