"""100,000 jobs on 1,000 nodes of four types, and the same jobs on a plain count of their CPUs."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measure import judge, run, sets

JOBS, LOAD = 100_000, 0.95
TYPES = """node_types = [
    { name = "c", count = 600, cpus = 64, memory = "256GiB" },
    { name = "old", count = 250, cpus = 32, memory = "128GiB", features = ["old"] },
    { name = "big", count = 50, cpus = 64, memory = "1024GiB" },
    { name = "g", count = 100, cpus = 32, memory = "512GiB", gpus = 4, gpu_type = "a100" },
]
partitions = [
    { name = "cpu", node_types = ["c", "old", "big"] },
    { name = "gpu", node_types = ["g"] },
]"""
CPUS, GPU_NODE_CPUS = 52_800, 3200


def jobs():
    """A fifth want GPUs, and a tenth several nodes. Each partition's CPUs get the same load."""
    random = np.random.default_rng(1)
    kind = random.choice(["gpu", "wide", "loose", "small"], JOBS, p=[0.2, 0.1, 0.1, 0.6])
    gpus = random.choice([1, 1, 2, 4], JOBS) * (kind == "gpu")
    nodes = np.where(kind == "wide", 2 ** random.integers(1, 7, JOBS), kind != "loose")
    cpus = np.select(
        [kind == "gpu", kind == "wide", kind == "loose"],
        [gpus * 8, nodes * 32, random.integers(1, 129, JOBS)],
        2 ** random.integers(0, 6, JOBS),
    )
    runtime = random.lognormal(8, 1.2, JOBS).clip(10, 172_800)
    work = [(runtime * cpus)[(kind == "gpu") == is_gpu].sum() for is_gpu in (False, True)]
    span = work[0] / (CPUS - GPU_NODE_CPUS) / LOAD
    runtime *= np.where(kind == "gpu", span * LOAD * GPU_NODE_CPUS / work[1], 1)
    return pl.DataFrame(
        {
            "submit": np.sort(random.uniform(0, span, JOBS)).round(),
            "runtime": np.ceil(runtime),
            "estimate": np.ceil(runtime * random.uniform(1, 4, JOBS)),
            "cpus": cpus,
            "memory": cpus * random.choice([1, 2, 2, 3, 4], JOBS) * 2**30,
            "gpus": gpus,
            "nodes": pl.Series(nodes).replace(0, None),
        }
    )


def write(folder):
    table = jobs()
    table.write_csv(folder / "mixed.csv")
    table.select("submit", "runtime", "estimate", "cpus").write_csv(folder / "plain.csv")
    for name, size in (("mixed", TYPES), ("plain", f"nodes = {CPUS}")):
        site = f'[[site]]\nname = "a"\nworkload = "{name}.csv"\n{size}\n'
        (folder / f"{name}.toml").write_text(site)


def _beside_a_count(label, *options):
    """The count is always under EASY."""
    with TemporaryDirectory() as folder:
        write(Path(folder))
        plain = run("a plain count, EASY", Path(folder, "plain.toml"))
        mixed = run(label, Path(folder, "mixed.toml"), *options)
    for cost in (plain, mixed):
        print(
            "  utilization {utilization:.0%}, mean wait {mean_wait:,.0f} s".format_map(cost.summary)
        )
    return mixed, plain


def mixed_nodes():
    mixed, plain = _beside_a_count("mixed nodes, EASY")
    judge("mixed nodes over a plain count", mixed.cpu / plain.cpu, at_most=5)


def mixed_nodes_under_slurm():
    mixed, plain = _beside_a_count("mixed nodes, slurm", *sets(preset="slurm"))
    judge("mixed nodes, slurm, over a plain count", mixed.cpu / plain.cpu, at_most=10)
    judge("MB for mixed nodes, slurm", mixed.megabytes, at_most=1000)
