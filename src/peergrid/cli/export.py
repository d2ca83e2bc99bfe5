"""`peergrid report`, `export` and `schema`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, some, unknown
from . import options
from .console import notify, say

_ENDINGS = {"batsim": "_jobs.csv", "swf": ".swf", "ws-agreement": ".xml"}


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A result, or a live grid's state.")],
    figures: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="Also write figures (SVG, PDF) and tables (CSV, LaTeX) here."
        ),
    ] = None,
) -> None:
    """Write report.html for a result, and its figures and tables for a paper."""
    from peergrid.scenarios.opening import report

    page = report(folder, figures=figures, notify=lambda notice: notify([notice]))
    say(f"Wrote {page}" + (f", and the figures and tables in {figures}" if figures else ""))


def export(
    source: Annotated[
        Path, Argument(metavar="DIR", help="A result folder; for ws-agreement, or a scenario.")
    ],
    format_: Annotated[
        str,
        Option("--format", metavar="|".join(_ENDINGS), autocompletion=options.among(_ENDINGS)),
    ],
    out: Annotated[Path, Option(metavar="PATH", help="A folder, which gets a file for each site.")],
) -> None:
    """Write a result in another tool's format."""
    from peergrid.scenarios.opening import as_result
    from peergrid.scenarios.report.exports import agreements, batsim, swf
    from peergrid.scenarios.report.exports.writing import names_one_file, write_files
    from peergrid.scenarios.results.stored import StoredRun

    if format_ not in _ENDINGS:
        raise InputError(f"--format: {unknown('format', format_, _ENDINGS)}")
    ending = _ENDINGS[format_]
    with as_result(source) as folder:
        if format_ == "ws-agreement":
            files = agreements.agreement_files(folder)
        elif format_ == "batsim":
            run = StoredRun(folder)
            files = batsim.schedule_files(run)
            notify(batsim.left_out(run))
        else:
            run = StoredRun(folder)
            files = swf.workload_files(run, as_one=names_one_file(out, ending))
            notify(swf.left_out(run))
    say(f"Wrote {some(map(str, write_files(files, ending, out)))}")


def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from peergrid.scenarios.spec.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))
