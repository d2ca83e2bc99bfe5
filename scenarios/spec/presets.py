"""Presets, which are named sets of keys that imitate a batch system.

A key that the user sets wins over the preset. docs/simulate/batch.md says what each preset leaves
out.
"""

from typing import Any

SCHEDULERS: dict[str, dict[str, Any]] = {
    "none": {},
    "condor": {
        "order": "fairshare",
        "half_life": "1d",
        "backfill": "greedy",
        "preempt": "requeue",
        "checkpoint": 0,
        "allocate": "cpus",
    },
    "sge": {
        "order": "priority",
        "weights": {"fairshare": 1, "age": 0.01},
        "half_life": "7d",
        "backfill": "greedy",
        "preempt": "suspend",
        "allocate": "cpus",
    },
    "pbs": {
        "order": "priority",
        "ageing": "24h",
        "queues": [
            {"name": "short", "max_time": "1h", "priority": 2},
            {"name": "medium", "max_time": "12h", "priority": 1},
            {"name": "long"},
        ],
    },
    "lsf": {"order": "fairshare", "half_life": "90m", "preempt": "suspend", "allocate": "cpus"},
    "maui": {
        "order": "priority",
        "weights": {"age": 0.1, "expansion": 0.01, "size": 1, "fairshare": 1},
        "half_life": "7d",
        "tiling": True,
    },
    "slurm": {
        "order": "priority",
        "weights": {"fairshare": 1, "age": 0.001, "size": 0.1},
        "depth": 500,
        "lookahead": 500,
        "window": "1d",
        "reserve_whole_nodes": True,
        "max_age": "7d",
        "fairshare": "tree",
        "half_life": "7d",
        "gpu_weight": 0,
        "allocate": "cpus",
    },
}
SCENARIOS: dict[str, dict[str, dict[str, Any]]] = {
    "responsive": {"grid": {"policy": "late"}, "scheduler": {"order": "sjf", "ageing": "12h"}},
    **{name: {"scheduler": {"preset": name}} for name in SCHEDULERS},
}


def under(keys: dict[str, Any], own: Any) -> Any:
    """Merges the user's table `own` with a preset's `keys`. The user's values win.

    Nested tables are merged in the same way. If `own` is not a table, it is returned unchanged, for
    the schema to refuse.
    """
    if not isinstance(own, dict):
        return own
    inner = {key: under(keys[key], own[key]) for key in own if isinstance(keys.get(key), dict)}
    return keys | own | inner
