"""The study `sharing`: one cluster under each way of sharing nodes, and each scheduler preset."""

from collections.abc import Sequence

from peergrid.scenarios.spec.presets import SCHEDULERS
from .study import Changes, Figures, Study

_GANG = {"sharing": "gang", "switch_cost": "1s", "skew": "1s"}
_SCHEDULERS: dict[str, Changes] = {
    "dedicated": {"sharing": "dedicated"},
    "space, no backfilling": {"backfill": "none"},
    "space, EASY": {},
    "space, EASY, tiling": {"tiling": True},
    "gang, 2 slots": _GANG,
    "gang, 4 slots": _GANG | {"slots": 4},
    "gang, 4 slots, tiling": _GANG | {"slots": 4, "tiling": True},
    "independent, 2 slots": {"sharing": "independent"},
    **{name: {"preset": name} for name in SCHEDULERS if name != "none"},
}
_SHOWN = {
    "wait (s)": ("mean_wait", ""),
    "response (s)": ("mean_response", ""),
    "slowdown": ("mean_bounded_slowdown", ""),
    "utilization": ("utilization", "%"),
    "preemptions": ("preemptions", ""),
}


def _findings(figures: Figures) -> Sequence[Sequence[str]]:
    return [(name, *figures.cells(name, _SHOWN.values())) for name in _SCHEDULERS]


STUDY = Study(
    "campus",
    lambda base: [
        (name, {f"scheduler.{key}": value for key, value in keys.items()})
        for name, keys in _SCHEDULERS.items()
    ],
    ("scheduler", *_SHOWN),
    _findings,
    labels=1,
)
