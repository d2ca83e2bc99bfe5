"""The batch-system rules that a chaos seed draws, and workloads that put them to use."""

from random import Random
from typing import Any

from peergrid.policies.scheduler.rules import BACKFILLS, FAIRSHARE_MODES
from peergrid.scenarios.read.spec.overrides import Document
from peergrid.scenarios.read.spec.presets import SCHEDULERS


def some_of(random: Random, chance: float, keys: dict[str, Any]) -> Document:
    return {key: value for key, value in keys.items() if random.random() < chance}


def draw_rules(random: Random, nodes: int) -> Document:
    """Each rule is on in about a third of the draws."""
    pick = random.choice
    window = {"at": 60 * random.randrange(30), "duration": pick([120, 600])}
    recurring = window | {"every": pick([1800, 3600])}
    return some_of(
        random,
        0.35,
        {
            "preset": pick(list(SCHEDULERS)),
            "order": pick(["priority", "fairshare"]),
            "backfill": pick(list(BACKFILLS)),
            "weights": {"age": pick([0, 10]), "size": 1, "expansion": 0.1, "fairshare": 1},
            "fairshare": pick(FAIRSHARE_MODES),
            "half_life": 600,
            "user_priority": {"u2": 2},
            "queues": [
                {"name": "short", "max_time": 300, "priority": 1, "max_running": 2},
                {"name": "long", "max_running_per_user": pick([1, 4]), "max_cpus": pick([4, 64])},
            ],
            "periods": [recurring | {"max_time": 300, "priority": 5}],
            "checkpoint": pick([0, 60]),
            "protected_nodes": 1,
            "reservations": [
                pick([window, recurring])
                | {"name": "course", "nodes": random.randint(1, nodes or 1)}
            ],
            "tiling": True,
            "slots": 3,
            "switch_cost": 2,
            "skew": 1,
            "owners": recurring
            | {"chance": pick([0.5, 1]), "guests": pick(["stay", "suspend", "migrate"])},
        },
    ) | {
        "preempt": pick(["none", "requeue", "suspend"]),
        "sharing": pick(["space", "space", "space", "dedicated", "gang", "independent"]),
    }


def draw_site_terms(random: Random) -> Document:
    return some_of(
        random,
        0.2,
        {"attributes": {"gpu": True}, "requirements": "job.cpus <= 4", "rank": "job.user == 'u1'"},
    )


def draw_job_terms(random: Random, model: str) -> Document:
    terms = {
        "priority": random.choice([-1, 3]),
        "preemptible": False,
        "queue": random.choice(["course", "long"]),
        "not_before": 60 * random.randrange(60),
        "requirements": "site.gpu or site.speed >= 1",
        "rank": "site.speed",
        "max_cpus": 8,
    }
    if model == "lublin":
        return some_of(random, 0.2, terms) | {"users": 3, "urgent": 0.3}
    return some_of(random, 0.2, terms) | {"chained": random.random() < 0.3}
