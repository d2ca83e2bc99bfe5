"""Small scenarios for tests, and readable views of their results."""

import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from peergrid.peers.simulation.windows import run_inline
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import check
from peergrid.topology.split import split

SHARED = Path(__file__).parents[2] / "shared"
EXAMPLES = Path(__file__).parents[1] / "examples"
PROTOCOL_EXAMPLES = [
    f"{file}:{name}"
    for file in sorted(EXAMPLES.glob("*.py"))
    for name in re.findall(r"class (\w+)\(peergrid\.Protocol\)", file.read_text())
]
COMMAND = Path(sys.executable).with_name("peergrid")
POLICIES = [
    "local",
    "sender",
    "receiver",
    "symmetric",
    "pool",
    "central",
    "hierarchical",
    "late",
    "broker",
    "adaptive",
]
SHARING = POLICIES[1:]
_COLUMNS = ["submit", "runtime", "cpus", "estimate", "input", "output", "memory", "disk"]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the public data in ../shared/{name}")
    return SHARED / name


def make_scenario(folder, sites, changes):
    """A job is (submit, runtime, cpus[, estimate]), or a dict of job table columns."""
    tables = []
    for name, keys in sites.items():
        table = {"name": name, **keys}
        if jobs := table.pop("jobs", None):
            rows = [
                job if isinstance(job, dict) else dict(zip(_COLUMNS, job, strict=False))
                for job in jobs
            ]
            columns = list(dict.fromkeys([*(key for row in rows for key in row)]))
            lines = [columns, *([str(row.get(c, "")) for c in columns] for row in rows)]
            table["workload"] = folder / f"site-{len(tables)}.csv"
            table["workload"].write_text("".join(",".join(line) + "\n" for line in lines))
        tables.append(table)
    return check({"site": tables}, "test", changes)


def job(submit, runtime, cpus=1, **columns):
    return {"submit": submit, "runtime": runtime, "cpus": cpus, **columns}


def column(result, name, home=None):
    jobs = result.jobs
    return (jobs if home is None else jobs.filter(home=home))[name].to_list()


def history_on(scenario, hosts):
    """Each peer's records and the messages sent, with the peers split among hosts."""
    setup = set_up(scenario)
    plan = replace(setup.plan, groups=split([1] * len(setup.plan.grid.names), hosts))
    outcome = run_inline(plan, recorder := Recorder(setup))
    records = recorder.history(outcome.end).records.sort("peer", maintain_order=True)
    return records.collect().rows(), outcome.traffic


def saved_tables(result, folder):
    result.save(folder)
    return [(folder / name).read_bytes() for name in ("jobs.csv", "allocations.csv")]


def eventually(look, seconds=60, every=0.02):
    """What `look` returns once that is true. For real processes, which take their own time."""
    give_up = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < give_up
        time.sleep(every)
    return found


def peergrid_process(*arguments, **options):
    return subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


def held(result, time, site="site", **whose):
    """The nodes that some jobs hold, chosen by columns of jobs.csv."""
    jobs = result.jobs.filter(**whose) if whose else result.jobs
    stays = result.allocations.filter(site=site).join(jobs, on=["home", "job"], how="semi")
    return sum(n for n, a, b in stays["nodes", "start", "end"].rows() if a <= time < b)


def most_held(result, site="site", **whose):
    return max(held(result, time, site, **whose) for time in set(result.allocations["start"]))
