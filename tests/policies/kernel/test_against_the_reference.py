"""The shipped scheduler makes the starts and bids of the plain one, with nothing patched."""

from random import Random

import pytest

from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import GPU_PARTS, Request
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.scheduler import Evict
from peergrid.scenarios.setup.setup import set_up
from tests.policies.kernel.reference import ReferenceScheduler

pytestmark = pytest.mark.slow

GB = 10**9
NODE_TYPES = [
    {"name": "c", "count": 3, "cpus": 4, "memory": "16GB"},
    {"name": "big", "count": 1, "cpus": 8, "memory": "64GB", "speed": 0.5, "threads": 2},
    {"name": "g", "count": 2, "cpus": 4, "memory": "32GB", "gpus": 2},
]
PARTITIONS = [
    [],
    [{"name": "cpu", "node_types": ["c", "big"]}, {"name": "gpu", "node_types": ["g"]}],
    [{"name": "cpu", "node_types": ["c", "big", "g"]}, {"name": "gpu", "node_types": ["g"]}],
    [{"name": "cpu"}, {"name": "gpu", "node_types": ["g"], "tier": 2}],
]


def some_rules(random):
    pick = random.choice
    rules = {
        "order": pick(["fcfs", "fcfs", "sjf", "random", "priority", "priority"]),
        "backfill": pick(
            ["easy", "easy", "easy", "conservative", "conservative", "greedy", "none"]
        ),
        "depth": pick([1, 3, 500]),
    }
    rarer = {
        "window": 25,
        "ageing": 30,
        "tiling": True,
        "lookahead": pick([1, 4]),
        "lookahead_per_user": 2,
        "bid_depth": 6,
        "reserve_whole_nodes": True,
        "preempt": "requeue",
        "weights": {"size": pick([0, 1]), "age": 50, "expansion": 0.01, "fairshare": pick([0, 1])},
        "fairshare": "tree",
        "queues": [{"name": "all", "max_running": 5, "max_running_per_user": 2}],
        "reservations": [{"at": 35, "duration": 10, "nodes": 2}],
    }
    return rules | {key: value for key, value in rarer.items() if random.random() < 0.3}


def some_request(random, is_named):
    draw = random.randint
    if not is_named:
        return Request(random.choice([1, 1, 2, 3, 5, 8, 12]))
    return random.choice(
        [
            Request(draw(1, 14)),
            Request(draw(1, 4), draw(1, 30) * GB, nodes=1),
            Request(draw(2, 9), draw(1, 9) * GB, nodes=draw(2, 3)),
            Request(draw(1, 6), exclusive=True),
            Request(draw(1, 3), gpus=draw(1, 3)),
            Request(1, gpus=1, gpu_parts=GPU_PARTS * draw(2, 7) // 10),
        ]
    )


def compare(spec, random, burst, seconds, exact=0.0):
    """Both schedulers get the same jobs, questions and events. Returns how many jobs started.

    `exact` is the share of the jobs that are sure to run for the whole of their estimates.
    """
    machine, draw = spec.machine, random.randint
    ours, plain = LocalScheduler(machine, spec.rules), ReferenceScheduler(machine, spec.rules)
    waiting, running, jobs, starts = {}, {}, 0, 0
    for now in range(0, seconds * SECOND, SECOND):
        for job in [job for job, (end, *_) in running.items() if end <= now]:
            _, own, other = running.pop(job)
            ours.release(own, now), plain.release(other, now)
        for _ in range(burst if now == 0 else draw(0, 1)):
            terms = Terms(user=str(draw(1, 3)), priority=draw(0, 4) // 4)
            request, jobs = some_request(random, machine.cluster), jobs + 1
            job = Job(jobs, 0, now, request, draw(1, 15) * SECOND, terms=terms)
            offered = ours.offer(job, now)
            if now or burst - jobs < 25:
                assert (offered and ours.wait_of(offered, now)) == plain.wait(job, now), now
            if offered:
                blocked = draw(0, 6) == 0
                waiting[jobs] = ours.admit(job, now, blocked), plain.admit(job, now, blocked)
        if waiting and (job := random.choice(list(waiting))) and waiting[job][0].is_blocked:
            ours.unblock(waiting[job][0], now), plain.unblock(waiting[job][1], now)
        elif waiting and draw(0, 9) == 0:
            own, other = waiting.pop(job)
            ours.withdraw(own, now), plain.withdraw(other, now)
        if draw(0, 20) == 0:
            taken = {share[0] for _, own, _ in running.values() for share in own.shares}
            down = tuple({draw(0, 5)} - taken) if machine.cluster else ()
            slots = machine.slots_without(min(ours.idle, draw(0, 2)), down)
            ours.resize(slots, down, now), plain.resize(slots, down, now)
        started, (expected, evicted) = ours.start_jobs(now), plain.start_jobs(now)
        assert [(e.job.id, e.shares) for e in started] == [(e.job.id, e.shares) for e in expected]
        evictions = [one.job.id for one in ours.take_decisions() if isinstance(one, Evict)]
        assert evictions == [entry.job.id for entry in evicted]
        for job in evictions:
            del running[job]
        for entry in started:
            is_exact = exact and random.random() < exact
            end = now + (entry.duration if is_exact else draw(1, entry.duration // SECOND) * SECOND)
            running[entry.job.id], starts = (end, *waiting.pop(entry.job.id)), starts + 1
        assert ours.validate() == {own for own, _ in waiting.values()}
    return starts


def site(scenario, random, is_named, rules):
    hardware = {"node_types": NODE_TYPES, "partitions": random.choice(PARTITIONS)}
    job = {"submit": 0, "runtime": 1, "cpus": 1} | ({"gpus": 0.5} if is_named else {})
    table = (hardware if is_named else {"nodes": 12}) | {"scheduler": rules, "jobs": [job]}
    return set_up(scenario({"a": table})).grid.sites[0]


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_under_any_rules(scenario, seed, is_named):
    random = Random(seed)
    spec = site(scenario, random, is_named, some_rules(random))
    assert compare(spec, random, burst=12, seconds=50) > 3


@pytest.mark.parametrize("seed", range(12))
def test_while_promises_stay_as_they_were_made(scenario, seed):
    random = Random(seed)
    rules = {"backfill": "conservative", "order": random.choice(["fcfs", "sjf"])}
    rules |= random.choice([{}, {}, {"ageing": 30}, {"window": 25}, {"lookahead": 14}])
    spec = site(scenario, random, False, rules)
    assert compare(spec, random, burst=12, seconds=80, exact=0.9) > 3


@pytest.mark.parametrize(
    ("is_named", "rules"),
    [
        (False, {}),
        (False, {"order": "sjf"}),
        (False, {"preset": "slurm"}),
        (False, {"preset": "maui"}),
        (True, {"preset": "pbs"}),
    ],
)
def test_in_a_deep_queue(scenario, is_named, rules):
    random = Random(1)
    spec = site(scenario, random, is_named, rules | {"bid_depth": 30})
    assert compare(spec, random, burst=150, seconds=20) > 3
