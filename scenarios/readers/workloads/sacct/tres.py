"""Slurm's lists of resources: TRES, and the GRES columns that it had before version 20.11."""

import re

import polars as pl

from peergrid.scenarios.readers.workloads import cells
from .columns import count

COUNTS = {"gpu": "gpus", "shard": "gpu_shards", "mps": "mps"}  # our columns, by Slurm's names
# Several types are joined by commas.
_GPUS = {**dict.fromkeys(COUNTS.values(), pl.Float64), "gpu_type": pl.String}
TRES = pl.Struct(
    {
        **dict.fromkeys(["cpus", "nodes", "memory"], pl.Float64),
        **_GPUS,
        "others": pl.List(pl.String),
    }
)
GRES = pl.Struct({**_GPUS, "is_total": pl.Boolean})
_OTHERS = re.compile(r"(license|bb)/|gres/(?!(gpu|shard|mps)(:|$)|gpu(mem|util)$)")
_GPU = re.compile(
    # Some versions wrote the number that stands for the name gpu.
    r"(?:per_(?P<each>[a-z]+):)?(?:gres[:/])?(?P<name>gpu|7696487|shard|mps)"
    r"(?::(?P<type>[^:=]+?))??(?:[:=](?P<count>\d{1,9}))?"
)


def tres(text: str) -> dict[str, object]:
    """`cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=4G,node=1`, in which the 2 GPUs are listed twice."""
    amounts = dict(item.strip().partition("=")[::2] for item in text.split(","))

    def number(name: str) -> float | None:
        return count(amounts[name]) if name in amounts else None

    typed = {
        resource: {
            name.partition(":")[2]: number(name) or 0
            for name in amounts
            if name.startswith(f"gres/{resource}:")
        }
        for resource in COUNTS
    }
    memory = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", amounts.get("mem", ""))
    return {
        "cpus": number("cpu"),
        "nodes": number("node"),
        "memory": cells.binary_size(memory[1], memory[2] or "M") or None if memory else None,
        **{
            column: number(f"gres/{resource}") or sum(typed[resource].values()) or None
            for resource, column in COUNTS.items()
        },
        "gpu_type": _types(typed),
        "others": [name for name in amounts if _OTHERS.match(name)],
    }


def gres(text: str) -> dict[str, object]:
    """`gpu`, `gpu:2`, `gpu:a100:2,mic:1`, `shard:2` or `PER_JOB:gpu:4`."""
    items = re.sub(r"\([^()]*\)", "", text.lower()).split(",")
    gpus = [stated for item in items if (stated := _GPU.fullmatch(item.strip()))]
    typed: dict[str, dict[str, float]] = {resource: {} for resource in COUNTS}
    for gpu in gpus:
        typed.get(gpu["name"], typed["gpu"])[gpu["type"]] = float(gpu["count"] or 1)
    return {
        **{column: sum(typed[resource].values()) or None for resource, column in COUNTS.items()},
        "gpu_type": _types(typed),
        "is_total": any(gpu["each"] == "job" for gpu in gpus),
    }


def _types(typed: dict[str, dict[str, float]]) -> str | None:
    names = {name.lower() for counts in typed.values() for name, n in counts.items() if name and n}
    return ",".join(sorted(names)) or None
