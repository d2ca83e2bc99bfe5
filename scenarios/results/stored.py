"""Reads a run's result folder back, for reports and exports.

Each file is read only when it is first used. A file that is missing or damaged raises InputError.
"""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import read_text
from peergrid.scenarios.setup.waiting.causes import CAUSES
from .folder import BASELINE_FILE, WAITING_FILE, WHATIF_RUNS, WORKLOAD_FILE
from .summary import FORMAT
from .tables import unescape_formulas

_SPAN = {"start": pl.Float64, "end": pl.Float64}


def read_marker(folder: Path, name: str, known_format: int) -> dict[str, Any]:
    """Read the JSON file that marks a folder as a result, and check its format."""
    if not (folder / name).is_file():
        raise InputError(f"{folder}: not the result of a run: it has no {name}")
    try:
        content: dict[str, Any] = json.loads(read_text(folder / name))
        if content["format"] != known_format:
            raise InputError(f"{folder / name}: has format {content['format']}: upgrade peergrid")
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{folder / name}: is damaged: {error}") from None
    return content


def read_stored(path: Path, read: Callable[[Any], pl.DataFrame]) -> pl.DataFrame:
    """Read a table of a result with `read`, and turn any failure into an InputError."""
    try:
        with path.open("rb") as file:
            return read(file)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: is not as peergrid wrote it: {cause}") from None


class StoredRun:
    """The summary and the tables of a result folder. Times are seconds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = read_marker(folder, "summary.json", FORMAT)
        if "after" in self.summary:
            runs = " or ".join(str(folder / name) for name in WHATIF_RUNS)
            raise InputError(f"{folder}: a what-if has two runs: name {runs}")

    @cached_property
    def workload(self) -> pl.DataFrame:
        return read_stored(self.folder / WORKLOAD_FILE, pl.read_parquet)

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """The rows of jobs.csv, with two columns that the file may lack.

        `queued` is the time from which a job's wait counts. `recorded_wait` is its wait in the log.
        """
        header = read_stored(self.folder / "jobs.csv", partial(pl.read_csv, n_rows=0)).columns
        stated = [column for column in ("eligible", "recorded_wait") if column in header]
        times = dict.fromkeys(["submit", "start", "finish", "returned", *stated], pl.Float64)
        jobs = self._csv("jobs.csv", ["job", "home", "site", "state"], times)
        if len(jobs) != len(self.workload) or (
            (jobs["submit"] - self.workload["submit"]).abs().gt(1e-3).any()
        ):
            raise InputError(f"{self.folder / 'jobs.csv'}: its rows have been removed or sorted")
        # Older results have the log's waits only in their workload.
        logged = self.workload.select(column_or("wait", None).cast(pl.Float64)).to_series()
        return jobs.with_columns(
            job=self.workload["id"],
            home=self.workload["home"],
            queued="eligible" if "eligible" in stated else "submit",
            recorded_wait="recorded_wait" if "recorded_wait" in stated else logged,
        )

    @cached_property
    def allocations(self) -> pl.DataFrame:
        numbers = {"nodes": pl.Float64, "cpus": pl.Int64, **_SPAN}
        return self._csv("allocations.csv", ["job", "home", "site", "outcome"], numbers)

    @cached_property
    def baseline(self) -> pl.DataFrame | None:
        path = self.folder / BASELINE_FILE
        return read_stored(path, pl.read_parquet) if path.exists() else None

    @cached_property
    def faults(self) -> pl.DataFrame:
        """The rows of faults.csv. Columns that the file lacks are null, as in older results."""
        path, texts, numbers = self.folder / "faults.csv", ["kind", "site", "other_end"], _SPAN
        numbers = numbers | dict.fromkeys(
            ["jobs_hit", "wasted_cpu_seconds", "recovery"], pl.Float64
        )
        none = pl.DataFrame(schema={**dict.fromkeys(texts, pl.String), **numbers})
        if not path.exists():
            return none
        header = read_stored(path, partial(pl.read_csv, n_rows=0)).columns
        stated = {name: kind for name, kind in numbers.items() if name in (*header, *_SPAN)}
        rows = self._csv(path.name, texts if "other_end" in header else texts[:2], stated)
        return pl.concat([none, rows], how="diagonal")

    @cached_property
    def shares(self) -> pl.DataFrame:
        numbers = {"promised": pl.Float64, "delivered": pl.Float64, **_SPAN}
        return self._csv_if_any("shares.csv", ["site", "resource", "account"], numbers)

    @cached_property
    def metrics(self) -> pl.DataFrame:
        numbers = {"time": pl.Float64, "value": pl.Float64}
        return self._csv_if_any("metrics.csv", ["site", "metric", "kind"], numbers)

    @cached_property
    def waiting(self) -> pl.DataFrame:
        numbers = dict.fromkeys(["jobs", "recorded_wait", *CAUSES], pl.Float64)
        return self._csv_if_any(WAITING_FILE, ["by", "home", "name"], numbers)

    @cached_property
    def workflows(self) -> pl.DataFrame:
        numbers = dict.fromkeys(["arrival", "makespan", "critical_path", "ratio"], pl.Float64)
        measured = {"is_measured": pl.Boolean} if "unmeasured_jobs" in self.summary else {}
        return self._csv_if_any("workflows.csv", ["home", "name", "state"], numbers | measured)

    def _csv_if_any(self, name: str, texts: list[str], numbers: Mapping[str, Any]) -> pl.DataFrame:
        if (self.folder / name).exists():
            return self._csv(name, texts, numbers)
        return pl.DataFrame(schema={**dict.fromkeys(texts, pl.String), **numbers})

    def _csv(self, name: str, texts: list[str], numbers: Mapping[str, Any]) -> pl.DataFrame:
        def read(file: Any) -> pl.DataFrame:
            columns = [*texts, *numbers]
            return pl.read_csv(file, columns=columns, schema_overrides=numbers, infer_schema=False)

        return read_stored(self.folder / name, read).with_columns(map(unescape_formulas, texts))
