"""What a finished sweep tells its user: a table of means, a conclusion, and warnings.

The warnings are what a reader must know before trusting the figures: a poor fit to the logs, lost
jobs, sites without jobs, and windows that are not settled. A *window* is a span of the logs that is
run on its own, and it is *settled* if its warm-up was long enough. The command and `peergrid.sweep`
both show this one summary, and sweep.json stores it for the report.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from peergrid.policies.model.units import show_time
from peergrid.scenarios.display import Line, Part, Table
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.experiments.studies.study import Figures, Study
from peergrid.scenarios.results.folder import SWEEP_FILES, check_writable
from peergrid.scenarios.results.idle_sites import sites_without_jobs
from peergrid.scenarios.results.rivals import (
    COVERAGE,
    LOST,
    RESPONSE,
    WAIT,
    WHOLE_WAIT,
    Rivals,
    about_intervals,
    findings,
    losses,
    name_of,
)
from peergrid.scenarios.results.trust import GOOD, POOR, ROUGH, UNKNOWN
from peergrid.scenarios.setup.own_code import code_in_memory
from peergrid.scenarios.spec.loading import short_source
from .comparison import TOLERANCE, compare, settledness, write_sweep
from .sweep import Sweep, SweepRun
from .trial import FOLDER

FAILURES_NAMED = 10
PLAIN_MODEL = (
    "These differences are those of the plain model. The logs' holds, limits and outages can make "
    "the real ones much smaller or larger: peergrid whatif gives a range that allows for them."
)
# The columns of sweep.csv that the table of means can show, each with its heading and its unit.
_SHOWN = {
    LOST: ("jobs lost", "%"),
    "ran_share": ("jobs that ran", "%"),
    WAIT: ("wait (s)", ""),
    "p95_wait": ("p95 wait (s)", ""),
    RESPONSE: ("response (s)", ""),
    "mean_workflow_makespan": ("workflow makespan (s)", ""),
    "nawt": ("NAWT", ""),
    "nart": ("NART", ""),
    "migrated_job_share": ("moved", "%"),
    "mean_recovery": ("recovery (s)", ""),
    "energy_kwh": ("energy (kWh)", ""),
    "carbon_kg": ("carbon (kg)", ""),
}

VARIANTS_NAMED = 6


class SweepSummary:
    """The findings of a finished sweep. A study's own table replaces the table of means."""

    def __init__(self, sweep: Sweep, study: Study | None = None) -> None:
        # The sweep itself is not kept, since it holds the logs and cannot be pickled.
        self._runs, self._all_runs, self._is_study = sweep.runs, sweep.all_runs, bool(study)
        self._notices, self._moves_data = sweep.notices, sweep.moves_data
        # The user may change a class, or what it refers to, before the sweep is saved.
        self._code = [code_in_memory(run.scenario) for run in sweep.runs]
        self.source = sweep.runs[0].scenario.source
        self.rows = compare(sweep.runs)
        self.rivals = Rivals(self.rows, list(sweep.runs[0].variant.label))
        if study:
            figures = Figures(self.rows, self.rivals.keys)
            self.table = Table(study.headings, study.findings(figures), study.labels)
            self._curves = list(study.curves(figures))
            self._remarks = list(study.remarks(figures))
        else:
            self.table, self._curves, self._remarks = _means(self.rivals), [], []
        self.verdict, self.trust = fit_to_logs(sweep)
        if self.verdict != UNKNOWN and len(self.rivals.variants) > 1:
            self.trust.append(PLAIN_MODEL)
        # A study leaves sites without jobs on purpose.
        self.idle = [] if study else idle_sites(sweep)
        self.losses = losses(self.rivals)
        self.doubts, self.unsettled = doubts_about(sweep), unsettled_windows(sweep)
        self.answer = [*findings(self.rivals), *self._remarks, about_intervals(self.rivals)]

    def overview(self) -> Iterator[Part]:
        """Yield the warnings, the tables and the answer, for the terminal or a notebook's cell."""
        for warning in (*self.doubts, *self.trust, *self.losses, *self.idle, *self.unsettled):
            yield Line(warning, is_bold=True)
        yield self.table
        yield from _pairs(self.rivals)
        yield from (Line(line) for line in self.answer if line not in self.losses)
        if not self._is_study:
            yield Line(COVERAGE)

    def save(self, out: Path, title: str | None = None, repeat: str | None = None) -> None:
        """Write sweep.csv and sweep.json. `repeat` is the command that does the sweep again."""
        headings, cells, labels = self.table
        title = title or f"Sweep of {short_source(self.source)}"
        about: dict[str, object] = {
            "title": title,
            "table": [headings, *cells],
            "labels": labels,
            "notices": self._notices,
            "moves_data": self._moves_data,
            "losses": self.losses,
            "answer": self.answer,
            "verdict": self.verdict,
            "fit": self.trust,
            "idle": self.idle,
            "doubts": self.doubts,
            "unsettled": self.unsettled,
            "pairs": [pair.as_json() for pair in self.rivals.pairs()],
        }
        if self._curves:
            about["curves"] = [asdict(curves) for curves in self._curves]
        if self._remarks:
            about["remarks"] = self._remarks
        if repeat:
            about["repeat"] = repeat
        check_writable(out, SWEEP_FILES)
        runs = [_saved_in(out, run, number) for number, run in enumerate(self._runs, 1)]
        write_sweep(out, runs, self._code, self.rows, about)

    def require_no_failure(self) -> None:
        """Raise `RunError` if any run failed, naming the first few."""
        runs = self._all_runs
        if failed := [run for run in runs if run.error]:
            lines = (
                f"{dict(run.variant.label)}, {_which(run)}: {run.error}"
                for run in failed[:FAILURES_NAMED]
            )
            raise RunError(f"{len(failed)} of {len(runs)} runs failed:\n  " + "\n  ".join(lines))


def _saved_in(out: Path, run: SweepRun, number: int) -> SweepRun:
    """Return the run with its file in `out`, and write that file if the sweep did not.

    A run of a sweep that had no folder is named by its number, so that no later sweep reuses it.
    Its inputs may have changed since it ran, and a digest of them now would be wrong.
    """
    path = out / FOLDER / (run.path.name if run.path else f"run-{number}.parquet")
    if run.trial and not (run.path and path.exists()):
        try:
            run.trial.save(path)
        except OSError as error:
            raise RunError(f"cannot write {path}: {error}") from None
    return replace(run, path=path)


def _which(run: SweepRun) -> str:
    return f"window {run.window}" if run.window else f"seed {run.scenario.seed}"


def _means(rivals: Rivals) -> Table:
    shown = {key: how for key, how in _SHOWN.items() if rivals.shows(key)}
    cells = [
        [*variant, *(rivals.mean(variant, key).show(unit) for key, (_, unit) in shown.items())]
        for variant in rivals.variants
    ]
    headings = [*rivals.keys, *(heading for heading, _ in shown.values())]
    return Table(headings, cells, len(rivals.keys))


def _pairs(rivals: Rivals) -> Iterator[Table]:
    """Yield a table of how each variant's mean wait differs from that of its rival, if any."""
    pairs = rivals.pairs()
    if not pairs:
        return
    shows_losses = any(pair.lost_change.mean for pair in pairs)
    rows = []
    for pair in pairs:
        row = [*pair.variant.values(), pair.against, pair.verdict]
        if shows_losses:
            row.append(pair.lost_change.show("%"))
        rows.append([*row, pair.change.show()])
    labels = [*rivals.keys, "against", "verdict"]
    lost = ["change in jobs lost"] if shows_losses else []
    yield Table([*labels, *lost, "change in wait (s)"], rows, len(labels))


def doubts_about(sweep: Sweep) -> list[str]:
    """The reasons not to trust a gain: a poor fit to the logs, and doubts about the inputs."""
    doubts = tuple(f"The gain cannot be trusted: {doubt}." for doubt in sweep.doubts)
    endings = tuple(f"cannot be trusted: {doubt}." for doubt in sweep.doubts)
    fits = [fit for fit in _fits(sweep, POOR) if not fit.endswith(endings)]
    return [*_first(fits, "have a poor fit"), *doubts]


def fit_to_logs(sweep: Sweep) -> tuple[str, list[str]]:
    """The worst verdict on any run's fit to the logs, and the lines that explain it.

    A poor verdict comes without lines, because `doubts_about` explains it.
    """
    for verdict in (POOR, ROUGH, GOOD, UNKNOWN):
        if lines := list(_fits(sweep, verdict)):
            return verdict, [] if verdict == POOR else _first(lines, "are like them")
    return UNKNOWN, []


def idle_sites(sweep: Sweep) -> list[str]:
    """Lines that name the sites which have no jobs of their own."""
    runs = sweep.wholes or sweep.runs
    lines = dict.fromkeys(sites_without_jobs(run.trial.summary) for run in runs if run.trial)
    return _first(list(filter(None, lines)), "have sites without jobs")


def unsettled_windows(sweep: Sweep) -> list[str]:
    """Lines that name the windows which are not settled, and say what follows from that."""
    lines = _first(list(_unsettled(sweep)), "have windows that are not settled")
    mended = (
        "A window that is not settled takes its waits, responses and lost jobs from the whole run. "
        "Its other figures depend on where it starts: lengthen workload.warm_up."
    )
    return [*lines, mended] if lines else []


def _fits(sweep: Sweep, verdict: str) -> Iterator[str]:
    """Yield each distinct headline of the runs whose fit to the logs has this verdict.

    A line names its variant unless all the variants fit alike. With windows, the fit is taken from
    the run through all the windows.
    """
    runs = [*(sweep.wholes or sweep.runs), *sweep.checks]
    trusts = [(run, run.trial.summary.get("trust")) for run in runs if run.trial]
    verdicts = {trust["verdict"] for _, trust in trusts if trust} - {UNKNOWN}
    headlines: dict[str, str] = {}
    for run, trust in trusts:
        if trust and trust["verdict"] == verdict and trust["headline"]:
            headlines.setdefault(name_of(dict(run.variant.label)), trust["headline"])
    is_alike = verdicts <= {verdict} and len(set(headlines.values())) == 1
    for headline in dict.fromkeys(headlines.values()):
        name = next(name for name, own in headlines.items() if own == headline)
        yield headline if is_alike or not name else f"With {name}: {headline}"


def _unsettled(sweep: Sweep) -> Iterator[str]:
    """Yield a line for each variant that has unsettled windows, with the worst as an example."""
    for whole in sweep.wholes:
        name = name_of(dict(whole.variant.label))
        opening = f"With {name}, " if name else "Here "
        if not whole.trial:
            yield f"{opening}no window is known to be settled, as the whole run failed."
            continue
        waits = {}
        for run in sweep.runs:
            if run.whole is whole and run.trial:
                columns = settledness(run)
                if not columns["is_settled"]:
                    waits[run.window] = run.trial.summary["mean_wait"], columns[WHOLE_WAIT]
        if not waits:
            continue
        worst = max(waits, key=lambda at: abs((waits[at][0] or 0) - (waits[at][1] or 0)))
        own, in_whole = map(show_time, waits[worst])
        numbers = ", ".join(map(str, waits))
        which = f"windows {numbers} are" if len(waits) > 1 else f"window {numbers} is"
        yield (
            f"{opening}{which} not settled (over {TOLERANCE:.0%} off): "
            f"the jobs of window {worst} wait {own} in its own run, "
            f"but {in_whole} in the whole run, "
            f"whose mean wait is {show_time(whole.trial.summary['mean_wait'])}."
        )


def _first(lines: Sequence[str], what: str) -> list[str]:
    """Keep the first few lines, and replace the rest by one line: N more variants `what`."""
    more = len(lines) - VARIANTS_NAMED
    if more <= 0:
        return list(lines)
    return [*lines[:VARIANTS_NAMED], f"{more:,} more variants {what}."]
