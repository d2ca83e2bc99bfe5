"""`peergrid collect`: it saves a Slurm cluster's jobs and settings in a folder that `run` takes."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.progress import status_line
from .console import complain, notify, say


def collect(
    out: Annotated[
        Path,
        Option(
            metavar="FOLDER",
            help="The folder to write. An earlier collection there is replaced once the new one "
            "is complete.",
        ),
    ],
    since: Annotated[
        str,
        Option(
            metavar="WHEN",
            help="The start of the period: a length of time before now, such as 90d, or a date "
            "in the cluster's time zone, such as 2026-01-31.",
        ),
    ] = "90d",
    until: Annotated[
        str | None,
        Option(metavar="WHEN", help="The end of the period, in the same form. The default is now."),
    ] = None,
    anonymize: Annotated[
        bool,
        Option(
            "--anonymize",
            help="Replace the names of users, accounts, nodes and all else by numbered ones, and "
            "leave out free text, so that the folder can be given away.",
        ),
    ] = False,
    prefix: Annotated[
        str,
        Option(
            metavar="COMMAND",
            show_default=False,
            help='A command that leads to the cluster, such as "ssh login1". Without it, '
            "Slurm's commands run on this machine.",
        ),
    ] = "",
) -> None:
    """Save a Slurm cluster's jobs, hardware, limits and outages in a folder that run takes.

    It only reads, needs no special rights, and goes on without what it is refused.
    """
    from peergrid.scenarios.collecting.anonymize import anonymize as without_names
    from peergrid.scenarios.collecting.collect import collect as gather
    from peergrid.scenarios.collecting.folder import check_folder, write_folder

    try:
        words = shlex.split(prefix)
    except ValueError as error:
        raise InputError(f"--prefix {prefix}: {str(error).lower()}") from None
    check_folder(out)
    try:
        with status_line() as progress:
            found = gather(words, since, until, progress)
            write_folder(without_names(found) if anonymize else found, out)
    except RunError as error:
        raise RunError(f"{str(error).rstrip('.')}. Nothing was written") from None
    except KeyboardInterrupt:
        complain("interrupted, so nothing was written")
        raise
    first, last = (datetime.fromtimestamp(t, found.zone).date() for t in (found.since, found.until))
    jobs, users = _counted(found.job_count, "job"), _counted(found.user_count, "user")
    say(f"Collected {jobs} of {users} on {found.cluster or 'the cluster'}, {first} to {last}.")
    notify(gap.message for gap in found.gaps)
    privacy = "with all names replaced" if anonymize else "which only you can read"
    say(f"Wrote {out}, {privacy}. To use it: {shlex.join(['peergrid', 'run', str(out)])}")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
