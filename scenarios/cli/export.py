"""`peergrid export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scenarios.cli.console import say
from scenarios.errors import InputError, some, unknown

_ENDINGS = {"ws-agreement": ".xml"}


def export(
    source: Annotated[
        Path, Argument(metavar="DIR", help="A result folder; for ws-agreement, or a scenario.")
    ],
    format_: Annotated[str, Option("--format", metavar="|".join(_ENDINGS))],
    out: Annotated[Path, Option(metavar="PATH", help="A folder, which gets a file for each site.")],
) -> None:
    """Write a result in another tool's format."""
    from scenarios.exports.agreements import agreement_files
    from scenarios.exports.writing import write_files

    if format_ not in _ENDINGS:
        raise InputError(f"--format: {unknown('format', format_, _ENDINGS)}")
    say(f"Wrote {some(map(str, write_files(agreement_files(source), _ENDINGS[format_], out)))}")
