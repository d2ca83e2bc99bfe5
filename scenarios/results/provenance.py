"""What a result was made from, how to make it again, and whether its inputs are still the same."""

import hashlib
import platform
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.schema import Scenario
from .folder import SCENARIO_FILE
from .input_files import input_files
from .stored import StoredRun

REPEAT_FOLDER = "repeated"
_LIBRARIES = ("peergrid", "ray", "numpy", "networkx", "polars", "simpleeval")


class DigestedFile(TypedDict):
    kind: str  # scenario, workload, hardware, topology, agreement, series, code or watch
    file: str
    sha256: str | None  # None if it cannot be read


def digest_inputs(scenario: Scenario) -> list[DigestedFile]:
    """Every file that the scenario reads, with the digest that sha256sum gives."""
    return [
        {"kind": kind, "file": str(file), "sha256": _sha256(file)}
        for file, kind in input_files(scenario).items()
    ]


def provenance(setup: Setup, engine: str, seconds: float) -> dict[str, Any]:
    """The keys `versions`, `inputs` and `repeat` of a run that has taken `seconds` until now."""
    if engine == "live":  # its jobs came from no file, and no command brings them back
        series = (
            [one for one in digest_inputs(setup.scenario) if one["kind"] == "series"]
            if setup.grid.has_meters
            else []
        )
        return {"versions": dict(_versions()), "inputs": series, "repeat": None}
    began = time.time() - seconds
    inputs = digest_inputs(setup.scenario)
    for one in inputs:
        # A file that was saved during the run is not the one that was read.
        if one["sha256"] and began < Path(one["file"]).stat().st_mtime <= time.time():
            one["sha256"] = None
    words = ["peergrid", "run", SCENARIO_FILE, "--engine", engine]
    if engine == "realtime":
        words += ["--actors", str(len(setup.plan.groups))]
        words += ["--time-scale", str(setup.plan.time_scale)]
    repeat = shlex.join([*words, "--out", REPEAT_FOLDER])
    return {"versions": dict(_versions()), "inputs": inputs, "repeat": repeat}


def changes_since_result(scenario: Scenario) -> list[str]:
    """Notices, if the scenario is that of a result which other inputs or versions made."""
    source = Path(scenario.source)
    if source.name != SCENARIO_FILE:
        return []
    try:
        run = StoredRun(source.parent).summary.get("run", {})
    except InputError:  # the file may have been copied away from its result
        return []
    notices = []
    if changed := changed_inputs(run, scenario):
        notices.append(f"these inputs have changed since the result was made: {some(changed)}")
    if others := [
        f"{name} {was} (now {_versions()[name]})"
        for name, was in run.get("versions", {}).items()
        if _versions().get(name, was) != was
    ]:
        notices.append(f"the result was made with other versions: {', '.join(others)}")
    return notices


def changed_inputs(run: Mapping[str, Any], scenario: Scenario) -> list[str]:
    """`run` is that key of a summary. The first scenario file no longer bears on the result."""
    if not run.get("inputs"):
        return []
    then, now = (
        {one["file"]: one["sha256"] for one in inputs if one["kind"] != "scenario"}
        for inputs in (run["inputs"], digest_inputs(scenario))
    )
    return [file for file in then | now if then.get(file) != now.get(file)]


def _sha256(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():  # reading a pipe might never end
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@cache
def _versions() -> Mapping[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
