"""Makes a failing scenario small, for as long as it fails in the same way.

It takes out halves, then quarters, and so on, of each kind of part, until nothing more can go.
Nothing is random. Each try is saved and read back, so the files that a user gets are those judged.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.log import Log, Reading
from peergrid.scenarios.readers.workloads.readers import read_log
from peergrid.scenarios.spec.loading import load
from . import cuts
from .case import Case
from .trial import Verdict, judge
from .watch import OutOfTimeError


@dataclass(frozen=True)
class Shrunk:
    case: Case
    verdict: Verdict
    tries: int = 0
    is_out_of_time: bool = False

    @property
    def size(self) -> str:
        counts = {
            "site": self.verdict.sites,
            "job": self.verdict.jobs,
            "fault": len(cuts.FAULTS.parts(self.case)),
            "setting": len(cuts.SETTINGS.parts(self.case)),
        }
        return ", ".join(f"{count:,} {what}{'s' * (count != 1)}" for what, count in counts.items())


def shrink(
    failed: Verdict,
    seconds: float,
    protocol: type | None = None,
    progress: Callable[[Shrunk], None] = lambda best: None,
) -> Shrunk:
    with TemporaryDirectory() as folder:
        shrinker = _Shrinker(failed, Path(folder), time.monotonic() + seconds, protocol, progress)
        try:
            shrinker.run()
        except OutOfTimeError:
            return replace(shrinker.best, is_out_of_time=True)
        return shrinker.best


class _Shrinker:
    def __init__(
        self,
        failed: Verdict,
        folder: Path,
        give_up: float,
        protocol: type | None,
        progress: Callable[[Shrunk], None],
    ) -> None:
        self.best = Shrunk(Case.of(failed.scenario), failed)
        self._kind, self._folder, self._give_up = failed.kinds[0], folder, give_up
        self._protocol, self._progress = protocol, progress
        self._is_strict = failed.is_strict
        self._refused: set[int] = set()
        self._logs = lru_cache(100)(lambda path, reading, text: read_log(path, reading))

    def run(self) -> None:
        """The cuts that make later tries cheaper come first."""
        before = None
        self._progress(self.best)
        while self.best.case != before:
            before = self.best.case
            for cut in (cuts.FAULTS, cuts.SITES, cuts.WORKLOADS):
                self._apply(cut)
            if not self.best.case.jobs:
                self._try(self.best.case.with_jobs_listed(self.best.verdict.scenario, self._read))
            for cut in (cuts.JOBS, cuts.SITES, cuts.SETTINGS, cuts.COLUMNS, cuts.FRACTIONS):
                self._apply(cut)
            for cut in (cuts.NODES, cuts.WIDTHS):
                self._apply(cut)

    def _apply(self, cut: cuts.Cut) -> None:
        """From the last part backward, so that a success does not move those still to try."""
        size = len(parts := cut.parts(self.best.case))
        while size:
            for start in reversed(range(0, len(parts), size)):
                chunk = parts[start : start + size]
                if chunk and self._try(cut.without(self.best.case, chunk)):
                    parts = cut.parts(self.best.case)
            size = 0 if size == 1 else (min(size, len(parts)) + 1) // 2

    def _try(self, case: Case) -> bool:
        """A case that is no valid scenario is refused like one that passes."""
        if (mark := hash(repr(case))) in self._refused:
            return False
        self.best = replace(self.best, tries=self.best.tries + 1)
        with suppress(InputError):
            scenario = load(case.save(self._folder))
            verdict = judge(scenario, self._protocol, self._read, self._give_up, self._is_strict)
            if self._kind in verdict.kinds:
                self.best = replace(self.best, case=case, verdict=verdict)
        self._progress(self.best)
        if self.best.case is not case:
            self._refused.add(mark)
        return self.best.case is case

    def _read(self, path: Path, reading: Reading) -> Log:
        """Tries write their job tables over each other's."""
        return self._logs(path, reading, path.read_bytes() if path.parent == self._folder else None)
