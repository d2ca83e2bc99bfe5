"""What failed and what it cost: some sentences for the first screen, and the list of outages."""

from collections.abc import Iterator

import polars as pl

from peergrid.policies.model.units import show_share, show_time
from peergrid.scenarios.errors import some
from peergrid.scenarios.results.stored import StoredRun
from .table import ReportColumn, ReportTable

ROWS_SHOWN, KINDS_NAMED, PLACES_NAMED = 20, 3, 3
_NOUNS = {
    "nodes": "node outage",
    "jobs": "job fault",
    "loss": "message fault",
    "disk": "disk fault",
    "clock": "clock fault",
    "cut": "link cut",
    "cancel": "cancellation",
    "leave": "absence",
}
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
    named = [_kind_at(kind, count, places) for kind, count, places in kinds[:KINDS_NAMED]]
    if others := [kind for kind, *_ in kinds[KINDS_NAMED:]]:
        named.append(f"{sum(count for _, count, _ in kinds[KINDS_NAMED:]):,} more ({some(others)})")
    there = "There was" if len(faults) == 1 else "There were"
    if len(kinds) > 1:
        there += f" {len(faults):,} faults:"
    return " ".join([f"{there} {'; '.join(named)}.", *_costs(run)])


def _kind_at(kind: str, count: int, places: list[str]) -> str:
    """Return words such as "2 kills at a and b"."""
    faults = _count(count, _NOUNS.get(kind, kind))
    return f"{faults} {'from' if kind == 'cut' else 'at'} {_places(places, kind)}"


def _costs(run: StoredRun) -> Iterator[str]:
    summary, faults = run.summary, run.faults
    if not faults["jobs_hit"].count():  # An older result has only the totals of the run.
        hours = _cpu_hours(summary["wasted_cpu_seconds"])
        yield f"The run wasted {hours}, with {_count(summary['replans'], 're-plan')}."
    elif hit := int(faults["jobs_hit"].sum()):
        wasted = float(faults["wasted_cpu_seconds"].sum())
        share = wasted and summary["wasted_share"] * wasted / summary["wasted_cpu_seconds"]
        is_one = (faults["jobs_hit"] > 0).sum() == 1
        # Several faults may hit the same job, so their sum is not a count of different jobs.
        jobs = _count(hit, "job") + ("" if is_one else " (counting a job once for each fault)")
        yield (
            f"{'It' if len(faults) == 1 else 'They'} hit {jobs}, and wasted {_cpu_hours(wasted)}, "
            f"or {'under 0.1%' if 0 < share < 0.001 else show_share(share)} of all work."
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


def _places(places: list[str], kind: str) -> str:
    names = list(dict.fromkeys(places))
    if (more := len(names) - PLACES_NAMED) > 1:
        names[PLACES_NAMED:] = [f"{more:,} other {'links' if kind == 'cut' else 'sites'}"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _cpu_hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} CPU-hours" if seconds >= 360 else f"{seconds:,.0f} CPU-seconds"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
