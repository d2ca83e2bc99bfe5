"""What a calibration gives its user: the findings in words, and the fitted scenario.

Every figure is from the unseen part of the log, which the search did not use. The fitted scenario
is the user's own with the fitted settings added. Its paths are rewritten to start from the folder
in which it is saved.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from peergrid.policies.model.units import show_duration, show_share, show_time
from peergrid.scenarios.errors import printable
from peergrid.scenarios.results.trust import GOOD, POOR, ROUGH, factor
from peergrid.scenarios.setup.drafting import as_seen_from
from peergrid.scenarios.spec import own
from peergrid.scenarios.spec.folders import with_folders_opened
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario
from .calibration import Calibration, Judgement
from .subject import HOLDS, describe, with_keys

HEADINGS = ("unseen part", "mean wait", "median", "90th percentile", "jobs that ran", "verdict")
_FIGURES = ("wait", "median", "p90")
_VERDICTS = (GOOD, ROUGH, POOR)
# A fit counts as better than another only if its mean wait is this many times closer to the log's.
_NOTICEABLE = 1.1
_LENGTHS = re.compile(r'lengths = \[\n((?: +"[\w.]+",\n)+) *\]')

_HEAD = """\
# Written by peergrid calibrate. These settings are a fit and not a discovery: others may fit as
# well, and the real ones may differ. Each site was tuned to its jobs before calibrated_until.
"""


def method(fitted: Calibration) -> str:
    """Say how the settings were chosen, and what was too costly to try."""
    given_up = f" ({fitted.given_up} given up, for long queues)" if fitted.given_up else ""
    text = (
        f"Chosen by {fitted.trials} trials{given_up} on jobs from before "
        f"{show_duration(fitted.until)}, and judged on the later ones."
    )
    if HOLDS in fitted.keys:
        text += (
            " The holds stand for waiting that the log shows and no setting explains, which more "
            "nodes would not shorten."
        )
    if fitted.too_costly:
        text += (
            f" This log's queue is too long to try every kind of {', '.join(fitted.too_costly)}: "
            "more --trials allow more."
        )
    return text


def rows(fitted: Calibration) -> list[list[str]]:
    """The table under `HEADINGS`: the recorded waits, and the simulated ones before and after."""
    fits = {"before": fitted.before, "after": fitted.after}
    table = [[label, *_cells(fit)] for label, fit in fits.items()]
    known = [fit for fit in fits.values() if fit]
    if not known:
        return table
    fullest = max(known, key=lambda fit: fit["jobs"])
    recorded = (show_time(fullest[f"recorded_{figure}"]) for figure in _FIGURES)
    return [["recorded", *recorded, f"{fullest['jobs']:,}", ""], *table]


def conclusion(fitted: Calibration) -> str:
    """Say whether calibration helped, and whether the fit can be trusted."""
    before, after = fitted.before, fitted.after
    if after is None:
        return (
            "Calibration did not help: on the unseen part the queue grew too long to simulate, "
            "so there is no verdict. Do not rely on these settings."
        )
    doubt = ""
    if after["verdict"] == POOR:
        doubt = " The fit is poor, so gains at this site cannot be trusted."
    if not fitted.keys and after["verdict"] == GOOD:
        return "Calibration was not needed: the settings fit as they were."
    if not fitted.keys:
        return f"Calibration did not help: no change fitted the whole first part better.{doubt}"
    if before is None:
        return f"The settings as they were made too long a queue to simulate and compare.{doubt}"
    if _is_better(after, before):
        if after["verdict"] == ROUGH:
            return "Calibration helped, but the fit is only rough."
        return f"Calibration {'came closer' if doubt else 'helped'}.{doubt}"
    how = "worse than" if _is_better(before, after) else "no better than"
    return f"Calibration did not help: the unseen part fits {how} before.{doubt}"


def _cells(fit: Judgement | None) -> list[str]:
    if fit is None:
        return ["-", "-", "-", "-", "given up"]
    waits = (show_time(fit[f"simulated_{figure}"]) for figure in _FIGURES)
    return [*waits, show_share(1 - fit["left_out_share"]), fit["verdict"]]


def _is_better(one: Judgement, other: Judgement) -> bool:
    """Whether one fit is better than the other.

    The verdict decides first. Between equal verdicts the mean wait decides, unless `one` ran
    noticeably fewer jobs, since leaving jobs out can make a mean look better.
    """
    if one["verdict"] != other["verdict"]:
        return _VERDICTS.index(one["verdict"]) < _VERDICTS.index(other["verdict"])
    if not (one["jobs"] and other["jobs"]) or one["jobs"] < 0.99 * other["jobs"]:
        return bool(one["jobs"] > other["jobs"])
    return factor(one, "wait") * _NOTICEABLE < factor(other, "wait")


def fitted_scenario(scenario: Scenario, calibrations: Sequence[Calibration], folder: Path) -> str:
    """The text of the scenario with the fitted settings, for a file in this folder."""
    for fitted in calibrations:
        scenario = with_keys(scenario, fitted.site, fitted.keys)
        scenario = revise(scenario, {f"site.{fitted.site}.calibrated_until": fitted.until})
    given = with_folders_opened(scenario._as_given)
    document = _moved(given, scenario.model_dump(by_alias=True), folder)
    lines = (printable(f"#   {fitted.site}: {describe(fitted.keys)}\n") for fitted in calibrations)
    # tomli_w gives each length of a hold a line of its own, which would bury the other settings.
    text = _LENGTHS.sub(
        lambda found: f"lengths = [{' '.join(found[1].split())[:-1]}]", tomli_w.dumps(document)
    )
    return f"{_HEAD}{''.join(lines)}\n{text}"


def _moved(given: Any, checked: Any, folder: Path, key: str = "") -> Any:
    """Rewrite the paths in what the user gave, so that they start from the folder.

    `checked` is the same part of the validated scenario, whose types show which values are paths.
    """
    if isinstance(checked, Path):
        return as_seen_from(folder, checked)
    if key in own.GROUPS and (code := own.file_and_name(checked)):
        return f"{as_seen_from(folder, code[0])}:{code[1]}"
    if isinstance(checked, list) and isinstance(given, list):
        return [_moved(*pair, folder) for pair in zip(given, checked, strict=False)]
    if isinstance(checked, dict) and isinstance(given, dict):
        return {k: _moved(value, checked.get(k), folder, k) for k, value in given.items()}
    # The user may give a single path in place of a list of paths, or of a workload's table.
    if isinstance(checked, list) and checked and isinstance(checked[0], Path):
        return as_seen_from(folder, checked[0])
    if key == "workload" and isinstance(given, str | Path):
        return as_seen_from(folder, checked["file"])
    return given
