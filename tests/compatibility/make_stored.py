"""Makes an archive with the release: a result folder, a sweep, and a live grid with open jobs.

The archives are committed, and stand for what users have on their disks. Each is named after the
release that wrote it, and is never made again.
"""

import json
import shutil
import sqlite3
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from release import COMMIT, python_on, unpack

HERE = Path(__file__).parent
GRID = """
[grid]
threshold = 0

[[site]]
name = "north"
nodes = 1
scheduler = { order = "fairshare" }

[[site]]
name = "south"
nodes = 2
attributes = { disk = "fast" }
"""
# The first attempt waits for ever. A later one finds the variable set by the test, and ends.
SLOW = ["sh", "-c", 'test -n "$CARRY_ON" || exec sleep 600; cat words.txt > out.txt']


def make_live_grid():
    import peergrid

    Path("grid.toml").write_text(GRID)
    Path("words.txt").write_text("pear\n")
    grid = peergrid.LiveGrid("state")
    grid.up(peergrid.load("grid.toml"))
    try:
        files = {"inputs": ["words.txt"], "outputs": ["out.txt"]}
        grid.wait(grid.submit(["sh", "-c", "echo said; echo made > out.txt"], key="first", **files))
        grid.wait(grid.submit(["false"], cpus=2))
        grid.submit(SLOW, cpus=2, memory="1MB", requires={"disk": "fast"}, **files)
        for site in ("north", "north", "south"):
            grid.submit(SLOW, site=site, **files)
        grid.cancel(grid.submit(SLOW, cpus=2))
        while sum(job["state"] == "running" for job in grid.status()["jobs"]) < 2:
            time.sleep(0.1)
        grid.wait(grid.submit(["true"], after=["north-2"]))
        with Path("large").open("wb") as large:  # too large to be kept in the journal itself
            large.truncate(65_000_000)
        count = "wc -c < large > count-$PEERGRID_TASK; cp large copy-$PEERGRID_TASK"
        files = {"inputs": ["large"], "outputs": ["count-*", "copy-*"]}
        tasks = grid.submit(["sh", "-c", count], cpus=2, array="1-2", **files)
        grid.submit(["sh", "-c", "cat out.txt count-*"], after=["north-1", tasks])
    finally:
        grid.down()
    Path("status.json").write_text(json.dumps(grid.status()["jobs"]))
    config = json.loads(Path("state/grid.json").read_text())
    for member in config["members"]:
        member["host"] = "localhost"
    Path("state/grid.json").write_text(json.dumps(config))
    for journal in Path("state").glob("sites/*/journal.sqlite"):
        sqlite3.connect(journal).execute("PRAGMA wal_checkpoint(TRUNCATE)").connection.close()


def main():
    with TemporaryDirectory() as source, TemporaryDirectory() as folder:
        unpack(Path(source))
        shutil.copy(HERE / "scenario.toml", folder)
        for command in (
            "run scenario.toml --engine inline --no-report --out result",
            "sweep scenario.toml --vary grid.policy=local,pool --seeds 2 --no-report --out sweep",
        ):
            python_on(source, "-m", "peergrid", *command.split(), cwd=folder)
        python_on(source, __file__, "live", cwd=folder)
        with tarfile.open(HERE / f"stored-{COMMIT[:7]}.tar.gz", "w:gz") as archive:
            for name in ("result", "sweep", "state", "status.json"):
                archive.add(Path(folder, name), name)


if __name__ == "__main__":
    make_live_grid() if sys.argv[1:] == ["live"] else main()
