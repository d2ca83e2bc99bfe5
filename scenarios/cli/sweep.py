"""`peergrid sweep` and `study`."""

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
    from peergrid.scenarios.run.sweeps.comparison import SweepRow
    from peergrid.scenarios.run.sweeps.variants import Variant

Findings = tuple[Sequence[str], Sequence[Sequence[str]], int]  # headings, rows, columns of text
_SHOWN = {
    "ran_share": ("jobs that ran", "%"),
    "common_mean_wait": ("wait (s)", ""),
    "common_mean_response": ("response (s)", ""),
    "nawt": ("NAWT", ""),
    "nart": ("NART", ""),
    "migrated_job_share": ("moved", "%"),
}


def sweep(
    inputs: options.Inputs,
    varied: Annotated[
        list[str] | None,
        Option("--vary", metavar="KEY=A,B,C", help="A scenario key, engine or actors."),
    ] = None,
    seeds: options.Seeds = 3,
    engine: options.Engine = "inline",
    actors: options.Actors = "auto",
    time_scale: options.TimeScale = None,
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: options.NoReport = False,
    out: options.Out = None,
) -> None:
    """Run every combination of some values under several seeds, and compare them."""
    from peergrid.scenarios.read.spec.loading import load, short_source
    from peergrid.scenarios.run.running import Options
    from peergrid.scenarios.run.sweeps.variants import vary

    base = load(*inputs, set=parse_settings(settings, seed))
    variants = vary(base, Options(engine, actors, time_scale, address), varied or ())
    _run(
        f"Sweep of {short_source(base.source)}",
        variants,
        seeds,
        out,
        lambda rows: _means(variants, rows),
        no_report,
    )
    say("Wait and response cover the jobs that ran in every variant with the same workload.")


def study(
    name: Annotated[str, Argument(help=", ".join(STUDIES), autocompletion=options.among(STUDIES))],
    seeds: options.Seeds = 3,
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

    _run(f"Study: {name}", variants, seeds, out or new_folder(name), findings, no_report)


def _run(
    title: str,
    variants: "Sequence[Variant]",
    seeds: int,
    out: Path | None,
    tabulate: "Callable[[Sequence[SweepRow]], Findings]",
    no_report: bool,
) -> None:
    from peergrid.scenarios.results.folder import REPORT_FILE, new_folder
    from peergrid.scenarios.run.sweeps.comparison import compare, write_sweep
    from peergrid.scenarios.run.sweeps.sweep import Sweep

    first = variants[0]
    out = out or new_folder(first.scenario.source)
    runs = Sweep(variants, range(first.scenario.seed, first.scenario.seed + seeds), out)
    notify(runs.notices)
    if runs.done:
        notify([f"resuming: {runs.done} of {len(runs.runs)} runs are done already"])
    try:
        with progress_bar("runs", len(runs.runs)) as progress:
            runs.finish(first.options.address, progress)
    except KeyboardInterrupt:
        notify([f"{runs.done} runs are kept. To resume, repeat the command with --out {out}"])
        raise
    rows = compare(runs.runs)
    headings, cells, labels = tabulate(rows)
    about: dict[str, object] = {"title": title, "table": [headings, *cells], "labels": labels}
    about |= {"notices": runs.notices, "moves_data": runs.moves_data}
    write_sweep(out, runs.runs, rows, about, report=not no_report)
    show_table(headings, cells, labels)
    say(f"Means of {seeds} seeds, with 95% intervals." if seeds > 1 else "One seed: no intervals.")
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
    if failed := [run for run in runs.runs if run.error]:
        lines = (f"{dict(r.variant.label)}, seed {r.scenario.seed}: {r.error}" for r in failed[:10])
        raise RunError(f"{len(failed)} of {len(rows)} runs failed:\n  " + "\n  ".join(lines))


def _means(variants: "Sequence[Variant]", rows: "Sequence[SweepRow]") -> Findings:
    from peergrid.scenarios.results.intervals import Estimate

    shown = {key: how for key, how in _SHOWN.items() if any(key in row for row in rows)}
    cells = []
    for number, variant in enumerate(variants):
        own = rows[number :: len(variants)]
        means = (
            Estimate.of(r.get(key) for r in own).show(unit) for key, (_, unit) in shown.items()
        )
        cells.append([*variant.label.values(), *means])
    keys = list(variants[0].label)
    return [*keys, *(heading for heading, _ in shown.values())], cells, len(keys)
