"""`peergrid run`, which simulates one scenario and prints its overview."""

from peergrid.scenarios.progress import progress_bar
from peergrid.scenarios.results.overview import run_overview
from . import options
from .console import notify, say, show


def run(
    inputs: options.Inputs,
    engine: options.Engine = "ray",
    actors: options.Actors = "auto",
    time_scale: options.TimeScale = None,
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: options.NoReport = False,
    trace: options.Trace = False,
    watch: options.Watch = False,
    out: options.Out = None,
) -> None:
    """Simulate a scenario or some job logs, and write the results.

    It prints each site's mean wait, with and without sharing, and audits the run.
    """
    from peergrid.scenarios import running
    from peergrid.scenarios.actors import Actors
    from peergrid.scenarios.results.folder import REPORT_FILE, RUN_FILES, check_writable, new_folder
    from peergrid.scenarios.spec.loading import load, parse_settings
    from .watch import watching

    how = running.Options(engine, actors, time_scale, address, trace)
    scenario = load(*inputs, set=parse_settings(settings, seed))
    check_writable(out or new_folder(scenario.source), RUN_FILES)
    read = running.reader_for(will_compare=not no_report)
    with Actors(address, will_save=True) as own:
        setup = running.prepare(scenario, how, read, own)
        notify(setup.diagnostics.notices)
        title = running.run_title(scenario, engine)
        view = watching(setup, title, how) if watch else progress_bar(title, len(setup.jobs))
        with view as progress:
            result = running.simulate(setup, how, progress, own)
    notify(result.summary["notices"][len(setup.diagnostics.notices) :])
    out = out or new_folder(scenario.source)
    with progress_bar(running.SAVING, len(setup.jobs)) as progress:
        running.save_and_compare(result, out, not no_report, progress, read)
    show(run_overview(result.summary))
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
    running.require_clean_audit(result)
