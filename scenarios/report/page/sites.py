"""The report's table of sites, which has the figures that the terminal prints."""

from peergrid.scenarios.results.stored import StoredRun
from .answer import Waits
from .encodings import busiest
from .table import ReportColumn, ReportTable, ShownAs

ROWS_SHOWN = 100


def sites_table(run: StoredRun, waits: Waits) -> ReportTable:
    names, sites = busiest(run, ROWS_SHOWN), run.summary["sites"]
    means, caption = [waits.sites[name] for name in names], []

    def stated(heading: str, shown_as: ShownAs, key: str) -> list[ReportColumn]:
        values = [sites[name].get(key) for name in names]
        is_known = any(value is not None for value in values)
        return [ReportColumn(heading, shown_as, values)] if is_known else []

    columns = [
        ReportColumn("Site", "text", names),
        *stated("CPUs", "count", "cpus"),
        *stated("GPUs", "count", "gpus"),
        *stated("Jobs", "count", "jobs"),
        *stated("Wait in the log", "time", "recorded_wait"),
    ]
    if waits.is_compared:
        caption.append(
            "Waits are means over the jobs that were submitted at the site and ran. "
            "Alone is the same workload simulated under local."
        )
        paired = [waits.paired[name] for name in names]
        changes = [site.change for site in paired]
        is_same_jobs = not (waits.only_shared or waits.only_alone)
        columns += [
            ReportColumn("Wait alone", "time", [site.alone for site in means]),
            *stated("Wait shared", "time", "mean_wait"),
            *([ReportColumn("Change", "change", changes)] if is_same_jobs else []),
            ReportColumn("95% within, alone", "time", [site.tail_alone for site in means]),
            ReportColumn("95% within, shared", "time", [site.tail for site in means]),
        ]
        if not is_same_jobs:
            # The two waits above are of different jobs, so the change is not their difference. It
            # stands beside the two waits that it does compare.
            caption.append("The same jobs are those that ran both ways.")
            columns += [
                ReportColumn("Same jobs alone", "time", [site.alone for site in paired]),
                ReportColumn("Same jobs shared", "time", [site.wait for site in paired]),
                ReportColumn("Change, same jobs", "change", changes),
            ]
    else:
        columns += stated("Mean wait", "time", "mean_wait")
        columns.append(ReportColumn("95% within", "time", [site.tail for site in means]))
    columns += stated("Used", "share", "utilization")
    columns += stated("GPUs used", "share", "gpu_utilization")
    for of in ("cpu", "gpu"):
        for way in ("lent", "borrowed"):
            hours = [sites[name].get(f"{way}_{of}_seconds", 0) / 3600 for name in names]
            if of == "cpu" or any(site.get("lent_gpu_seconds") for site in sites.values()):
                columns.append(ReportColumn(way.capitalize(), "count", hours, f"{of.upper()}-h"))
    if len(names) < len(sites):
        caption.append(
            f"These are the {len(names)} busiest of {len(sites):,} sites; summary.json has all."
        )
    return ReportTable("Sites", " ".join(caption), columns)
