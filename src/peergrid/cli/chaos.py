"""`peergrid chaos`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, RunError
from . import options
from .console import complain, notify, progress_bar, say, show_table, status_line

if TYPE_CHECKING:
    from peergrid.scenarios.experiments.chaos.trial import Verdict

FAILURES_SHOWN = 5
SHRINK_SECONDS = 60


def chaos(
    source: Annotated[
        str | None, Argument(metavar="[INPUT]", help="Keep this scenario, and draw its faults.")
    ] = None,
    policy: Annotated[
        str | None,
        Option(metavar="NAME|FILE.py:NAME", help="Run every seed under this protocol."),
    ] = None,
    settings: options.SettingsOption = None,
    runs: Annotated[int, Option(metavar="N", min=1, help="How many seeds to try.")] = 100,
    seed: Annotated[int, Option(metavar="N", min=0, help="The first seed.")] = 1,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save each failing scenario here.")
    ] = None,
    shrink: Annotated[
        int,
        Option(metavar="SECONDS", min=0, help="The most time for making the first failure small."),
    ] = SHRINK_SECONDS,
    replay: Annotated[
        bool, Option("--replay", help="Draw nothing: judge INPUT with its own seed and faults.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Fail if a job outlasts your protocol's patience.")
    ] = False,
) -> None:
    """Run random grids under random faults, and check that each keeps the promise."""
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
    same = ["--policy", policy] if policy else []
    same += [word for setting in settings or () for word in ("--set", setting)]
    same += ["--shrink", str(shrink)] * (shrink != SHRINK_SECONDS) + ["--strict"] * strict
    fired, seen, failures, first = Counter[str](), Counter[str](), 0, None
    with progress_bar("chaos", runs) as progress:
        for done, own_seed in enumerate(range(seed, seed + runs), 1):
            verdict = judge(chaos_scenario(own_seed, base, changes), is_strict=strict)
            fired += verdict.fired
            seen += verdict.seen
            failures += bool(verdict.problems)
            if verdict.problems and failures <= FAILURES_SHOWN:
                first = first or verdict
                again = ["peergrid", "chaos", *filter(None, [source]), "--seed", str(own_seed)]
                complain("\n  ".join([f"seed {own_seed} failed:", *verdict.problems]))
                say(f"To repeat it: {shlex.join([*again, '--runs', '1', *same])}")
            if verdict.problems and out:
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


def _replay(source: str | None, changes: dict[str, object], strict: bool) -> None:
    from peergrid.scenarios.experiments.chaos.trial import judge
    from peergrid.scenarios.spec.loading import load

    if not source:
        raise InputError("--replay: name the scenario file to judge")
    if problems := judge(load(source, set=changes), is_strict=strict).problems:
        raise RunError("\n  ".join([f"{source} failed:", *problems]))
    say(f"{source} passed.")


def _shrink(failed: "Verdict", seconds: int, folder: Path) -> None:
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
    again += ["--strict"] * failed.is_strict
    say(f"To repeat the small one: {shlex.join(again)}")
