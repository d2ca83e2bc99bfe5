"""Each site's schedule as Batsim's jobs file, which evalys loads and plots."""

import polars as pl

from peergrid.scenarios.report.cpu_ranges import Ranges, lowest_free
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.tables import defused
from .ids import distinct_ids

_FINAL_STATES = {
    "completed": "COMPLETED_SUCCESSFULLY",
    "erred": "COMPLETED_FAILED",
    "timeout": "COMPLETED_WALLTIME_REACHED",
}


def schedule_files(run: StoredRun) -> dict[str, bytes]:
    """A row for each stay on nodes. A job that was held is submitted when it became eligible."""
    asked = run.workload.select("home", "estimate", job="id", submit=run.jobs["queued"])
    stays = run.allocations.join(
        asked.unique(["home", "job"]), on=["home", "job"], how="left", maintain_order="left"
    )
    by_site = stays.partition_by("site", as_dict=True)
    return {str(site): _schedule(own).write_csv().encode() for (site,), own in by_site.items()}


def left_out(run: StoredRun) -> list[str]:
    has_gpus = "gpus" in run.workload.columns and run.workload["gpus"].max()
    return ["Batsim's schedules have no field for GPUs: allocations.csv has them"] * bool(has_gpus)


def _schedule(stays: pl.DataFrame) -> pl.DataFrame:
    stays = stays.with_columns(distinct_ids(stays, "job"))
    start, end, submit = pl.col("start"), pl.col("end"), pl.col("submit")
    places = lowest_free(stays.select("start", "end", "cpus").iter_rows())
    return stays.select(
        job_id=defused("job"),
        workload_name=defused("home"),
        submission_time=submit,
        requested_number_of_resources="cpus",
        requested_time="estimate",
        success=(pl.col("outcome") == "completed").cast(pl.Int8),
        final_state=pl.col("outcome").replace_strict(_FINAL_STATES, default="COMPLETED_KILLED"),
        starting_time=start,
        execution_time=(end - start).round(6),
        finish_time=end,
        waiting_time=(start - submit).round(6),
        turnaround_time=(end - submit).round(6),
        stretch=((end - submit) / (end - start).clip(1e-6)).round(6),
        allocated_resources=pl.Series(map(_as_text, places), dtype=pl.String),
    )


def _as_text(ranges: Ranges) -> str:
    return " ".join(
        f"{first}-{end - 1}" if end - first > 1 else str(first) for first, end in ranges
    )
