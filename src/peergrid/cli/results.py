"""The commands that read a finished run: `peergrid audit`, `explain`, `report` and `export`.

Each also takes the state folder of a live grid.
"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, RunError, some, unknown
from . import options
from .console import notify, say, show_table

_ENDINGS = {"batsim": "_jobs.csv", "swf": ".swf", "ws-agreement": ".xml"}


def audit(folder: options.Folder) -> None:
    """Check in a run's history that no job was lost or run twice, and no site was overfilled."""
    from peergrid.peers import records as r
    from peergrid.peers.records import State
    from peergrid.scenarios.opening import history_in
    from peergrid.scenarios.results.audit import audit

    history = history_in(folder, notify)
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
    job: Annotated[
        str,
        Argument(
            metavar="HOME/JOB", help="The job's home site and its id in jobs.csv, as in kth/1042."
        ),
    ],
    diagram: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Also draw the job's messages as a sequence diagram, in this .svg or .pdf file. "
            "The run must have been made with --trace.",
        ),
    ] = None,
) -> None:
    """Show what happened to one job: its bids, the choice of site, and any moves and failures.

    If the run was made with --trace, the job's messages are shown too.
    """
    from peergrid.scenarios.live.state import is_state
    from peergrid.scenarios.opening import history_in
    from peergrid.scenarios.report.explain import find_job, notes_about
    from peergrid.scenarios.report.story import moment, with_messages
    from peergrid.scenarios.results.folder import SCENARIO_FILE
    from peergrid.scenarios.results.messages import messages_about

    history = history_in(folder)
    number = find_job(history, job)
    name = history.job_names[number]
    messages = messages_about(folder, name)
    again = shlex.join(["peergrid", "run", str(folder / SCENARIO_FILE), "--trace"])
    no_trace = f"this run has no trace of its messages. To get one: {again}"
    if diagram and messages is None:
        why = "a live grid keeps no trace of its messages" if is_state(folder) else no_trace
        raise InputError(f"--diagram: {why}")
    notes = notes_about(history, number, messages)
    lines = list(notes if messages is None else with_messages(notes, messages, name))
    if diagram:
        from peergrid.scenarios.report.diagram import write_diagram

        notify(write_diagram(name, lines, diagram))
    rows = [(moment(line.time), line.site, line.text) for line in lines]
    show_table(["time (s)", "site", job], rows, labels=3)
    if diagram:
        say(f"Wrote {diagram}")
    elif messages is None and not is_state(folder):
        notify([no_trace])


def report(
    folder: Annotated[
        Path,
        Argument(
            metavar="DIR",
            help="The result folder of a run, a what-if or a sweep, or a live grid's state folder.",
        ),
    ],
    figures: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="Also write the figures (SVG and PDF) and tables (CSV and LaTeX) to this folder.",
        ),
    ] = None,
) -> None:
    """Write report.html for a result, and optionally its figures and tables for a paper."""
    from peergrid.scenarios.opening import report

    page = report(folder, figures=figures, notify=lambda notice: notify([notice]))
    say(f"Wrote {page}" + (f", and the figures and tables in {figures}" if figures else ""))


def export(
    source: Annotated[
        Path,
        Argument(
            metavar="DIR",
            help="A run's result folder. For ws-agreement, a scenario file will also do.",
        ),
    ],
    format_: Annotated[
        str,
        Option(
            "--format",
            metavar="|".join(_ENDINGS),
            help="What to write: batsim is each site's schedule, swf is the workload with its "
            "simulated waits, and ws-agreement is each site's promised shares.",
            autocompletion=options.among(_ENDINGS),
        ),
    ],
    out: Annotated[
        Path,
        Option(
            metavar="PATH",
            help="A folder, which gets a file for each site. For swf, a name that ends in .swf "
            "puts all the sites in one file.",
        ),
    ],
) -> None:
    """Write a result in the format of another tool.

    An existing file is never replaced by a different one.
    """
    from peergrid.scenarios.opening import as_result
    from peergrid.scenarios.report import exports
    from peergrid.scenarios.results.stored import StoredRun

    if format_ not in _ENDINGS:
        raise InputError(f"--format: {unknown('format', format_, _ENDINGS)}")
    ending = _ENDINGS[format_]
    with as_result(source) as folder:
        if format_ == "ws-agreement":
            files = exports.agreement_files(folder)
        elif format_ == "batsim":
            run = StoredRun(folder)
            files = exports.batsim_files(run)
            notify(exports.left_out_of_batsim(run))
        else:
            run = StoredRun(folder)
            files = exports.swf_files(run, as_one=exports.names_one_file(out, ending))
            notify(exports.left_out_of_swf(run))
    say(f"Wrote {some(map(str, exports.write_files(files, ending, out)))}")
