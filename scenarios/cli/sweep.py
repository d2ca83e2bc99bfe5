"""`peergrid sweep` and `study`."""

import shlex
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, RunError, unknown
from peergrid.scenarios.read.spec.overrides import parse_settings
from peergrid.scenarios.run.studies import STUDIES
from . import options
from .console import notify, progress_bar, say, show_table

if TYPE_CHECKING:
    from peergrid.scenarios.results.rivals import Rivals, SweepRow
    from peergrid.scenarios.run.sweeps.sweep import SweepRun
    from peergrid.scenarios.run.sweeps.variants import Variant

SEEDS = 3
Findings = tuple[Sequence[str], Sequence[Sequence[str]], int]  # headings, rows, columns of text
_SHOWN = {
    "ran_share": ("jobs that ran", "%"),
    "common_mean_wait": ("wait (s)", ""),
    "common_mean_response": ("response (s)", ""),
    "nawt": ("NAWT", ""),
    "nart": ("NART", ""),
    "migrated_job_share": ("moved", "%"),
    "energy_kwh": ("energy (kWh)", ""),
    "carbon_kg": ("carbon (kg)", ""),
}


def sweep(
    inputs: options.Inputs,
    varied: Annotated[
        list[str] | None,
        Option("--vary", metavar="KEY=A,B,C", help="A scenario key, engine or actors."),
    ] = None,
    seeds: options.Seeds = None,
    windows: options.WindowCount = None,
    engine: options.Engine = "inline",
    actors: options.Actors = "auto",
    time_scale: options.TimeScale = None,
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: options.NoReport = False,
    out: options.Out = None,
) -> None:
    """Run every combination of some values under several seeds or windows, and compare them."""
    if seeds and windows:
        raise InputError("--windows takes the place of --seeds: give only one of them")
    from peergrid.scenarios.read.spec.loading import load, short_source
    from peergrid.scenarios.run.running import Options
    from peergrid.scenarios.run.sweeps.variants import vary

    base = load(*inputs, set=parse_settings(settings, seed))
    variants = vary(base, Options(engine, actors, time_scale, address), varied or ())
    _run(f"Sweep of {short_source(base.source)}", variants, seeds, windows, out, no_report)


def study(
    name: Annotated[str, Argument(help=", ".join(STUDIES), autocompletion=options.among(STUDIES))],
    seeds: options.Seeds = None,
    engine: options.Engine = "inline",
    actors: options.Actors = "auto",
    time_scale: options.TimeScale = None,
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: options.NoReport = False,
    out: options.Out = None,
) -> None:
    """Run a ready-made experiment, and show its findings."""
    if name not in STUDIES:
        raise InputError(unknown("study", name, STUDIES))
    from peergrid.scenarios.builtin import path
    from peergrid.scenarios.read.spec.loading import load, revise
    from peergrid.scenarios.results.folder import new_folder
    from peergrid.scenarios.run.running import Options
    from peergrid.scenarios.run.studies.study import Figures, Study
    from peergrid.scenarios.run.sweeps.variants import Variant

    plan: Study = import_module(f"peergrid.scenarios.run.studies.{name}").STUDY
    base = load(path(plan.scenario), set={**plan.settings, **parse_settings(settings, seed)})
    how = Options(engine, actors, time_scale, address)
    variants = [
        Variant({"variant": label}, revise(base, changes), how)
        for label, changes in plan.variants(base)
    ]

    def findings(rows: "Sequence[SweepRow]") -> Findings:
        return plan.headings, plan.findings(Figures(rows)), plan.labels

    _run(f"Study: {name}", variants, seeds, None, out or new_folder(name), no_report, findings)


def _run(
    title: str,
    variants: "Sequence[Variant]",
    seeds: int | None,
    windows: int | None,
    out: Path | None,
    no_report: bool,
    of_study: "Callable[[Sequence[SweepRow]], Findings] | None" = None,
) -> None:
    from peergrid.scenarios.results.folder import REPORT_FILE, new_folder
    from peergrid.scenarios.results.ranking import about_intervals, answer
    from peergrid.scenarios.results.rivals import Rivals
    from peergrid.scenarios.run.sweeps.cautions import (
        doubts_about,
        unchecked_fit,
        unsettled_windows,
    )
    from peergrid.scenarios.run.sweeps.comparison import compare, write_sweep
    from peergrid.scenarios.run.sweeps.sweep import Sweep

    first = variants[0].scenario
    out = out or new_folder(first.source)
    runs = Sweep(variants, range(first.seed, first.seed + (seeds or SEEDS)), out, windows or 0)
    notify(runs.notices)
    if runs.done:
        notify([f"resuming: {runs.done} of {len(runs.all_runs)} runs are done already"])
    try:
        with progress_bar("runs", len(runs.all_runs)) as progress:
            runs.finish(variants[0].options.address, progress)
    except KeyboardInterrupt:
        notify([f"{runs.done} runs are kept. To resume, repeat the command with --out {out}"])
        raise
    notify(unchecked := unchecked_fit(runs))
    rows = compare(runs.runs)
    rivals = Rivals(rows, list(variants[0].label))
    doubts, unsettled = doubts_about(runs), unsettled_windows(runs)
    headings, cells, labels = of_study(rows) if of_study else _means(rivals)
    about: dict[str, object] = {"title": title, "table": [headings, *cells], "labels": labels}
    about |= {"notices": runs.notices + unchecked, "moves_data": runs.moves_data}
    about |= {"doubts": doubts, "unsettled": unsettled}
    about["pairs"] = [pair.as_json() for pair in rivals.pairs()]
    again = shlex.join(["peergrid", *sys.argv[1:], "--out", str(out / "repeated")])
    about["repeat"] = f"cd {shlex.quote(str(Path.cwd()))} && {again}"  # the last --out counts
    write_sweep(out, runs.runs, rows, about, report=not no_report)
    for warning in doubts + unsettled:
        say(warning, style="bold")
    show_table(headings, cells, labels)
    _show_pairs(rivals)
    for line in [*answer(rivals), about_intervals(rivals)]:
        say(line)
    if not of_study:
        say("Wait and response cover the jobs that ran in every variant with the same workload.")
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
    if failed := [run for run in runs.all_runs if run.error]:
        lines = (f"{dict(run.variant.label)}, {_which(run)}: {run.error}" for run in failed[:10])
        raise RunError(
            f"{len(failed)} of {len(runs.all_runs)} runs failed:\n  " + "\n  ".join(lines)
        )


def _which(run: "SweepRun") -> str:
    return f"window {run.window}" if run.window else f"seed {run.scenario.seed}"


def _means(rivals: "Rivals") -> Findings:
    shown = {key: how for key, how in _SHOWN.items() if rivals.has(key)}
    cells = [
        [*variant, *(rivals.mean(variant, key).show(unit) for key, (_, unit) in shown.items())]
        for variant in rivals.variants
    ]
    return [*rivals.keys, *(heading for heading, _ in shown.values())], cells, len(rivals.keys)


def _show_pairs(rivals: "Rivals") -> None:
    rows = [
        [*pair.variant.values(), pair.against, pair.verdict, pair.change.show()]
        for pair in rivals.pairs()
    ]
    if rows:
        headings = [*rivals.keys, "against", "verdict", "change in wait (s)"]
        show_table(headings, rows, len(headings) - 1)
