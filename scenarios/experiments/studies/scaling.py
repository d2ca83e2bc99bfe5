"""The study `scaling`: each protocol and topology as the grid grows from 12 to 10,000 sites.

In this study a peer needs time to handle each message, so a central service can become the
bottleneck. A few more runs estimate how much faster one large simulation would be on many cores.
"""

from collections.abc import Callable, Iterator, Sequence

from peergrid.scenarios.results.intervals import Estimate
from peergrid.scenarios.setup.actor_memory import actors_that_fit
from peergrid.scenarios.spec.schema import Scenario
from .study import Changes, Curves, Figures, Study

_SIZES = (12, 100, 1_000, 10_000)
_JOBS = 8  # Each site gets only this many jobs, which keeps the largest runs affordable.
# The broker polls every site, and must have time left to place jobs. So its interval is at least
# this many times as long as a round of polls takes.
_POLLS_APART = 4
# This gives the topology on which each policy runs.
_POLICIES = {
    "local": "none",
    **dict.fromkeys(("sender", "receiver", "symmetric", "late", "adaptive"), "small-world"),
    **dict.fromkeys(("pool", "central", "hierarchical", "broker"), "complete"),
}
_TOPOLOGIES = ("ring", "lattice", "regular", "scale-free", "complete")
# Each case is a policy, a topology, and the sizes at which they run.
_CASES = (
    *((policy, kind, _SIZES) for policy, kind in _POLICIES.items()),
    *(("sender", kind, _SIZES[:-1]) for kind in _TOPOLOGIES),
)
# The estimate for each of these numbers of cores comes from a run on as many actors.
_CORES = (4, 16, 64)
_FEWEST_SITES_PER_ACTOR, _MOST_SITES_ON_ACTORS = 20, 4096
_BYTES_PER_ACTOR = 400_000_000  # This leaves room for the study's other runs.
# Actors share out only a grid whose windows hold much work. This one has a busy day and slow links.
_ON_ACTORS = {
    "engine": "ray",
    "grid.policy": "sender",
    "grid.service_time": 0,
    "network.latency": "30s",
    "topology.kind": "small-world",
    "site.site.workload": {"model": "lublin", "duration": "1d", "load": 0.75},
}


def _variants(base: Scenario) -> Iterator[tuple[str, Changes]]:
    """Yield the variants, with the largest grids first because they take longest.

    A grid is left out if it has more sites than the `count` in the base scenario.
    """
    sites = min(base.site[0].count or 1, _MOST_SITES_ON_ACTORS)
    for cores in _CORES:
        if cores <= min(sites / _FEWEST_SITES_PER_ACTOR, actors_that_fit(_BYTES_PER_ACTOR)):
            yield _on_actors(cores), _ON_ACTORS | {"actors": cores, "site.site.count": sites}
    runs = [(size, policy, kind) for policy, kind, sizes in _CASES for size in sizes]
    for size, policy, kind in sorted(runs, reverse=True):
        if size <= (base.site[0].count or 1):
            topology = {"topology.kind": "complete" if kind == "none" else kind}
            changes: dict[str, object] = {
                "grid.policy": policy,
                "site.site.count": size,
                **topology,
            }
            if policy == "broker":
                polling = size * base.grid.service_time
                changes["grid.interval"] = max(base.grid.interval, _POLLS_APART * polling)
            yield _name(policy, kind, size), changes


def _name(policy: str, kind: str, size: int) -> str:
    return f"{policy}, {kind}, {size}"


def _on_actors(count: int) -> str:
    return f"sender on {count} actors"


def _speedups(figures: Figures) -> dict[int, Estimate]:
    counts = (cores for cores in _CORES if _on_actors(cores) in figures)
    return {cores: figures.value(_on_actors(cores), f"speedup_on_{cores}") for cores in counts}


def _remarks(figures: Figures) -> Iterator[str]:
    if speedups := _speedups(figures):
        jobs = figures.value(_on_actors(min(speedups)), "jobs").mean
        each = ", ".join(f"{mean.show()} on {cores} cores" for cores, mean in speedups.items())
        yield f"The estimated speed-up of one run of {jobs:,.0f} jobs is {each}."
        yield (
            "That is an estimate for links of 30 s, from a run with an actor for each core, and "
            "from the CPU time that each actor used in each window."
        )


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


def _curves(figures: Figures) -> Iterator[Curves]:
    shown: dict[str, Callable[[str], Estimate]] = {
        "mean wait (s)": lambda name: figures.value(name, "mean_wait"),
        "messages a job": lambda name: figures.per_job(name, "messages"),
        "CPU µs a job": lambda name: figures.per_job(name, "cpu_seconds", times=1e6),
    }
    for title, estimate in shown.items():
        lines = {
            policy: [
                (n, estimate(name).mean)
                for n in _SIZES
                if (name := _name(policy, kind, n)) in figures
            ]
            for policy, kind in _POLICIES.items()
        }
        yield Curves("sites", title, lines)
    if points := [(cores, speedup.mean) for cores, speedup in _speedups(figures).items()]:
        ideal = [(cores, cores) for cores, _ in points]
        yield Curves("cores", "estimated speed-up", {"sender": points, "ideal speed-up": ideal})


STUDY = Study(
    "many-sites",
    _variants,
    ("policy", "topology", "sites", "wait (s)", "messages a job", "busiest peer", "CPU µs a job"),
    _findings,
    labels=2,
    settings={
        "grid.service_time": "100ms",
        "site.site.count": _SIZES[-1],
        "site.site.workload.jobs": _JOBS,
    },
    curves=_curves,
    remarks=_remarks,
)
