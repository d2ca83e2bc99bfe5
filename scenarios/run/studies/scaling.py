"""Each paradigm and topology as the grid grows, with peers that take time over each message."""

from collections.abc import Iterator, Sequence

from peergrid.scenarios.read.spec.schema import Scenario
from .study import Changes, Figures, Study

_FEW, _MANY, _ALL = (12, 100, 400), (12, 100, 1_000), (12, 100, 1_000, 10_000)
_TOPOLOGIES = ("ring", "lattice", "regular", "scale-free", "complete")
# (policy, topology, sizes). Only two go all the way, which keeps a seed to half an hour of CPU.
_CASES = (
    ("local", "none", _ALL),
    ("sender", "small-world", _ALL),
    *(("sender", kind, _FEW) for kind in _TOPOLOGIES),
    *((policy, "small-world", _FEW) for policy in ("receiver", "symmetric", "late")),
    *((policy, "complete", _FEW) for policy in ("pool", "central")),
    ("hierarchical", "complete", _MANY),
)


def _variants(base: Scenario) -> Iterator[tuple[str, Changes]]:
    """The base's `count` is the largest size. The largest runs come first, as they take longest."""
    runs = [(size, policy, kind) for policy, kind, sizes in _CASES for size in sizes]
    for size, policy, kind in sorted(runs, reverse=True):
        if size <= (base.site[0].count or 1):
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
            figures.per_job(name, "cpu_seconds", times=1e6).show(),
        )
        for policy, kind, sizes in _CASES
        for size in sizes
        if (name := _name(policy, kind, size)) in figures
    ]


STUDY = Study(
    "many-sites",
    _variants,
    ("policy", "topology", "sites", "wait (s)", "messages a job", "busiest peer", "CPU µs a job"),
    _findings,
    labels=2,
    settings={"grid.service_time": "100ms", "site.site.count": _ALL[-1]},
)
