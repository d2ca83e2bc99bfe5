"""What a finished sweep comes to, for the command and for Python alike."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from peergrid.scenarios.errors import RunError
from peergrid.scenarios.experiments.studies.study import Figures, Study
from peergrid.scenarios.results.ranking import about_intervals, findings, losses
from peergrid.scenarios.results.rivals import LOST, RESPONSE, WAIT, Rivals
from peergrid.scenarios.spec.loading import short_source
from .cautions import doubts_about, fit_to_logs, idle_sites, unsettled_windows
from .comparison import compare, write_sweep
from .sweep import Sweep, SweepRun

Findings = tuple[Sequence[str], Sequence[Sequence[str]], int]  # headings, rows, columns of text
FAILURES_NAMED = 10
_SHOWN = {
    LOST: ("jobs lost", "%"),
    "ran_share": ("jobs that ran", "%"),
    WAIT: ("wait (s)", ""),
    RESPONSE: ("response (s)", ""),
    "nawt": ("NAWT", ""),
    "nart": ("NART", ""),
    "migrated_job_share": ("moved", "%"),
    "energy_kwh": ("energy (kWh)", ""),
    "carbon_kg": ("carbon (kg)", ""),
}


class SweepSummary:
    def __init__(self, sweep: Sweep, study: Study | None = None) -> None:
        """A study has a table of its own, in place of the means."""
        self._sweep = sweep
        self.rows = compare(sweep.runs)
        self.rivals = Rivals(self.rows, list(sweep.runs[0].variant.label))
        if study:
            figures = Figures(self.rows)
            self.table: Findings = study.headings, study.findings(figures), study.labels
            self._curves = list(study.curves(figures))
        else:
            self.table, self._curves = _means(self.rivals), []
        self.verdict, self.trust = fit_to_logs(sweep)
        self.idle = [] if study else idle_sites(sweep)  # A study's are idle by design.
        self.losses = losses(self.rivals)
        self.doubts, self.unsettled = doubts_about(sweep), unsettled_windows(sweep)
        self.answer = [*findings(self.rivals), about_intervals(self.rivals)]

    def save(self, out: Path, title: str | None = None, repeat: str | None = None) -> None:
        """`repeat` is the command that does the sweep again."""
        sweep, (headings, cells, labels) = self._sweep, self.table
        title = title or f"Sweep of {short_source(sweep.runs[0].scenario.source)}"
        about: dict[str, object] = {"title": title, "table": [headings, *cells], "labels": labels}
        about |= {"notices": sweep.notices, "moves_data": sweep.moves_data}
        about |= {"losses": self.losses, "answer": self.answer}
        about |= {"verdict": self.verdict, "fit": self.trust, "idle": self.idle}
        about |= {"doubts": self.doubts, "unsettled": self.unsettled}
        about["pairs"] = [pair.as_json() for pair in self.rivals.pairs()]
        about |= {"curves": list(map(asdict, self._curves))} if self._curves else {}
        about |= {"repeat": repeat} if repeat else {}
        write_sweep(out, sweep.runs, self.rows, about)

    def require_no_failure(self) -> None:
        runs = self._sweep.all_runs
        if failed := [run for run in runs if run.error]:
            lines = (
                f"{dict(run.variant.label)}, {_which(run)}: {run.error}"
                for run in failed[:FAILURES_NAMED]
            )
            raise RunError(f"{len(failed)} of {len(runs)} runs failed:\n  " + "\n  ".join(lines))


def _which(run: SweepRun) -> str:
    return f"window {run.window}" if run.window else f"seed {run.scenario.seed}"


def _means(rivals: Rivals) -> Findings:
    shown = {key: how for key, how in _SHOWN.items() if rivals.shows(key)}
    cells = [
        [*variant, *(rivals.mean(variant, key).show(unit) for key, (_, unit) in shown.items())]
        for variant in rivals.variants
    ]
    return [*rivals.keys, *(heading for heading, _ in shown.values())], cells, len(rivals.keys)
