from random import Random

import pytest

MIXED = {
    "node_types": [
        {"name": "c", "count": 3, "cpus": 8, "memory": "32GB", "features": ["ib"]},
        {"name": "big", "count": 1, "cpus": 12, "memory": "200GB", "speed": 0.5},
        {"name": "a", "count": 2, "cpus": 8, "memory": "64GB", "gpus": 4, "gpu_type": "a100"},
        {"name": "v", "count": 1, "cpus": 4, "gpus": 2, "gpu_type": "v100", "speed": 2},
    ],
}
PARTITIONS = {
    "none": None,
    "apart": [
        {"name": "cpu", "node_types": ["c", "big"]},
        {"name": "gpu", "node_types": ["a", "v"]},
    ],
    "overlapping": [
        {"name": "cpu", "node_types": ["c", "big", "a"]},
        {"name": "gpu", "node_types": ["a", "v"]},
    ],
}


def mixed_jobs(seed, count=60):
    """Small whole times, so that submissions, finishes and limits often coincide."""
    random = Random(seed)
    draw, pick = random.randint, random.choice
    needs = [
        lambda: {"cpus": draw(1, 20)},
        lambda: {"cpus": draw(1, 4), "memory": f"{draw(1, 60)}GB", "nodes": 1},
        lambda: {"cpus": draw(3, 20), "nodes": 3, "features": pick(["ib", ""])},
        lambda: {"cpus": draw(1, 9), "exclusive": True},
        lambda: {"cpus": draw(1, 4), "gpus": draw(1, 2), "gpu_type": pick(["", "a100", "v100"])},
        lambda: {"cpus": draw(1, 8), "gpus": draw(3, 8)},
        lambda: {"cpus": draw(1, 4), "partition": "gpu"},
    ]
    times = sorted(draw(0, count) for _ in range(count))
    return [
        {"submit": time, "runtime": draw(1, 8), "estimate": draw(2, 12), "priority": draw(0, 2)}
        | {"user": pick("xyz"), **pick(needs)()}
        for time in times
    ]


@pytest.fixture(params=PARTITIONS)
def mixed(request):
    """`mixed(seed)` is a crowded site with nodes of four types."""
    partitions = PARTITIONS[request.param]
    return lambda seed, **keys: MIXED | {"partitions": partitions, "jobs": mixed_jobs(seed), **keys}
