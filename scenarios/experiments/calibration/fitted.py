"""The user's scenario with what was fitted, as a file that runs from where it is saved."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from peergrid.scenarios.errors import printable
from peergrid.scenarios.setup.drafting import as_seen_from, inline_toml
from peergrid.scenarios.setup.scheduler_keys import Keys
from peergrid.scenarios.spec import own
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario
from .calibration import Calibration
from .settings import NODES_DOWN, with_keys

_HEAD = """\
# Written by peergrid calibrate. These settings are a fit and not a discovery: others may fit as
# well, and the real ones may differ. Each site was tuned to its jobs before calibrated_until.
"""


def fitted_scenario(scenario: Scenario, calibrations: Sequence[Calibration], folder: Path) -> str:
    for fitted in calibrations:
        scenario = with_keys(scenario, fitted.site, fitted.keys)
        scenario = revise(scenario, {f"site.{fitted.site}.calibrated_until": fitted.until})
    document = _moved(scenario._as_given, scenario.model_dump(by_alias=True), folder)
    lines = (printable(f"#   {fitted.site}: {describe(fitted.keys)}\n") for fitted in calibrations)
    return f"{_HEAD}{''.join(lines)}\n{tomli_w.dumps(document)}"


def describe(keys: Keys) -> str:
    parts = (
        f"{value:,} of its nodes down" if key == NODES_DOWN else f"{key} = {inline_toml(value)}"
        for key, value in keys.items()
    )
    return ", ".join(parts) or "no change"


def _moved(given: Any, checked: Any, folder: Path, key: str = "") -> Any:
    """What was given, with files named from the folder. Its checked form tells which are files."""
    if isinstance(checked, Path):
        return as_seen_from(folder, checked)
    if key in own.GROUPS and (code := own.file_and_name(checked)):
        return f"{as_seen_from(folder, code[0])}:{code[1]}"
    if isinstance(checked, list) and isinstance(given, list):
        return [_moved(*pair, folder) for pair in zip(given, checked, strict=False)]
    if isinstance(checked, dict) and isinstance(given, dict):
        return {k: _moved(value, checked.get(k), folder, k) for k, value in given.items()}
    # One file may be given in place of a list of them, or of a workload's table.
    if isinstance(checked, list) and checked and isinstance(checked[0], Path):
        return as_seen_from(folder, checked[0])
    if key == "workload" and isinstance(given, str | Path):
        return as_seen_from(folder, checked["file"])
    return given
