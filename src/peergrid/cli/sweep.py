"""`peergrid sweep` and `peergrid study`. A study is a ready-made sweep, so they run alike."""

import shlex
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.experiments.studies import STUDIES
from peergrid.scenarios.progress import progress_bar
from . import options
from .console import notify, say, show

if TYPE_CHECKING:
    from peergrid.scenarios.experiments.studies.study import Study
    from peergrid.scenarios.experiments.sweeps.variants import Variant


def sweep(
    inputs: options.Inputs,
    varied: Annotated[
        list[str] | None,
        Option(
            "--vary",
            metavar="KEY=A,B,C",
            help="A scenario key and the values to try, as in grid.policy=local,sender. "
            "The key may also be engine or actors. Repeat the option to vary more keys.",
        ),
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
    """Run every combination of some values under several seeds or windows, and compare them.

    To resume an interrupted sweep, repeat the command with the same --out.
    """
    from peergrid.scenarios.experiments.sweeps.variants import first_faults, vary
    from peergrid.scenarios.running import Options
    from peergrid.scenarios.spec.loading import load, parse_settings

    base = load(*inputs, set=parse_settings(settings, seed) | first_faults(varied or ()))
    variants = vary(base, Options(engine, actors, time_scale, address), varied or ())
    _run(None, variants, seeds, windows, out, no_report)


def study(
    name: Annotated[
        str,
        Argument(
            help=f"The study to run: {', '.join(STUDIES)}.", autocompletion=options.among(STUDIES)
        ),
    ],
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
    from peergrid.scenarios.experiments.sweeps.variants import axes_of, variant_of, variants_along
    from peergrid.scenarios.results.folder import new_folder
    from peergrid.scenarios.running import Options
    from peergrid.scenarios.spec.loading import load, parse_settings

    plan: Study = import_module(f"peergrid.scenarios.experiments.studies.{name}").STUDY
    base = load(path(plan.scenario), set={**plan.settings, **parse_settings(settings, seed)})
    how = Options(engine, actors, time_scale, address)
    if callable(plan.variants):
        variants = [
            variant_of(base, how, {"variant": label}, changes)
            for label, changes in plan.variants(base)
        ]
    else:
        variants = variants_along(base, how, axes_of(plan.variants))
    _run(f"Study: {name}", variants, seeds, None, out or new_folder(name), no_report, plan)


def _run(
    title: str | None,
    variants: "Sequence[Variant]",
    seeds: int | None,
    windows: int | None,
    out: Path | None,
    no_report: bool,
    of_study: "Study | None" = None,
) -> None:
    """Do the runs that `out` does not hold yet, then save and print what they show."""
    from peergrid.scenarios.experiments.sweeps.summary import SweepSummary
    from peergrid.scenarios.experiments.sweeps.sweep import Sweep, seeds_from
    from peergrid.scenarios.result import make_report
    from peergrid.scenarios.results.folder import REPORT_FILE, new_folder

    first = variants[0].scenario
    out = out or new_folder(first.source)
    runs = Sweep(variants, seeds_from(first.seed, seeds, windows), out, windows or 0)
    notify(runs.notices)
    if runs.done:
        notify([f"resuming: {runs.done} of {len(runs.all_runs)} runs are done already"])
    try:
        with progress_bar("runs", len(runs.all_runs)) as progress:
            runs.finish(variants[0].options.address, progress)
    except KeyboardInterrupt:
        notify([f"{runs.done} runs are kept. To resume, repeat the command with --out {out}"])
        raise
    summary = SweepSummary(runs, of_study)
    # This command repeats the sweep. The last --out option wins, so the repeat does not overwrite
    # this result.
    again = shlex.join(["peergrid", *sys.argv[1:], "--out", str(out / "repeated")])
    repeat = f"cd {shlex.quote(str(Path.cwd()))} && {again}"
    summary.save(out, title, repeat)
    show(summary.overview())
    if not no_report:
        make_report(out)
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
    summary.require_no_failure()
