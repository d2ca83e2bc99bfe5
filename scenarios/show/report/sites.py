"""The table of sites, with the figures that the terminal prints."""

from peergrid.scenarios.results.stored import StoredRun
from .answer import Waits
from .table import ReportColumn, ReportTable


def sites_table(run: StoredRun, waits: Waits) -> ReportTable:
    rows = waits.rows
    sites = [run.summary["sites"][row.name] for row in rows]
    columns = [
        ReportColumn("Site", "text", [row.name for row in rows]),
        ReportColumn("CPUs", "count", [site["cpus"] for site in sites]),
        ReportColumn("Jobs", "count", [site["jobs"] for site in sites]),
    ]
    if waits.has_recorded:
        columns.append(ReportColumn("Wait in the log", "time", [row.recorded for row in rows]))
    if waits.is_compared:
        columns += [
            ReportColumn("Wait alone", "time", [row.alone for row in rows]),
            ReportColumn("Wait shared", "time", [row.wait for row in rows]),
            ReportColumn("Change", "change", [row.change for row in rows]),
            ReportColumn("95% within, alone", "time", [row.tail_alone for row in rows]),
            ReportColumn("95% within, shared", "time", [row.tail for row in rows]),
        ]
    else:
        columns += [
            ReportColumn("Mean wait", "time", [row.wait for row in rows]),
            ReportColumn("95% within", "time", [row.tail for row in rows]),
        ]
    columns.append(ReportColumn("Used", "share", [site["utilization"] for site in sites]))
    for way in ("lent", "borrowed"):
        hours = [site[f"{way}_cpu_seconds"] / 3600 for site in sites]
        columns.append(ReportColumn(way.capitalize(), "count", hours, "CPU-h"))
    caption = []
    if waits.is_compared:
        caption.append(
            f"Waits are means over the {waits.jobs:,} jobs that ran both ways. "
            "Alone is the same jobs simulated under local."
        )
    if len(rows) < (total := len(run.summary["sites"])):
        caption.append(
            f"These are the {len(rows)} busiest of {total:,} sites; summary.json has all."
        )
    return ReportTable("Sites", " ".join(caption), columns)
