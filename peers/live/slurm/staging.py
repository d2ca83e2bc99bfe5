"""Takes an attempt's command and inputs to its pilot, and brings its logs and outputs back.

Each direction is one tar archive over one connection. These functions wait for the cluster, so the
executor calls them in threads.
"""

import base64
import os
import re
import tarfile
from collections.abc import Sequence
from io import BytesIO
from typing import IO, NamedTuple

from msgspec import structs

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.files.archive import MAX_DEPTH, encoded, extract, members_in, members_of
from peergrid.peers.live.files.attempt_folders import (
    WORK,
    AttemptFolders,
    attempt_name,
    note_missing,
    remove,
    shown,
)
from peergrid.peers.live.files.blobs import room_in
from peergrid.peers.live.files.log_files import NODE
from peergrid.peers.live.requests import (
    PIECE_BYTES,
    STREAMS,
    ExitStatus,
    Invocation,
    LogFiles,
    Output,
)
from peergrid.peers.records import Ending
from .job_command import directory_of, job_command
from .shell import NoReply, last_line, quoted
from .workdir import HUNDREDTH, Workdir

# A job has two logs, and each is on the disk twice: in the cluster's answer, and unpacked. So one
# log may use only a quarter of the free space.
LOG_COPIES = 4
_SKIPPED = re.compile(
    r"(?m)^tar: (?:work/)?(?:\./)?(.*?): (?:Warning: Cannot \w+: (.*)|File removed.*)$"
)
_LOOP = re.compile(r"(?m)^find: File system loop detected; '\./(.*?)' is part of")


class Assignment(NamedTuple):
    """What a pilot is to run, and for how long."""

    invocation: Invocation
    limit: int
    grace: int
    # The command must start within this time after its pilot starts. Otherwise too little of the
    # pilot's time limit is left for the job.
    spare: int


class StagingFailure(NamedTuple):
    """How an attempt ends if it could not be staged."""

    ending: Ending
    remark: str | None = None


def stage_in(
    workdir: Workdir, pilot: str, folders: AttemptFolders, key: AttemptKey, assignment: Assignment
) -> StagingFailure | None:
    """Sends an attempt's command and inputs to its pilot. It is safe to call this again."""
    invocation, limit, grace, spare = assignment
    preamble = f'echo "$HOSTNAME" >{NODE}\n'
    if invocation.log_files and invocation.log_files.is_one_stream:
        preamble += "exec 2>&1\n"
    texts = {
        "command": preamble + job_command(invocation),
        "outputs": f"send_result {quoted(directory_of(invocation), *invocation.outputs)}",
    }

    def send(file: IO[bytes]) -> None:
        for header, content in members_of(invocation.inputs, folders.blobs.read):
            header.name = f"{WORK}/{header.name}"
            if header.isdir():
                header.mode |= 0o700
            file.writelines(encoded((header, content)))
        for name, text in texts.items():
            header, packed = tarfile.TarInfo(name), os.fsencode(text)
            header.size = len(packed)
            file.writelines(encoded((header, BytesIO(packed))))
        file.write(bytes(tarfile.RECORDSIZE))

    limits = quoted(f"limit={max(1, limit // HUNDREDTH)} grace={grace // HUNDREDTH}")
    take = f"take {pilot} {attempt_name(key)} spare={spare // HUNDREDTH}"
    script = f"{workdir.enter}exec 5<&0; step take {take} && step unpack unpack {limits}"
    replies = workdir.shell.steps(script, send)
    if replies["take"].code:
        return StagingFailure(
            Ending.RETURNED, f"it lost its pilot: {last_line(replies['take'].text)}"
        )
    unpacked = replies["unpack"]
    cause = "".join(unpacked.text.splitlines()[:1])
    return (
        StagingFailure(Ending.ERRED, f"cannot write its inputs: {cause}") if unpacked.code else None
    )


def stage_out(
    workdir: Workdir,
    pilot: str,
    folders: AttemptFolders,
    key: AttemptKey,
    ended: ExitStatus,
    files: LogFiles | None,
) -> tuple[ExitStatus, Output]:
    """Fetches an attempt's logs and outputs. It is safe to call this again.

    A script on the cluster chooses which files to send. They are then packed here, in the same way
    as the outputs of a job that ran on this machine.
    """
    status = structs.replace(ended, remarks=list(ended.remarks))
    remove(folders.of(key))
    folder = folders.make(key)
    longest = max(PIECE_BYTES, room_in(folder) // LOG_COPIES)
    script = f"{workdir.enter}longest={longest} deepest={MAX_DEPTH}; send_from {pilot}"
    with workdir.shell.run(script) as (answer, size, errors):
        if not re.search(r"(?m)^@@ (sent|gone)$", errors):
            raise NoReply(last_line(errors) or "its outputs did not arrive")
        extract(members_in(answer, answer.tell() + size), folder)
    if not size:
        status.remarks.append("its logs and outputs were gone from the cluster")
    for name in STREAMS:
        if not (folder / f"{name}.cut").exists():
            continue
        kept = (folder / name).stat().st_size
        status.remarks.append(f"its {name} was cut after {kept:,} bytes: the disk is nearly full")
    for name, why in _SKIPPED.findall(errors):
        status.remarks.append(f"{name} was not kept: {why or 'it is a link to nothing'}")
    for name in _LOOP.findall(errors):
        status.remarks.append(f"{name} was not kept: it is a link to a folder that it is in")
    output = folders.output(key, Invocation([], {}, [], [], log_files=files), status)
    missing = re.findall(r"(?m)^@@ missing (\S*)$", errors)
    note_missing(status, [shown(os.fsdecode(base64.b64decode(name))) for name in missing])
    return status, output


def logs_so_far(workdir: Workdir, pilot: str, offsets: Sequence[int]) -> list[bytes]:
    """Returns the next piece of a running attempt's standard output and standard error."""
    script = "\n".join(
        f"step {name} piece {pilot}/{name} {offset} {PIECE_BYTES}"
        for name, offset in zip(STREAMS, offsets, strict=True)
    )
    replies = workdir.shell.steps(workdir.enter + script)
    return [base64.b64decode(replies[name].text) for name in STREAMS]
