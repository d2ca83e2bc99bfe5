"""Takes an attempt's command and inputs to its pilot, and brings its logs and outputs back."""

import os
import re
import shutil
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from peergrid.peers.live.files.attempt_folders import WORK, shown
from peergrid.peers.live.files.file_transfer import (
    MAX_STREAM_BYTES,
    STREAMS,
    TAIL_BYTES,
    Invocation,
    Output,
)
from peergrid.peers.records import Ending
from .job_command import directory_of, job_command
from .shell import NoReply, last_line, quoted
from .workdir import HUNDREDTH, Workdir

_SKIPPED = re.compile(
    r"(?m)^tar: (?:work/)?(?:\./)?(.*?): (?:Warning: Cannot \w+: (.*)|File removed.*)$"
)
_LOOP = re.compile(r"(?m)^find: File system loop detected; '\./(.*?)' is part of")
_GONE = b"gone\n"


class Assignment(NamedTuple):
    invocation: Invocation  # whose inputs are in the attempt's folder here
    limit: int
    grace: int
    spare: int  # of its pilot's time, after which too little is left


class StagingFailure(NamedTuple):
    ending: Ending
    remark: str | None = None


def stage_in(
    workdir: Workdir, pilot: str, folder: Path, assignment: Assignment
) -> StagingFailure | None:
    """It may be repeated."""
    invocation, limit, grace, spare = assignment

    def send(file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="w|", dereference=True) as archive:
            archive.add(folder / WORK, WORK)
            for name, text in (
                ("command", job_command(invocation)),
                ("outputs", _outputs(invocation)),
            ):
                (member := tarfile.TarInfo(name)).size = len(content := os.fsencode(text))
                archive.addfile(member, BytesIO(content))

    limits = quoted(f"limit={max(1, limit // HUNDREDTH)} grace={grace // HUNDREDTH}")
    take = f"take {pilot} {folder.name} spare={spare // HUNDREDTH}"
    script = f"{workdir.enter}exec 5<&0; step take {take} && step unpack unpack {limits}"
    if (replies := workdir.shell.steps(script, send))["take"].code:
        return StagingFailure(
            Ending.RETURNED, f"it lost its pilot: {last_line(replies['take'].text)}"
        )
    unpacked = replies["unpack"]
    cause = "".join(unpacked.text.splitlines()[:1])
    return (
        StagingFailure(Ending.ERRED, f"cannot write its inputs: {cause}") if unpacked.code else None
    )


def stage_out(workdir: Workdir, pilot: str, folder: Path) -> tuple[list[str], list[str]]:
    """Returns remarks, and the outputs that were not made."""
    shutil.rmtree(folder, ignore_errors=True)
    script = f"send_result {MAX_STREAM_BYTES} {TAIL_BYTES}"
    if (errors := _receive(workdir, pilot, script, folder)) is None:
        return ["its logs and outputs were gone from the cluster"], []
    remarks = (folder / "remarks").read_text(encoding="utf-8", errors="replace").splitlines()
    for name, why in _SKIPPED.findall(errors):
        remarks.append(f"{name} was not kept: {why or 'it is a link to nothing'}")
    for name in _LOOP.findall(errors):
        remarks.append(f"{name} was not kept: it is a link to a folder that it is in")
    missing = (folder / "missing").read_bytes().split(b"\0")[:-1]
    return remarks, [shown(os.fsdecode(name)) for name in missing]


def logs_so_far(workdir: Workdir, pilot: str) -> Output:
    with TemporaryDirectory() as folder:
        if _receive(workdir, pilot, f"send_logs {MAX_STREAM_BYTES}", Path(folder)) is None:
            return Output()
        stdout, stderr = (Path(folder, name).read_bytes() for name in STREAMS)
        return Output(stdout, stderr)


def _receive(workdir: Workdir, pilot: str, script: str, folder: Path) -> str | None:
    """Unpacks the script's archive, and returns its errors. None if the attempt is not there."""

    def safe(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        return tarfile.data_filter(member, path) if member.isfile() or member.isdir() else None

    script = f"if [[ -f {pilot}/outputs ]]; then cd {pilot} && {script}; else echo gone; fi"
    with workdir.shell.run(workdir.enter + script) as (output, size, errors):
        if size == len(_GONE) and output.read(size) == _GONE:
            return None
        try:
            with tarfile.open(fileobj=output, mode="r|") as archive:
                archive.extractall(folder, filter=safe)
        except tarfile.TarError as error:
            raise NoReply(last_line(errors) or str(error)) from None
        return errors


def _outputs(invocation: Invocation) -> str:
    return f"find_outputs {quoted(directory_of(invocation), *invocation.outputs)}"
