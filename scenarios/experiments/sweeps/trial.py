"""One run of a sweep, and the file in which it is kept so that an interrupted sweep can resume.

The file's name is a digest of everything that decides the run's result, so a run is reused only if
nothing that matters has changed. A change to what goes into that digest stops every saved sweep
from resuming.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.readers.files import read_bytes
from peergrid.scenarios.readers.hardware.formats import read_hardware
from peergrid.scenarios.results.folder import SWEEP_FORMAT
from peergrid.scenarios.results.summary import wait_percentiles
from peergrid.scenarios.running import Options, execute, require_clean_audit
from peergrid.scenarios.setup.own_code import own_code
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.loading import Document, as_document
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile
from .windows import submit_times

FOLDER = "sweep-runs"
# Sweeps were saved before the scheduler had these keys. See `_document`.
_NEWER_KEYS = ("depth", "bid_depth", "backfill_interval", "reserve_whole_nodes")


@dataclass(frozen=True)
class Trial:
    """What a sweep keeps of one run: its summary, and the times of its measured jobs.

    `workload` is a digest of those jobs, so two runs of the same jobs can be compared job by job.
    `jobs` has a row for each job, in order, with its `submit`, `wait` and `response`. The wait and
    the response are null for a job that did not run.
    """

    summary: dict[str, Any]
    workload: str
    jobs: pl.DataFrame

    @property
    def homes(self) -> pl.Series:
        """The number of each job's home site. Jobs are stored site by site."""
        counts = [site["jobs"] for site in self.summary["sites"].values()]
        return pl.Series(np.repeat(np.arange(len(counts)), counts))

    def with_newer_figures(self) -> "Trial":
        """Add the figures that a run saved by an older release lacks.

        Percentiles follow from the saved waits. What faults cost was not saved, and is left empty.
        """
        waits = self.jobs.select(**wait_percentiles(pl.col("wait"))).row(0, named=True)
        recovery = {"mean_recovery": None, "unrecovered_faults": None}
        return replace(self, summary=self.summary | waits | recovery)

    def save(self, path: Path) -> None:
        """Write a draft and rename it, so that an interruption leaves no half-written file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        about = json.dumps({"summary": self.summary, "workload": self.workload})
        draft = path.with_suffix(".draft")
        self.jobs.write_parquet(draft, metadata={"peergrid": about})
        draft.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Trial | None":
        """Read a saved run, or return None if the file is missing or damaged."""
        try:
            with path.open("rb") as file:
                about = json.loads(pl.read_parquet_metadata(file)["peergrid"])
            return cls(about["summary"], about["workload"], pl.read_parquet(path, glob=False))
        except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError):
            return None


def run_trial(setup: Setup, options: Options) -> Trial:
    """Do one run and audit it. This function is a Ray task."""
    result = execute(setup, options)
    require_clean_audit(result)
    identity = (
        setup.jobs.filter(IS_MEASURED)
        .select("home", "submit", "cpus", "runtime")
        .to_numpy(order="c")
    )
    times = result._times().filter(setup.jobs.select(IS_MEASURED).to_series())
    jobs = times.select("wait", "response", submit=submit_times(setup))
    return Trial(result.summary, hashlib.sha256(identity.tobytes()).hexdigest(), jobs)


class TrialPaths:
    """Names the file of each run in a sweep's folder."""

    def __init__(self, out: Path) -> None:
        self._folder = out / FOLDER
        self._digest = cache(lambda file: hashlib.sha256(read_bytes(file)).hexdigest())
        self._version = version("peergrid")

    def of(self, scenario: Scenario, options: Options) -> Path:
        """Return a run's path, named by a digest of its scenario, input files and engine."""
        logs = (site.workload for site in scenario.site if isinstance(site.workload, LogFile))
        files = [file for own in logs for file in own.files]
        files += [site.agreement for site in scenario.site if site.agreement]
        files += [own.file for site in scenario.site for own in site.series_files.values()]
        files += [fault.trace_file for fault in scenario.fault if fault.trace_file]
        files += scenario.watch or ()
        contents = [self._digest(file) for file in (*files, scenario.topology.file) if file]
        contents += [code.digest for code in own_code(scenario).values()]
        contents += [
            repr(read_hardware(site.hardware, site=site.name))
            for site in scenario.site
            if site.hardware
        ]
        how = (options.engine, options.actors, options.time_scale)
        key = json.dumps([SWEEP_FORMAT, self._version, _document(scenario), contents, how])
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.parquet"


def _document(scenario: Scenario) -> Document:
    """Return the scenario as a document, leaving out each of `_NEWER_KEYS` that it does not set.

    The digest is then the same as before those keys existed, so runs saved then are still found.
    """
    document = as_document(scenario)
    for key in set(_NEWER_KEYS) - scenario.scheduler.model_fields_set:
        document["scheduler"].pop(key, None)
    return document
