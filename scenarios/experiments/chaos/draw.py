"""Draws the grid of a chaos seed: its protocol, sites, schedulers, hardware and jobs.

Jobs, leases and faults all last about as long, so that they collide often. Every seed draws a plain
grid, and the seed's number decides which further features are added to it.

Users and tests name failures by their seeds, so each seed must go on drawing the same scenario. Any
change to the number or order of the calls to `random` changes the scenarios, even if a drawn value
goes unused. Draw a new feature from a generator of its own, as `add_hardware` does for its finer
details.
"""

from random import Random
from typing import Any

from peergrid.policies.model.shares.division import SLAS
from peergrid.policies.protocols.layers.mapping import MAPPINGS, STRATEGIES
from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.policies.scheduler.order import ORDERS
from peergrid.policies.scheduler.rules import BACKFILLS, FAIRSHARE_MODES, TREE_MODES
from peergrid.scenarios.spec.loading import Document
from peergrid.scenarios.spec.presets import SCHEDULERS
from peergrid.scenarios.spec.schema import KINDS

SPAN = 3600  # Jobs are submitted within this many seconds.
_POLICIES = [name for name, protocol in PROTOCOLS.items() if not protocol.pools_machines]

_ACCOUNTS = ["a/x", "a/y", "b", "c"]


def draw_scenario(random: Random, seed: int) -> Document:
    """Draw a scenario without faults, as the tables of a scenario file."""
    sites = [_draw_site(random, number) for number in range(random.randint(2, 6))]
    if seed % 3 == 0:
        _make_batch_systems(random, sites)
    scenario = {
        "seed": seed,
        "grid": {
            "policy": random.choice([*_POLICIES, "sender", "late"]),
            "threshold": random.choice([0, 10, 60]),
            "fanout": random.choice([0, 0, 1, 2]),
            "interval": random.choice([30, 120, 300]),
            "hold": random.choice([300, 1800]),
            "data_aware": random.random() < 0.8,
            "partners": random.choice(["graph", "graph", "graph", "directory"]),
            "discovery": random.choice(["push", "pull", "push-pull"]),
            "selector": random.choice(list(SELECTORS)),
            "branching": 2,
            "reoffer": random.choice([60, 300, None]),
            "service_time": random.choice([0, 0, 0.01]),
            "lease": random.choice([180, 300, 900]),
            "max_replans": random.choice([0, 2, 4, 20]),
        },
        "topology": {"kind": random.choice(KINDS), "degree": 2},
        "network": {"latency": random.choice([0.001, 0.05, 1, 5])},
        "workload": {"data_per_cpu_second": random.choice([0, 0, 1e3, 1e5]), "daily_cycle": False},
        "site": sites,
    }
    if seed % 4 == 1:
        add_agreements(random, scenario)
    if seed % 5 == 3:
        add_hardware(random, scenario)
    # Some seeds get sites that Slurm runs. These are a case of their own, because a job that has
    # started at such a site goes on after its lease has ended.
    if seed % 7 in (2, 5):
        for site in random.sample(sites, random.randint(1, len(sites))):
            site["backend"] = "slurm"
    if seed % 11 in (1, 3, 6, 9):
        add_accounts(random, sites)
    return scenario


def some_of(random: Random, chance: float, keys: dict[str, Any]) -> Document:
    """Keep each of the keys with this chance."""
    return {key: value for key, value in keys.items() if random.random() < chance}


def _draw_site(random: Random, number: int) -> Document:
    """Draw a plain site. Site number 0 always has nodes and jobs."""
    nodes = random.choice([0, 1, 2, 4, 8, 16] if number else [2, 4, 8])
    site: Document = {
        "name": f"s{number}",
        "nodes": nodes,
        "cpus_per_node": random.choice([1, 1, 2]),
        "speed": random.choice([1, 1, 0.5, 1.7]),
        "scheduler": {
            "order": random.choice(list(ORDERS)),
            "backfill": random.choice(["none", "easy", "conservative"]),
            "ageing": random.choice([300, None]),
            "allocate": random.choice(["nodes", "cpus"]),
        },
    }
    kind = random.choice(["lublin", "lublin", "bag", "none"] if number else ["lublin", "bag"])
    if kind == "lublin":
        width = random.choice([max(nodes, 1), 8])
        site["workload"] = {
            "model": "lublin",
            "jobs": random.randint(5, 40),
            "duration": SPAN,
            "nodes": width,
            "mean_work": random.choice([100, 400]) * width,
            "estimates": random.choice(["exact", "inflated"]),
        }
    elif kind == "bag":
        # A bag is a batch of equal jobs. Its times are whole minutes, so that faults coincide with
        # the starts and ends of jobs.
        site["workload"] = {
            "model": "bag",
            "jobs": random.randint(3, 30),
            "runtime": random.choice([60, 300, 600]),
            "estimate": random.choice([300, 600, 1200]),
            "cpus": random.choice([1, 2, 4]),
            "at": 60 * random.randrange(30),
        }
    return site


# The rules of batch systems.


def _make_batch_systems(random: Random, sites: list[Document]) -> None:
    for site in sites:
        if random.random() < 0.8:
            site["scheduler"] |= draw_rules(random, site["nodes"])
        site |= _draw_site_matching(random)
        if workload := site.get("workload"):
            workload |= _draw_batch_jobs(random, workload["model"])


def draw_rules(random: Random, nodes: int) -> Document:
    """Draw the scheduler keys of a batch system. Most keys are set in a third of the draws."""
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


def _draw_site_matching(random: Random) -> Document:
    """Draw what a site advertises, and which jobs it accepts and prefers."""
    return some_of(
        random,
        0.2,
        {"attributes": {"gpu": True}, "requirements": "job.cpus <= 4", "rank": "job.user == 'u1'"},
    )


def _draw_batch_jobs(random: Random, model: str) -> Document:
    """Draw the workload keys that put a batch system's rules to use."""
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


# Agreements and prices.


def add_agreements(random: Random, scenario: Document) -> None:
    """Add shares, prices, deadlines and budgets, and the keys of protocols that plan ahead.

    The shares go to virtual organizations (VOs), which are groups of users that span the sites.
    """
    pick, grid = random.choice, scenario["grid"]
    scenario["vo"] = {"a": {"shares": pick(["x=50, y=50", "x=80-"]), "disk_shares": "x=70"}}
    grid |= {"strategy": pick(list(STRATEGIES)), "brokers": pick([1, 2, 3]), "steps": 40}
    planning = {"mapping": pick(MAPPINGS), "batch": 30, "reschedule": 120, "move_cost": 10}
    grid |= some_of(random, 0.3, planning) | {"coallocate": random.random() < 0.6}
    for site in scenario["site"]:
        site |= _draw_site_agreement(random)
        if "reschedule" in grid and random.random() < 0.5:
            site["scheduler"]["sharing"] = "gang"
        if workload := site.get("workload"):
            workload |= _draw_agreement_jobs(random, workload["model"])


def _draw_site_agreement(random: Random) -> Document:
    pick = random.choice
    terms: Document = {"price": pick([0, 0.1, 1, 3])}
    if random.random() < 0.6:
        period = {"at": 60 * random.randrange(30), "duration": 1500, "shares": "a=100, b=25"}
        period |= some_of(random, 0.6, {"every": 3600})
        terms |= {"sla": pick(SLAS), "shares": pick(["a=50, b=50", "a=40, b=80", "a=25+, b=50-"])}
        terms |= {"epoch": pick([1800, 7200])} | some_of(random, 0.3, {"share_periods": [period]})
    if random.random() < 0.3:
        terms |= {"disk": pick([1e7, 1e9]), "disk_shares": pick(["a=50", "a=70, b=70, c=10+"])}
    others = {"lend": pick([0.5, {"s0": 0.25, "*": 0.75}]), "bandwidth_shares": "a=30, b=50"}
    return terms | some_of(random, 0.25, others)


def _draw_agreement_jobs(random: Random, model: str) -> Document:
    pick = random.choice
    terms = {"vos": random.sample(_ACCOUNTS, 2)} | some_of(random, 0.4, {"disk": pick([1e6, 3e6])})
    if model == "lublin":
        return terms | some_of(random, 0.4, {"nodes": pick([12, 24])})
    request = {"deadline": pick([3000, 9000]), "budget": pick([3000, 50_000]), "cpus": 10}
    return terms | some_of(random, 0.4, request)


# Mixed hardware.


def add_hardware(random: Random, scenario: Document) -> None:
    """Give most sites node types, and take away the rules that cannot be combined with them."""
    scenario["grid"].pop("coallocate", None)
    for site in scenario["site"]:
        if workload := site.get("workload"):
            workload.pop("max_cpus", None)
            workload |= _draw_needs(random)
        if site["nodes"] and random.random() < 0.8:
            site["node_types"] = _draw_types(random, site.pop("nodes"), site.pop("cpus_per_node"))
            site |= _draw_partitions(random, [kind["name"] for kind in site["node_types"]])
            rules = site["scheduler"]
            rules.pop("owners", None)
            if rules.get("sharing") in ("gang", "independent"):
                del rules["sharing"]
            depth = {
                "depth": 3,
                "window": 900,
                "backfill_interval": 30,
                "reserve_whole_nodes": True,
            }
            rules |= some_of(random, 0.1, depth)
    # The finer details have their own generator, so that they change nothing else that is drawn.
    finer = Random(f"finer hardware {scenario['seed']}")
    if finer.random() < 0.6:
        for site in scenario["site"]:
            _add_finer_hardware(finer, site)


def _draw_types(random: Random, nodes: int, cpus: int) -> list[Document]:
    """Divide a site's nodes among up to three node types."""
    cuts = [0, *sorted(random.sample(range(1, nodes), min(nodes - 1, random.randint(0, 2)))), nodes]
    kinds = []
    for name, first, last in zip("xyz", cuts, cuts[1:], strict=False):
        extras = {"memory": random.choice(["4GB", "16GB"]), "features": ["ib"], "speed": 1.5}
        kind = {"name": name, "count": last - first, "cpus": cpus * random.choice([1, 2, 4])}
        if random.random() < 0.5:
            kind |= {"gpus": random.choice([1, 2, 4]), "gpu_type": random.choice(["a", "a", "v"])}
        kinds.append(kind | some_of(random, 0.5, extras))
    return kinds


def _draw_partitions(random: Random, kinds: list[str]) -> Document:
    """Draw either no partitions, or two that may share nodes."""
    limits = {"max_time": 900, "max_nodes": 2, "exclusive": True, "tier": 1, "priority": 2}
    partitions = [
        {"name": name, "node_types": random.sample(kinds, random.randint(1, len(kinds)))}
        | some_of(random, 0.15, limits)
        for name in ("p", "q")
    ]
    return random.choice([{}, {"partitions": partitions}])


def _draw_needs(random: Random) -> Document:
    """Draw what a workload's jobs need of a node."""
    needs = {"memory": "3GB", "features": "ib", "exclusive": True, "partition": "q"}
    gpus = {"gpus": random.choice([1, 1, 2, 3])} | some_of(random, 0.3, {"gpu_type": "a"})
    return some_of(random, 0.25, needs) | (gpus if random.random() < 0.4 else {})


def _add_finer_hardware(random: Random, site: Document) -> None:
    """Add mixed and shared GPUs, threads, sockets, and CPUs that hold several jobs."""
    kinds = site.get("node_types", [])
    for kind in kinds:
        if kind["cpus"] % 2 == 0:
            kind |= some_of(random, 0.4, {"threads": 2})
        if kind["cpus"] >= 4:
            kind |= some_of(random, 0.5, {"sockets": 2})
        if random.random() < 0.5:
            kind.pop("gpu_type", None)
            kind["gpus"] = {"a": random.randint(1, 2), "v": random.randint(1, 2)}
            each = [random.choice([0, 2, 4]) for _ in range(sum(kind["gpus"].values()))]
            kind |= some_of(random, 0.6, {"shards": random.choice([12, each])})
    if kinds:
        for partition in site.setdefault("partitions", [{"name": "p"}]):
            rules = {
                "oversubscribe": random.randint(2, 3),
                "whole_sockets": True,
                "one_task_per_core": True,
                "spreads_shards": True,
                "memory_per_gpu": "1GB",
            }
            memory = random.choice([{"memory_per_node": "all"}, {"memory_per_cpu": "1GB"}])
            partition |= some_of(random, 0.25, rules) | some_of(random, 0.4, memory)
    if workload := site.get("workload"):
        shared: list[Document] = [
            {"gpus": random.choice([0.25, 0.4, 0.6])},
            {"gpu_shards": random.randint(1, 3)},
        ]
        workload |= random.choice([{}, *shared]) | some_of(random, 0.3, {"memory": 0})


# Accounts and limits.


def add_accounts(random: Random, sites: list[Document]) -> None:
    """Give most sites accounts, QOS and billing, and make jobs name an account and a QOS."""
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
