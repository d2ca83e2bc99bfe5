"""What a Grid Engine job asked for, from the options in its category."""

import re
from collections.abc import Mapping

import polars as pl

from . import cells

REQUEST = pl.Struct(
    {
        **dict.fromkeys(["estimate", "gpus", "cores_per_slot", "cores_per_host"], pl.Float64),
        **dict.fromkeys(["master_memory", "slave_memory", "master_gpus", "slave_gpus"], pl.Float64),
        "exclusive": pl.Boolean,
        "others": pl.List(pl.String),
    }
)
_MEMORY = ("m_mem_free", "mem_free", "virtual_free", "mem", "h_rss", "h_vmem", "h_data")
_GPUS = ("gpu", "gpus", "ngpus")
_KNOWN = {"h_rt", "s_rt", "exclusive", "excl", "h_stack", "s_vmem", *_MEMORY, *_GPUS}
_BINDING = re.compile(r"-binding +(?:(?:env|pe|set) +)?([a-z_]+)[: ]+(\d{1,9})\b")
_CORES_OR_THREADS = ("C", "E", "T", "CT", "ET")


def request(category: str) -> dict[str, object]:
    """From `-U staff -l h_rt=3600,h_vmem=2G -soft -l fast=true -pe smp 4`."""
    scopes = _hard_requests(category)
    common = scopes["global"]
    stated = scopes["slave"] | scopes["master"] | common
    limit = _first(stated, "h_rt", "s_rt")
    asked: dict[str, object] = {
        "estimate": limit and _time(limit),
        "gpus": _gpus(common),
        "exclusive": any(stated.get(name, "0") != "0" for name in ("exclusive", "excl")) or None,
    }
    for scope in ("master", "slave"):
        memory = _first(common | scopes[scope], *_MEMORY)
        asked |= {f"{scope}_memory": memory and _size(memory)}
        asked |= {f"{scope}_gpus": _gpus(scopes[scope])}
    others = stated.keys() - _KNOWN
    if (bound := _bound_cores(category)) is None:
        others.add("binding to sockets or caches")
    return asked | (bound or {}) | {"others": sorted(others)}


def _hard_requests(category: str) -> dict[str, dict[str, str]]:
    """From version 9 on, `-scope` makes the requests after it those of only some tasks."""
    scopes: dict[str, dict[str, str]] = {"global": {}, "master": {}, "slave": {}}
    scope, is_hard = "global", True
    options = r"(?<!\S)-(?:(hard|soft)|scope +(global|master|slave)|l +(\S+))"
    for kind, new_scope, items in re.findall(options, category):
        if not items:
            scope, is_hard = new_scope or scope, kind != "soft"
        elif is_hard:
            for name, _, value in (item.partition("=") for item in items.split(",")):
                if name and value.lower() not in ("infinity", "false"):
                    scopes[scope][name.lower()] = value
    return scopes


def _bound_cores(category: str) -> dict[str, float] | None:
    """None if the job is bound to units whose size the log does not give."""
    options = dict(re.findall(r"-(bunit|btype) +(\w+)", category))
    if amount := re.search(r"-bamount +([1-9]\d{0,8})", category):  # from version 9.1 on
        each = "host" if options.get("btype") == "host" else "slot"
        is_known = options.get("bunit", "C").upper() in _CORES_OR_THREADS
        return {f"cores_per_{each}": float(amount[1])} if is_known else None
    if not (binding := _BINDING.search(category)):
        return {}
    cores = float(binding[2])
    if binding[1].startswith("explicit"):  # it lists each as a socket and a core
        cores = len(re.findall(r"\d+,\d+", category[binding.start() :].partition(" -")[0]))
    return {"cores_per_slot" if "per_task" in binding[1] else "cores_per_host": cores}


def _first(stated: Mapping[str, str], *names: str) -> str | None:
    return next((stated[name] for name in names if stated.get(name)), None)


def _gpus(stated: Mapping[str, str]) -> float | None:
    text = _first(stated, *_GPUS) or "0"
    return (1.0 if text.lower() == "true" else cells.number(text)) or None


def _time(text: str) -> float:
    """Seconds, or hours:minutes:seconds, in which any part may be empty."""
    parts = [cells.number(part or "0") for part in reversed(text.split(":"))]
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _size(text: str) -> float:
    """A capital letter counts in 1,024s, and a small one in thousands."""
    stated = re.fullmatch(r"(\d+(?:\.\d*)?)([kmgtKMGT]?)", text)
    if not stated:
        raise ValueError(f"{text!r} is not a size such as 4G")
    power = " kmgt".index(stated[2].lower() or " ")
    return float(stated[1]) * float((1024 if stated[2].isupper() else 1000) ** power)
