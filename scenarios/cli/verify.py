"""`peergrid audit`, `explain` and `chaos`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import RunError
from . import options
from .console import complain, progress_bar, say, show_table

FAILURES_SHOWN = 5


def audit(folder: options.Folder) -> None:
    """Check from a run's history that no job was lost or run twice, and no site overfilled."""
    from peergrid.peers import records as r
    from peergrid.peers.records import State
    from peergrid.scenarios.results.audit import audit
    from peergrid.scenarios.run.opening import history_in

    history = history_in(folder)
    if violations := audit(history):
        raise RunError("the audit failed:\n  " + "\n  ".join(map(str, violations)))
    records = history.records.count().collect()["time"].item()
    states = history.select(r.Concluded, state="state")["state"]
    still_open = states.is_in([State.QUEUED, State.RUNNING]).sum()
    each = f"{still_open:,} are still open. Each other job" if still_open else "Each job"
    say(
        f"The audit passed: {history.header.jobs:,} jobs, {records:,} records. "
        f"{each} has one outcome, none ran twice at once, and no site was over its capacity."
    )


def explain(
    folder: options.Folder,
    job: Annotated[str, Argument(metavar="HOME/JOB", help="As in jobs.csv, such as kth/1042.")],
) -> None:
    """Tell one job's story: bids, choice, moves and failures."""
    from peergrid.scenarios.run.opening import history_in
    from peergrid.scenarios.show.explain import tell

    show_table(["time (s)", "site", job], list(tell(history_in(folder), job)), labels=3)


def chaos(
    source: Annotated[
        str | None, Argument(metavar="[INPUT]", help="Keep this scenario, and draw its faults.")
    ] = None,
    runs: Annotated[int, Option(metavar="N", min=1, help="How many seeds to try.")] = 100,
    seed: Annotated[int, Option(metavar="N", min=0, help="The first seed.")] = 1,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save each failing scenario here.")
    ] = None,
) -> None:
    """Run random grids under random faults, and check that each keeps the promise."""
    from peergrid.scenarios.read.spec.loading import as_toml, load
    from peergrid.scenarios.results.folder import check_writable
    from peergrid.scenarios.run.chaos.trial import chaos_scenario, judge

    base = load(source) if source else None
    if out:
        check_writable(out, ())
    fired, seen, failures = Counter[str](), Counter[str](), 0
    with progress_bar("chaos", runs) as progress:
        for done, own_seed in enumerate(range(seed, seed + runs), 1):
            verdict = judge(chaos_scenario(own_seed, base))
            fired += verdict.fired
            seen += verdict.seen
            failures += bool(verdict.problems)
            if verdict.problems and failures <= FAILURES_SHOWN:
                again = ["peergrid", "chaos", *filter(None, [source]), "--seed", str(own_seed)]
                complain("\n  ".join([f"seed {own_seed} failed:", *verdict.problems]))
                say(f"To repeat it: {shlex.join(again)} --runs 1")
            if verdict.problems and out:
                out.mkdir(parents=True, exist_ok=True)
                (out / f"chaos-{own_seed}.toml").write_text(as_toml(verdict.scenario), "utf-8")
            progress(done)
    for heading, counts in (("fault", fired), ("effect", seen)):
        show_table([heading, "count"], [(name, f"{counts[name]:,}") for name in sorted(counts)])
    if failures:
        raise RunError(f"{failures:,} of {runs:,} chaos runs failed")
    say(f"All {runs:,} chaos runs passed.")
