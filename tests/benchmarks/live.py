"""A live grid of three sites with two CPUs each, on a private Ray. Jobs all go to the first."""

import os
import re
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from subprocess import DEVNULL, check_output
from tempfile import TemporaryDirectory
from threading import Event, Thread

import psutil
from measure import PEERGRID, judge, measure, release_source

import peergrid
from peergrid.peers.live.process.process_tags import tagged
from peergrid.scenarios.live.state import StateFolder

SCENARIO = '[grid]\nthreshold = 0\n[[site]]\nname = "site"\ncount = 3\nnodes = 2'


@contextmanager
def grid_up(**settings):
    with TemporaryDirectory() as folder:
        Path(folder, "grid.toml").write_text(SCENARIO)
        changes = {f"grid.{key}": value for key, value in settings.items()}
        grid = peergrid.LiveGrid(state := Path(folder, "state"))
        before = set(psutil.pids())
        grid.up(peergrid.load(Path(folder, "grid.toml"), set=changes))
        try:
            yield grid, state
        finally:
            grid.down()
        new = [p for p in psutil.process_iter(["cmdline"]) if p.pid not in before]
        judge("processes left after down", sum(bool(p.info["cmdline"]) for p in new), at_most=0)
        measure("audit", PEERGRID, "audit", state)


def tally(jobs, key):
    return dict(sorted(Counter(job[key] for job in jobs).items()))


def live():
    with grid_up() as (grid, state):
        delays = []
        for _ in range(50):
            began = time.time()
            grid.wait(job := grid.submit(["date", "+%s.%N"]))
            delays.append(1000 * (float(grid.logs(job)[0]) - began))
        print(
            f"  from the call to the command's own clock: median {statistics.median(delays):.0f} ms"
        )
        judge("the slowest of 50 starts, in ms", max(delays), at_most=200)
        began = time.perf_counter()
        ids = [grid.submit(["sleep", "0.2"], time="10s") for _ in range(200)]
        judge("jobs accepted a second", 200 / (time.perf_counter() - began), at_least=50)
        jobs = grid.wait(*ids)
        took = time.perf_counter() - began
        print(f"  {tally(jobs, 'state')} in {took:.1f} s: {tally(jobs, 'site')}")
        one = measure("submit", PEERGRID, "submit", "--state", state, "true")
        print(f"  peergrid submit: {one.wall:.2f} s")


def live_pipeline():
    with grid_up() as (grid, state):

        def command(name, *words):
            return check_output([PEERGRID, name, "--state", state, *words], text=True).strip()

        began, task = time.perf_counter(), "echo $PEERGRID_TASK > $PEERGRID_TASK.txt"
        tasks = command("submit", "--array", "1-50", "--output", "*.txt", "sh", "-c", task)
        last = command("submit", "--after", tasks, "sh", "-c", "cat *.txt | wc -l")
        assert command("logs", "--follow", last) == "50"
        judge("seconds for 50 tasks and a last step", time.perf_counter() - began, at_most=6)
        rates = []
        for _ in range(9):
            began = time.perf_counter()
            jobs = grid.wait(grid.submit(["true"], array="1-1000"))
            rates.append(round(1000 / (time.perf_counter() - began)))
            assert tally(jobs, "state") == {"completed": 1000}
        print(f"  nine arrays of 1,000: {rates} a second; the last {tally(jobs, 'site')}")
        judge("true jobs a second, as a median", statistics.median(rates), at_least=300)
        began = time.perf_counter()
        grid.submit(["true"], array="1-10000")
        judge("seconds to accept 10,000", time.perf_counter() - began, at_most=2)
        grid.wait(*grid.cancel(all=True))


def live_depth():
    """CPU is measured over 2,000 jobs at the head of each queue, and the rest are cancelled."""
    rates = {source: _true_jobs_a_second(source) for source in (None, release_source())}
    now, released = rates.values()
    print(f"  arrays of 3,000 true: {now:.0f} a second, and {released:.0f} in the release")
    judge("true jobs a second, over the release's", now / released, at_least=1)
    with grid_up() as (grid, state):
        empty, costs = _status_cost(state), {}
        with _slowest_submit(grid) as delays:
            for depth in (10_000, 100_000):
                tasks = grid.submit(["true"], array=f"1-{depth}")
                costs[depth] = _cpu_for_each_job(grid, state, tasks)
                print(f"  {depth:,} deep: {1000 * costs[depth]:.2f} ms of CPU for each job")
                cancel = measure("cancel", PEERGRID, "cancel", "--all", "--state", state)
                print(f"  cancel --all: {cancel.wall:.1f} s")
        judge(
            "CPU for each job, 100,000 over 10,000 deep",
            costs[100_000] / costs[10_000],
            at_most=1.5,
        )
        judge(f"seconds for the slowest of {len(delays):,} submits", max(delays), at_most=1)
        grid.cancel(all=True)
        grid.wait_until_ended()
        full = _status_cost(state)
        print(f"  status: {empty:.2f} s with no jobs, and {full:.2f} s after 110,000")
        judge("status after 110,000 jobs, over an empty grid's", full / empty, at_most=1.5)
        idle = [_idle_load(state)]
        grid.submit(["sleep", "600"], array="1-100000")
        idle.append(_idle_load(state))
        print("  of a core, {:.1%} with no job, and {:.1%} with 100,000 waiting".format(*idle))


_RATE = """
import statistics, time, peergrid
grid, rates = peergrid.LiveGrid("state"), []
grid.up(peergrid.load("grid.toml"))
try:
    for _ in range(3):
        began = time.perf_counter()
        grid.wait(grid.submit(["true"], array="1-3000"))
        rates.append(3000 / (time.perf_counter() - began))
finally:
    grid.down()
print(statistics.median(rates))
"""


def _true_jobs_a_second(source):
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    with TemporaryDirectory() as folder:
        Path(folder, "grid.toml").write_text(SCENARIO)
        return float(check_output([sys.executable, "-c", _RATE], cwd=folder, env=environment))


def _cpu_seconds(state):
    """Of all the grid's processes, with Ray's own and the jobs that have ended."""
    total = 0
    for process in tagged(f"{StateFolder(state).address().run}/"):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _cpu_for_each_job(grid, state, tasks):
    """It waits for single jobs, so that its looks cost the same at any depth."""
    home, _, first = tasks.partition("..")[0].rpartition("-")
    readings = []
    for ahead in (300, 2300):
        grid.wait(f"{home}-{int(first) + ahead}")
        readings.append((_cpu_seconds(state), grid.overview(state="completed")["counts"]))
    (cpu, counts), (later_cpu, later_counts) = readings
    return (later_cpu - cpu) / (later_counts["completed"] - counts["completed"])


@contextmanager
def _slowest_submit(grid):
    done, delays = Event(), []

    def keep_submitting():
        while not done.wait(0.1):
            began = time.perf_counter()
            grid.submit(["true"])
            delays.append(time.perf_counter() - began)

    (thread := Thread(target=keep_submitting)).start()
    try:
        yield delays
    finally:
        done.set()
        thread.join()


def _status_cost(state):
    return min(measure("status", PEERGRID, "status", "--state", state).wall for _ in range(5))


def _idle_load(state, seconds=10):
    time.sleep(3)
    before = _cpu_seconds(state)
    time.sleep(seconds)
    return (_cpu_seconds(state) - before) / seconds


def live_large_file():
    with grid_up() as (grid, state):
        grid.drain("site-1")
        job = grid.submit(["sh", "-c", "head -c 2000000000 /dev/zero > big"], outputs=["big"])
        began = time.perf_counter()
        grid.wait(job)
        print(f"  made and brought home in {time.perf_counter() - began:.0f} s")
        fetch = measure("fetch", PEERGRID, "fetch", "--state", state, "--to", state.parent, job)
        assert (state.parent / "big").stat().st_size == 2 * 10**9
        family = tagged(f"{StateFolder(state).address().run}/")
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in family)
        peaks = [int(kb) * 1024 / 1e6 for s in statuses for kb in re.findall(r"VmHWM:\s*(\d+)", s)]
        print(f"  fetch: {fetch.megabytes:.0f} MB; the grid: {max(peaks):.0f} MB")
        judge("MB in the largest process", max(fetch.megabytes, *peaks), at_most=300)


def live_kills():
    for policy in ("sender", "pool", "late"):
        with grid_up(policy=policy) as (grid, _):
            done, kills = Event(), []
            killer = Thread(target=_kill_at_random, args=(grid, done, kills))
            killer.start()
            try:
                ids = [grid.submit(["sleep", "1"], time="10s") for _ in range(200)]
                jobs = grid.wait(*ids, timeout=400)
            finally:
                done.set()
                killer.join()
            print(f"  {policy}, {len(kills)} kills: attempts {tally(jobs, 'attempts')}")
            judge("jobs completed", tally(jobs, "state").get("completed", 0), at_least=200)


def _kill_at_random(grid, done, kills):
    random = Random(1)
    while not done.wait(random.uniform(0.5, 3)):
        if pids := [site["pid"] for site in grid.status()["sites"] if site["state"] == "up"]:
            with suppress(ProcessLookupError):
                os.kill(pid := random.choice(pids), signal.SIGKILL)
                kills.append(pid)


def live_replay():
    for policy in ("local", "sender", "pool"):
        random = Random(1)
        with grid_up(policy=policy) as (grid, state):
            for _ in range(40):
                seconds, cpus = round(random.uniform(0.5, 4), 1), random.choice([1, 1, 2])
                grid.submit(["sleep", str(seconds)], cpus=cpus, time=seconds + 1)
                time.sleep(random.expovariate(5))
            jobs = grid.wait()
            peergrid.report(state)
            replay = peergrid.run(peergrid.load(state / "scenario.resolved.toml"), engine="inline")
        real = max(job["finish"] for job in jobs) - jobs[0]["submit"]
        wait = statistics.mean(job["start"] - job["submit"] for job in jobs)
        simulated = replay.summary["makespan"]
        print(f"  {policy}: makespan {real:.2f} s live, {simulated:.2f} s replayed")
        print(f"  mean wait {wait:.2f} s live, {replay.summary['mean_wait']:.2f} s replayed")
        judge("difference in makespan, in %", abs(100 * simulated / real - 100), at_most=10)


_HYPERQUEUE = """
import time, hyperqueue as hq
with hq.LocalCluster() as cluster:
    for _ in range(3):
        cluster.start_worker(hq.cluster.WorkerConfig(cores=2))
    client = cluster.client()
    for tasks in (12, 3000):  # it looks for their end only once a second
        began, job = time.perf_counter(), hq.Job()
        for _ in range(tasks):
            job.program(["true"])
        client.wait_for_jobs([client.submit(job)])
    print(tasks / (time.perf_counter() - began))
"""


def live_hyperqueue():
    """The same workers. Its server listens on every address, so it gets a network of its own."""
    alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"']
    with TemporaryDirectory() as folder:
        command = [*alone, "sh", sys.executable, "-c", _HYPERQUEUE]
        rate = float(check_output(command, cwd=folder, stderr=DEVNULL).split()[-1])
    print(f"  HyperQueue: {rate:.0f} true jobs a second")
