"""Audits the history of a run, and derives its tables and its summary from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.outcome import Outcome
from peergrid.peers.simulation.checks import stated_checks
from peergrid.peers.simulation.windows import MOST_SITES_CHECKED
from peergrid.policies.scheduler.rules import DepthLimit
from peergrid.scenarios.errors import some
from peergrid.scenarios.setup.meters import coverage_notices
from peergrid.scenarios.setup.setup import Setup
from .audit import Violation, audit
from .faults import faults_table
from .history import History
from .metrics import metrics_summary, metrics_table
from .packed import Packed
from .recorder import Recorder
from .roles import with_holders_named
from .shares import delivered_shares, over_the_run
from .stranding import with_stranded
from .summary import summarize
from .tables import Tables
from .workflows import workflows_table

_EFFECTS_OF_LIMITS = {
    DepthLimit.BID_DEPTH: "bids went by their work alone, or not all were put up for bids again",
}


@dataclass
class Findings:
    """All that a result holds of one run, before any comparison with another run."""

    # This is None if actors summed the run up. The history is then among `files`.
    history: History | None
    # Actors pack the tables, since a caller that only saves the result has no use for them.
    tables: Tables | Packed[Tables]
    faults: pl.DataFrame
    shares: pl.DataFrame | None
    metrics: pl.DataFrame | None
    workflows: pl.DataFrame | None
    summary: dict[str, Any]
    kills: int
    takeovers: int
    returns: int
    # These are the contents of the result's files that actors have already made, by name.
    files: dict[str, bytes] = field(default_factory=dict)

    def add_violations(self, violations: Sequence[Violation]) -> None:
        self.summary["violations"][:0] = map(str, violations)


def closed_history(
    setup: Setup, recorder: Recorder, outcome: Outcome
) -> tuple[Setup, History, Outcome]:
    """Return a simulation's history, in which every job has an outcome.

    The set-up that is returned names the sites that faults of roles struck, and the outcome has
    the notices on those faults.
    """
    history = recorder.history(outcome.end)
    setup, notices = with_holders_named(setup, history)
    outcome = replace(outcome, notices=outcome.notices + notices + _check_notices(setup, outcome))
    return setup, with_stranded(setup.plan, history), outcome


def audited_findings(setup: Setup, history: History, outcome: Outcome) -> Findings:
    violations = audit(history)
    findings = sum_up(setup, history, Tables.of(setup, history), outcome)
    findings.add_violations(violations)
    return findings


def sum_up(setup: Setup, history: History, tables: Tables, outcome: Outcome) -> Findings:
    """Derive the other tables and the summary. The caller must add the audit's violations."""
    faults = faults_table(setup, history, tables)
    workflows = workflows_table(setup, tables)
    summary = summarize(setup, history, tables, faults, workflows, outcome.traffic)
    if (shares := delivered_shares(setup, history, tables)) is not None:
        summary["shares"] = over_the_run(shares)
    notices = setup.diagnostics.notices + outcome.notices + _overdue_notices(history)
    notices += _limit_notices(history, setup.plan.grid.names)
    if (metrics := metrics_table(setup, history, notices)) is not None:
        summary |= metrics_summary(setup, metrics)
    summary["violations"] = list(outcome.breaches)
    summary["notices"] = notices + [n for n in _series_notices(setup, tables) if n not in notices]
    kills = len(history.select(r.Killed)) - len(history.select(r.Halted))
    moves = len(history.select(r.TakenOver)), len(history.select(r.Returned))
    return Findings(history, tables, faults, shares, metrics, workflows, summary, kills, *moves)


def _check_notices(setup: Setup, outcome: Outcome) -> list[str]:
    """Return a notice if the protocol has checks of its own that the run did not call."""
    skipped = [name for name in stated_checks(setup.plan.grid) if name not in outcome.checked]
    if not skipped:
        return []
    return [
        f"this run did not check the protocol's {' and '.join(skipped)}. `peergrid chaos` does, "
        f"and so does `peergrid run --engine inline` with up to {MOST_SITES_CHECKED} sites"
    ]


def _overdue_notices(history: History) -> list[str]:
    """Return a notice of any jobs for which the protocol found no site in time."""
    if not (jobs := history.select(r.Overdue)["job"].unique().sort().to_list()):
        return []
    return [
        f"{len(jobs):,} jobs had no site within the protocol's patience, and were placed as by "
        f"sender: {some(history.job_names.gather(jobs))}"
    ]


def _limit_notices(history: History, names: Sequence[str]) -> Iterator[str]:
    """Yield a notice for each limit on the depth of a scheduler's search that the run reached."""
    reached = history.select(r.LimitReached, peer="peer", limit="limit")
    for limit, effect in _EFFECTS_OF_LIMITS.items():
        if peers := reached.filter(limit=limit.value)["peer"].unique().sort().to_list():
            where = some([names[peer] for peer in peers])
            yield (
                f"more jobs waited at {where} than scheduler.{limit.name.lower()}, so {effect}. "
                "A larger value is more exact, and slower"
            )


def _series_notices(setup: Setup, tables: Tables) -> list[str]:
    """Return a notice for each time series of carbon or price that does not cover the run.

    Set-up has already checked each series against the jobs' own times. The check is repeated here
    because waiting makes a run longer.
    """
    if tables.pieces is None or tables.pieces.is_empty():
        return []
    since = setup.jobs.select(pl.min("submit")).item()
    return coverage_notices(setup.grid, since, tables.pieces.select(pl.max("end")).item())
