"""A rule that restricts nothing changes no start and no bid."""

from random import Random

import pytest

from peergrid.scenarios.spec.loading import revise
from tests.helpers import history_on

pytestmark = pytest.mark.slow

MANY = 10**6
IDLE_RULES = [
    {"queues": [{"name": "all"}]},
    {"queues": [{"name": "all", "max_running": MANY, "max_running_per_user": MANY}]},
    {"qos": [{"name": "all", "max_running_cpus_per_user": MANY}], "default_qos": "all"},
    {"reservations": [{"at": "3000d", "duration": "1h"}]},
    {"periods": [{"duration": "1m", "every": "3m", "priority": 0}]},
    {"lookahead": MANY, "lookahead_per_user": MANY},
    {"window": "3000d"},
]
NODES = [
    {"node_types": [{"name": "c", "count": 6, "cpus": 8}, {"name": "d", "count": 2, "cpus": 16}]},
    {"node_types": [{"name": "c", "count": 5, "cpus": 4, "memory": "8GB", "speed": 2}]},
    {"nodes": 24},
]


def crowded_grid(scenario, random):
    """Three sites get hundreds of jobs in a few minutes, so bids are made behind long queues."""
    draw, pick = random.randint, random.choice
    sites = {}
    for name, nodes in zip("abc", NODES, strict=True):
        times = sorted(draw(0, 300) for _ in range(350 if name == "a" else 120))
        jobs = [
            {"submit": time, "runtime": draw(20, 400), "estimate": draw(100, 900)}
            | {"cpus": pick([1, 2, 5, 8, 20, 40]), "user": pick("xyz")}
            for time in times
        ]
        sites[name] = nodes | {"jobs": jobs}
    keys = {
        "grid.policy": pick(["sender", "sender", "late", "receiver", "central"]),
        "scheduler.order": pick(["fcfs", "fcfs", "sjf", "priority"]),
        "scheduler.weights.size": 1,
        "scheduler.backfill": pick(["easy", "easy", "none", "greedy"]),
        "scheduler.depth": pick([1, 20]),
        "scheduler.bid_depth": pick([1000, 1000, 80]),
    }
    return scenario(sites, keys)


@pytest.mark.parametrize("seed", range(len(IDLE_RULES)))
def test_the_history_is_the_same_with_the_rule_and_without(scenario, seed):
    random = Random(seed)
    plain = crowded_grid(scenario, random)
    expected = history_on(plain, 1)[0]  # It has each bid, and the nodes of each job.
    ruled = revise(plain, {f"scheduler.{key}": value for key, value in IDLE_RULES[seed].items()})
    assert history_on(ruled, 1)[0] == expected
