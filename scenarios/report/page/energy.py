"""The report's table of the energy that each site used, and the carbon that it emitted."""

from peergrid.policies.model.units import show_time
from peergrid.scenarios.results.energy import ENERGY_FIGURES
from peergrid.scenarios.results.stored import StoredRun
from .sites import ROWS_SHOWN
from .table import ReportColumn, ReportTable


def energy_tables(run: StoredRun) -> list[ReportTable]:
    """The table of energy, or none if no site states its watts."""
    summary = run.summary
    if "energy_kwh" not in summary:
        return []
    sites = [(name, site) for name, site in summary["sites"].items() if site["nodes"]]
    rows = [*sites[:ROWS_SHOWN], ("all sites", summary)]
    if "energy_kwh" in summary.get("baseline", {}):
        rows.append(("all, without sharing", summary["baseline"]))
    figures = [
        ReportColumn(name.capitalize(), "number", [row.get(key) for _, row in rows], unit)
        for key, (name, unit) in ENERGY_FIGURES.items()
        if key in summary
    ]
    caption = (
        f"Totals include idle nodes, over {show_time(summary['energy_seconds'])}. "
        "The jobs' part is what they add to idling, which a longer run does not raise."
    )
    if any(site.get(key) is None for _, site in sites for key in ENERGY_FIGURES if key in summary):
        caption += " A site with a dash states no watts or no carbon, and is left out of that sum."
    if len(sites) > ROWS_SHOWN:
        caption += f" These are the first {ROWS_SHOWN} sites; summary.json has all."
    names = ReportColumn("Site", "text", [name for name, _ in rows])
    return [ReportTable("Energy", caption, [names, *figures])]
