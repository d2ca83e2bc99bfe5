"""Gathers a report's content, fills the page's template, and writes it into the result folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.results.folder import REPORT_FILE, SWEEP_FILES, kind_of_result
from peergrid.scenarios.results.gain_words import is_wide, of_sharing
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.summary import is_shared
from peergrid.scenarios.results.waiting_words import why_jobs_waited
from peergrid.scenarios.results.workflow_words import about_workflows
from peergrid.scenarios.setup.jobs import has_data
from . import answer, gantt, sharing, sweep, timelines, trust, whatif
from .energy import energy_tables
from .figure import Figure
from .library import javascript
from .metrics import metric_tables, series_figures
from .outages import about_faults, outages_tables
from .replay import replay
from .sites import sites_table
from .stays import read_stays
from .table import ReportTable
from .waiting import waiting_figure, waiting_tables
from .winners import Winners
from .workflows import makespans_over_time, workflow_tables

FindBaseline = Callable[[StoredRun], pl.DataFrame]
# These figures of a run depend on its comparison with `local`.
COMPARED_FIGURES = ("waits", "fit", "changes", "distribution")


@dataclass(frozen=True)
class ReportContent:
    """All that one report shows: the name of its template, and the values that fill it."""

    template: str
    values: dict[str, Any]
    run: StoredRun | None = None  # It is None for a sweep or a what-if.

    @property
    def figures(self) -> list[Figure]:
        return list(self.values["figures"])

    @property
    def paper_figures(self) -> list[Figure]:
        """The page's figures, and the bare topology, which the page shows only in its replay."""
        bare = [sharing.topology(self.run)] if self.run else []
        return self.figures + [figure for figure in bare if figure.views]

    @property
    def tables(self) -> list[ReportTable]:
        return list(self.values["tables"])


def report_content(folder: Path, find_baseline: FindBaseline | None = None) -> ReportContent:
    """Gather the content of the page for the run, what-if, sweep or study in this folder."""
    if (folder / SWEEP_FILES[-1]).is_file():
        return ReportContent("sweep.html", sweep.content(folder))
    if kind_of_result(folder) == "what-if":
        return ReportContent("whatif.html", whatif.content(folder))
    run = StoredRun(folder)
    return ReportContent("run.html", _run_content(run, find_baseline), run)


def fill_template(name: str, values: dict[str, Any]) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"time": units.show_time, "share": units.show_share, "count": "{:,.0f}".format}
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return pages.get_template(name).render(values, library=javascript())


def write_report(
    folder: Path, find_baseline: FindBaseline | None = None, path: Path | None = None
) -> Path:
    """Write the page as `path`, or else in the result's folder."""
    content = report_content(folder, find_baseline)
    page = fill_template(content.template, content.values)
    path = path or folder / REPORT_FILE
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(page, encoding="utf-8", errors="replace")
        return draft.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None


def _run_content(run: StoredRun, find_baseline: FindBaseline | None) -> dict[str, Any]:
    summary, baseline, notes = run.summary, run.baseline, list(run.summary["notices"])
    lacks_verdict = "trust" not in summary and "wait" in run.workload.columns
    lacks_range = "gain" not in summary and "wait" in run.workload.columns and is_shared(summary)
    lacks_baseline = baseline is None and (is_shared(summary) or lacks_verdict)
    if find_baseline and (lacks_baseline or lacks_range):
        try:
            # Running the sites alone also adds the verdict and the gain to the summary.
            alone = find_baseline(run)
            if baseline is None and is_shared(summary):
                baseline = alone
        except InputError as error:
            lack = "comparison with local" if baseline is None else "range for the gain"
            notes.append(f"There is no {lack}: {error}")
    waits = answer.Waits(run, baseline)
    sites, stays = sites_table(run, waits), read_stays(run)
    winners = None if baseline is None else Winners.by_sharing(run, baseline)
    fits, changes = trust.fit_tables(run), winners.tables() if winners else []
    further = workflow_tables(run) + outages_tables(run) + energy_tables(run) + metric_tables(run)
    reasons = waiting_tables(run)
    figures = (
        waiting_figure(run),
        makespans_over_time(run),
        waits.by_site(),
        trust.fit_by_week(run),
        *([winners.figure()] if winners else []),
        replay(run),
        *timelines.load_over_time(run, stays),
        waits.distribution(),
        gantt.gantt_chart(run, stays),
        sharing.who_sent_to_whom(run),
        sharing.messages(run),
        timelines.shares_over_time(run),
        *series_figures(run),
    )
    return {
        "title": summary["source"],
        "summary": summary,
        "is_shared": is_shared(summary),
        "waits": waits,
        "gain_range": of_sharing(gain) if (gain := summary.get("gain")) and is_wide(gain) else "",
        "gain_notes": summary.get("gain_notes", []),
        "notes": notes,
        "has_data": has_data(run.workload),
        "about_faults": about_faults(run),
        "about_workflows": about_workflows(summary),
        "sites": sites,
        "trust": summary.get("trust", {}),
        "winners": winners,
        "why_jobs_waited": why_jobs_waited(summary),
        "reasons": reasons,
        "fits": fits,
        "changes": changes,
        "further": further,
        "tables": [sites, *further, *fits, *reasons, *changes],
        "figures": [figure for figure in figures if figure.views],
    }
