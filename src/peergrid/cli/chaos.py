"""The command `peergrid chaos`, which tests the scheduler under random faults.

Each seed gives one random scenario. The command prints how to repeat each run that fails. It then
*shrinks* the first failing scenario, by looking for a smaller one that still fails.
"""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.progress import progress_bar, status_line
from . import options
from .console import complain, notify, say, show_table

if TYPE_CHECKING:
    from peergrid.scenarios.experiments.chaos.trial import Verdict

FAILURES_SHOWN = 5
SHRINK_SECONDS = 60


def chaos(
    source: Annotated[
        str | None,
        Argument(
            metavar="[INPUT]",
            help="A scenario to use in place of random grids. Only its seed and faults are drawn.",
        ),
    ] = None,
    policy: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE.py:NAME",
            help="Run every seed under this protocol, which is a built-in one or your own.",
        ),
    ] = None,
    settings: options.SettingsOption = None,
    runs: Annotated[int, Option(metavar="N", min=1, help="How many seeds to try.")] = 100,
    seed: Annotated[int, Option(metavar="N", min=0, help="The first seed to try.")] = 1,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save each failing scenario in this folder.")
    ] = None,
    shrink: Annotated[
        int,
        Option(
            metavar="SECONDS",
            min=0,
            help="How long to spend, at most, on making the first failing scenario small. "
            "0 turns shrinking off.",
        ),
    ] = SHRINK_SECONDS,
    replay: Annotated[
        bool, Option("--replay", help="Draw nothing, and check INPUT with its own seed and faults.")
    ] = False,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Count it as a failure if your protocol finds a job no site within its patience.",
        ),
    ] = False,
) -> None:
    """Run random grids under random faults, and check that every guarantee holds.

    Each failure prints a command that repeats it, and the first is shrunk.
    """
    from peergrid.scenarios.experiments.chaos.trial import (
        OVERDUE,
        chaos_scenario,
        judge,
        overdue_notice,
    )
    from peergrid.scenarios.results.folder import check_writable, new_folder
    from peergrid.scenarios.setup.limits import check_chaos_runs
    from peergrid.scenarios.spec.loading import as_toml, load, parse_settings

    check_chaos_runs(runs, "--runs")
    changes = parse_settings(settings, None) | ({} if policy is None else {"grid.policy": policy})
    if replay:
        _replay(source, changes, strict)
        return
    base = load(source, set=changes) if source else None
    if out:
        check_writable(out, ())
    same = _options_to_repeat(policy, settings or [], shrink, strict)
    fired, seen, failures, first = Counter[str](), Counter[str](), 0, None
    with progress_bar("chaos", runs) as progress:
        for done, own_seed in enumerate(range(seed, seed + runs), 1):
            verdict = judge(chaos_scenario(own_seed, base, changes), is_strict=strict)
            fired += verdict.fired
            seen += verdict.seen
            if verdict.problems:
                failures += 1
                first = first or verdict
                if failures <= FAILURES_SHOWN:
                    again = ["peergrid", "chaos", source] if source else ["peergrid", "chaos"]
                    again += ["--seed", str(own_seed), "--runs", "1", *same]
                    complain("\n  ".join([f"seed {own_seed} failed:", *verdict.problems]))
                    say(f"To repeat it: {shlex.join(again)}")
                if out:
                    out.mkdir(parents=True, exist_ok=True)
                    (out / f"chaos-{own_seed}.toml").write_text(as_toml(verdict.scenario), "utf-8")
            progress(done)
    for heading, counts in (("fault", fired), ("effect", seen)):
        if counts:
            show_table([heading, "count"], [(name, f"{counts[name]:,}") for name in sorted(counts)])
    if seen[OVERDUE] and not strict:
        notify([overdue_notice(seen[OVERDUE], "--strict")])
    if first and shrink:
        name = f"chaos-{first.scenario.seed}-small"
        _shrink(first, shrink, out / name if out else new_folder(name))
    if failures:
        raise RunError(f"{failures:,} of {runs:,} chaos runs failed")
    say(f"All {runs:,} chaos runs passed.")


def _options_to_repeat(
    policy: str | None, settings: list[str], shrink: int, strict: bool
) -> list[str]:
    """Return the options that a command needs in order to repeat one run of this command."""
    words = ["--policy", policy] if policy else []
    for setting in settings:
        words += ["--set", setting]
    if shrink != SHRINK_SECONDS:
        words += ["--shrink", str(shrink)]
    if strict:
        words.append("--strict")
    return words


def _replay(source: str | None, changes: dict[str, object], strict: bool) -> None:
    """Judge a saved scenario as it is, with its own seed and faults."""
    from peergrid.scenarios.experiments.chaos.trial import judge
    from peergrid.scenarios.spec.loading import load

    if not source:
        raise InputError("--replay: name the scenario file to judge")
    if problems := judge(load(source, set=changes), is_strict=strict).problems:
        raise RunError("\n  ".join([f"{source} failed:", *problems]))
    say(f"{source} passed.")


def _shrink(failed: "Verdict", seconds: int, folder: Path) -> None:
    """Make a failing scenario small, save it in the folder, and print how to replay it."""
    from peergrid.scenarios.experiments.chaos.shrink import shrink
    from peergrid.scenarios.results.folder import check_writable

    check_writable(folder, ())
    seed = failed.scenario.seed
    with status_line() as show:
        small = shrink(
            failed, seconds, progress=lambda best: show(f"shrinking seed {seed}: {best.size}")
        )
    if small.is_out_of_time:
        notify([f"shrinking stopped after {seconds} s: a larger --shrink may get further"])
    heading = f"Seed {seed}, shrunk in {small.tries:,} tries to {small.size}:"
    say("\n  ".join([heading, *small.verdict.problems]))
    again = ["peergrid", "chaos", str(small.case.save(folder)), "--replay"]
    if failed.is_strict:
        again.append("--strict")
    say(f"To repeat the small one: {shlex.join(again)}")
