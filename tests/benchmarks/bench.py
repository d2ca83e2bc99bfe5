"""`make bench`, or: python tests/benchmarks/bench.py [NAME...]. It wants an idle machine.

The public logs and cases are read from $PEERGRID_DATA, by default ../shared.
"""

import sys
from tempfile import TemporaryDirectory

from actor_each import actor_each
from deep_queue import deep_queue, deep_queue_presets, deep_queue_shapes
from gain_ranges import gain_ranges
from hubs import hubs
from large_runs import long_run, wide_run
from live import (
    live,
    live_depth,
    live_hyperqueue,
    live_kills,
    live_large_file,
    live_pipeline,
    live_replay,
)
from measure import PEERGRID, ROOT, judge, measure, run, sets, shared
from mixed_nodes import mixed_nodes
from parallel import parallel, real_kills, short_latency
from scheduler import BLUE, default_flags, scheduler


def logs():
    blue = run("SDSC-BLUE, EASY", shared(BLUE))
    curie = run("CEA-Curie, EASY", shared("data/swf/CEA-Curie-2011-2.1-cln.swf.gz"))
    judge("CEA-Curie over SDSC-BLUE, a job", curie.per_job / blue.per_job, at_most=4)


def bidding():
    local = run("twelve-servers, local", "twelve-servers", *sets(grid__policy="local"))
    sender = run("twelve-servers, sender", "twelve-servers")
    print(f"sender over local: {sender.cpu / local.cpu:.2f}")
    judge("MB for sender", sender.megabytes, at_most=600)


def _grid(sites, jobs, policy="sender"):
    keys = sets(grid__policy=policy, site__site__count=sites, site__site__workload__jobs=jobs)
    return run(f"{sites:,} sites, {policy}", "many-sites", *keys)


def growth():
    small = _grid(200, 100)
    judge("ten times the jobs", _grid(200, 1000).cpu / small.cpu, at_most=13)
    judge("ten times the sites", _grid(2000, 100).cpu / small.cpu, at_most=13)


def timers():
    """With a `backoff` of 1, empty sites poll at full rate until the longest job has ended."""
    for backoff in (1.05, 1):
        policy = f"{ROOT}/examples/stealing.py:Stealing"
        keys = sets(grid__policy=policy, grid__params__backoff=backoff)
        small, large = (
            run(f"{n:,} sites, backoff {backoff}", "many-sites", *keys, *sets(site__site__count=n))
            for n in (100, 1000)
        )
        few, many = (cost.summary["messages"]["steal"] for cost in (small, large))
        print(f"  {few:,} and {many:,} calls of steal")
        judge("ten times the sites", large.cpu / small.cpu, at_most=13)


def memory():
    judge("MB for ten million jobs", _grid(100, 100_000, "local").megabytes, at_most=4000)


def actors():
    days = ("twelve-servers", *sets(workload__until="30d"))
    instant = ("demo", "--actors", 1, *sets(workload__until="1h"))
    start = run("next to nothing, 1 actor", *instant, engine="ray").wall
    start -= run("next to nothing, inline", *instant).wall
    inline, one = run("inline", *days), run("1 actor", *days, "--actors", 1, engine="ray")
    judge("1 actor, less Ray's start, over inline", (one.wall - start) / inline.wall, at_most=1.2)
    each = run("demo, per site", "demo", "--actors", "per-site", engine="ray").summary
    allowed = 2 * each["jobs"] + sum(each["messages"].values())  # and none for timers
    judge("calls over those allowed", each["run"]["actor_calls"] / allowed, at_most=1)


def sweep():
    days = ("twelve-servers", *sets(workload__until="40d"))
    in_turn = sum(run(f"seed {seed}", *days, "--seed", seed).wall for seed in range(1, 9))
    with TemporaryDirectory() as out:
        swept = measure("sweep", PEERGRID, "sweep", *days, "--seeds", 8, "--out", out)
    print(f"  sweep: {swept.wall:.1f} s")
    judge("8 runs in turn over a sweep", in_turn / swept.wall, at_least=1.6)


BENCHMARKS = [scheduler, default_flags, logs, mixed_nodes, bidding, growth, timers, memory]
BENCHMARKS += [real_kills]
BENCHMARKS += [actors, parallel, short_latency, sweep, actor_each, hubs, long_run, wide_run]
BENCHMARKS += [deep_queue, deep_queue_presets, deep_queue_shapes]
BENCHMARKS += [gain_ranges]
BENCHMARKS += [live, live_pipeline, live_hyperqueue, live_large_file, live_kills, live_replay]
BENCHMARKS += [live_depth]

if __name__ == "__main__":
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"the benchmarks are: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"\n{name}", flush=True)
        try:
            by_name[name]()
        except FileNotFoundError as missing:
            print(f"  skipped: {missing}")
