"""`peergrid run` and `list`."""

from peergrid.scenarios import builtin
from peergrid.scenarios.spec.overrides import parse_settings
from . import options
from .console import notify, progress_bar, say, show_table
from .overview import show_overview


def run(
    inputs: options.Inputs,
    engine: options.Engine = "ray",
    actors: options.Actors = "auto",
    time_scale: options.TimeScale = None,
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: options.NoReport = False,
    out: options.Out = None,
) -> None:
    """Run a scenario, and write its results."""
    from peergrid.scenarios import running
    from peergrid.scenarios.results.folder import REPORT_FILE, RUN_FILES, check_writable, new_folder
    from peergrid.scenarios.spec.loading import load
    from peergrid.scenarios.spec.own import label

    how = running.Options(engine, actors, time_scale, address)
    scenario = load(*inputs, set=parse_settings(settings, seed))
    check_writable(out or new_folder(scenario.source), RUN_FILES)
    setup = running.prepare(scenario, how)
    notify(setup.intake.notices)
    with progress_bar(f"{label(scenario.grid.policy)} on {engine}", len(setup.jobs)) as progress:
        result = running.simulate(setup, how, progress)
    notify(result.summary["notices"][len(setup.intake.notices) :])
    out = out or new_folder(scenario.source)
    with progress_bar("saving, and local to compare", len(setup.jobs)) as progress:
        running.save_and_compare(result, out, not no_report, progress)
    show_overview(result.summary)
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
    running.require_clean_audit(result)


def list_builtins() -> None:
    """List the built-in scenarios and studies."""
    from peergrid.scenarios.experiments.studies import STUDIES

    scenarios = [(f"run {name}", builtin.description(name)) for name in builtin.names()]
    studies = [(f"study {name}", about) for name, about in STUDIES.items()]
    show_table(["peergrid ...", "what it is"], scenarios + studies, labels=2)
