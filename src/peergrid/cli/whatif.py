"""`peergrid whatif`, and the answer that it prints."""

from typing import Annotated

from typer import Option

from peergrid.scenarios.progress import status_line
from . import options
from .console import notify, say, show


def whatif(
    inputs: options.Inputs,
    change: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="A key that differs in the changed model, as in site.north.nodes=80. Repeat the "
            "option for more keys. --set changes a key in both models.",
        ),
    ] = None,
    find: Annotated[
        str | None,
        Option(
            metavar="KEY",
            help="Search for the least value of this numeric key that meets --target, as in nodes "
            "or add_nodes.gpu.",
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(
            metavar="FIGURE=TIME",
            help="The most that a figure may be, as in p90_wait=4h or north.mean_wait=30m.",
        ),
    ] = None,
    engine: options.TrialEngine = "ray",
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: Annotated[bool, Option("--no-report", help="Do not write report.html.")] = False,
    out: options.Out = None,
) -> None:
    """Run the same jobs with and without a change, and say who gains and who loses.

    It can also find the least size that meets a target. See docs/simulate/whatif.md.
    """
    from peergrid.scenarios.experiments.whatif.api import answer_of
    from peergrid.scenarios.results.folder import (
        REPORT_FILE,
        WHATIF_FILES,
        check_writable,
        new_folder,
    )
    from peergrid.scenarios.results.whatif import overview
    from peergrid.scenarios.spec.loading import load, parse_pairs, parse_settings

    changes, limits = parse_pairs("--change", change), parse_pairs("--target", target)
    scenario = load(*inputs, set=parse_settings(settings, seed))
    check_writable(out or new_folder(scenario.source), WHATIF_FILES)
    with status_line() as status:
        answer = answer_of(scenario, changes, find, limits, engine, address, status)
    notify(answer.summary["notices"])
    show(overview(answer.summary, answer.changes))
    out = out or new_folder(scenario.source)
    answer.save(out, report=not no_report)
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
