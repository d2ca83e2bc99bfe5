"""Makes a log from sacct's rows: who ran each job, when it ran, and how it ended."""

import polars as pl

from peergrid.scenarios.errors import some
from peergrid.scenarios.readers import cells, dates
from peergrid.scenarios.readers.local_time import to_epoch
from peergrid.scenarios.readers.tables import Sheet
from peergrid.scenarios.readers.workloads.log import REQUEUED, RUNNING, Log, Reading
from peergrid.scenarios.readers.workloads.runs import Remarks, log_of_runs, with_parts
from .columns import IDS, LABELS, clock_time, duration, first, key
from .resources import resources

_MOMENTS = ("submit", "eligible", "start", "end")
_UNDER_WAY = "^(RUNNING|SUSPENDED|R$|S$)"
_HAS_RUN = "^(COMPLETED|FAILED|TIMEOUT|OUT_OF_ME|NODE_FAIL|PREEMPTED|RUNNING|CD$|F$)"
_HOUR, _DAY = 3600, 86400


def sacct_log(sheet: Sheet, reading: Reading, remarks: Remarks) -> Log:
    split, timezone = reading.split and key(reading.split), reading.timezone
    if not (split or reading.is_sized) and sheet.optional("cluster").drop_nulls().n_unique() > 1:
        # Each cluster becomes a site. If they were one site, they would share their jobs even under
        # the policy `local`.
        split = "cluster"
    ids = sheet.text(next(name for name in IDS if name in sheet.header))
    ids = ids.str.replace(r"[.,]0+$", "")  # A spreadsheet may have saved 101 as 101.0.
    state = sheet.optional("state").str.to_uppercase()
    runs = pl.DataFrame(
        {
            "id": ids,
            **_times(sheet, ids, timezone, remarks),
            "estimate": first(sheet, timelimit=clock_time, timelimitraw=duration),
            **{label: sheet.text(name) for label, name in LABELS.items() if name in sheet.header},
            "partition": sheet.optional("partition"),
            "reservation": sheet.optional("reservation"),
            "wait_reason": sheet.optional("reason").replace("None", None),
            "component_of": ids.str.extract(r"^(\d+)\+\d+$"),
            "unstopped": ~state.str.contains("^(TIMEOUT|TO$)"),
        }
    )
    is_running = pl.lit(state.str.contains(_UNDER_WAY))
    if "end" in sheet.header:
        is_running |= pl.col("start").is_not_null() & pl.col("end").is_null() & state.is_null()
    is_requeued = state.str.contains("^(REQUEUE|RQ$)")
    runs = runs.with_columns(
        state=pl.when(is_running).then(pl.lit(RUNNING)).when(is_requeued).then(pl.lit(REQUEUED))
    )
    runs = runs.hstack(resources(sheet, runs, remarks))
    billing = sheet.optional("alloctres").str.extract(r"(?:^|,)billing=(\d{1,15})(?:,|$)")
    billed = pl.lit(billing.cast(pl.Float64))
    runs = runs.with_columns(billing=pl.when(billed != pl.col("cpus")).then(billed))
    # A job that was cancelled in the queue may still have a Start, and even an AllocTRES, so
    # neither proves that the job ran.
    placed = pl.col("node_list").is_not_null()
    placed |= state.str.contains(_HAS_RUN) & sheet.optional("nodelist").is_null()
    runs = with_parts(runs.with_columns(placed=placed), sheet, split)
    _remark_on_labels(sheet, split, remarks)
    return log_of_runs(_without_runaways(runs, remarks), remarks)


def _times(
    sheet: Sheet, ids: pl.Series, timezone: str | None, remarks: Remarks
) -> dict[str, pl.Series]:
    """Returns the jobs' times. The run time is Elapsed if the dump has it.

    Elapsed leaves out the time suspended, and a change of the clocks does not affect it.
    """
    elapsed = first(sheet, elapsedraw=cells.number, elapsed=clock_time)
    suspended = first(sheet, suspended=clock_time).fill_null(0)
    names = [name for name in _MOMENTS if name in sheet.header]
    moments = _moments(sheet, names)
    times, notices = to_epoch(
        sheet.path,
        {name: moments[name]["seconds"] for name in names},
        {name: moments[name]["is_local"] for name in names},
        timezone,
        length=elapsed + suspended,
        order=ids.str.extract(r"^(\d+)").cast(pl.Float64, strict=False),
    )
    remarks.notices += notices
    times = dict.fromkeys(_MOMENTS, first(sheet)) | times
    runtime = elapsed.fill_null(times["end"] - times["start"] - suspended)
    if "start" in sheet.header:
        runtime = runtime.set(times["start"].is_null(), None)
    # A notice means that the clocks changed, so an End may be wrong by an hour. Ends are then
    # worked out from the starts, so that the extra hour does not look like a suspension.
    if notices:
        times["end"] = (times["start"] + runtime + suspended).set(times["end"].is_null(), None)
    elif "end" not in sheet.header:
        times["end"] = times["start"] + runtime + suspended
    return times | {"runtime": runtime}


def _moments(sheet: Sheet, names: list[str]) -> dict[str, pl.DataFrame]:
    columns = [sheet.text(name) for name in names]
    if all(texts.str.contains(r"^(\d+|Unknown|None)$").all() for texts in columns):
        seconds = (texts.cast(pl.Float64, strict=False).replace(0, None) for texts in columns)
        return {s.name: s.to_frame("seconds").with_columns(is_local=False) for s in seconds}
    day_first = dates.day_first_in(columns)
    return {name: dates.moments(sheet, name, day_first) for name in names}


def _without_runaways(runs: pl.DataFrame, remarks: Remarks) -> pl.DataFrame:
    """Drops the jobs whose end Slurm's database never recorded. Their Elapsed grows for ever."""
    limit = pl.col("estimate")
    is_open = (pl.col("state") == RUNNING) & (limit > 0)
    is_runaway = is_open & (pl.col("runtime") > limit + limit.clip(_HOUR, _DAY))
    runaways = runs.select(is_runaway.fill_null(False)).to_series()
    remarks.skipped["runaway"] = int(runaways.sum())
    remarks.about(
        runaways,
        "the record is still running long past its limit, so its true end is unknown, and it is "
        f"skipped: {some(runs['id'].filter(runaways).fill_null('?'))}",
    )
    return runs.filter(~runaways)


def _remark_on_labels(sheet: Sheet, split: str | None, remarks: Remarks) -> None:
    name = sheet.path.name
    if not split and (clusters := sheet.optional("cluster").drop_nulls().n_unique()) > 1:
        remarks.notices.append(
            f"{name} has jobs of {clusters} clusters, which run as one site, since its size "
            "is stated. For a site each: --set workload.split=cluster"
        )
