"""Has the actors of a large run audit it, sum it up and make its large files, side by side.

The calling process would otherwise do all that alone, however many actors had shared the
simulation. Each actor reads the records from Ray's store and makes the history for itself, so the
steps do not wait for each other. The steps are those that a run in one process takes, so the bytes
are the same.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from peergrid.peers.outcome import Outcome
from peergrid.peers.plan import Plan
from peergrid.scenarios.results import history as history_file
from peergrid.scenarios.results.audit import Violation, audit
from peergrid.scenarios.results.findings import Findings, closed_history, sum_up
from peergrid.scenarios.results.history import History
from peergrid.scenarios.results.packed import Packed
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.results.tables import Tables
from peergrid.scenarios.setup.actor_memory import actors_that_fit
from peergrid.scenarios.setup.setup import Setup
from peergrid.topology.split import split
from .actors import Actors
from .result import write_job_tables

# With fewer jobs, the steps take less time than an actor needs to import them.
FEWEST_JOBS = 100_000
# The actors, Ray's store and the calling process each hold a copy of the tables. That takes about
# this much memory for each job, and may fill half of the machine.
BYTES_PER_JOB = 7_000


@dataclass
class _StoppedRun:
    setup: Setup
    history: History
    outcome: Outcome

    @cached_property
    def tables(self) -> Tables:
        return Tables.of(self.setup, self.history)


Files = dict[str, bytes]
Step = Callable[[_StoppedRun], Any]


def is_worth_sharing_out(plan: Plan) -> bool:
    # The caller needs the records itself to show them, or to learn whom the faults of roles struck.
    if plan.is_watched or plan.role_faults:
        return False
    jobs = len(plan.runtimes)
    fits = actors_that_fit(jobs * BYTES_PER_JOB) >= 2
    return len(plan.groups) > 1 and jobs >= FEWEST_JOBS and fits


class SharedRecorder:
    """Takes a run's compressed records in place of a `Recorder`, and keeps them for the actors."""

    def __init__(self, setup: Setup, actors: Actors) -> None:
        self._setup, self._actors = setup, actors
        self._batches: list[bytes] = []
        self._shared_setup: object = None

    def __call__(self, compressed: bytes) -> None:
        # Once records arrive the actors are busy, so none of them waits while the set-up is packed.
        self._shared_setup = self._shared_setup or self._actors.pool.share(Packed(self._setup))
        if compressed:
            self._batches.append(compressed)

    def findings(self, outcome: Outcome) -> Findings:
        """Return the audited findings of the simulation, which has stopped."""
        # The last two steps weigh less, since an actor that takes both makes the tables only once.
        weights: dict[Step, int] = {_audit: 2, _history: 2, _findings: 1}
        if self._actors.will_save:
            weights[_job_tables] = 1
        steps, parts = list(weights), split(list(weights.values()), len(outcome.actors))
        run = self._shared_setup, self._actors.pool.share(self._batches), outcome
        calls = [(_take_steps, ([steps[at] for at in part], *run)) for part in parts]
        values = self._actors.map(calls)
        violations, history, findings, *job_tables = chain.from_iterable(values)
        assert isinstance(findings, Findings)
        findings.add_violations(violations)
        for files in (history, *job_tables):
            findings.files |= files
        return findings


def _take_steps(
    steps: Sequence[Step], packed: Packed[Setup], batches: Iterable[bytes], outcome: Outcome
) -> list[Any]:
    recorder = Recorder(setup := packed.unpack())
    for compressed in batches:
        recorder(zlib.decompress(compressed))
    run = _StoppedRun(*closed_history(setup, recorder, outcome))
    return [step(run) for step in steps]


def _audit(run: _StoppedRun) -> list[Violation]:
    return audit(run.history)


def _history(run: _StoppedRun) -> Files:
    return _written(lambda folder: run.history.write(folder / history_file.FILE))


def _findings(run: _StoppedRun) -> Findings:
    findings = sum_up(run.setup, run.history, run.tables, run.outcome)
    return replace(findings, history=None, tables=Packed(run.tables))


def _job_tables(run: _StoppedRun) -> Files:
    return _written(lambda folder: write_job_tables(run.setup, run.tables, folder))


def _written(write: Callable[[Path], None]) -> Files:
    """Return the files that a function writes, since an actor may not share the caller's disk."""
    with TemporaryDirectory(prefix="peergrid-") as folder:
        write(Path(folder))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
