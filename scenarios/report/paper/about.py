"""The text beside a paper's figures, which says where they come from and how far to trust them."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from peergrid.scenarios.report.page.writing import ReportContent
from .labels import one_line

# These keys of sweep.json hold the reasons not to trust a sweep.
_CAUTIONS = ("doubts", "fit", "losses", "idle", "unsettled")
_UNRECORDED_SWEEP = "The command is not recorded. sweep.json has the scenario of each run."


def about_paper(
    content: ReportContent, summaries: Sequence[Mapping[str, Any]], notices: Sequence[str]
) -> str:
    """Return the text. It has no date, so that the same result always gives the same text."""
    runs, trust = [summary["run"] for summary in summaries], content.values.get("trust") or {}
    versions = (", ".join(map(" ".join, run["versions"].items())) for run in runs)
    inputs = [
        f"{one['sha256'] or 'unknown'}  {one['file']}"
        for run in runs
        for one in run.get("inputs", ())
    ]
    is_recorded = bool(runs) and all("inputs" in run for run in runs)
    if "runs" in content.values or "repeat" in content.values:
        repeat = content.values.get("repeat", _UNRECORDED_SWEEP)
    else:
        repeat = runs[0].get("repeat", "peergrid run scenario.resolved.toml")
    cautions = [line for key in _CAUTIONS for line in content.values.get(key, ())]
    captions = (f"{one.title}: {one.caption}" for one in content.figures if one.caption)
    tables = (f"{one.title}: {one.caption}" for one in content.tables if one.caption)
    sections = {
        "Result": [content.values["title"]],
        "Trust": [trust.get("headline"), *trust.get("causes", ()), *cautions],
        "Gain": [content.values.get("gain_range"), *content.values.get("gain_notes", ())],
        "Made with": versions,
        "Drawn with": [f"{name} {version(name)}" for name in ("peergrid", "vl-convert-python")],
        "Inputs (SHA-256)": inputs or ["no files" if is_recorded else "not recorded"],
        "To repeat it, in the result's folder": [repeat],
        "Notes": [*content.values["notes"], *notices],
        "Captions": [*captions, *tables],
    }
    return "\n".join(filter(None, map(_section, sections, sections.values())))


def _section(heading: str, lines: Iterable[str | None]) -> str:
    body = "".join(f"  {one_line(line)}\n" for line in dict.fromkeys(lines) if line)
    return body and f"{heading}:\n{body}"
