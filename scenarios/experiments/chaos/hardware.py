"""The mixed hardware that a chaos seed draws, and jobs that need some of it."""

from random import Random

from peergrid.scenarios.spec.overrides import Document
from .batch import some_of


def add_hardware(random: Random, scenario: Document) -> None:
    """Most sites get node types, and lose the rules that cannot be combined with those."""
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
    # These have a generator of their own, so that the rest of a seed's scenario stays as it was.
    finer = Random(f"finer hardware {scenario['seed']}")
    if finer.random() < 0.6:
        for site in scenario["site"]:
            _add_finer_hardware(finer, site)


def _add_finer_hardware(random: Random, site: Document) -> None:
    """Unlike and shared GPUs, threads, sockets, and CPUs that hold several jobs."""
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


def _draw_types(random: Random, nodes: int, cpus: int) -> list[Document]:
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
    """They may overlap."""
    limits = {"max_time": 900, "max_nodes": 2, "exclusive": True, "tier": 1, "priority": 2}
    partitions = [
        {"name": name, "node_types": random.sample(kinds, random.randint(1, len(kinds)))}
        | some_of(random, 0.15, limits)
        for name in ("p", "q")
    ]
    return random.choice([{}, {"partitions": partitions}])


def _draw_needs(random: Random) -> Document:
    needs = {"memory": "3GB", "features": "ib", "exclusive": True, "partition": "q"}
    gpus = {"gpus": random.choice([1, 1, 2, 3])} | some_of(random, 0.3, {"gpu_type": "a"})
    return some_of(random, 0.25, needs) | (gpus if random.random() < 0.4 else {})
