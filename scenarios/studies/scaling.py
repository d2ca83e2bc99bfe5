"""Each paradigm and topology as the grid grows, with peers that take time over each message."""

from collections.abc import Iterator, Sequence

from scenarios.spec.schema import Scenario
from scenarios.studies.study import Changes, Figures, Study

SIZES = (12, 100, 1_000, 10_000)
_TOPOLOGIES = ("ring", "lattice", "regular", "scale-free", "complete")
# (policy, topology, the most sites). Only three go all the way, to keep the study under an hour.
_CASES = (
    ("local", "none", 10_000),
    ("sender", "small-world", 10_000),
    *(("sender", kind, 1_000) for kind in _TOPOLOGIES),
    *((policy, "small-world", 1_000) for policy in ("receiver", "symmetric", "late")),
    *((policy, "complete", 1_000) for policy in ("pool", "central")),
    ("hierarchical", "complete", 10_000),
)


def _variants(base: Scenario) -> Iterator[tuple[str, Changes]]:
    """The base's `count` is the largest size. The largest runs come first, as they take longest."""
    for size in reversed(SIZES):
        for policy, kind, most in _CASES:
            if size <= min(most, base.site[0].count or 1):
                topology = {"topology.kind": "complete" if kind == "none" else kind}
                changes = {"grid.policy": policy, "site.site.count": size, **topology}
                yield _name(policy, kind, size), changes


def _name(policy: str, kind: str, size: int) -> str:
    return f"{policy}, {kind}, {size}"


def _findings(figures: Figures) -> Sequence[Sequence[str]]:
    return [
        (
            policy,
            kind,
            f"{size:,}",
            figures.value(name, "mean_wait").show(),
            figures.per_job(name, "messages").show(),
            figures.value(name, "busiest_peer_load").show("%"),
            figures.per_job(name, "wall_seconds", times=1e6).show(),
        )
        for policy, kind, _ in _CASES
        for size in SIZES
        if (name := _name(policy, kind, size)) in figures
    ]


STUDY = Study(
    "many-sites",
    _variants,
    ("policy", "topology", "sites", "wait (s)", "messages a job", "busiest peer", "µs a job"),
    _findings,
    labels=2,
    settings={"grid.service_time": "100ms", "site.site.count": SIZES[-1]},
)
