"""The batch-system rules that a chaos seed draws, and workloads that put them to use."""

from random import Random
from typing import Any

from peergrid.policies.scheduler.rules import BACKFILLS, FAIRSHARE_MODES, TREE_MODES
from peergrid.scenarios.spec.overrides import Document
from peergrid.scenarios.spec.presets import SCHEDULERS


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


def add_accounts(random: Random, sites: list[Document]) -> None:
    """Accounts, QOS and billing at most sites, and jobs that name them."""
    pick = random.choice
    for site in sites:
        if random.random() < 0.8:
            site["scheduler"] |= _draw_accounting(random)
        if partitions := site.get("partitions"):
            name = pick(partitions)["name"]
            site["scheduler"] |= some_of(random, 0.5, {"partition_billing": {name: {"gpu": 4}}})
            if "qos" in site["scheduler"]:
                site["scheduler"]["partition_qos"] = {name: "capped"}
        if workload := site.get("workload"):
            labels = {"vo": pick(["a", "b", "c"]), "qos": pick(["high", "capped", "unlisted"])}
            site["workload"] = some_of(random, 0.7, labels) | workload
            if workload["model"] == "lublin":
                site["workload"]["users"] = 3


def _draw_accounting(random: Random) -> Document:
    pick = random.choice

    def limits(*scopes: str) -> Document:
        running = {"": [1, 2, 4], "_cpus": [4, 8], "_gpus": [1, 2], "_nodes": [2, 8]}
        of_all = {f"max_running{of}{per}": pick(running[of]) for of in running for per in scopes}
        of_each = {"max_cpus": 8, "max_gpus": 1, "max_nodes": 4, "max_time": 1200}
        return some_of(random, 0.12, of_all | of_each) | some_of(random, 0.5, {"priority": 5})

    def association(name: str, **place: str) -> Document:
        shares = {"shares": pick([0, 3, "parent"]), "use": "1h", "default_qos": "high"}
        return {"name": name, **place} | limits("", "_per_user") | some_of(random, 0.4, shares)

    def qos(name: str) -> Document:
        flags = dict.fromkeys(["over_partition_qos", "over_partition_time", "open_to_guests"], True)
        chosen = some_of(random, 0.4, flags | {"usage_factor": pick([0, 2.5])})
        return {"name": name} | limits("", "_per_user", "_per_account") | chosen

    return {
        "qos": [qos(name) for name in ("normal", "high", "capped")],
        "accounts": [association("root"), association("a"), association("b", parent="a")],
        "users": [association("u1", account=pick(["a", "b"])), association("u2")],
    } | some_of(
        random,
        0.5,
        {
            "order": pick(["priority", "priority", "fairshare"]),
            "weights": {"fairshare": 1, "qos": 2, "resources": {"cpu": 1, "gpu": 1, "memory": 1}},
            "fairshare": pick(TREE_MODES),
            "billing": {"cpu": 0.3, "node": 1, "memory": 0.25, "gpu": 2},
            "billing_rule": pick(["max", "max-plus-gpus"]),
            "lookahead": pick([1, 3]),
            "lookahead_per_user": pick([1, 2]),
        },
    )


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
