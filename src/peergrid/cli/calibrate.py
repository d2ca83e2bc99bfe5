"""`peergrid calibrate`: it fits each site in turn, prints its findings, and writes a scenario.

A search is slow, so whatever would prevent writing the file is checked before it starts.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.progress import status_line
from . import options
from .console import notify, say, show_table, tell

if TYPE_CHECKING:
    from peergrid.scenarios.experiments.calibration.calibration import Calibration
    from peergrid.scenarios.experiments.calibration.subject import Subject
    from peergrid.scenarios.experiments.workers import MapCalls


def calibrate(
    inputs: options.Inputs,
    out: Annotated[
        Path, Option(metavar="FILE", help="The scenario file to write, with the fitted settings.")
    ] = Path("fitted.toml"),
    force: Annotated[bool, Option("--force", help="Replace that file if it exists.")] = False,
    trials: Annotated[
        int,
        Option(
            metavar="N", min=2, help="The most simulations in the search for a site's settings."
        ),
    ] = 100,
    engine: options.TrialEngine = "ray",
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
) -> None:
    """Find settings and holds under which simulated waits match those that a log recorded.

    Each site is tuned to the first two thirds of its jobs, and judged on the rest.
    """
    from peergrid.scenarios.experiments.calibration.calibration import find_subjects
    from peergrid.scenarios.experiments.calibration.findings import fitted_scenario
    from peergrid.scenarios.experiments.workers import workers
    from peergrid.scenarios.spec.loading import load, parse_settings

    scenario = load(*inputs, set=parse_settings(settings, seed))
    _check_writable(out, force)
    tell("reading the logs")
    subjects, notices = find_subjects(scenario)
    # Draft the scenario once now, so that a file name that it cannot hold is refused before the
    # search.
    fitted_scenario(scenario, [], out.parent)
    notify(notices)
    if engine == "ray":
        tell("connecting to Ray" if address else "starting Ray")
    with workers(engine, address) as map_calls:
        calibrations = [_calibrate(subject, trials, map_calls) for subject in subjects]
    text = fitted_scenario(scenario, calibrations, out.parent)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("wb" if force else "xb") as file:
            file.write(text.encode())
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}") from None
    say("The settings are a fit and not a discovery: the real ones may differ.")
    say(f"Wrote {out}. To use it: peergrid run {out}")


def _check_writable(out: Path, force: bool) -> None:
    if out.suffix.lower() != ".toml" or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .toml")
    if os.path.lexists(out) and not force:
        raise InputError(f"{out} exists already: choose another --out, or add --force")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            f"{out}: cannot be written: {folder} is not a folder that you can write in"
        )


def _calibrate(subject: "Subject", trials: int, map_calls: "MapCalls") -> "Calibration":
    """Calibrate one site, and print the search's progress and findings."""
    from peergrid.scenarios.experiments.calibration.calibration import calibrate_site
    from peergrid.scenarios.experiments.calibration.findings import (
        HEADINGS,
        conclusion,
        method,
        rows,
    )
    from peergrid.scenarios.experiments.calibration.subject import NODES_DOWN, describe

    name = subject.site.name
    if stated := ", ".join(sorted(subject.stated - {"allocate"})).replace(NODES_DOWN, "nodes down"):
        notify([f"{name}: stated, and so not searched: {stated}"])
    with status_line() as show:

        def progress(done: int, of: int) -> None:
            if done < of:
                show(f"{name}: simulation {done + 1} of {of}" if of > 1 else f"{name}: simulating")

        fitted = calibrate_site(
            subject,
            trials,
            map_calls,
            lambda line: tell(f"{name}: {line}"),
            progress,
        )
    say(f"{name}: {describe(fitted.keys)}", "bold")
    say(method(fitted))
    show_table(HEADINGS, rows(fitted))
    say(conclusion(fitted), "bold")
    return fitted
