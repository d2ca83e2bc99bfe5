"""A live grid on three hosts that are lost and cut off. The jobs keep their own evidence."""

import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count, cycle
from statistics import median

from tests.cluster.hosts import STATE, Failed
from tests.helpers import eventually

ROUNDS = int(os.environ.get("ROUNDS", "20"))  # each has a partition and a loss
SITES = ("free", "one", "two")
SCENARIO = """
site = [
    { name = "free", nodes = 8 },
    { name = "one", nodes = 8, node_labels = { host = "host1" } },
    { name = "two", nodes = 8, node_labels = { host = "host2" } },
]

[grid]
lease = "10s"
threshold = 0
max_replans = 100
"""
# A first attempt takes $1 seconds, and any other one second.
JOB = """
exec 9>>"$0"
flock -n 9 || echo overlap >&9
seconds=$(grep -q start "$0" && echo 1 || echo "$1")
echo start $(hostname) >&9
sleep "$seconds"
cat input && echo end >&9
"""


class Trial:
    def __init__(self, cluster, common):
        self.cluster, self.folder = cluster, common / "jobs"
        self.folder.mkdir()
        self.keys, self._numbers = {}, count()
        self.times = defaultdict(list)

    def submit(self, host, site, seconds):
        key = f"job{next(self._numbers)}"
        (host.disk / "input").write_text(key)
        command = ["sh", "-c", JOB, str(self.folder / key), str(seconds)]

        def attempt():
            with suppress(Failed):
                return host.call("submit", command, site=site, key=key, inputs=["input"])

        id_ = eventually(attempt, 240)
        assert id_ not in self.keys, "an id was issued twice"
        self.keys[id_] = key

    def load(self):
        """Every host submits, and every site has a job that would outlast a lease."""
        for seconds in (25, 3, 2, 1):
            for host, site in zip(self.cluster.hosts, SITES, strict=True):
                self.submit(host, site, seconds)

    def probe(self, what, host, began):
        for site in SITES:
            self.submit(host, site, 0)
        self.times[f"{what}: until every site accepts jobs"].append(time.monotonic() - began)

    def mend(self, what):
        def is_whole():
            if not all((host.disk / "state/running.json").exists() for host in self.cluster.hosts):
                return False
            sites = self.cluster.head.call("status")["sites"]
            return all((site["state"], site["copies"]) == ("up", 2) for site in sites)

        began = time.monotonic()
        eventually(lambda: time.sleep(0.5) or is_whole(), 240)
        self.times[f"{what}: from its return until all is whole"].append(time.monotonic() - began)

    def lose(self, host):
        cluster, what = self.cluster, "a lost head" if host is self.cluster.head else "a lost host"
        host.power_off(lose_disk=True)
        began = time.monotonic()
        if host is cluster.head:
            cluster.start(cluster.workers[0])
            cluster.workers[0].call("up", None, cluster.address)
        self.probe(what, cluster.workers[0], began)
        host.power_on()
        cluster.join(host)
        self.mend(what)

    def cut_off(self, host):
        """Until Ray has given it up, and its jobs have had time to start again elsewhere."""
        host.cut_off()
        self.probe("a long partition", self.cluster.head, time.monotonic())
        time.sleep(13)
        host.reconnect()
        time.sleep(2)  # for what still runs there to do its worst
        self.cluster.join(host)
        self.mend("a long partition")

    def cut_off_briefly(self, host):
        host.cut_off()
        time.sleep(3)
        host.reconnect()
        self.probe("a partition of 3 s", host, time.monotonic())
        self.mend("a partition of 3 s")


def start(cluster, common, **options):
    cluster.start(cluster.hosts[0], **options)
    (scenario := common / "grid.toml").write_text(SCENARIO)
    assert cluster.hosts[1].call("up", str(scenario), cluster.address) == []
    return Trial(cluster, common)


def finish(trial):
    host = trial.cluster.hosts[2]
    jobs = host.call("wait", timeout=300)
    assert Counter(job["id"] for job in jobs) == Counter(list(trial.keys))
    assert {job["state"] for job in jobs} == {"completed"}
    assert all(host.call("logs", id_) == key for id_, key in trial.keys.items())
    words = [(trial.folder / key).read_text().split() for key in trial.keys.values()]
    assert all("end" in log and "overlap" not in log for log in words)
    print(host.run("peergrid", "audit", STATE))
    starts, ends = (sum(log.count(word) for log in words) for word in ("start", "end"))
    print(f"{len(jobs)} jobs, {starts} starts, {ends} ends, no overlap")
    for what, times in sorted(trial.times.items()):
        print(f"{what}: median {median(times):.1f} s, most {max(times):.1f} s, of {len(times)}")
    host.call("down")
    assert not any((host.disk / "state/running.json").exists() for host in trial.cluster.hosts)


def test_jobs_end_once_through_losses_and_partitions(three, common):
    trial, turns = start(three, common), cycle(range(2))
    for round_ in range(ROUNDS):
        trial.load()
        if round_ % 2:
            trial.cut_off_briefly(three.hosts[round_ // 2 % 3])
        else:
            trial.cut_off(three.workers[round_ // 2 % 2])
        trial.load()
        trial.lose(three.head if round_ % 7 == 1 else three.workers[next(turns)])
        print(f"round {round_ + 1} of {ROUNDS}: {len(trial.keys)} jobs", flush=True)
    finish(trial)


def test_a_host_is_replaced_under_rays_own_timeouts(three, common):
    trial = start(three, common, is_quick=False)
    trial.load()
    trial.lose(three.hosts[1])
    finish(trial)


def test_the_cost_of_copies_to_submit(three, common):
    three.start(host := three.hosts[0])
    for replicas in (0, 2):
        (scenario := common / "grid.toml").write_text(f"{SCENARIO}replicas = {replicas}")
        host.call("up", str(scenario), three.address)
        assert {site["copies"] for site in host.call("status")["sites"]} == {replicas}
        times = host.call("submit_times", 100, site="one")
        print(f"{replicas} copies: submit takes {1000 * median(times):.1f} ms, as a median of 100")
        host.call("down")
