"""What failed and what it cost: some sentences for the first screen, and the list of outages."""

from collections.abc import Iterator

import polars as pl

from peergrid.policies.model.units import show_share, show_time
from peergrid.scenarios.errors import some
from peergrid.scenarios.results.stored import StoredRun
from .table import ReportColumn, ReportTable

ROWS_SHOWN, KINDS_NAMED, PLACES_NAMED = 20, 3, 3
_PLACE = pl.concat_str("site", "other_end", separator=" to ", ignore_nulls=True)
_PLACE = pl.when(pl.col("site").is_null()).then(pl.lit("all sites")).otherwise(_PLACE)


def costliest_first(faults: pl.DataFrame) -> pl.DataFrame:
    """Sort by the work that was wasted, then by the jobs that were hit, and then by length."""
    keys = "wasted_cpu_seconds", "jobs_hit", pl.col("end") - pl.col("start")
    return faults.sort(*keys, descending=True, nulls_last=True, maintain_order=True)


def about_faults(run: StoredRun) -> str:
    """Say what failed and what it cost, or nothing if no fault struck."""
    if run.faults.is_empty():
        return ""
    faults = costliest_first(run.faults).with_columns(place=_PLACE)
    kinds = faults.group_by("kind", maintain_order=True).agg(pl.len(), "place").rows()
    named = [
        f"{kind} {'of' if kind == 'cut' else 'at'} {_places(places)}"
        + f" ({count:,} times)" * (count > len(set(places)))
        for kind, count, places in kinds[:KINDS_NAMED]
    ]
    if others := [kind for kind, *_ in kinds[KINDS_NAMED:]]:
        named.append(f"also {some(others)}")
    return " ".join([f"{_count(len(faults), 'fault')} struck: {'; '.join(named)}.", *_costs(run)])


def _costs(run: StoredRun) -> Iterator[str]:
    summary, faults = run.summary, run.faults
    if not faults["jobs_hit"].count():  # An older result has only the totals of the run.
        hours = _cpu_hours(summary["wasted_cpu_seconds"])
        yield f"The run wasted {hours}, with {_count(summary['replans'], 're-plan')}."
    elif hit := int(faults["jobs_hit"].sum()):
        wasted = float(faults["wasted_cpu_seconds"].sum())
        share = wasted and summary["wasted_share"] * wasted / summary["wasted_cpu_seconds"]
        is_one = (faults["jobs_hit"] > 0).sum() == 1
        jobs = _count(hit, "job") if is_one else f"jobs {hit:,} times"
        yield (
            f"That hit {jobs}, and wasted {_cpu_hours(wasted)}, or {show_share(share)} of all work."
        )
        if summary["mean_recovery"] is not None:
            took = show_time(summary["mean_recovery"])
            yield f"Recovery took {took}{'' if is_one else ' on average'}."
        if never := summary["unrecovered_faults"]:
            yield f"{_count(never, 'fault')} hit jobs that never ran again."
    else:
        yield "No job was hit, though jobs may have been delayed."
    if lost := [f"{n:,} {s}" for s in ("stranded", "failed") if (n := summary["states"].get(s))]:
        yield f"Jobs lost: {' and '.join(lost)}."


def outages_tables(run: StoredRun) -> list[ReportTable]:
    """Return the list of outages, if there were any. Of many, it has the costliest."""
    if run.faults.is_empty():
        return []
    shown = costliest_first(run.faults).head(ROWS_SHOWN).sort("start", maintain_order=True)
    lengths = (shown["end"] - shown["start"]).to_list()
    columns = [
        ReportColumn("Where", "text", shown.select(_PLACE).to_series().to_list()),
        ReportColumn("Fault", "text", shown["kind"].to_list()),
        ReportColumn("Began at", "time", shown["start"].to_list()),
        ReportColumn("Lasted", "time", lengths),
    ]
    caption, which = ["A fault that never ends lasts until the end of the run."], "longest"
    if shown["jobs_hit"].count():
        hours, which = (shown["wasted_cpu_seconds"] / 3600).to_list(), "costliest"
        columns += [
            ReportColumn("Jobs hit", "count", shown["jobs_hit"].to_list()),
            ReportColumn("Wasted", "number", hours, "CPU-h"),
            ReportColumn("Recovery", "time", shown["recovery"].to_list()),
        ]
        caption.append(
            "Recovery is the time from its start until all the jobs that it hit had started again. "
            "There is none if it hit no job, or if one never ran again."
        )
    if len(shown) < len(run.faults):
        caption.append(
            f"These are the {len(shown)} {which} of {len(run.faults):,}; faults.csv has all."
        )
    return [ReportTable("Outages", " ".join(caption), columns)]


def _places(places: list[str]) -> str:
    names = list(dict.fromkeys(places))
    more = len(names) - PLACES_NAMED
    return ", ".join(names[:PLACES_NAMED]) + f" and {more:,} more" * (more > 0)


def _cpu_hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} CPU-hours" if seconds >= 360 else f"{seconds:,.0f} CPU-seconds"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
