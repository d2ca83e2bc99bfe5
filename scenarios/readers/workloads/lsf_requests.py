"""What an LSF job asked for in its resource requirement string."""

import re
from typing import Any

import polars as pl

from . import cells

REQUEST = pl.Struct(
    {
        **dict.fromkeys(["memory", "gpus", "cores", "hosts", "tasks_per_host"], pl.Float64),
        **dict.fromkeys(["memory_for", "gpus_for"], pl.String),
        **dict.fromkeys(["binds_sockets", "unlike"], pl.Boolean),
        "others": pl.List(pl.String),
    }
)
_AMOUNT = re.compile(r"(\w+) *= *(\d+(?:\.\d+)?) *([KMGTP]?)B?(?:/(job|host|task))?", re.IGNORECASE)
_AFFINITY = re.compile(
    r"affinity *\[ *(core|thread|cpu|socket|numa|mcm)\b *"
    r"(?:\( *(\d{1,9})(?:[^()]|\([^()]*\))*+\))? *(?:\* *(\d{1,9}))?"
)
_PART = re.compile(r"\b([1-9]\d{0,8}) *\* *\{([^{}]*)\}")


def request(text: str) -> dict[str, Any]:
    """A compound request, such as `1*{...} + 15*{...}`, gives the mean over its tasks."""
    parts = [(int(tasks), _simple(part)) for tasks, part in _PART.findall(text)]
    whole = _simple(text)
    if len(parts) < 2:
        return whole
    tasks = sum(count for count, _ in parts)
    for name, unstated in (("cores", 1), ("memory", 0), ("gpus", 0)):
        amounts = [(count, part.get(name) or unstated) for count, part in parts]
        if len({amount for _, amount in amounts}) > 1:
            whole |= {name: sum(n * amount for n, amount in amounts) / tasks, "unlike": True}
    return whole | {"hosts": None, "tasks_per_host": None}


def _simple(text: str) -> dict[str, Any]:
    """From `select[type==any] rusage[mem=4096] span[hosts=1] affinity[core(8)]`."""
    asked: dict[str, Any] = {}
    others = set()
    for section in re.findall(r"rusage *\[([^\]|]*)", text):
        for name, amount, unit, each in _AMOUNT.findall(section):
            if name == "mem":
                memory = cells.binary_size(amount, unit or "M")
                asked |= {"memory": memory or None, "memory_for": each.lower()}
            elif name.startswith("ngpus") and float(amount):
                asked |= {"gpus": float(amount), "gpus_for": each.lower()}
            elif name not in ("duration", "decay") and float(amount):
                others.add(name)
    for section in re.findall(r"select *\[([^\]]*)", text):
        names = re.findall(r"\b[A-Za-z]\w*", re.sub(r"[=!]= *[\w'\"]+", "", section))
        others |= {name for name in names if not re.fullmatch("type|mem|ngpus.*", name)}
    if span := re.search(r"span *\[ *(hosts|ptile) *= *([1-9]\d{0,8}) *\]", text):
        asked["hosts" if span[1] == "hosts" else "tasks_per_host"] = float(span[2])
    if bound := _AFFINITY.search(text):
        asked["cores"] = float(bound[2] or 1) * float(bound[3] or 1) or None
        asked["binds_sockets"] = bound[1] in ("socket", "numa", "mcm")
    return asked | {"others": sorted(others)}
