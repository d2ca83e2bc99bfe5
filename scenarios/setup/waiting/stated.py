"""Gathers the caps and the outages that a scenario states for a site, as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import polars as pl

from peergrid.peers.faults import Fault
from peergrid.peers.grid import SiteSpec
from peergrid.policies.model.admission import OPEN_QUEUE
from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import GPU_PARTS, Request
from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.scenarios.columns import column_or

_CAPS = pl.Schema({"row": pl.Int64, "cap": pl.Int64, "amount": pl.Float64, "most": pl.Float64})
_OUTAGES = pl.Schema(
    dict.fromkeys(["start", "end", "nodes"], pl.Float64)
    | {"type": pl.Int64, "is_planned": pl.Boolean}
)
_LABELS = ("user", "account", "qos", "queue")


@dataclass(frozen=True)
class Stated:
    """What the scenario says of a site, besides its hardware.

    `caps` has a row for each job and each cap that the job counts towards: the job's `row`, a
    number for the `cap`, the job's `amount`, and the `most` that the cap allows. That is infinite
    if another cap takes precedence for the job.

    `outages` says that some `nodes` of one `type` were out of use from `start` to `end`, in
    seconds. If that `is_planned`, the scheduler started no job that would have run into it.
    """

    caps: pl.DataFrame = field(default_factory=_CAPS.to_frame)
    outages: pl.DataFrame = field(default_factory=_OUTAGES.to_frame)
    # Before this time the log has only a few of the jobs, so it does not show what was idle.
    begins: float | None = None


def stated_of(jobs: pl.DataFrame, home: int, site: SiteSpec, faults: Sequence[Fault]) -> Stated:
    """`jobs` are as `explain_waits` takes them, and `faults` are those that strike this site."""
    ends = pl.col("submit") + pl.col("wait").fill_null(0) + pl.col("runtime")
    first, last = map(from_seconds, jobs.select(first=pl.min("submit"), last=ends.max()).row(0))
    outages = [
        (max(start, first) / SECOND, min(end, last) / SECOND, count, kind, is_planned)
        for start, end, nodes, named, is_planned in _outages(site, faults, first, last)
        if start < last and end > first
        for kind, count in _by_type(site.machine, nodes, named).items()
    ]
    return Stated(_caps(jobs, home, site.machine), pl.DataFrame(outages, _OUTAGES, orient="row"))


def _outages(
    site: SiteSpec, faults: Sequence[Fault], first: int, last: int
) -> Iterator[tuple[int, int, float, Sequence[int], bool]]:
    for reservation in site.rules.reservations:
        nodes = reservation.slots / site.machine.slots_per_node
        for start, end in reservation.window.spans(first, last):
            yield start, end, nodes, reservation.nodes, True
    for fault in faults:
        if fault.kind in ("nodes", "drain"):
            yield fault.start, fault.end, fault.nodes or site.machine.nodes, fault.named, False


def _by_type(machine: Machine, nodes: float, named: Sequence[int]) -> dict[int, float]:
    """Return how many nodes of each type are out. Unnamed nodes are spread over the types."""
    if not (cluster := machine.named_nodes):
        return {0: nodes}
    if named:
        return dict(Counter(cluster.type_of[list(named)].tolist()))
    return {n: nodes * kind.count / machine.nodes for n, kind in enumerate(cluster.types)}


def _caps(jobs: pl.DataFrame, home: int, machine: Machine) -> pl.DataFrame:
    admission, cluster = machine.admission, machine.cluster
    if not (admission and admission.has_caps):
        return _CAPS.to_frame()
    # Only the choice of a queue depends on a job's size.
    sizes = ["cpus", "estimate"] if admission.queues else []
    key = ["home", *sizes, *(name for name in (*_LABELS, "partition") if name in jobs.columns)]
    default = max(cluster.partitions, key=lambda one: one.default).name if cluster else ""
    kinds, numbers = jobs.select(key).unique(maintain_order=True), dict[Any, int]()
    bounds = []
    for kind, row in enumerate(kinds.iter_rows(named=True)):
        terms = Terms(**{name: row[name] for name in _LABELS if row.get(name)})
        estimate = from_seconds(row.get("estimate", 1))
        job = Job(0, home, 0, Request(row.get("cpus", 1)), estimate, terms=terms)
        queue = admission.route(job, estimate) or OPEN_QUEUE
        for bound in admission.bounds(job, queue, row.get("partition") or default):
            if bound.limit:
                cap = numbers.setdefault(bound.limit, len(numbers))
                bounds.append((kind, cap, bound.cap.measure, bound.cap.most, bound.binds))
    schema = {"kind": pl.UInt32, "cap": int, "measure": str, "most": float, "binds": bool}
    nodes = (pl.col("cpus") / machine.cpus_per_node).ceil()
    amounts = {
        "jobs": pl.lit(1),
        "cpus": nodes * machine.cpus_per_node if machine.whole_nodes else pl.col("cpus"),
        "gpus": column_or("gpus", 0) * GPU_PARTS,
        "nodes": pl.max_horizontal(column_or("nodes", 0), nodes),
    }
    amount = pl.coalesce(pl.when(measure=name).then(own) for name, own in amounts.items())
    return (
        jobs.with_row_index("row")
        .select("row", *{*key, "cpus"}, "^(gpus|nodes)$")
        .join(kinds.with_row_index("kind"), key, nulls_equal=True)
        .join(pl.DataFrame(bounds, schema, orient="row"), "kind")
        .select("row", "cap", amount=amount, most=pl.when("binds").then("most").otherwise(inf))
        .cast(_CAPS)
    )
