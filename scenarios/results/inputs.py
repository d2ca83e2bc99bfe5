"""What went into a run, as tables for its result folder: the jobs and the faults."""

import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.readers.workloads.log import SCHEMA
from peergrid.scenarios.setup.setup import Setup
from .history import History

_FAULTS = {"kind": pl.String, "site": pl.String, "start": pl.Int64, "end": pl.Int64}
_AS_THEY_ARE = {*SCHEMA, "wait", "is_measured"} - {
    "id",
    "submit",
    "runtime",
    "estimate",
    "requires",
}


def workload_table(setup: Setup) -> pl.LazyFrame:
    """A job table, in the order of jobs.csv."""
    jobs = setup.jobs
    stated = [column for column in jobs.columns if column in _AS_THEY_ARE and jobs[column].count()]
    clusters = filter(None, (site.machine.cluster for site in setup.grid.sites))
    is_all_given = any(p.gives_all_memory for cluster in clusters for p in cluster.partitions)
    if is_all_given and not (jobs["memory"].max() or "omits_memory" in jobs.columns):
        stated.remove("memory")  # zeros would say that the jobs asked for none
    requires = pl.col("requires").cast(pl.String).str.replace_all("\n", " ").replace("", None)
    eligible = []
    if "held" in jobs.columns:
        eligible = [pl.col("eligible") / SECOND]
        jobs = jobs.with_columns(
            pl.col("submit") - pl.col("held").fill_null(0),
            pl.col("^wait$") + pl.col("held").fill_null(0) / SECOND,
            eligible="submit",
        )
    return jobs.lazy().select(
        pl.col("name").alias("id"),
        pl.col("home").map_batches(
            pl.Series(setup.grid.names).gather, pl.String, is_elementwise=True
        ),
        (pl.col("submit", "runtime", "estimate") / SECOND).round(6),
        *stated,
        *eligible,
        *([requires] if (jobs["requires"] != "").any() else []),
    )


def faults_table(setup: Setup, history: History) -> pl.DataFrame:
    """A row for each peer that a fault hit before the run ended. Times are microseconds."""
    names, end = history.header.peers, history.header.end
    rows: list[tuple[str, str | None, int, int]] = [
        (fault.kind, None if peer is None else names[peer], fault.start, min(fault.end, end))
        for fault in setup.plan.faults
        if fault.start <= end
        for peer in fault.peers or [None]
    ]
    restarts = history.select(r.Restarted, peer="peer", time="time", is_unplanned="is_unplanned")
    for peer, time in restarts.filter(is_unplanned=1).select("peer", "time").rows():
        rows.append(("unplanned", names[peer], time, time))
    return pl.DataFrame(rows, _FAULTS, orient="row").sort("start", maintain_order=True)
