"""Compares this checkout's schedules with the release's: `make compare`.

The cases are every built-in scenario under every policy, and the chaos scenarios that the release
draws. The release's schedules are kept in the cache folder for the next comparison.
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import polars as pl
from release import COMMIT, ROOT, python_on, unpack

import peergrid

BUILT_INS = ["demo", "campus", "gruber", "many-sites", "unreliable", "twelve-servers"]
POLICIES = ["local", "sender", "receiver", "symmetric", "pool", "central", "hierarchical"]
POLICIES += ["late", "broker", "adaptive", "ideal"]
COLUMNS = ["site", "start", "finish", "state"]


def cases(options):
    built_in = [f"{name}.{policy}" for name in options.built_ins for policy in POLICIES]
    return [f"chaos.{seed}" for seed in range(1, options.seeds + 1)] + built_in


def schedule(cache, case):
    name, variant = case.split(".")
    if name == "chaos":
        scenario = peergrid.load(cache / f"{case}.toml")
    else:
        scenario = peergrid.load(name, set={"grid.policy": variant})
    try:
        result = peergrid.run(scenario, engine="inline")
    except (peergrid.InputError, peergrid.RunError) as error:
        return pl.DataFrame(schema=dict.fromkeys(COLUMNS, pl.String)), {"error": str(error)}
    return result.jobs.select(COLUMNS), result.summary["messages"]


def keep(cache, case):
    """Runs under the release, whose own chaos draws the scenario."""
    if (cache / f"{case}.json").exists():
        return
    if case.startswith("chaos."):
        from peergrid.scenarios.read.spec.loading import as_toml
        from peergrid.scenarios.run.chaos.trial import chaos_scenario

        (cache / f"{case}.toml").write_text(as_toml(chaos_scenario(int(case.split(".")[1]))))
    jobs, messages = schedule(cache, case)
    jobs.write_parquet(cache / f"{case}.parquet")
    (cache / f"{case}.json").write_text(json.dumps(messages))


def difference(cache, case):
    jobs, messages = schedule(cache, case)
    released = pl.read_parquet(cache / f"{case}.parquet")
    if len(jobs) != len(released):
        return f"{len(jobs)} jobs, and the release has {len(released)}: {messages}"
    if moved := sum(
        ours != theirs for ours, theirs in zip(jobs.rows(), released.rows(), strict=True)
    ):
        return f"{moved} of {len(jobs)} jobs differ"
    if messages != json.loads((cache / f"{case}.json").read_text()):
        return "the same schedule, by other messages"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--built-ins", nargs="*", default=BUILT_INS)
    parser.add_argument("--cache", type=Path, default=ROOT / ".release_cache" / COMMIT[:7])
    parser.add_argument("--as-release", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen, work = cases(options), keep if options.as_release else difference
    if not options.as_release:
        python_on(unpack(options.cache / "source"), __file__, *sys.argv[1:], "--as-release")
    differing = 0
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for case, found in zip(chosen, pool.map(partial(work, options.cache), chosen), strict=True):
            if found:
                differing += 1
                print(f"{case}: {found}", flush=True)
    if not options.as_release:
        print(f"{differing} of {len(chosen)} cases differ from the release")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
