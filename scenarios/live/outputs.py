"""A live job's logs and files, as commands get them from the sites."""

import filecmp
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import msgpack

from peergrid.peers.live.files.file_transfer import Output, PackedFile, scatter, side_by_side
from peergrid.peers.live.files.large_files import offsets
from peergrid.peers.live.requests import Ticket, job_name
from peergrid.scenarios.errors import InputError, RunError
from .connection import Connection
from .status import job_status

Notify = Callable[[str], object]


def output_so_far(sites: Connection, job: int, notify: Notify) -> tuple[Output, bool]:
    """And whether that is all."""
    (ticket,) = sites.tickets([job])
    if not ticket.state and ticket.site is not None and sites.address:
        if so_far := sites.tell(ticket.site, "logs", (job, ticket.attempt)):
            return msgpack.decode(so_far, type=Output), False
        (ticket,) = sites.tickets([job])  # it may have ended just now
    return _output(sites, ticket, notify), bool(ticket.state)


def fetch(
    sites: Connection, jobs: Sequence[int], to: Path, overwrite: bool, notify: Notify
) -> list[Path]:
    """All goes to a folder aside first, so that a refusal or a failure changes nothing."""
    outputs, homes = {}, dict[bytes, int]()
    for ticket in sites.tickets(jobs):
        name = job_name(sites.names, ticket.job.id)
        if not ticket.state:
            raise RunError(f"{name} has not ended yet: run peergrid wait {name}")
        outputs[name] = _output(sites, ticket, notify).outputs
        homes |= {file.large: ticket.job.home for file in outputs[name] if file.large}

    def download(file: PackedFile, path: Path) -> None:
        with path.open("wb") as target:
            for offset in offsets(file):
                target.write(sites.read(homes[file.large], "piece", file.large, offset))
            if target.tell() != file.size:
                raise RunError(f"{os.fsdecode(file.name)} is incomplete at its job's home")

    if not (files := side_by_side(outputs)):
        return []
    try:
        to.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".peergrid-", dir=to) as aside:
            drafts = scatter(files, Path(aside), download)
            moves = {draft: to / draft.relative_to(aside) for draft in drafts}
            for draft, path in moves.items():
                if not overwrite and path.is_file() and not filecmp.cmp(draft, path, shallow=False):
                    raise InputError(f"{path} exists: choose another folder, or give --overwrite")
            scatter([file for file in files if file.is_folder], to, download)
            for draft, path in moves.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {error.filename or to}: {error.strerror}") from None
    return list(moves.values())


def _output(sites: Connection, ticket: Ticket, notify: Notify) -> Output:
    name = job_name(sites.names, ticket.job.id)
    if not ticket.exit_status:
        notify(f"{name} has no output: it is {job_status(sites, ticket)['state']}")
        return Output()
    if not (payload := sites.read(ticket.job.home, "payload", ticket.job.id, ticket.attempt)):
        raise RunError(f"the output of {name} was purged, or is with a site that is not up")
    for remark in ticket.exit_status.remarks:
        notify(remark)
    return msgpack.decode(payload[3], type=Output)
