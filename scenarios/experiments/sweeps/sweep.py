"""Plans the runs of a sweep, and does those that an earlier attempt has not saved.

Every variant runs under every seed, or in every *window*, which is a span of the logs. All variants
are checked before the first run starts. Each run is saved as soon as it ends, and a run that fails
does not stop the others.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from peergrid.scenarios.actors import on_ray
from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.results.folder import SWEEP_FILES, check_writable
from peergrid.scenarios.running import Options, prepare, without_sharing
from peergrid.scenarios.setup.jobs import has_data
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.setup.spans import NOT_MEASURED
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario
from .trial import Trial, TrialPaths, run_trial
from .variants import Variant, check_runs
from .windows import cut_windows

SEEDS = 3
MOST_WINDOWS = 1000
_NO_RECOVERY = (
    "runs that an older release saved have no mean_recovery, so its means leave them out: "
    "use a new --out to do them again"
)
_NOT_WATCHED = "are not watched, so a resumed sweep reuses runs after they change"
_NOTHING_WATCHED = f'files that your code reads {_NOT_WATCHED}: name them in watch = ["FILE"]'
_OTHERS_NOT_WATCHED = f"files that your code reads, other than those in watch, {_NOT_WATCHED}"


@dataclass
class SweepRun:
    """One planned run. Once it is done, it has either a `trial` or an `error`."""

    variant: Variant
    scenario: Scenario  # This is the variant's scenario, with the run's seed or window.
    options: Options
    path: Path | None  # The run is saved here, if the sweep has a folder.
    trial: Trial | None = None
    error: str | None = None
    window: int | None = None  # Windows are numbered from 1.
    whole: "SweepRun | None" = None  # A window is checked against this run of all the windows.


def seeds_from(first: int, seeds: int | None, windows: int | None) -> range:
    """Check the numbers of seeds and windows that the user gave, and return the seeds."""
    if seeds and windows:
        raise InputError("--windows takes the place of --seeds: give only one of them")
    if windows and windows > MOST_WINDOWS:
        raise InputError(f"--windows {windows}: that is over the limit of {MOST_WINDOWS:,} windows")
    check_runs(seeds or SEEDS, f"--seeds {seeds}")
    return range(first, first + (seeds or SEEDS))


def _sites_label(variant: Variant) -> tuple[tuple[str, str], ...]:
    """The variant's label, without the keys that mean nothing to a site that runs alone."""
    of_sharing = ("grid", "topology", "network", "engine", "actors")
    return tuple(item for item in variant.label.items() if item[0].split(".")[0] not in of_sharing)


class Sweep:
    """All the runs of a sweep.

    `runs` has the runs that the user asked for. `wholes` has each variant's run through all the
    windows, if there are windows. `checks` has extra runs under `local`, which serve only to
    compare the simulated waits with those that the logs recorded.
    """

    def __init__(
        self, variants: Sequence[Variant], seeds: Sequence[int], out: Path | None, windows: int = 0
    ) -> None:
        """Check every variant, plan the runs, and load those that `out` already holds."""
        repeats, unit = (windows, "windows") if windows else (len(seeds), "seeds")
        check_runs(len(variants) * repeats, f"{len(variants):,} variants in {repeats:,} {unit}")
        if out:
            check_writable(out, SWEEP_FILES)
        self._read, self._paths = cache(read_log), TrialPaths(out) if out else None
        self.notices: list[str] = []
        self.doubts: list[str] = []
        self.moves_data = False
        self.runs: list[SweepRun] = []
        self.wholes: list[SweepRun] = []
        self.checks: list[SweepRun] = []
        if windows:
            self._plan_windows(variants, windows)
            return
        self._check(variants)
        for seed in seeds:
            self.runs += [self._plan_run(v, revise(v.scenario, {"seed": seed})) for v in variants]

    def _plan_windows(self, variants: Sequence[Variant], count: int) -> None:
        cut = cut_windows([variant.scenario for variant in variants], count, self._read)
        pairs = list(zip(variants, cut.wholes, strict=True))
        self._check([replace(variant, scenario=whole) for variant, whole in pairs])
        self.notices = [n for n in self.notices if not n.endswith(NOT_MEASURED)] + cut.notices
        self.wholes = [
            self._plan_run(variant, whole, Options("inline")) for variant, whole in pairs
        ]
        for window, scenarios in cut.windows.items():
            for whole, scenario in zip(self.wholes, scenarios, strict=True):
                run = self._plan_run(whole.variant, scenario)
                self.runs.append(replace(run, window=window, whole=whole))

    def _check(self, variants: Sequence[Variant]) -> None:
        """Set up each variant once, to raise its errors and to collect its notices and doubts."""
        notices, with_logs = Counter[str](), []
        for variant in variants:
            setup = prepare(variant.scenario, variant.options, self._read)
            if "wait" in setup.jobs.columns and setup.jobs["wait"].count():
                protocol = setup.grid.protocol
                shares = protocol.shares_jobs and len(setup.grid.sites) > 1
                with_logs.append((variant, shares or protocol.pools_machines))
            notices.update(setup.diagnostics.notices)
            if self._paths and any(code.digest for code in setup.grid.code.values()):
                has_list = setup.scenario.watch is not None
                notices[_OTHERS_NOT_WATCHED if has_list else _NOTHING_WATCHED] += 1
            if setup.grid.protocol.shares_jobs:
                self.doubts += [
                    doubt for doubt in setup.diagnostics.doubts if doubt not in self.doubts
                ]
            self.moves_data |= has_data(setup.jobs)
        for notice, count in notices.items():
            where = f"in {count} of {len(variants)} variants, " if count < len(variants) else ""
            self.notices.append(where + notice)
        self._plan_checks(with_logs)

    def _plan_checks(self, with_logs: Sequence[tuple[Variant, bool]]) -> None:
        """Add the runs under `local` that are needed to compare the sites with their logs.

        A log's waits can only be compared with those of a site that runs alone. `with_logs` has
        each variant that has recorded waits, and whether it shares jobs. A variant that shares jobs
        gets an extra run, unless another variant already runs the same sites alone.
        """
        checked = {_sites_label(variant) for variant, shares in with_logs if not shares}
        for variant, _ in with_logs:
            if (label := _sites_label(variant)) not in checked:
                checked.add(label)
                alone = without_sharing(variant.scenario)
                self.checks.append(
                    self._plan_run(Variant(dict(label), alone, Options("inline")), alone)
                )

    def _plan_run(
        self, variant: Variant, scenario: Scenario, options: Options | None = None
    ) -> SweepRun:
        """Plan one run, with its result if that is already saved."""
        options = options or variant.options
        path = self._paths.of(scenario, options) if self._paths else None
        trial = Trial.read(path) if path else None
        if trial and "mean_recovery" not in trial.summary:
            trial = trial.with_newer_figures()
            if scenario.fault and _NO_RECOVERY not in self.notices:
                self.notices.append(_NO_RECOVERY)
        return SweepRun(variant, scenario, options, path, trial)

    @property
    def all_runs(self) -> list[SweepRun]:
        """Every run, with the longest first, so that none is left to run alone at the end."""
        return self.wholes + self.checks + self.runs

    @property
    def done(self) -> int:
        """How many runs have ended, with a result or an error."""
        return sum(bool(run.trial or run.error) for run in self.all_runs)

    def finish(self, address: str | None, progress: Callable[[int], None]) -> None:
        """Do the remaining runs as Ray tasks. Ray is not started if none remains."""
        progress(self.done)
        if self.done == len(self.all_runs):
            return
        with on_ray(address):
            from peergrid.peers.ray.tasks import map_tasks

            remaining = sum(run.trial is None for run in self.all_runs)
            for run, value in map_tasks(run_trial, self._calls(), remaining):
                if isinstance(value, Trial):
                    run.trial = value
                    try:
                        if run.path:
                            value.save(run.path)
                    except OSError as error:
                        raise RunError(f"cannot write {run.path}: {error}") from None
                else:
                    run.error = str(value) or type(value).__name__
                progress(self.done)

    def _calls(self) -> Iterator[tuple[SweepRun, tuple[Setup, Options]]]:
        """Yield each remaining run with its task's arguments.

        The arguments include the workload, so the nodes of a Ray cluster need no copy of the logs.
        """
        for run in self.all_runs:
            if run.trial is None:
                try:
                    yield run, (prepare(run.scenario, run.options, self._read), run.options)
                except InputError as error:
                    # The variant itself passed its check, so only this one run fails.
                    run.error = str(error)
