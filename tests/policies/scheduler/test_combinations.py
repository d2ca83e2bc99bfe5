"""Whatever rules combine, no node does more than a node's work, and no work is lost or made."""

from collections import Counter
from itertools import pairwise
from random import Random

import pytest

import peergrid
from peergrid.peers import records as r
from peergrid.policies.model.timebase import FULL_RATE, SECOND
from peergrid.scenarios.experiments.chaos.draw import draw_rules
from tests.helpers import column, job

pytestmark = pytest.mark.slow

NODES = 8


def draw_jobs(random, malleable):
    def draw():
        cpus, runtime = random.choice([1, 1, 2, 3, 5, 8]), random.randint(1, 350)
        return job(
            random.randrange(3000),
            runtime,
            cpus,
            estimate=runtime + random.choice([0, 30]),
            user=random.choice(["u1", "u2", "u3"]),
            priority=random.choice([0, 0, 1, 5]),
            queue=random.choice(["", "", "course"]),
            max_cpus=random.choice([cpus, NODES]) if malleable else cpus,
        )

    return sorted((draw() for _ in range(30)), key=lambda row: row["submit"])


def spells(result):
    """(job, start, end, slots, rate) for each time that a job went on unchanged."""
    records = result._history.records.collect().select("time", "kind", "job", "other", "value")
    under_way = {}
    for time, kind, job_, slots, rate in records.rows():
        if kind in (r.Paced.kind, r.Ended.kind):
            since, *pace = under_way.pop(job_)
            yield job_, since, time, *pace
        if kind in (r.Started.kind, r.Paced.kind):
            under_way[job_] = time, slots, (rate if kind == r.Paced.kind else FULL_RATE) / FULL_RATE


@pytest.mark.parametrize("seed", range(60))
def test_capacity_and_work_are_conserved(scenario, seed):
    random = Random(seed)
    rules, jobs = draw_rules(random, NODES), draw_jobs(random, malleable=seed % 2)
    site = {"nodes": NODES, "jobs": jobs, "scheduler": rules}
    result = peergrid.run(scenario({"a": site}, {"workload.serial": 0}), engine="inline")
    assert set(column(result, "state")) <= {"completed", "rejected"}

    done, every = Counter(), list(spells(result))
    for job_, start, end, _, rate in every:
        done[job_] += (end - start) / SECOND * rate * jobs[job_]["cpus"]
    asked = {number: jobs[number]["runtime"] * jobs[number]["cpus"] for number in done}
    summary = result.summary
    assert len(done) == summary["states"]["completed"] >= 10
    assert all(done[number] > work - 0.01 for number, work in asked.items())
    useful = summary["utilization"] * summary["makespan"] * NODES
    assert useful == pytest.approx(sum(asked.values()), abs=0.01)
    assert done.total() == pytest.approx(useful + summary["wasted_cpu_seconds"], abs=0.01)

    for moment, _ in pairwise(sorted({time for spell in every for time in spell[1:3]})):
        now = [spell for spell in every if spell[1] <= moment < spell[2]]
        assert sum(jobs[number]["cpus"] * rate for number, *_, rate in now) <= NODES + 1e-6
        if rules["sharing"] == "dedicated":
            assert sum(slots > 0 for *_, slots, _ in now) <= 1


@pytest.mark.parametrize("seed", range(20))
def test_no_other_job_runs_on_reserved_nodes(cluster_of, seed):
    random = Random(seed)
    rules = draw_rules(random, NODES)
    rules.pop("owners", None)  # a job that they slow down can overrun
    window = {"at": 500, "duration": 400, "every": 1800, "nodes": 5}
    rules |= {"reservations": [window], "sharing": "space"}
    stays = cluster_of(NODES, draw_jobs(random, malleable=seed % 2), **rules).allocations
    for moment in range(500, 6000, 10):
        used = stays.filter((stays["start"] <= moment) & (moment < stays["end"]))["nodes"].sum()
        assert used <= (3 if (moment - 500) % 1800 < 400 else NODES)


@pytest.mark.parametrize("backfill", ["none", "easy"])
@pytest.mark.parametrize("seed", range(5))
def test_with_nothing_to_rank_by_it_agrees_with_the_plain_scheduler(starts, backfill, seed):
    random = Random(seed)
    jobs = [
        job(
            at / 1000,
            runtime := random.uniform(1, 300),
            random.randint(1, NODES),
            estimate=2 * runtime,
        )
        for at in sorted(random.sample(range(4_000_000), 60))
    ]
    plain = starts(NODES, jobs, backfill=backfill)
    assert starts(NODES, jobs, backfill=backfill, order="priority") == plain
