"""Makes the tables of a sweep's report.

They show each variant's means, the differences between pairs of variants, and the windows of a log
whose warm-up was too short to rebuild the queue.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from peergrid.scenarios.results.energy import ENERGY_FIGURES
from peergrid.scenarios.results.intervals import Estimate
from peergrid.scenarios.results.rivals import (
    ALWAYS_AHEAD,
    COVERAGE,
    LOSES_FEWER,
    LOSES_MORE,
    LOSSES,
    LOST,
    METRIC,
    RESPONSE,
    WAIT,
    WAIT_CHANGE,
    WHOLE_WAIT,
    WINDOW_WAIT,
    Rivals,
    about_intervals,
    losses,
)
from .table import ReportColumn, ReportTable, ShownAs

_MEANS: dict[str, tuple[str, ShownAs]] = {
    LOST: ("jobs lost", "share"),
    "ran_share": ("jobs that ran", "share"),
    WAIT: ("wait", "time"),
    RESPONSE: ("response", "time"),
    "nawt": ("NAWT", "number"),
    "nart": ("NART", "number"),
    "worse_off_share": ("jobs worse off", "share"),
    "migrated_job_share": ("moved", "share"),
}
_WINDOWS: dict[str, tuple[str, ShownAs]] = {
    "window": ("window", "count"),
    "from": ("from", "time"),
    "jobs": ("jobs", "count"),
    WINDOW_WAIT: ("wait in its own run", "time"),
    WHOLE_WAIT: ("wait in the whole run", "time"),
}
ABOUT_RATIOS = {
    "nawt": "NAWT, the normalized average wait time, is the mean wait divided by that under the "
    "policy local. Below 1 is better.",
    "nart": "NART, the normalized average response time, is the mean response divided by that "
    "under the policy local.",
}
NUMBERS = (*_MEANS, *_WINDOWS, WAIT_CHANGE, *LOSSES)


def further_columns(about: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Return the columns that only some sweeps have, as {table's title: {column: heading}}."""
    energy = {key: f"{name} ({unit})" for key, (name, unit) in ENERGY_FIGURES.items()}
    units = about.get("metric_units", {}).items()
    metrics = {METRIC + name: f"{name} ({unit})" if unit else name for name, unit in units}
    return {"Energy": energy, "Metrics": metrics}


def sweep_tables(about: dict[str, Any], rivals: Rivals) -> list[ReportTable]:
    if rivals.keys == ["variant"]:
        columns = zip(*about["table"], strict=True)
        findings = [ReportColumn(heading, "text", cells) for heading, *cells in columns]
        caption = " ".join([*losses(rivals), about_intervals(rivals)])
        return [ReportTable("Findings", caption, findings)]
    return [
        _means(rivals),
        *([_pairs(rivals)] if rivals.choice else []),
        *_further(about, rivals),
        *([_unsettled(rivals)] if any(map(_is_unsettled, rivals.rows)) else []),
    ]


def _means(rivals: Rivals) -> ReportTable:
    figures = [
        _estimates(*how, [rivals.mean(variant, key) for variant in rivals.variants])
        for key, how in _MEANS.items()
        if rivals.shows(key)
    ]
    columns = [*_labels(rivals, list(rivals.variants)), *figures]
    ratios = [words for key, words in ABOUT_RATIOS.items() if rivals.shows(key)]
    return ReportTable("Variants", " ".join([about_intervals(rivals), COVERAGE, *ratios]), columns)


def _further(about: dict[str, Any], rivals: Rivals) -> Iterator[ReportTable]:
    for title, headings in further_columns(about).items():
        if figures := [
            _estimates(name, "number", [rivals.mean(variant, key) for variant in rivals.variants])
            for key, name in headings.items()
            if rivals.has(key)
        ]:
            columns = [*_labels(rivals, list(rivals.variants)), *figures]
            yield ReportTable(title, about_intervals(rivals), columns)


def _pairs(rivals: Rivals) -> ReportTable:
    pairs = rivals.pairs()
    lost = _estimates("change in jobs lost", "share", [pair.lost_change for pair in pairs])
    # A shorter wait is not coloured as a gain where it comes with more lost jobs.
    is_mixed = any(pair.verdict in (LOSES_MORE, LOSES_FEWER) for pair in pairs)
    columns = [
        *_labels(rivals, [list(pair.variant.values()) for pair in pairs]),
        ReportColumn("against", "text", [pair.against for pair in pairs]),
        *([lost] if any(lost.values) else []),
        _estimates(
            "change in wait", "time" if is_mixed else "change", [pair.change for pair in pairs]
        ),
        ReportColumn("verdict", "text", [pair.verdict for pair in pairs]),
    ]
    caption = (
        f"Taken within each {rivals.repeat}, then averaged. "
        "A change is clear if its 95% interval leaves out zero, "
        f"or if it has the same sign in all of {ALWAYS_AHEAD} or more {rivals.repeat}s."
    )
    return ReportTable("Paired differences", caption, columns)


def _unsettled(rivals: Rivals) -> ReportTable:
    rows = list(filter(_is_unsettled, rivals.rows))
    columns = [
        *_labels(rivals, [[row[key] for key in rivals.keys] for row in rows]),
        *(ReportColumn(*how, [row[key] for row in rows]) for key, how in _WINDOWS.items()),
    ]
    caption = "Their warm-up did not bring back the queue that the same jobs meet in the whole run."
    return ReportTable("Windows that are not settled", caption, columns)


def _is_unsettled(row: dict[str, Any]) -> bool:
    return str(row.get("is_settled")).lower() == "false"


def _labels(rivals: Rivals, variants: Sequence[Sequence[str]]) -> list[ReportColumn]:
    return [
        ReportColumn(key, "text", [variant[place] for variant in variants])
        for place, key in enumerate(rivals.keys)
    ]


def _estimates(name: str, shown_as: ShownAs, estimates: Sequence[Estimate]) -> ReportColumn:
    intervals = [estimate.interval for estimate in estimates]
    means = [estimate.mean for estimate in estimates]
    return ReportColumn(name, shown_as, means, intervals=intervals if any(intervals) else ())
