"""Runs every variant under every seed, or takes the run from an earlier try."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.read.spec.loading import revise
from peergrid.scenarios.read.spec.schema import Scenario
from peergrid.scenarios.read.workloads.readers import read_log
from peergrid.scenarios.results.folder import SWEEP_FILES, check_writable
from peergrid.scenarios.run.running import Options, on_ray, prepare
from peergrid.scenarios.setup.jobs import has_data
from peergrid.scenarios.setup.setup import Setup
from .trial import Trial, TrialPaths, run_trial
from .variants import Variant


@dataclass
class SweepRun:
    variant: Variant
    scenario: Scenario  # with the run's seed
    path: Path
    trial: Trial | None = None
    error: str | None = None


class Sweep:
    def __init__(self, variants: Sequence[Variant], seeds: Sequence[int], out: Path) -> None:
        """Checks every variant, and finds the runs that are done already."""
        check_writable(out, SWEEP_FILES)
        self._read = cache(read_log)
        notices, self.moves_data = Counter[str](), False
        for variant in variants:
            setup = prepare(variant.scenario, variant.options, self._read)
            notices.update(setup.intake.notices)
            self.moves_data |= has_data(setup.jobs)
        self.notices = [
            notice
            if count >= len(variants)
            else f"in {count} of {len(variants)} variants, {notice}"
            for notice, count in notices.items()
        ]
        paths = TrialPaths(out)
        self.runs = []
        for seed in seeds:
            for variant in variants:
                scenario = revise(variant.scenario, {"seed": seed})
                path = paths.of(scenario, variant.options)
                self.runs.append(SweepRun(variant, scenario, path, Trial.read(path)))

    @property
    def done(self) -> int:
        return sum(bool(run.trial or run.error) for run in self.runs)

    def finish(self, address: str | None, progress: Callable[[int], None]) -> None:
        progress(self.done)
        if self.done == len(self.runs):
            return
        with on_ray(address):
            from peergrid.peers.engines.tasks import map_tasks

            for run, value in map_tasks(run_trial, self._calls()):
                if isinstance(value, Trial):
                    run.trial = value
                    try:
                        value.save(run.path)
                    except OSError as error:
                        raise RunError(f"cannot write {run.path}: {error}") from None
                else:
                    run.error = str(value) or type(value).__name__
                progress(self.done)

    def _calls(self) -> Iterator[tuple[SweepRun, tuple[Setup, Options]]]:
        """The workload travels with each task, so nodes need no copy of it."""
        for run in self.runs:
            if run.trial is None:
                options = run.variant.options
                try:
                    yield run, (prepare(run.scenario, options, self._read), options)
                except InputError as error:  # of this seed alone
                    run.error = str(error)
