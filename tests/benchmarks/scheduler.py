"""Real logs under real rules, each beside the release, and a large cluster beside a plain count."""

import gzip
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import judge, measure, run, sets, shared
from mixed_nodes import mixed_nodes_under_slurm

KTH = "data/swf/KTH-SP2-1996-2.swf.gz"
BLUE = "data/swf/SDSC-BLUE-2000-4.2-cln.swf.gz"


def beside_the_release(label, *arguments, at_least):
    released = run(f"{label}, released", *arguments, released=True)
    ours = run(label, *arguments)
    judge(f"{label}, the release over ours", released.cpu / ours.cpu, at_least=at_least)
    return ours


def accasim(log, cpus):
    """On the rows that peergrid runs too, sorted, and with their missing fields filled."""
    rows = [line.split() for line in gzip.decompress(log.read_bytes()).decode().splitlines()]
    rows = [row for row in rows if row and row[0][0] != ";" and float(row[3]) > 0]
    for row in rows:
        row[4] = row[7] = row[7] if int(row[7]) > 0 else row[4]
        row[8] = row[8] if int(row[8]) > 0 else row[3]
        row[6] = row[9] = "1"
    with TemporaryDirectory() as folder:
        lines = (" ".join(row) + "\n" for row in sorted(rows, key=lambda row: int(row[1])))
        Path(folder, "log.swf").write_text("".join(lines))
        script = Path(__file__).with_name("accasim_easy.py")
        cost = measure("AccaSim", sys.executable, script, Path(folder, "log.swf"), cpus, folder)
    cost.summary = {"jobs": len(rows)}
    print(f"  AccaSim: {cost}")
    return cost


def scheduler():
    mixed_nodes_under_slurm()
    beside_the_release("twelve-servers, sender", "twelve-servers", at_least=1.5)
    pozidriv = shared("data/slurm/xdmod-pozidriv.sacct.gz")
    beside_the_release("pozidriv, slurm", pozidriv, *sets(preset="slurm"), at_least=10)
    beside_the_release("Theta", shared("data/tables/theta.csv.gz"), at_least=8)
    for preset in ("maui", "lsf", "slurm"):
        rules = sets(scheduler__preset=preset)
        beside_the_release(f"KTH-SP2, {preset}", shared(KTH), *rules, at_least=2.5)
    conservative = sets(scheduler__backfill="conservative")
    beside_the_release("SDSC-BLUE, conservative", shared(BLUE), *conservative, at_least=2.5)
    easy = beside_the_release("SDSC-BLUE, EASY", shared(BLUE), at_least=1.2)
    (site,) = easy.summary["sites"].values()
    theirs = accasim(shared(BLUE), site["cpus"])
    judge("SDSC-BLUE, EASY, AccaSim over ours", theirs.per_job / easy.per_job, at_least=20)


def default_flags():
    """All that a user waits for, with Ray's start and the report."""
    plain = {"engine": None, "report": True}
    released = run("SDSC-BLUE, released", shared(BLUE), released=True, **plain)
    ours = run("SDSC-BLUE", shared(BLUE), **plain)
    judge("default flags, the release over ours", released.wall / ours.wall, at_least=0.9)
